"""The functions of the unseen jobs, each written in the way that first came to mind."""

import hashlib
import heapq
import ipaddress
import math
import os
import re
import statistics
from bisect import bisect_right
from collections import Counter, defaultdict, namedtuple
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import combinations, pairwise
from urllib.parse import parse_qs, urlparse

from redmr import task

# Web-server logs

COMBINED = re.compile(
    r"(?P<host>\S+) \S+ \S+ \[(?P<when>.+?)\] "
    r'"(?P<verb>[A-Z]+) (?P<target>\S+) HTTP/[\d.]+" '
    r'(?P<code>\d+) (?P<sent>\d+|-) "(?P<referer>.*?)" "(?P<ua>.*?)"'
)
Hit = namedtuple("Hit", "host when verb target code sent referer ua")
BROWSERS = [("Firefox", "Firefox"), ("Chrome", "Chrome"), ("Safari", "Safari")]
ROBOT_WORDS = ("bot", "spider", "curl", "python")


def parse_hit(line):
    match = COMBINED.match(line)
    if match is None:
        return None
    hit = Hit(*match.groups())
    return hit._replace(code=int(hit.code), sent=0 if hit.sent == "-" else int(hit.sent))


def browser_family(agent):
    if any(word in agent.lower() for word in ROBOT_WORDS):
        return "robot"
    for needle, family in BROWSERS:
        if needle in agent:
            return family
    return "other"


def browsers(_, line):
    try:
        agent = line.split('"')[5]
    except IndexError:
        task.count("malformed")
        return
    yield browser_family(agent), 1


def referring_sites(_, line):
    if m := COMBINED.search(line):
        site = urlparse(m["referer"]).netloc or "(direct)"
        if not site.startswith("shop."):
            yield site, 1


def search_words(_, line):
    if "/search?" not in line:
        return
    url = line.split()[6]
    query = parse_qs(urlparse(url).query)
    if query.get("page", ["1"])[0] == "1":
        for word in query["q"][0].split():
            yield word, 1


def endpoint_failures(_, line):
    hit = parse_hit(line)
    if not hit:
        return
    route = re.sub(r"/\d+", "/:id", hit.target.partition("?")[0])
    yield f"{hit.verb} {route}", hit.code >= 500


def failure_rate(endpoint, failures):
    total = failed = 0
    for is_failure in failures:
        total += 1
        if is_failure:
            failed += 1
    yield endpoint, (total, 100 * failed / total)


def asset_traffic(_, line):
    fields = line.split(" ")
    if len(fields) < 10 or not fields[9].isdigit():
        return
    _, extension = os.path.splitext(fields[6])
    if extension in {".png", ".js", ".css"}:
        yield extension.lstrip("."), (1, int(fields[9]) / 1024)


def daily_visitors(_, line):
    m = COMBINED.match(line)
    if m:
        entry = m.groupdict()
        day = datetime.strptime(entry["when"], "%d/%b/%Y:%H:%M:%S %z").date()
        yield day.isoformat(), entry["host"]


def count_distinct(key, values):
    yield key, len(set(values))


def refused_networks(_, line):
    hit = parse_hit(line)
    if hit is not None and hit.code in (401, 403, 404):
        network = ipaddress.ip_network(hit.host + "/16", strict=False)
        yield str(network), 1


def anonymise(_, line):
    address, _, rest = line.partition(" ")
    if '"POST /login' in rest:
        stamp = rest[rest.index("[") + 1 : rest.index("]")]
        yield hashlib.sha256(address.encode()).hexdigest()[:12], stamp


def visits_by_host(_, line):
    hit = parse_hit(line)
    if hit and not hit.target.startswith("/static/"):
        yield hit.host, datetime.strptime(hit.when.split()[0], "%d/%b/%Y:%H:%M:%S")


def sessions(host, times):
    times = sorted(times)
    breaks = sum(1 for earlier, later in pairwise(times) if later - earlier > timedelta(minutes=30))
    yield host, (breaks + 1, len(times))


# JSON Lines

FUNNEL = ["page_view", "search", "add_to_cart", "purchase"]


def version_tuple(text):
    return tuple(int(part) for part in text.split("."))


def outdated_apps(_, event):
    device = event.get("device", {})
    if version_tuple(device["version"]) < version_tuple(task.params["oldest_supported"]):
        yield (device["os"], event["user"]["plan"]), 1


def basket_value(_, event):
    if event["type"] != "purchase":
        return
    total = 0
    for item in event["items"]:
        total += item["price"] * item["quantity"]
    yield event["user"]["country"], total


def describe(key, values):
    values = list(values)
    yield key, (len(values), min(values), statistics.mean(values), max(values))


def bought_together(_, event):
    skus = sorted({item["sku"] for item in event.get("items") or []})
    for pair in combinations(skus, 2):
        yield pair, 1


def latencies(_, event):
    if (duration := event.get("duration_ms")) is not None:
        yield (event["type"], event["device"]["os"]), duration


def percentiles(key, durations):
    ordered = sorted(durations)

    def at(percent):
        return ordered[len(ordered) * percent // 100]

    yield key, (at(50), at(95), at(99))


def tag_sets(_, event):
    tags = set(map(str.lower, event["tags"]))
    yield "+".join(sorted(tags)) if tags else "untagged", 1


def user_actions(_, event):
    yield event["user"]["id"], event["type"]


def furthest_stage(user, actions):
    seen = set(actions)
    reached = [stage for stage in FUNNEL if stage in seen]
    if reached:
        yield reached[-1], 1


def user_history(_, event):
    yield event["user"]["id"], {"at": event["timestamp"], "id": event["event_id"], "os": event["device"]["os"]}


def last_seen(user, events):
    latest = max(events, key=lambda e: (e["at"], e["id"]))
    yield user, (latest["at"], latest["os"])


def cart_movements(_, event):
    match event:
        case {"type": "add_to_cart", "items": items}:
            for item in items:
                yield item["sku"], (item["quantity"], 0)
        case {"type": "purchase", "items": items}:
            for item in items:
                yield item["sku"], (0, item["quantity"])


# CSV

VAT = {"Books": 0.0, "Food": 0.05, "Clothing": 0.1}
EMAIL = re.compile(r"^[\w.+-]+@([\w-]+\.)+\w+$")


@dataclass
class Order:
    customer: str
    day: date
    quantity: int
    price: float
    discount: float

    @classmethod
    def from_row(cls, row):
        return cls(
            customer=row["customer_id"],
            day=date.fromisoformat(row["order_date"]),
            quantity=int(row["quantity"]),
            price=float(row["unit_price"]),
            discount=float(row["discount"] or 0),
        )

    @property
    def total(self):
        return self.quantity * self.price * (1 - self.discount)


def quarterly_revenue(_, row):
    if row["status"] in ("cancelled", "returned"):
        return
    order = Order.from_row(row)
    quarter = (order.day.month - 1) // 3 + 1
    yield (f"{order.day.year}-Q{quarter}", row["region"].title()), order.total


def tax_owed(_, row):
    if row["status"] == "delivered":
        net = float(row["unit_price"]) * int(row["quantity"])
        year, month, _day = row["order_date"].split("-")
        yield f"{month}/{year}", net * VAT.get(row["category"], 0.2)


def problems(row):
    found = []
    if not EMAIL.match(row["email"]):
        found.append("bad email")
    if row["email"] != row["email"].lower():
        found.append("capitals in email")
    if row["discount"] and float(row["discount"]) > 0.2:
        found.append("large discount")
    return found


def audit(_, row):
    for problem in problems(row):
        yield problem, 1


def product_units(_, row):
    yield row["category"], (row["product"], int(row["quantity"]))


def best_sellers(category, sales):
    units = Counter()
    for product, quantity in sales:
        units[product] += quantity
    ranked = sorted(units.items(), key=lambda item: (-item[1], item[0]))
    for rank, (product, quantity) in enumerate(ranked[:3], start=1):
        yield category, (rank, product, quantity)


def refunds(_, row):
    if row["status"] == "returned":
        cents = Decimal(row["unit_price"]) * int(row["quantity"]) * 100
        yield row["customer_id"], int(cents)


def large_refunds(customer, cents):
    total = sum(cents)
    if total >= task.params["least_cents"]:
        yield customer, f"${total // 100}.{total % 100:02d}"


def packing_list(_, row):
    row = {name: value.strip() for name, value in row.items()}
    if row["status"] == "pending" and "gift" in row["note"].lower():
        yield row["order_id"].zfill(10), "{quantity} x {product} ({region})".format(**row)


def either_side(_, row):
    if "segment" in row:
        yield row["customer_id"], ("customer", row["segment"] + " " + row["joined"][:4])
    else:
        yield row["customer_id"], ("order", int(row["quantity"]) * float(row["unit_price"]))


def spend_by_cohort(customer, records):
    sides = defaultdict(list)
    for side, value in records:
        sides[side].append(value)
    if sides["customer"] and sides["order"]:
        yield sides["customer"][0], (1, sum(sides["order"]))


# Parquet

DISTANCE_EDGES = [1, 3, 10, 20]
DISTANCE_NAMES = ["walkable", "short", "medium", "long", "very long"]


def minutes(trip):
    return (trip["dropoff_at"] - trip["pickup_at"]).total_seconds() / 60


def speeds(_, trip):
    try:
        speed = trip["distance_km"] / (minutes(trip) / 60)
    except ZeroDivisionError:
        task.count("no duration")
    else:
        pickup = trip["pickup_at"]
        yield ("weekend" if pickup.weekday() >= 5 else "weekday", pickup.hour), speed


def median(key, values):
    yield key, statistics.median(values)


def tips_by_distance(_, trip):
    if trip["fare"] <= 0 or trip["payment"] == "cash":
        return []
    band = DISTANCE_NAMES[bisect_right(DISTANCE_EDGES, trip["distance_km"])]
    return [(band, trip["tip"] / trip["fare"])]


def mean_and_spread(key, values):
    n, total, squares = 0, 0.0, 0.0
    for x in values:
        n += 1
        total += x
        squares += x**2
    mean = total / n
    yield key, (mean, math.sqrt(max(squares / n - mean**2, 0)))


def corridors(_, trip):
    a, b = sorted(trip[end].rsplit(" ", 1)[0] for end in ("pickup_zone", "dropoff_zone"))
    if a != b:
        yield f"{a} <-> {b}", trip["passengers"] or 1


def weekly_pay(_, trip):
    _year, week, _weekday = trip["pickup_at"].isocalendar()
    night = not 6 <= trip["pickup_at"].hour < 22
    share = 0.8 if night else 0.75
    yield (trip["driver_id"], week), trip["fare"] * share + trip["tip"]


def fares_by_zone(_, trip):
    yield trip["pickup_zone"], (trip["fare"], trip["trip_id"])


def dearest(zone, fares):
    for fare, trip_id in heapq.nlargest(5, fares):
        yield zone, (trip_id, fare)


def driver_trips(_, trip):
    yield trip["driver_id"], (trip["pickup_at"], trip["trip_id"], trip["dropoff_zone"], trip["pickup_zone"])


def empty_moves(driver, trips):
    previous_zone = None
    moves = 0
    for _start, _trip_id, dropoff, pickup in trips:
        if previous_zone is not None and pickup != previous_zone:
            moves += 1
        previous_zone = dropoff
    if moves:
        yield driver, moves
