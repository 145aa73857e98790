"""Other libraries' tables come out of a job as they went in, and those libraries read what we write."""

from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from redmr import JobFailed, Pairs

TABLE = pa.table(
    {
        "key": pa.array([1, 2, 3], pa.int16()),
        "byte": pa.array([255, 0, 1], pa.uint8()),
        "ratio": pa.array([0.1, None, 3], pa.float32()),
        "price": pa.array([Decimal("1.50"), None, Decimal("-2.00")], pa.decimal128(10, 2)),
        "seen": pa.array([datetime(2030, 1, 2, tzinfo=UTC), None, 1], pa.timestamp("us", "Europe/Paris")),
        "fine": pa.array([1, None, 3], pa.timestamp("ns")),
        "born": [date(2030, 1, 2), None, date(1900, 1, 1)],
        "text": ["é", None, ""],
        "raw": [b"\0", None, b""],
        "tag": pa.array(["x", "y", "x"]).dictionary_encode(),
        "vector": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
        "items": pa.array([[1], None, []], pa.list_(pa.int32())),
        "point": [{"x": 1, "name": "a"}, None, {"x": None, "name": "b"}],
        "day": ["a/b", "c d", "a/b"],
    }
)
RECORDS = {"format": "parquet", "records": True}
ONE_PAIR = Pairs([(0, 0)])


class Arrow:
    def make(self):
        return TABLE

    def write(self, path):
        pq.write_table(self.make(), path)

    def read(self, path):
        table = pq.read_table(path).sort_by("key")
        table = table.set_column(len(table.schema) - 1, "day", table["day"].cast(pa.string()))
        return table.schema.types, table.drop_columns("fine").to_pylist(), table["fine"].cast(pa.int64()).to_pylist()


class DuckDB:
    def __init__(self):
        self.duckdb = pytest.importorskip("duckdb")

    def make(self):
        return self.duckdb.from_arrow(TABLE)

    def write(self, path):
        self.make().write_parquet(str(path))

    def read(self, path):
        rows = self.duckdb.read_parquet(f"{path}/**/*.parquet", hive_partitioning=True).order("key")
        return rows.columns, rows.types, rows.select("columns(*)::text").fetchall()


class Polars:
    def __init__(self):
        self.polars = pytest.importorskip("polars")

    def make(self):
        return self.polars.from_arrow(TABLE)

    def write(self, path):
        self.make().write_parquet(path)

    def read(self, path):
        frame = self.polars.read_parquet(f"{path}/**/*.parquet", hive_partitioning=True).sort("key")
        return frame.schema, frame.rows()


class Pandas:
    def __init__(self):
        self.pandas = pytest.importorskip("pandas")

    def make(self):
        return TABLE.to_pandas()

    def write(self, path):
        self.make().to_parquet(path)

    def read(self, path):
        frame = self.pandas.read_parquet(path).astype({"day": str}).sort_values("key")
        return list(frame.dtypes.items()), repr(frame.to_dict("list"))


@pytest.mark.parametrize("partition_by", [[], ["day"]])
@pytest.mark.parametrize("way", ["copied", "passed on", "returned"])
@pytest.mark.parametrize("kind", [Arrow, DuckDB, Polars, Pandas])
def test_a_library_reads_our_copy_as_it_reads_its_own_file(run, tmp_path, kind, way, partition_by):
    library, own = kind(), tmp_path / "own"
    own.mkdir()
    library.write(own / "a.parquet")
    mapper = {"copied": None, "passed on": lambda table: table, "returned": lambda _: library.make()}[way]
    result = run(input=own, batch_mapper=mapper, output=RECORDS | {"partition_by": partition_by})
    assert library.read(result.output) == library.read(own)


def test_our_own_parquet_is_copied_exactly(run):
    first = run(input=Pairs([("a", {"price": Decimal("1.50")}), ("b", {"price": None})]), output={"format": "parquet"})
    copy = run(input=first.output, output=RECORDS)
    assert pq.read_table(copy.files) == pq.read_table(first.files) and pq.read_schema(copy.files[0]).names[0] == "key"


@pytest.mark.parametrize("partition_by", [[], ["day"]])
def test_a_day_with_no_rows_has_no_part(run, partition_by):
    result = run(input=ONE_PAIR, mapper=lambda *_: None, output={"format": "parquet", "partition_by": partition_by})
    assert not list(Path(result.output).rglob("*.parquet")) and (Path(result.output) / "_SUCCESS").exists()


def returning(run, table, format="jsonl"):
    result = run(input=ONE_PAIR, batch_mapper=lambda _: table, output=RECORDS | {"format": format}, max_attempts=1)
    return [row for _, row in result.pairs()]


@pytest.mark.parametrize("as_frame", [False, True])
def test_python_objects_in_returned_rows_are_not_coerced(run, as_frame):
    columns = {"mixed": [1, "a"], "n": [1, 2], "when": [date(2030, 1, 2), datetime(2030, 1, 2, 5)], 7: [(1, "a"), None]}
    table = pytest.importorskip("pandas").DataFrame(columns, index=[5, 9]) if as_frame else columns
    assert returning(run, table) == [
        {"mixed": 1, "n": 1, "when": "2030-01-02", "7": [1, "a"]},
        {"mixed": "a", "n": 2, "when": "2030-01-02T05:00:00", "7": None},
    ]


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet"])
def test_rows_of_any_type_can_be_written_in_any_format(run, format):
    rows = returning(run, TABLE, format)
    assert [(str(row["key"]), row["text"], row["tag"]) for row in rows] == [
        ("1", "é", "x"),
        ("2", None, "y"),
        ("3", "", "x"),
    ]


@pytest.mark.parametrize("table", [{}, {"a": []}, TABLE.slice(0, 0)])
def test_an_empty_table_gives_no_rows(run, table):
    assert returning(run, table, "parquet") == []


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (lambda: pa.table([[1], [2]], names=["a", "a"]), "several columns called `a`"),
        (lambda: pytest.importorskip("pandas").DataFrame([[1, 2]], columns=["a", "a"]), "several columns called `a`"),
        (lambda: {"a": [1], "b": [1, "x"]}, "different lengths"),
        (lambda: {"a": 1}, "cannot use the table"),
        (lambda: [1], "must return a table"),
    ],
)
def test_what_cannot_be_rows_is_refused(run, table, message):
    with pytest.raises(JobFailed, match=message):
        returning(run, table())


def total(key, values):
    yield key, {"n": sum(value["n"] for value in values)}


@pytest.mark.parametrize(
    "steps",
    [
        lambda mapper: [{"batch_mapper": mapper, "reducer": total}],
        lambda mapper: [{"batch_mapper": mapper, "combiner": total, "reducer": total, "partitioner": "range"}],
        lambda mapper: [{"batch_mapper": mapper}, {"reducer": total}],
        lambda mapper: [{"batch_reducer": mapper}, {"mapper": lambda key, value: [(key, value)], "reducer": total}],
    ],
)
def test_only_the_last_function_gives_rows(run, steps):
    pairs = {"key": ["a", "a"], "value": [{"n": 1}, {"n": 2}]}
    assert list(run(input=ONE_PAIR, steps=steps(lambda _: pairs), output=RECORDS).pairs()) == [(None, {"n": 3})]
