"""Thirty more ordinary jobs, written with no knowledge of the first thirty's functions or of the compiler."""

from benchmarks.ordinary import CUSTOMERS, EVENTS, LOGS, SALES, TRIPS, job

F = "unseen_functions:"
LINE = r'^(\S+) \S+ \S+ \[(.+?) \+0000\] "(\S+) (\S+) \S+" (\d+) (\S+) "(.*?)" "(.*?)"'
HITS = f"""(select *, strptime(stamp, '%d/%b/%Y:%H:%M:%S') moment from (select unnest(regexp_extract(line, '{LINE}',
    ['host', 'stamp', 'verb', 'target', 'code', 'sent', 'referer', 'ua'])) from $1 where line not like '--%'))"""


def _job(name, data, sql, mapper, reducer=None, **keys):
    """Names the functions in full, but for the built-in `sum`."""
    if reducer:
        keys["reducer"] = reducer if reducer == "sum" else F + reducer
    return job(name, data, sql, mapper=F + mapper, **keys)


JOBS = [
    _job(
        "log: browser families",
        LOGS,
        f"""select case when regexp_matches(lower(ua), 'bot|spider|curl|python') then 'robot'
            when ua like '%Firefox%' then 'Firefox' when ua like '%Chrome%' then 'Chrome'
            when ua like '%Safari%' then 'Safari' else 'other' end, count(*) from {HITS} group by all""",
        "browsers",
        "sum",
    ),
    _job(
        "log: referring sites",
        LOGS,
        f"""select coalesce(nullif(split_part(referer, '/', 3), ''), '(direct)') site, count(*) from {HITS}
            where site not like 'shop.%' group by all""",
        "referring_sites",
        "sum",
    ),
    _job(
        "log: words searched for",
        LOGS,
        """select word, count(*) from (select unnest(string_split(regexp_extract(line, 'q=([^&]+)', 1), '+')) word
            from $1 where line like '%/search?%&page=1 %') group by all""",
        "search_words",
        "sum",
    ),
    _job(
        "log: failure rate by endpoint",
        LOGS,
        rf"""select verb || ' ' || regexp_replace(split_part(target, '?', 1), '/\d+', '/:id', 'g'),
            count(*), 100 * avg((code::int >= 500)::int) from {HITS} group by all""",
        "endpoint_failures",
        "failure_rate",
    ),
    _job(
        "log: traffic by asset type",
        LOGS,
        rf"""select regexp_extract(target, '\.(\w+)$', 1) kind, count(*), sum(sent::int / 1024) from {HITS}
            where sent != '-' and kind in ('png', 'js', 'css') group by all""",
        "asset_traffic",
        "sum",
    ),
    _job(
        "log: visitors by day",
        LOGS,
        f"select moment::date, count(distinct host) from {HITS} group by all",
        "daily_visitors",
        "count_distinct",
    ),
    _job(
        "log: refusals by network",
        LOGS,
        rf"""select regexp_extract(host, '^\d+\.\d+') || '.0.0/16', count(*) from {HITS}
            where code in ('401', '403', '404') group by all""",
        "refused_networks",
        "sum",
    ),
    _job(
        "log: logins with hashed addresses",
        LOGS,
        f"select sha256(host)[:12], stamp || ' +0000' from {HITS} where verb = 'POST' and target like '/login%'",
        "anonymise",
    ),
    _job(
        "log: sessions by address",
        LOGS,
        f"""select host, 1 + count(*) filter (gap > interval 30 minutes), count(*)
            from (select host, moment - lag(moment) over (partition by host order by moment) gap
                from {HITS} where target not like '/static/%') group by all""",
        "visits_by_host",
        "sessions",
    ),
    _job(
        "events: outdated apps",
        EVENTS,
        """select device.os, e.user.plan, count(*) from $1 e
            where string_split(device.version, '.')::int[] < [3, 10, 0] group by all""",
        "outdated_apps",
        "sum",
        params={"oldest_supported": "3.10.0"},
    ),
    _job(
        "events: baskets by country",
        EVENTS,
        """select country, count(*), min(total), avg(total), max(total)
            from (select e.user.country, list_sum([i.price * i.quantity for i in items]) total
                from $1 e where type = 'purchase') group by all""",
        "basket_value",
        "describe",
    ),
    _job(
        "events: bought together",
        EVENTS,
        """select a, b, count(*) from (select a, unnest(skus) b from (select unnest(skus) a, skus
            from (select list_distinct([i.sku for i in items]) skus from $1))) where a < b group by all""",
        "bought_together",
        "sum",
    ),
    _job(
        "events: latency percentiles",
        EVENTS,
        """select type, os, d[1 + len(d) * 50 // 100], d[1 + len(d) * 95 // 100], d[1 + len(d) * 99 // 100]
            from (select type, device.os, list_sort(list(duration_ms)) d
                from $1 where duration_ms is not null group by all)""",
        "latencies",
        "percentiles",
    ),
    _job(
        "events: sets of tags",
        EVENTS,
        """select if(len(tags) = 0, 'untagged',
            array_to_string(list_sort(list_distinct([lower(t) for t in tags])), '+')) tag_set, count(*)
            from $1 group by tag_set""",
        "tag_sets",
        "sum",
    ),
    job(
        "events: funnel",
        EVENTS,
        """select ['page_view', 'search', 'add_to_cart', 'purchase'][stage], count(*)
            from (select max(list_position(['page_view', 'search', 'add_to_cart', 'purchase'], type)) stage
                from $1 e group by e.user.id) where stage > 0 group by all""",
        steps=[{"mapper": F + "user_actions", "reducer": F + "furthest_stage"}, {"reducer": "sum"}],
    ),
    _job(
        "events: last seen",
        EVENTS,
        """select e.user.id, strftime(max(timestamp), '%Y-%m-%dT%H:%M:%SZ'), arg_max(device.os, (timestamp, event_id))
            from $1 e group by all""",
        "user_history",
        "last_seen",
    ),
    _job(
        "events: added and bought",
        EVENTS,
        """select i.sku, sum(if(type = 'add_to_cart', i.quantity, 0)), sum(if(type = 'purchase', i.quantity, 0))
            from (select type, unnest(items) i from $1 where type in ('add_to_cart', 'purchase')) group by all""",
        "cart_movements",
        "sum",
    ),
    _job(
        "sales: revenue by quarter",
        SALES,
        """select year(order_date) || '-Q' || quarter(order_date), upper(region[1]) || region[2:],
            sum(quantity * unit_price * (1 - coalesce(discount, 0)))
            from $1 where status not in ('cancelled', 'returned') group by all""",
        "quarterly_revenue",
        "sum",
    ),
    _job(
        "sales: tax by month",
        SALES,
        """select strftime(order_date, '%m/%Y'), sum(unit_price * quantity
            * case category when 'Books' then 0 when 'Food' then 0.05 when 'Clothing' then 0.1 else 0.2 end)
            from $1 where status = 'delivered' group by all""",
        "tax_owed",
        "sum",
    ),
    _job(
        "sales: data quality",
        SALES,
        r"""select problem, count(*) from (select unnest([
            if(regexp_full_match(email, '[\w.+-]+@([\w-]+\.)+\w+'), null, 'bad email'),
            if(email != lower(email), 'capitals in email', null),
            if(discount > 0.2, 'large discount', null)]) problem from $1) where problem is not null group by all""",
        "audit",
        "sum",
    ),
    _job(
        "sales: best sellers",
        SALES,
        """select category, row_number() over (partition by category order by units desc, product) place, product, units
            from (select category, product, sum(quantity) units from $1 group by all) qualify place <= 3""",
        "product_units",
        "best_sellers",
    ),
    _job(
        "sales: large refunds",
        SALES,
        """select customer_id, '$' || sum(unit_price::decimal(12, 2) * quantity) from $1 where status = 'returned'
            group by all having sum(unit_price::decimal(12, 2) * quantity) >= 500""",
        "refunds",
        "large_refunds",
        params={"least_cents": 50_000},
    ),
    _job(
        "sales: gifts to pack",
        SALES,
        """select lpad(order_id::text, 10, '0'), format('{} x {} ({})', quantity, product, region)
            from $1 where status = 'pending' and note ilike '%gift%'""",
        "packing_list",
    ),
    job(
        "sales: spend by cohort",
        SALES | CUSTOMERS,
        """select segment || ' ' || year(joined), count(distinct customer_id), sum(quantity * unit_price)
            from $1 s join $2 c using (customer_id) group by all""",
        steps=[{"mapper": F + "either_side", "reducer": F + "spend_by_cohort"}, {"reducer": "sum"}],
    ),
    _job(
        "trips: median speed by hour",
        TRIPS,
        """select if(isodow(pickup_at) > 5, 'weekend', 'weekday'), hour(pickup_at),
            median(distance_km / (epoch(dropoff_at - pickup_at) / 60 / 60))
            from $1 where dropoff_at != pickup_at group by all""",
        "speeds",
        "median",
    ),
    _job(
        "trips: tips by distance",
        TRIPS,
        """select case when distance_km < 1 then 'walkable' when distance_km < 3 then 'short'
            when distance_km < 10 then 'medium' when distance_km < 20 then 'long' else 'very long' end,
            avg(tip / fare), stddev_pop(tip / fare) from $1 where fare > 0 and payment != 'cash' group by all""",
        "tips_by_distance",
        "mean_and_spread",
    ),
    _job(
        "trips: corridors",
        TRIPS,
        r"""select least(a, b) || ' <-> ' || greatest(a, b), sum(coalesce(passengers, 1))
            from (select regexp_replace(pickup_zone, ' \d+$', '') a, regexp_replace(dropoff_zone, ' \d+$', '') b,
                passengers from $1) where a != b group by all""",
        "corridors",
        "sum",
    ),
    _job(
        "trips: weekly pay",
        TRIPS,
        """select driver_id, week(pickup_at), sum(fare * if(hour(pickup_at) between 6 and 21, 0.75, 0.8) + tip)
            from $1 group by all""",
        "weekly_pay",
        "sum",
    ),
    _job(
        "trips: dearest by zone",
        TRIPS,
        """select pickup_zone, trip_id, fare from $1
            qualify row_number() over (partition by pickup_zone order by fare desc, trip_id desc) <= 5""",
        "fares_by_zone",
        "dearest",
    ),
    _job(
        "trips: empty moves",
        TRIPS,
        """select driver_id, count(*) from (select driver_id, pickup_zone,
            lag(dropoff_zone) over (partition by driver_id order by pickup_at, trip_id) previous from $1)
            where pickup_zone != previous group by all""",
        "driver_trips",
        "empty_moves",
        sort_values=True,
    ),
]
