"""The four headline workloads as batch functions."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def words(table):
    return pa.table({"key": pc.split_pattern(table["line"], " ").combine_chunks().flatten()})


def matching(table):
    lines = table["line"].filter(pc.match_substring_regex(table["line"], "xyz"))
    return pa.table({"key": lines, "value": lines})


def by_prefix(table):
    return pa.table({"key": pc.binary_slice(table["line"].cast(pa.large_binary()), 0, 10), "value": table["line"]})


def by_user(table):
    return pa.table({"key": table["user"], "value": table["ts"]})


def count_visits(table):
    users = table["key"].combine_chunks().dictionary_encode()
    numbers, times = users.indices.to_numpy().astype(np.int64), table["value"].to_numpy()
    gaps = np.diff(np.sort(numbers << 40 | times), prepend=-(2**40))
    return pa.table({"key": users.dictionary, "value": np.bincount(numbers[gaps > 1800])})
