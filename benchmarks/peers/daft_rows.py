"""Daft, with row-wise Python functions where redmr has a mapper or reducer. It reads, groups and adds natively."""

from datetime import date
from decimal import Decimal

import daft
from daft import DataType, col
from shared import FILES, OUTPUT, WHAT, visits

START, END, LAST_DAY = date(1994, 1, 1), date(1995, 1, 1), date(1998, 9, 2)
LOW, HIGH = Decimal("0.05"), Decimal("0.07")
AMOUNTS = DataType.struct({"discounted": DataType.decimal128(38, 4), "charge": DataType.decimal128(38, 6)})


@daft.func
def words(line: str) -> list[str]:
    return line.split()


@daft.func
def matches(line: str) -> bool:
    return "xyz" in line


@daft.func
def prefix(line: str) -> str:
    return line[:10]


@daft.func
def count_visits(times: list[int]) -> int:
    return visits(times)


@daft.func(return_dtype=AMOUNTS)
def amounts(day, price, discount, tax):
    if day > LAST_DAY:
        return None
    discounted = price * (1 - discount)
    return {"discounted": discounted, "charge": discounted * (1 + tax)}


@daft.func(return_dtype=DataType.decimal128(38, 4))
def revenue(day, discount, quantity, price):
    return price * discount if START <= day < END and LOW <= discount <= HIGH and quantity < 24 else None


@daft.func
def key_of(mode: str) -> str:
    return mode


def counted(frame):
    return frame.groupby("key").agg(col("key").count().alias("value"))


def q1(items):
    items = items.with_column("amounts", amounts(*map(col, ("l_shipdate", "l_extendedprice", "l_discount", "l_tax"))))
    computed = [col("amounts").get(name).alias(name) for name in ("discounted", "charge")]
    sums = [column.sum() for column in (col("l_quantity"), col("l_extendedprice"), *computed, col("l_discount"))]
    groups = items.where(col("amounts").not_null()).groupby("l_returnflag", "l_linestatus")
    return groups.agg(*sums, col("l_quantity").count().alias("count"))


def q6(items):
    each = revenue(*map(col, ("l_shipdate", "l_discount", "l_quantity", "l_extendedprice")))
    return items.select(each.alias("value")).sum("value").select(daft.lit("revenue"), "value")


JOBS = {
    "wordcount": lambda lines: counted(lines.select(words(col("text")).alias("key")).explode("key")),
    "grep": lambda lines: lines.where(matches(col("text"))),
    "sort": lambda lines: lines.sort(prefix(col("text"))),
    "sessions": lambda rows: rows.groupby("user").agg(col("ts").list_agg()).select("user", count_visits(col("ts"))),
    "q1": q1,
    "q6": q6,
    "shipmode": lambda items: counted(items.select(key_of(col("l_shipmode")).alias("key"))),
}
READERS = {"txt": daft.read_text, "jsonl": daft.read_json, "csv": daft.read_csv, "parquet": daft.read_parquet}

JOBS[WHAT](READERS[FILES[0].rpartition(".")[2]](FILES)).write_csv(OUTPUT, delimiter="\t", header=False)
