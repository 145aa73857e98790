"""Compiling, as a user meets it."""

import functools
import json
import random
import sys

import pytest

import redmr
from redmr.compile.compiled import Compiled
from redmr.compile.obstacle import Obstacle
from tests.compile import both_ways

JOB = """
from redmr import task

def rate(row):
    return row["n"] / 7

def mapper(offset, row):
    if row["tag"] != "x":
        task.count("kept")
        yield row["tag"], (rate(row), 1)

def slow(offset, row):
    task.progress()
    yield row["tag"], row["n"] / 7

def add(key, values):
    yield key, sum(values)
"""


@pytest.fixture
def events(project):
    chosen = random.Random(0)
    rows = [{"tag": chosen.choice("abx"), "n": chosen.randrange(10**6), "other": "z" * 20} for _ in range(120_000)]
    rows[70_000]["n"] = None
    rows[70_000]["tag"] = "a"
    project.write("data/a.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    project.write("work.py", JOB)


def job_file(project, **keys):
    project.write("job.yaml", json.dumps({"input": "data", "skip_bad_records": 1, "memory": "16MB", **keys}))


@pytest.mark.parametrize(
    "keys",
    [
        {"mapper": "work:mapper", "reducer": "sum"},
        {"mapper": "work:slow", "combiner": "work:add", "reducer": "work:add"},
        {"mapper": "work:mapper"},
    ],
)
def test_the_bytes_counters_and_skipped_records_are_those_of_compile_false(project, events, keys):
    found = []
    for compile in (True, False):
        job_file(project, output={"path": f"out{compile}", "format": "parquet"}, compile=compile, **keys)
        status = project.run("--workers", 1)
        folder = project.folder / f"out{compile}"
        files = [path.read_bytes() for path in sorted(folder.rglob("*.*"))]
        found.append((files, status["counters"]))
        ways = {way for function in status["functions"] for way in function["calls"]}
        assert (ways == {"as written"}) != compile
    assert found[0] == found[1] and found[0][1]["skipped_records"] == 1


def test_explain_and_the_summary_say_how_a_function_runs_and_what_keeps_it_from_columns(project, events):
    job_file(project, output="out", mapper="work:mapper", reducer="sum")
    said = project.redmr("explain").out()
    assert "mapper runs in columns" in said and "it reads only n, tag" in said and not project.out.exists()
    job_file(project, output="out", mapper="work:slow", reducer="sum")
    obstacle = "work.py:13: `progress` has no column form"
    assert f"slow runs inlined; {obstacle}" in project.redmr("explain").out()
    summary = project.redmr("run").err()
    assert "slow ran" in summary and "inlined" in summary and obstacle in summary


def test_lambdas_on_one_line_and_partial_functions_are_compiled(tmp_path):
    def scaled(offset, line, factor):
        yield line, factor * len(line)

    (tmp_path / "a.txt").write_text("ab\nc\n" * 20_000)
    first, second = (lambda _, line: [(line, 1)]), (lambda _, line: [(line, 2)])
    for mapper, expected in ((first, 20_000), (second, 40_000), (functools.partial(scaled, factor=3), 120_000)):
        result = redmr.run(redmr.Job(input=str(tmp_path / "a.txt"), mapper=mapper, reducer="sum"), local=True)
        assert dict(result.pairs())["ab"] == expected
        assert list(result.status.functions[0].calls) == ["columns"]


def test_a_profiler_sees_every_call(any_size):
    calls = []
    run = both_ways.mapping(both_ways.text(["a", "b", "c"]))
    sys.setprofile(
        lambda frame, event, _: calls.append(frame.f_locals["row"]) if frame.f_code.co_name == "function" else 0
    )
    try:
        _, how = both_ways.outcome("def function(key, row):\n    yield row, 1\n", run, compile=True)
    finally:
        sys.setprofile(None)
    assert set(calls) == {"a", "b", "c"} and "profiler" in how.obstacle


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("def function(key, row):\n    breakpoint()\n    yield 1, 1\n", "breakpoint"),
        ("import functools\n@functools.cache\ndef function(key, row):\n    return [(1, 1)]\n", "not a plain function"),
        ("exec('def function(key, row): yield 1, 1')\n", "source cannot be found"),
    ],
)
def test_a_function_that_cannot_be_read_safely_is_called_as_it_is(source, reason):
    with pytest.raises(Obstacle, match=reason):
        Compiled(both_ways.load(source))


def test_a_source_file_that_no_longer_matches_its_function_is_not_used():
    function = both_ways.load("def function(key, row):\n    yield row, 1\n")
    both_ways.load("def function(key, row):\n    yield row, 2\n")
    with pytest.raises(Obstacle, match="source cannot be found"):
        Compiled(function)


@pytest.mark.parametrize(
    ("values", "total"),
    [
        ([(1, 0.5, True), (2, 0.25, True)], (3, 0.75, 2)),
        ([{"a": 1, "b": (1, 2)}, {"b": (1, 1), "c": 5}], {"a": 1, "b": (2, 3), "c": 5}),
        ([(2**63 - 1,), (1,)], (2**63,)),
    ],
)
def test_sum_adds_tuples_item_by_item_and_dicts_field_by_field(values, total):
    job = redmr.Job(input=redmr.Pairs([("k", value) for value in values]), reducer="sum", split_size=2**20)
    assert list(redmr.run(job, local=True).pairs()) == [("k", total)]


def test_sum_refuses_tuples_of_different_lengths():
    with pytest.raises(redmr.JobFailed, match="different lengths"):
        redmr.run(redmr.Job(input=redmr.Pairs([("k", (1,)), ("k", (1, 2))]), reducer="sum"), local=True)
