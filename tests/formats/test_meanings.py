"""A value keeps its meaning on its way through Arrow, or is refused."""

from datetime import UTC, date, datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from redmr import JobFailed, Pairs
from redmr.columns import convert, tables

TICKS = 1700000000000000001


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_pandas_nanoseconds_reach_tables(zone):
    times = [pd.Timestamp(TICKS, tz=zone), None, pd.Timestamp(TICKS - 1, tz=zone).to_pydatetime()]
    expected = pa.array([TICKS, None, TICKS - 1], pa.timestamp("ns", zone))
    assert tables.ordinary(convert.to_column(times), "key") == expected
    rows = [{"times": times, "gap": pd.Timedelta(1001)}]
    times, gaps = tables.ordinary(convert.to_column(rows), "value").flatten()
    assert times.flatten() == expected and gaps == pa.array([1001], pa.duration("ns"))


def test_a_zoned_time_with_nanoseconds_keeps_both(run, tmp_path):
    table = pa.table({"t": pa.array([TICKS], pa.timestamp("ns", "Europe/Paris"))})
    pq.write_table(table, path := tmp_path / "in.parquet")
    (part,) = run(input=path, output={"format": "jsonl"}).files
    assert '"2023-11-14T23:13:20.000000001+01:00"' in Path(part).read_text()
    (part,) = run(input=path, output={"format": "parquet"}).files
    assert pq.read_table(part)["t"] == table["t"]


def written(run, value, kind):
    output = {"format": "parquet", "schema": {"key": "int", "value": kind}}
    return next(iter(run(input=Pairs([(0, value)]), output=output, max_attempts=1).pairs()))[1]


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (1700000000, "timestamp"),
        (datetime(2030, 1, 2, tzinfo=UTC), "timestamp"),
        (datetime(2030, 1, 2), "timestamp[us, tz=UTC]"),
        (datetime(2030, 1, 2, 5), "date"),
        (datetime(2030, 1, 2), "int"),
        (2, "bool"),
        ([1, 0.5], "list<bool>"),
    ],
)
def test_a_schema_refuses_a_value_whose_meaning_it_would_change(run, value, kind):
    with pytest.raises(JobFailed, match=r"column `value` cannot be .*: it"):
        written(run, value, kind)


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (86400, "timestamp[s]", datetime(1970, 1, 2)),
        (datetime(2030, 1, 2, tzinfo=UTC), "timestamp[us, tz=Asia/Tokyo]", datetime(2030, 1, 2, tzinfo=UTC)),
        (datetime(2030, 1, 2), "date", date(2030, 1, 2)),
        ([0, 1], "list<bool>", [False, True]),
    ],
)
def test_a_schema_casts_a_value_that_keeps_its_meaning(run, value, kind, expected):
    assert written(run, value, kind) == expected


@pytest.mark.parametrize("make", [pd.DataFrame, dict])
@pytest.mark.parametrize("items", [[date(2030, 1, 2), datetime(2030, 1, 2, 5)], ["a", b"b"], [("a", 1), ("b", 2)]])
def test_a_batch_functions_python_objects_are_not_coerced(make, items):
    block = tables.to_block(make({"key": items, "value": items}), "batch_mapper")
    assert convert.objects(block.keys) == convert.objects(block.values) == items
