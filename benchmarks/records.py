"""The inputs of the ordinary jobs, as SQL over the row number `i`. Hashes of it stand in for random numbers."""

from pathlib import Path
from typing import NamedTuple

import duckdb


class Kind(NamedTuple):
    suffix: str
    row_bytes: int  # about, in the file
    columns: str
    options: str


# `salt` makes one column's numbers independent of another's. `skewed` and `pick` favour the first choices.
MACROS = """
create macro uniform(i, salt, n) as (hash(i * 1000 + salt) % n)::bigint;
create macro skewed(i, salt, n) as floor(pow(uniform(i, salt, 1000000) / 1e6, 2) * n)::bigint;
create macro pick(i, salt, choices) as choices[1 + skewed(i, salt, len(choices))];
create macro moment(i, days) as timestamp '2024-01-01' + to_seconds(uniform(i, 99, days * 86400));
create macro word(i, salt) as
    pick(i, salt, ['red', 'lamp', 'shoes', 'garden', 'chair', 'phone', 'cable', 'winter', 'desk', 'kettle', 'mug']);
create macro address(n) as concat_ws('.', 11 + n % 200, n // 200, uniform(n, 0, 256), uniform(n, 1, 256));
create macro zone(i, salt) as
    pick(i, salt, ['Midtown', 'Airport', 'Harbour', 'Old Town', 'University', 'Riverside', 'Park', 'Station'])
    || ' ' || (1 + uniform(i, salt + 1, 12));
"""

ACCESS_LOG = """
if(uniform(i, 0, 2000) = 0, '-- connection reset --', format('{} - - [{} +0000] "{} {} HTTP/1.1" {} {} "{}" "{}"',
    address(skewed(i, 1, 40000)),
    strftime(timestamp '2024-03-01' + to_seconds(i * 2), '%d/%b/%Y:%H:%M:%S'),
    pick(i, 2, ['GET', 'GET', 'GET', 'GET', 'GET', 'POST', 'POST', 'PUT', 'HEAD']),
    case skewed(i, 3, 7)
        when 0 then '/products/' || skewed(i, 4, 5000)
        when 1 then '/static/' || word(i, 4) || pick(i, 5, ['.png', '.js', '.css'])
        when 2 then '/api/v1/orders/' || uniform(i, 4, 20000)
        when 3 then '/search?q=' || word(i, 4) || '+' || word(i, 5) || '&page=' || (1 + skewed(i, 6, 5))
        when 4 then '/blog/' || word(i, 4) || '-' || word(i, 5) || '?utm_source=newsletter'
        when 5 then '/'
        else '/login' end,
    if(uniform(i, 7, 5) > 0, 200, pick(i, 8, [304, 404, 301, 500, 403, 503])),
    if(uniform(i, 7, 5) = 0 and skewed(i, 8, 6) = 0, '-', (200 + skewed(i, 9, 90000))::text),
    pick(i, 10, ['-', 'https://shop.example/', 'https://search.example/?q=shop', 'https://news.example/item/42']),
    pick(i, 11, [
        'Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/122.0.0.0 Safari/537.36',
        'Mozilla/5.0 (iPhone; CPU iPhone OS 17_3 like Mac OS X) AppleWebKit/605.1.15 Safari/604.1',
        'Mozilla/5.0 (X11; Linux x86_64; rv:123.0) Gecko/20100101 Firefox/123.0',
        'Mozilla/5.0 (compatible; ExampleBot/2.1)', 'curl/8.5.0', 'python-requests/2.31.0'])))
"""

APP_EVENTS = """
printf('e%09d', i) as event_id,
strftime(moment(i, 30), '%Y-%m-%dT%H:%M:%SZ') as timestamp,
pick(i, 1, ['page_view', 'click', 'search', 'add_to_cart', 'purchase', 'logout']) as type,
{'id': skewed(i, 2, 50000),
 'country': pick(skewed(i, 2, 50000), 3, ['US', 'DE', 'GB', 'IN', 'FR', 'BR', 'JP', 'AU']),
 'plan': pick(skewed(i, 2, 50000), 4, ['free', 'pro', 'team'])} as user,
{'os': pick(i, 5, ['android', 'ios', 'windows', 'macos', 'linux']),
 'version': concat_ws('.', 2 + uniform(i, 6, 3), uniform(i, 7, 12), uniform(i, 8, 4))} as device,
if(uniform(i, 9, 10) = 0, null, 20 + skewed(i, 10, 3000)) as duration_ms,
[pick(i, 11 + n, ['mobile', 'Promo', 'beta', 'promo', 'returning', 'EMAIL']) for n in range(uniform(i, 15, 4))] as tags,
[{'sku': 'SKU-' || skewed(i, 20 + n, 3000), 'quantity': 1 + skewed(i, 25 + n, 4),
  'price': (199 + skewed(i, 30 + n, 20000)) / 100}
 for n in range(if(type in ('add_to_cart', 'purchase'), 1 + skewed(i, 16, 4), 0))] as items
"""

SALES = """
100000 + i as order_id,
moment(i, 366)::date as order_date,
'C' || skewed(i, 1, 100000) as customer_id,
if(uniform(i, 2, 50) = 0, 'n/a', lower(customer_id) || '@'
    || pick(i, 3, ['mail.example', 'post.example', 'Mail.Example', 'work.example ', 'uni.example'])) as email,
pick(i, 4, ['north', 'south', 'east', 'west', 'central']) as region,
pick(i, 5, ['Home', 'Electronics', 'Clothing', 'Toys', 'Garden', 'Books', 'Sports', 'Food']) as category,
word(i, 6) || ' ' || skewed(i, 7, 200) as product,
1 + skewed(i, 8, 10) as quantity,
(99 + skewed(i, 9, 30000)) / 100 as unit_price,
pick(i, 10, [null, 0.05, 0.1, 0.25]) as discount,
pick(i, 11, ['delivered', 'delivered', 'shipped', 'pending', 'returned', 'cancelled']) as status,
pick(i, 12, [null, null, 'gift wrap', 'leave at door, ring twice', 'call first']) as note
"""

CUSTOMERS = """
'C' || i as customer_id,
'Customer ' || i as name,
pick(i, 1, ['consumer', 'business', 'education', 'government']) as segment,
(moment(i, 1000) - interval 1000 days)::date as joined
"""

TRIPS = """
i as trip_id,
uniform(i, 1, 20000) as driver_id,
moment(i, 182) as pickup_at,
pickup_at + to_seconds(uniform(i, 2, 3600)) as dropoff_at,
zone(i, 3) as pickup_zone,
zone(i, 5) as dropoff_zone,
if(uniform(i, 7, 30) = 0, null, 1 + skewed(i, 8, 5)) as passengers,
(10 + skewed(i, 9, 3000)) / 100 as distance_km,
if(uniform(i, 10, 500) = 0, 0, round(3 + distance_km * 1.7 + uniform(i, 11, 500) / 100, 2)) as fare,
skewed(i, 12, 1200) / 100 as tip,
pick(i, 13, ['card', 'cash', 'app', 'voucher']) as payment
"""

KINDS = {
    "access_log": Kind("log", 180, ACCESS_LOG, "format csv, header false, delimiter '\t', quote ''"),
    "app_events": Kind("jsonl", 240, APP_EVENTS, "format json"),
    "sales": Kind("csv", 95, SALES, "format csv"),
    "customers": Kind("csv", 42, CUSTOMERS, "format csv"),
    "trips": Kind("parquet", 30, TRIPS, "format parquet"),
}


def write(folder: Path, name: str, megabytes: float) -> None:
    kind = KINDS[name]
    rows = int(megabytes * 1e6 / kind.row_bytes / 8) + 1
    with duckdb.connect() as database:
        database.execute(MACROS)
        for number in range(8):
            query = f"select {kind.columns} from range({number * rows}, {(number + 1) * rows}) numbers(i)"
            database.execute(f"copy ({query}) to ? ({kind.options})", [str(folder / f"{number}.{kind.suffix}")])
