import gzip
import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from redmr import JobError, JobFailed, Pairs, task


def text(result):
    return b"".join(Path(path).read_bytes() for path in result.files).decode()


def test_tsv_escapes_text_and_writes_anything_else_as_json(run):
    pairs = [("a\tb\\", "x\r\ny"), (("a", 1), {"k": [1.5, None]}), (3, "3"), (None, True)]
    for split_size in (1, 10**6):  # as typed columns, and as pickled ones
        result = run(input=Pairs(pairs * 40), output={}, split_size=split_size)
        assert text(result) == 'a\\tb\\\\\tx\\r\\ny\n["a",1]\t{"k":[1.5,null]}\n3\t3\nnull\ttrue\n' * 40
        assert next(result.pairs()) == pairs[0]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ((1, {3, 2}), [1, [2, 3]]),
        (date(2030, 1, 2), "2030-01-02"),
        (datetime(2030, 1, 2, 3, 4), "2030-01-02T03:04:00"),
        (b"\xff\0", "/wA="),
        (Decimal("1.10"), "1.10"),
        (2**70 + 1, 2**70 + 1),
        (float("nan"), "NaN"),
        ({"x": [float("-inf")]}, {"x": ["-Infinity"]}),
        ('é"\n\ud800', 'é"\n\ud800'),
        ({(1, 2): 3}, {"[1,2]": 3}),
    ],
    ids=ascii,
)
def test_json_loses_nothing_silently(run, value, expected):
    assert json.loads(text(run(input=Pairs([("k", value)]), output={"format": "jsonl"}))) == {
        "key": "k",
        "value": expected,
    }


def test_compression_repeats_byte_for_byte(run):
    first, second = (run(input=Pairs([("k", "v")]), output={"compression": "gzip", "prefix": "day"}) for _ in "12")
    (path,) = map(Path, first.files)
    assert path.name == f"day-00000-{first.id}.tsv.gz" and gzip.decompress(path.read_bytes()) == b"k\tv\n"
    assert path.read_bytes() == Path(second.files[0]).read_bytes()


@pytest.mark.parametrize("compression", ["gzip", "bz2", "xz", "zstd"])
@pytest.mark.parametrize("format", ["tsv", "jsonl", "csv"])
def test_compressed_outputs_read_back(run, format, compression):
    result = run(
        input=Pairs([("k", "v")]), output={"format": format, "compression": compression}, reducer="identity", reducers=2
    )
    assert list(result.pairs()) == [("k", "v")]


UNEVEN = [(0, {"a": 1, "b": None}), (1, {"b": 'x,"\n', "a": 2.5}), (2, {"a": 3, "c": True})]


def apart(run, pairs, **output):
    """Each pair in a part of its own, and one part empty."""
    return run(
        input=Pairs(pairs), output=output, reducer="identity", partitioner=lambda key, _: key, reducers=len(pairs) + 1
    )


def test_parquet_parts_share_one_schema_that_other_tools_read(run):
    result = apart(run, UNEVEN, format="parquet")
    assert len({pq.read_schema(path) for path in result.files}) == 1
    expected = [(0, 1.0, None, None), (1, 2.5, 'x,"\n', None), (2, 3.0, None, True)]
    assert duckdb.sql(f"from '{result.output}/*.parquet'").fetchall() == expected
    assert [tuple(row.values()) for row in pq.read_table(result.output).to_pylist()] == expected
    assert pd.read_parquet(result.output)["a"].tolist() == [1, 2.5, 3]


def test_csv_parts_share_one_header(run):
    result = apart(run, UNEVEN, format="csv")
    assert text(result) == 'key,a,b,c\n0,1,,\nkey,a,b,c\n1,2.5,"x,""\n",\nkey,a,b,c\n2,3,,true\nkey,a,b,c\n'
    assert pd.concat(map(pd.read_csv, result.files))["a"].tolist() == [1, 2.5, 3]
    assert duckdb.sql(f"select sum(a::double) from '{result.output}/*.csv'").fetchall() == [(6.5,)]


def test_parts_that_cannot_agree_fail_before_publishing(run, tmp_path):
    with pytest.raises(JobFailed, match="do not fit one schema"):
        apart(run, [(0, 1), (1, "one")], format="parquet", path=str(tmp_path / "out"))
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["_redmr"]


def test_a_schema_fixes_the_types_and_refuses_what_it_would_lose(run):
    result = apart(run, [(0, 1), (1, "one")], format="parquet", schema={"key": "int32", "value": "string"})
    assert list(result.pairs()) == [(0, "1"), (1, "one")]
    with pytest.raises(JobFailed, match="`value` cannot be int64"):
        apart(run, [(0, 1.5)], format="parquet", schema={"key": "int", "value": "int"})
    with pytest.raises(JobFailed, match="no column for b"):
        apart(run, [(0, {"a": 1, "b": 2})], format="csv", schema={"key": "int", "a": "int"})
    with pytest.raises(JobError, match="unknown type 'itn'"):
        apart(run, [(0, 1)], format="csv", schema={"key": "itn"})


class Reprs:
    extension = ".py"

    def write(self, pairs, file):
        with file:
            file.write(repr(list(pairs)).encode())


def test_a_writer_of_ones_own(run):
    result = run(input=Pairs([(1, {2})]), output={"format": Reprs})
    assert text(result) == "[(1, {2})]" and result.files[0].endswith(".py")


def test_named_outputs_and_side_effects_come_only_from_winners_and_are_replaced_together(project):
    code = """
        def busy(offset, line):
            task.emit("copies", line, task.attempt)
            with task.open("notes/seen.txt") as file:
                file.write(f"{line} {task.attempt}")
            if task.attempt == 1:
                raise ValueError
            yield line, 1
    """
    project.job(code, "a\nb\n", mapper="job:busy", split_size=2, outputs={"copies": {"format": "csv"}})
    for _ in range(2):
        run_id = project.run("--overwrite")["id"]
        assert project.redmr("cat", "out/_outputs/copies").out() == "key,value\na,2\nb,2\n"
        assert "it has _outputs/copies" in project.redmr("cat", "out/_outputs/copy", status=2).err()
        notes = {str(path.relative_to(project.out)): path.read_text() for path in project.out.rglob("seen.txt")}
        assert notes == {f"_files/map-0-{n}-{run_id}/notes/seen.txt": f"{line} 2" for n, line in enumerate("ab")}
        assert len([path for path in project.out.rglob("*") if path.is_file()]) == 7


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: task.emit("nowhere", 1, 1), "declare it in the job"),
        (lambda: task.open("../escape"), "stays inside"),
        (lambda: task.file("absent.txt"), "add it to the job's `files`"),
        (lambda: task.count("x", 0.5), "takes a name and a 64-bit integer"),
    ],
)
def test_misusing_task_says_how_to_use_it(run, action, message):
    with pytest.raises(JobFailed, match=message):
        run(input=Pairs([(0, 0)]), mapper=lambda key, value: action())


@pytest.mark.parametrize(
    "values",
    [
        (date(2030, 1, 1), datetime(2030, 1, 1, 3)),
        (date(2030, 1, 1), 5),
        (1.5, True),
        ([("a",)], [("a", None)]),
        ({"e": {}},),
    ],
    ids=repr,
)
def test_parquet_refuses_what_it_would_change(run, values):
    with pytest.raises(JobFailed, match=r"cannot have one type|cannot hold these values"):
        run(input=Pairs([(0, 0)]), mapper=lambda *_: enumerate(values), output={"format": "parquet"})


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_parts_agree_on_odd_names_and_on_a_missing_dict(run, format):
    result = apart(run, [(0, {" a": "x"}), (1, {" a": "y", "": "z"}), (2, None)], format=format)
    assert [row for _, row in result.pairs()] == [{" a": "x", "": None}, {" a": "y", "": "z"}, {" a": None, "": None}]


def test_a_time_is_written_one_way_whatever_is_beside_it(run):
    def mapper(table):
        return pa.table({"key": [0], "value": pa.array([0], pa.timestamp("us", "UTC"))})

    assert text(run(input=Pairs([(0, 0)]), batch_mapper=mapper, output={})) == "0\t1970-01-01T00:00:00+00:00\n"
