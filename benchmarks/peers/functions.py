"""The per-record functions that redmr and its peers all run in the wide benchmark."""

from itertools import pairwise


def words(offset, line):
    for word in line.split():
        yield word, 1


def add(key, counts):
    yield key, sum(counts)


def int_keys(offset, event):
    yield event["ts"], event["bytes"]


def tuple_keys(offset, event):
    yield (event["url"], event["ts"] // 3600), 1


def mixed_keys(offset, event):
    size = event["bytes"]
    yield (size, event["url"], (event["url"], size % 10), None)[size % 4], 1


def tuple_values(offset, event):
    yield event["user"], (event["ts"], event["url"])


def last_page(user, views):
    yield user, max(views)[1]


def dict_values(offset, event):
    yield event["user"], event


def total_bytes(user, events):
    yield user, sum(event["bytes"] for event in events)


def large_values(offset, line):
    if line[0] < "2":
        yield line[1:3], line * 100


def total_length(key, values):
    yield key, sum(map(len, values))


def distinct_keys(offset, line):
    yield line[:16], 1


def hot_key(offset, line):
    for word in line.split():
        yield "hot" if len(word) < 6 else word, 1


def whole_line(offset, line):
    yield line, 1


def row_bytes(offset, row):
    yield row["user"], int(row["bytes"])


def tag(offset, row):
    yield row["user"], (0, row["country"]) if "country" in row else (1, row["url"])


def join(user, rows):
    rows = sorted(rows)
    if rows[0][0] == 0:
        for _, url in rows[1:]:
            yield url, rows[0][1]


def by_user(offset, event):
    yield event["user"], event["ts"]


def longest_gap(user, ascending):
    yield user, max((later - earlier for earlier, later in pairwise(ascending)), default=0)


def by_count(word, count):
    yield count, 1


def by_digits(count, words):
    yield len(str(count)), words
