from datetime import date
from heapq import nsmallest

from redmr import task


def in_segment(number, customer):
    if customer["c_mktsegment"] == "BUILDING":
        yield customer["c_custkey"], None


def placed(number, order):
    if order["o_orderdate"] < date(1995, 3, 15) and order["o_custkey"] in task.lookup("customers"):
        yield order["o_orderkey"], (order["o_orderdate"], order["o_shippriority"])


def unshipped(number, item):
    if item["l_shipdate"] > date(1995, 3, 15):
        yield item["l_orderkey"], item["l_extendedprice"] * (1 - item["l_discount"])


def with_order(key, revenue):
    if key in task.lookup("orders"):
        yield None, (key, revenue, *task.lookup("orders")[key])


def top_ten(_, rows):
    return ((row[0], row[1:]) for row in nsmallest(10, rows, key=lambda row: (-row[1], row[2])))
