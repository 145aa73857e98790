"""What people write with no framework: two processes that take a file at a time, and read only the columns needed."""

import csv
import json
import os
import tempfile
from bisect import bisect_left
from collections import Counter, defaultdict
from datetime import date
from decimal import Decimal
from itertools import islice, pairwise
from multiprocessing import Pool
from operator import itemgetter

from shared import FILES, OUTPUT, WHAT, visits

prefix = itemgetter(slice(10))


def rows(path, *columns):
    from pyarrow.parquet import ParquetFile

    for batch in ParquetFile(path).iter_batches(columns=columns):
        yield from zip(*(batch[name].to_pylist() for name in columns))


def write(lines, number=0):
    with open(f"{OUTPUT}/part-{number:05}", "w") as file:
        file.writelines(lines)


def count_words(path):
    counts = Counter()
    with open(path) as file:
        while lines := file.readlines(2**16):
            counts.update("".join(lines).split())
    return counts


def count_modes(path):
    if path.endswith(".parquet"):
        return Counter(map(itemgetter(0), rows(path, "l_shipmode")))
    with open(path, newline="") as file:
        reader = csv.reader(file)
        return Counter(map(itemgetter(next(reader).index("l_shipmode")), reader))


def revenue(path):
    start, end, low, high = date(1994, 1, 1), date(1995, 1, 1), Decimal("0.05"), Decimal("0.07")
    items = rows(path, "l_shipdate", "l_discount", "l_quantity", "l_extendedprice")
    total = sum(price * off for day, off, n, price in items if start <= day < end and low <= off <= high and n < 24)
    return {"revenue": total}


def add_up(pool, function):
    totals = Counter()
    for part in pool.imap_unordered(function, FILES):
        totals.update(part)
    write(f"{key}\t{total}\n" for key, total in totals.items())


def grep_file(number, path):
    with open(path) as file:
        write((line for line in file if "xyz" in line), number)


def cut_file(path, bounds, folder):
    with open(path) as file:
        lines = sorted(file, key=prefix)
    cuts = [0, *(bisect_left(lines, bound, key=prefix) for bound in bounds), len(lines)]
    pieces = [f"{folder}/{os.path.basename(path)}-{number}" for number in range(len(bounds) + 1)]
    for piece, (start, end) in zip(pieces, pairwise(cuts)):
        with open(piece, "w") as file:
            file.writelines(lines[start:end])
    return pieces


def merge_pieces(number, pieces):
    lines = []
    for piece in pieces:
        with open(piece) as file:
            lines += file
    write(sorted(lines, key=prefix), number)


def sort(pool):
    """A sample sort through files, so that no line is pickled and both passes use both cores."""
    with open(FILES[0]) as file:
        bounds = sorted(map(prefix, islice(file, 800)))[100::100]
    with tempfile.TemporaryDirectory(dir=OUTPUT) as folder:
        pieces = pool.starmap(cut_file, [(path, bounds, folder) for path in FILES])
        pool.starmap(merge_pieces, enumerate(zip(*pieces)))


def times_by_user(path):
    times = defaultdict(list)
    with open(path) as file:
        for event in map(json.loads, file):
            times[event["user"]].append(event["ts"])
    return times


def sessions(pool):
    times = defaultdict(list)
    for part in pool.imap_unordered(times_by_user, FILES):
        for user, more in part.items():
            times[user] += more
    write(f"{user}\t{visits(each)}\n" for user, each in times.items())


def pricing(path):
    groups, last_day = defaultdict(lambda: [0] * 6), date(1998, 9, 2)
    columns = "l_shipdate", "l_returnflag", "l_linestatus", "l_quantity", "l_extendedprice", "l_discount", "l_tax"
    for day, flag, status, quantity, price, discount, tax in rows(path, *columns):
        if day <= last_day:
            sums, discounted = groups[flag, status], price * (1 - discount)
            sums[0] += quantity
            sums[1] += price
            sums[2] += discounted
            sums[3] += discounted * (1 + tax)
            sums[4] += discount
            sums[5] += 1
    return dict(groups)


def q1(pool):
    groups = defaultdict(list)
    for part in pool.imap_unordered(pricing, FILES):
        for key, sums in part.items():
            groups[key].append(sums)
    write("\t".join(map(str, (*key, *map(sum, zip(*parts))))) + "\n" for key, parts in groups.items())


JOBS = {
    "wordcount": lambda pool: add_up(pool, count_words),
    "grep": lambda pool: pool.starmap(grep_file, enumerate(FILES)),
    "sort": sort,
    "sessions": sessions,
    "q1": q1,
    "q6": lambda pool: add_up(pool, revenue),
    "shipmode": lambda pool: add_up(pool, count_modes),
}

if __name__ == "__main__":
    os.makedirs(OUTPUT)
    with Pool(2) as pool:
        JOBS[WHAT](pool)
