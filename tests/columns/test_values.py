"""What NumPy, pandas and generators hand over is neither changed nor dropped in silence."""

import functools
from collections import namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import redmr
from redmr.execute.operators.functions import yielding

Visit = namedtuple("Visit", "user time")


@pytest.mark.parametrize(
    ("value", "total"),
    [
        (np.array([200, 1], np.uint8), [600, 3]),
        (np.array([-100], np.int8), [-300]),
        (np.array([2**62, -(2**62)]), [3 * 2**62, -3 * 2**62]),
        (np.array([2**64 - 1], np.uint64), [3 * (2**64 - 1)]),
        (np.array([True, False]), [3, 0]),
        (np.array([60_000], np.float16), [180_000.0]),
        (np.array([2**24 - 1], np.float32), [3.0 * (2**24 - 1)]),
        (np.array(200, np.uint8), 600),
        (np.array([], np.int64), []),
        (np.uint8(200), 600),
        (np.float16(60_000), 180_000.0),
        (pd.Series([200, 1], dtype="uint8"), [600, 3]),
        (pd.Series([200, 1], dtype="UInt8"), [600, 3]),
        (pd.Series([2**62]), [3 * 2**62]),
        (pd.DataFrame({"a": np.array([200], np.uint8), "b": [2**62]}), [[600, 3 * 2**62]]),
        (pl.Series([200, 1], dtype=pl.UInt8), [600, 3]),
    ],
    ids=lambda item: " ".join(repr(item).split())[:40],
)
def test_a_sum_never_wraps(run, value, total):
    ((_, found),) = run(input=redmr.Pairs([("k", value)] * 3), reducer="sum").pairs()
    assert np.asarray(found).tolist() == total


def generator(key, value):
    if key == "":
        return [("blank", 1)]
    yield key, 1


def decorated(key, value):
    return generator(key, value)


def conditional(key, value):
    yield key, 1
    return [("blank", 1)] if key == "" else None


@pytest.mark.parametrize("role", ["mapper", "combiner", "reducer"])
@pytest.mark.parametrize("function", [generator, decorated, conditional, functools.partial(generator)])
def test_pairs_that_a_generator_returns_are_an_error(run, role, function):
    with pytest.raises(redmr.JobFailed, match=r"returned \[\('blank', 1\)\].*yield"):
        run(input=redmr.Pairs([("a", 1), ("", 1)]), **{"reducer": "sum", role: function})


def test_a_generator_may_return_what_holds_no_pairs(run):
    def mapper(key, value):
        yield key, 1
        return value

    assert len(list(run(input=redmr.Pairs(enumerate([None, [], (), 0, True])), mapper=mapper).pairs())) == 5


def test_a_generator_that_returns_nothing_is_called_as_it_is():
    def mapper(key, value):
        if not key:
            return
        with open(key) as file:
            yield from file

    assert yielding(mapper) is mapper


@pytest.mark.parametrize("missing", [pd.NaT, pd.NA], ids=repr)
def test_what_pandas_calls_missing_is_none(run, files, missing):
    def mapper(offset, line):
        yield from [(missing, missing), (None, 1), ((1, missing), 2), (Visit(1, missing), 3)]

    result = run(input=files({"a": "x"}), mapper=mapper, reducer=lambda key, values: [(key, list(values))])
    assert repr(list(result.pairs())) == "[(None, [None, 1]), ((1, None), [2, 3])]"


@pytest.mark.parametrize("missing", [pd.NaT, pd.NA, np.datetime64("NaT", "s")], ids=repr)
@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet"])
def test_a_missing_field_is_written_as_null(run, files, missing, format):
    result = run(
        input=files({"a": "x"}), mapper=lambda *_: [("k", {"a": missing, "b": "x"})], output={"format": format}
    )
    assert list(result.pairs()) == [("k", {"a": None, "b": "x"})]


MONTHS = pd.Series(pd.period_range("2024-01", periods=2, freq="M"))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (lambda: {"key": MONTHS}, "`key`.*pandas.period"),
        (lambda: {"key": MONTHS.astype("category")}, "`key`.*pandas.period"),
        (lambda: {"key": pa.StructArray.from_arrays([pa.array(MONTHS)], ["month"])}, "`key`.*pandas.period"),
        (lambda: {"key": [1, 2], "value": MONTHS}, "`value`.*pandas.period"),
        (lambda: {"key": pd.Series(pd.interval_range(0, 2))}, "`key`.*pandas.interval"),
    ],
)
def test_a_type_that_would_turn_into_its_storage_is_refused(run, files, columns, message):
    with pytest.raises(redmr.JobFailed, match=rf"{message}.*astype\(str\)"):
        run(input=files({"a": "x"}), batch_mapper=lambda table: columns())
