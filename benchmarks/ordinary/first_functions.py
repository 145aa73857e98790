"""The functions of the first thirty ordinary jobs."""

import heapq
import re
import statistics
from collections import Counter
from datetime import date, datetime
from urllib.parse import parse_qs, urlparse

from redmr import task

# Web-server logs

LOG_LINE = re.compile(
    r'(?P<ip>\S+) \S+ \S+ \[(?P<time>[^\]]+)\] "(?P<method>\S+) (?P<url>\S+) [^"]*" '
    r'(?P<status>\d{3}) (?P<size>\S+) "(?P<referrer>[^"]*)" "(?P<agent>[^"]*)"'
)


def parse_line(line):
    match = LOG_LINE.match(line)
    return match.groupdict() if match else None


def status_codes(offset, line):
    parts = line.split()
    if len(parts) > 8:
        yield parts[8], 1


def server_errors(offset, line):
    if re.search(r'" 5\d\d ', line):
        yield offset, line


def bytes_by_ip(offset, line):
    fields = line.split(" ")
    try:
        size = int(fields[9])
    except (IndexError, ValueError):
        task.count("no size")
        return
    yield fields[0], size


def hits_by_hour(offset, line):
    entry = parse_line(line)
    if entry is None:
        return
    when = datetime.strptime(entry["time"], "%d/%b/%Y:%H:%M:%S %z")
    yield when.strftime("%Y-%m-%d %H:00"), 1


def page_visitors(offset, line):
    m = LOG_LINE.match(line)
    if m and m.group("method") == "GET" and m.group("status") == "200":
        path = m.group("url").split("?")[0]
        if not path.endswith((".css", ".js", ".png")):
            yield path, m.group("ip")


def count_distinct(key, values):
    yield key, len(set(values))


def browser_of(agent):
    agent = agent.lower()
    if "bot" in agent or "curl" in agent:
        return "robot"
    for name in ("firefox", "chrome", "safari"):
        if name in agent:
            return name
    return "other"


def browsers(offset, line):
    pieces = line.split('"')
    if len(pieces) >= 6:
        yield browser_of(pieces[5]), 1


def search_terms(offset, line):
    if "/search?" not in line:
        return
    url = line.split()[6]
    for term in parse_qs(urlparse(url).query).get("q", []):
        yield term, 1


def failures_by_section(offset, line):
    entry = parse_line(line)
    if not entry:
        task.count("malformed")
        return
    section = entry["url"].split("?")[0].strip("/").split("/")[0] or "home"
    yield section, int(entry["status"]) >= 400


def error_rate(section, failures):
    total = failed = 0
    for failure in failures:
        total += 1
        if failure:
            failed += 1
    yield section, 100 * failed / total


# JSON Lines

CONTINENTS = {"US": "Americas", "BR": "Americas", "DE": "Europe", "FR": "Europe", "GB": "Europe", "JP": "Asia"}


def daily_events(offset, event):
    yield (event["timestamp"][:10], event["type"]), 1


def load_times(offset, event):
    if event.get("duration_ms") is not None:
        yield event["device"]["os"], event["duration_ms"]


def average(key, values):
    values = list(values)
    yield key, sum(values) / len(values)


def revenue_by_sku(offset, event):
    if event["type"] != "purchase":
        return
    for item in event["items"]:
        yield item["sku"], item["quantity"] * item["price"]


def paying_by_continent(offset, event):
    user = event["user"]
    if user["plan"] in ("pro", "team"):
        yield CONTINENTS.get(user["country"], "Other"), user["id"]


def tags(offset, event):
    for tag in event.get("tags", []):
        yield tag.lower(), 1


def user_times(offset, event):
    yield event["user"]["id"], datetime.fromisoformat(event["timestamp"])


def active_span(user, times):
    times = sorted(times)
    if len(times) > 1:
        yield user, (times[-1] - times[0]).days


def slow_on_old_versions(offset, event):
    major, minor, _ = map(int, event["device"]["version"].split("."))
    duration = event["duration_ms"] or 0
    if (major, minor) < (3, 2) and duration > task.params["slow_ms"]:
        yield event["event_id"], {"user": event["user"]["id"], "os": event["device"]["os"], "ms": duration}


def user_actions(offset, event):
    yield event["user"]["id"], event["type"]


def abandoned_cart(user, actions):
    seen = Counter(actions)
    if seen["add_to_cart"] and not seen["purchase"]:
        yield user, seen["add_to_cart"]


# CSV

TAX_RATES = {"north": 0.2, "south": 0.1, "east": 0.07}


def net_amount(row):
    discount = float(row["discount"]) if row["discount"] else 0.0
    return int(row["quantity"]) * float(row["unit_price"]) * (1 - discount)


def revenue_by_region(offset, row):
    if row["status"] != "cancelled":
        yield row["region"], int(row["quantity"]) * float(row["unit_price"])


def monthly_tax(offset, row):
    year, month, _ = row["order_date"].split("-")
    yield f"{year}/{month}", net_amount(row) * TAX_RATES.get(row["region"], 0)


def rounded_total(key, amounts):
    yield key, round(sum(amounts), 2)


def email_domains(offset, row):
    email = row["email"].strip().lower()
    if "@" in email:
        yield email.split("@")[1], 1


def weekday_units(offset, row):
    day = date.fromisoformat(row["order_date"])
    yield day.strftime("%A"), int(row["quantity"])


def prices(offset, row):
    yield row["category"], float(row["unit_price"])


def summary(category, values):
    values = list(values)
    yield category, {"n": len(values), "min": min(values), "max": max(values), "median": statistics.median(values)}


def product_units(offset, row):
    yield (row["category"], row["product"]), int(row["quantity"])


def by_category(key, units):
    category, product = key
    yield category, (units, product)


def top_three(category, products):
    for units, product in heapq.nlargest(3, products):
        yield category, (product, units)


def orders_and_customers(offset, row):
    if "segment" in row:
        yield row["customer_id"], ("customer", row["segment"])
    else:
        yield row["customer_id"], ("order", int(row["quantity"]))


def units_by_segment(customer, rows):
    segment, units = "unknown", []
    for kind, value in rows:
        if kind == "customer":
            segment = value
        else:
            units.append(value)
    if units:
        yield segment, sum(units)


# Parquet


def payments(number, trip):
    yield trip["payment"], 1


def tip_shares(number, trip):
    if trip["payment"] == "card" and trip["fare"] > 0:
        yield trip["pickup_at"].hour, trip["tip"] / trip["fare"]


def mean(key, values):
    yield key, statistics.fmean(values)


def minutes(trip):
    return (trip["dropoff_at"] - trip["pickup_at"]).total_seconds() / 60


def too_fast(number, trip):
    try:
        speed = trip["distance_km"] / (minutes(trip) / 60)
    except ZeroDivisionError:
        task.count("no duration")
        return
    if speed > 777.7:
        yield trip["trip_id"], speed


def distance_bands(number, trip):
    km = trip["distance_km"]
    if km < 2:
        band = "short"
    elif km < 10:
        band = "medium"
    else:
        band = "long"
    weekend = trip["pickup_at"].weekday() >= 5
    yield (band, "weekend" if weekend else "weekday"), 1


def route_fares(number, trip):
    if trip["pickup_zone"] != trip["dropoff_zone"]:
        yield f"{trip['pickup_zone']} -> {trip['dropoff_zone']}", trip["fare"]


def driver_takings(number, trip):
    yield trip["driver_id"], (trip["fare"] + trip["tip"], trip["passengers"] or 1, 1)


def add_up(driver, rows):
    money, people, trips = 0.0, 0, 0
    for m, p, t in rows:
        money += m
        people += p
        trips += t
    yield driver, (money, people, trips)


def march_trips(number, trip):
    if datetime(2024, 3, 1) <= trip["pickup_at"] < datetime(2024, 4, 1):
        yield trip["driver_id"], {"at": trip["pickup_at"], "id": trip["trip_id"], "zone": trip["dropoff_zone"]}


def last_zone(driver, trips):
    latest = max(trips, key=lambda trip: (trip["at"], trip["id"]))
    yield driver, latest["zone"]
