"""Jobs over TPC-H's lineitem table."""

from datetime import date
from decimal import Decimal


def q1(number, item):
    """The query's sums and count. Its three averages are quotients of these."""
    if item["l_shipdate"] <= date(1998, 9, 2):
        price, discount = item["l_extendedprice"], item["l_discount"]
        discounted = price * (1 - discount)
        charge = discounted * (1 + item["l_tax"])
        yield (item["l_returnflag"], item["l_linestatus"]), (item["l_quantity"], price, discounted, charge, discount, 1)


def q6(number, item):
    if (
        date(1994, 1, 1) <= item["l_shipdate"] < date(1995, 1, 1)
        and Decimal("0.05") <= item["l_discount"] <= Decimal("0.07")
        and item["l_quantity"] < 24
    ):
        yield "revenue", item["l_extendedprice"] * item["l_discount"]


def ship_mode(number, item):
    yield item["l_shipmode"], 1


def unchanged(table):
    return table
