"""The first thirty ordinary jobs."""

from benchmarks.ordinary import CUSTOMERS, EVENTS, LOGS, SALES, TRIPS, job

F = "first_functions:"
LOG_LINE = r"""^(\S+) \S+ \S+ \[([^\]]+)\] "(\S+) (\S+) [^"]*" (\d{3}) (\S+) "([^"]*)" "([^"]*)["]"""
PARSED = f"""(from (select unnest(regexp_extract(line, '{LOG_LINE}',
    ['ip', 'time', 'method', 'url', 'status', 'size', 'referrer', 'agent'])) from $1) where ip != '')"""
FIELDS = "(select string_split(line, ' ') f from $1)"

JOBS = [
    job(
        "log: status codes",
        LOGS,
        f"select f[9], count(*) from {FIELDS} where len(f) > 8 group by all",
        mapper=F + "status_codes",
        reducer="sum",
    ),
    job(
        "log: server errors",
        LOGS,
        r"""select line from $1 where regexp_matches(line, '" 5\d\d ')""",
        mapper=F + "server_errors",
        output={"format": "text"},
    ),
    job(
        "log: bytes by address",
        LOGS,
        f"select f[1], sum(try_cast(f[10] as int)) size from {FIELDS} group by all having size is not null",
        mapper=F + "bytes_by_ip",
        reducer="sum",
    ),
    job(
        "log: hits by hour",
        LOGS,
        f"""select strftime(strptime(time, '%d/%b/%Y:%H:%M:%S +0000'), '%Y-%m-%d %H:00'), count(*)
            from {PARSED} group by all""",
        mapper=F + "hits_by_hour",
        reducer="sum",
    ),
    job(
        "log: visitors of each page",
        LOGS,
        f"""select split_part(url, '?', 1) path, count(distinct ip) from {PARSED} where method = 'GET'
            and status = '200' and not (path like '%.css' or path like '%.js' or path like '%.png') group by all""",
        mapper=F + "page_visitors",
        reducer=F + "count_distinct",
    ),
    job(
        "log: browsers",
        LOGS,
        """select case when a like '%bot%' or a like '%curl%' then 'robot' when a like '%firefox%' then 'firefox'
            when a like '%chrome%' then 'chrome' when a like '%safari%' then 'safari' else 'other' end, count(*)
            from (select lower(string_split(line, '"')[6]) a from $1) where a is not null group by all""",
        mapper=F + "browsers",
        reducer="count",
    ),
    job(
        "log: search terms",
        LOGS,
        """select url_decode(replace(regexp_extract(split_part(line, ' ', 7), '[?&]q=([^&]+)', 1), '+', ' ')), count(*)
            from $1 where contains(line, '/search?') group by all""",
        mapper=F + "search_terms",
        reducer="sum",
    ),
    job(
        "log: error rate by section",
        LOGS,
        f"""select coalesce(nullif(split_part(split_part(url, '?', 1), '/', 2), ''), 'home'),
            100 * avg((status::int >= 400)::int) from {PARSED} group by all""",
        mapper=F + "failures_by_section",
        reducer=F + "error_rate",
    ),
    job(
        "json: events by day and type",
        EVENTS,
        "select timestamp::date, type, count(*) from $1 group by all",
        mapper=F + "daily_events",
        reducer="sum",
    ),
    job(
        "json: average load time",
        EVENTS,
        "select device.os, avg(duration_ms) from $1 where duration_ms is not null group by all",
        mapper=F + "load_times",
        reducer=F + "average",
    ),
    job(
        "json: revenue by item",
        EVENTS,
        """select sku, sum(quantity * price)
            from (select unnest(items, recursive := true) from $1 where type = 'purchase') group by all""",
        mapper=F + "revenue_by_sku",
        reducer="sum",
    ),
    job(
        "json: paying users by continent",
        EVENTS,
        """select case when e.user.country in ('US', 'BR') then 'Americas' when e.user.country in ('DE', 'FR', 'GB')
            then 'Europe' when e.user.country = 'JP' then 'Asia' else 'Other' end, count(distinct e.user.id)
            from $1 e where e.user.plan in ('pro', 'team') group by all""",
        mapper=F + "paying_by_continent",
        reducer=F + "count_distinct",
    ),
    job(
        "json: tags",
        EVENTS,
        "select lower(tag), count(*) from (select unnest(tags) tag from $1) group by all",
        mapper=F + "tags",
        reducer="sum",
    ),
    job(
        "json: days active",
        EVENTS,
        """select e.user.id, date_sub('day', min(timestamp::timestamp), max(timestamp::timestamp))
            from $1 e group by all having count(*) > 1""",
        mapper=F + "user_times",
        reducer=F + "active_span",
    ),
    job(
        "json: slow on old versions",
        EVENTS,
        """select event_id, json_object('user', e.user.id, 'os', device.os, 'ms', duration_ms) from $1 e
            where string_split(device.version, '.')[1:2]::int[] < [3, 2] and duration_ms > 2000""",
        mapper=F + "slow_on_old_versions",
        params={"slow_ms": 2000},
    ),
    job(
        "json: abandoned carts",
        EVENTS,
        """select e.user.id, count(*) filter (type = 'add_to_cart') n from $1 e
            group by all having n > 0 and not bool_or(type = 'purchase')""",
        mapper=F + "user_actions",
        reducer=F + "abandoned_cart",
    ),
    job(
        "csv: revenue by region",
        SALES,
        "select region, sum(quantity * unit_price) from $1 where status != 'cancelled' group by all",
        mapper=F + "revenue_by_region",
        reducer="sum",
    ),
    job(
        "csv: tax by month",
        SALES,
        """select strftime(order_date, '%Y/%m'), round(sum(quantity * unit_price * (1 - coalesce(discount, 0))
            * case region when 'north' then 0.2 when 'south' then 0.1 when 'east' then 0.07 else 0 end), 2)
            from $1 group by all""",
        mapper=F + "monthly_tax",
        reducer=F + "rounded_total",
    ),
    job(
        "csv: email domains",
        SALES,
        "select split_part(lower(trim(email)), '@', 2), count(*) from $1 where contains(email, '@') group by all",
        mapper=F + "email_domains",
        reducer="count",
    ),
    job(
        "csv: units by weekday",
        SALES,
        "select dayname(order_date), sum(quantity) from $1 group by all",
        mapper=F + "weekday_units",
        reducer="sum",
    ),
    job(
        "csv: price summary",
        SALES,
        """select category, json_object('n', count(*), 'min', min(unit_price), 'max', max(unit_price),
            'median', median(unit_price)) from $1 group by category""",
        mapper=F + "prices",
        reducer=F + "summary",
    ),
    job(
        "csv: top three products",
        SALES,
        """select category, product, sum(quantity) units from $1 group by category, product
            qualify row_number() over (partition by category order by units desc, product desc) <= 3""",
        steps=[
            {"mapper": F + "product_units", "reducer": "sum"},
            {"mapper": F + "by_category", "reducer": F + "top_three"},
        ],
    ),
    job(
        "csv: join with customers",
        SALES | CUSTOMERS,
        "select coalesce(segment, 'unknown'), sum(quantity) from $1 left join $2 using (customer_id) group by all",
        steps=[{"mapper": F + "orders_and_customers", "reducer": F + "units_by_segment"}, {"reducer": "sum"}],
    ),
    job(
        "parquet: payment types",
        TRIPS,
        "select payment, count(*) from $1 group by all",
        mapper=F + "payments",
        reducer="count",
    ),
    job(
        "parquet: tips by hour",
        TRIPS,
        "select hour(pickup_at), avg(tip / fare) from $1 where payment = 'card' and fare > 0 group by all",
        mapper=F + "tip_shares",
        reducer=F + "mean",
    ),
    job(
        "parquet: impossible speeds",
        TRIPS,
        """select trip_id, distance_km / (epoch(dropoff_at - pickup_at) / 60 / 60) speed from $1
            where dropoff_at != pickup_at and speed > 777.7""",
        mapper=F + "too_fast",
    ),
    job(
        "parquet: distance bands",
        TRIPS,
        """select case when distance_km < 2 then 'short' when distance_km < 10 then 'medium' else 'long' end,
            if(isodow(pickup_at) >= 6, 'weekend', 'weekday'), count(*) from $1 group by all""",
        mapper=F + "distance_bands",
        reducer="sum",
    ),
    job(
        "parquet: highest fare by route",
        TRIPS,
        "select pickup_zone || ' -> ' || dropoff_zone, max(fare) from $1 where pickup_zone != dropoff_zone group by 1",
        mapper=F + "route_fares",
        reducer="max",
    ),
    job(
        "parquet: driver totals",
        TRIPS,
        "select driver_id, sum(fare + tip), sum(coalesce(passengers, 1)), count(*) from $1 group by all",
        mapper=F + "driver_takings",
        combiner=F + "add_up",
        reducer=F + "add_up",
    ),
    job(
        "parquet: last zone in March",
        TRIPS,
        """select driver_id, arg_max(dropoff_zone, (pickup_at, trip_id)) from $1
            where pickup_at >= '2024-03-01' and pickup_at < '2024-04-01' group by all""",
        mapper=F + "march_trips",
        reducer=F + "last_zone",
    ),
]
