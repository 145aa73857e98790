"""What is measured: each case is an input, redmr's job, and the peers that can do the same."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Case:
    name: str
    data: dict[str, float]  # megabytes, by kind
    job: dict[str, Any] = field(default_factory=dict)
    peers: tuple[str, ...] = ("spark", "dask")
    idiom: str | None = None  # the peers' own way to do it; without one, they run the job's functions
    ordered: bool = False


TEXT, RECORDS, EVENTS = {"text": 256}, {"records": 1000}, {"events": 400}
AS_TEXT = {"output": {"format": "text"}}
SORTED = {"reducer": "identity", "partitioner": "range"}
WORD_COUNT = {"mapper": "wordcount:words", "reducer": "sum"}

HEADLINE = [
    Case("word count", TEXT, WORD_COUNT, ("spark", "dask", "ray"), "wordcount"),
    Case(
        "grep",
        RECORDS,
        {"mapper": "grep:matching", "params": {"pattern": "xyz"}, **AS_TEXT},
        ("spark", "dask", "ray"),
        "grep",
    ),
    Case("sort", RECORDS, {"mapper": "sort:by_prefix", **SORTED, **AS_TEXT}, ("spark", "ray"), "sort", ordered=True),
    Case("sessions", EVENTS, {"mapper": "sessions:by_user", "reducer": "sessions:count_visits"}, idiom="sessions"),
    Case(
        "word count, Python combiner",
        TEXT,
        {"mapper": "functions:words", "combiner": "functions:add", "reducer": "functions:add"},
        idiom="wordcount",
    ),
]

BATCH = [
    Case("word count", TEXT, {"batch_mapper": "batch_functions:words", "reducer": "count"}, ("duck",), "wordcount"),
    Case("grep", RECORDS, {"batch_mapper": "batch_functions:matching", **AS_TEXT}, ("duck",), "grep"),
    Case("sort", RECORDS, {"batch_mapper": "batch_functions:by_prefix", **SORTED, **AS_TEXT}, ("duck",), "sort", True),
    Case(
        "sessions",
        EVENTS,
        {"batch_mapper": "batch_functions:by_user", "batch_reducer": "batch_functions:count_visits"},
        ("duck",),
        "sessions",
    ),
]

TINY = [Case("tiny word count", {"text": 0.128}, WORD_COUNT, ("dask",), "wordcount")]


def _job(mapper: str, reducer: str, **more: Any) -> dict[str, Any]:
    named = reducer if reducer in ("sum", "identity") else f"functions:{reducer}"
    return {"mapper": f"functions:{mapper}", "reducer": named, **more}


WIDE = [
    Case("accents and CJK", {"world_text": 128}, _job("words", "sum")),
    Case("integer keys", {"events": 160}, _job("int_keys", "sum")),
    Case("tuple keys", {"events": 160}, _job("tuple_keys", "sum")),
    Case("mixed keys", {"events": 160}, _job("mixed_keys", "sum")),
    Case("tuple values", {"events": 160}, _job("tuple_values", "last_page")),
    Case("dict values", {"events": 160}, _job("dict_values", "total_bytes")),
    Case("10 kB values", {"records": 200}, _job("large_values", "total_length")),
    Case("distinct keys, combiner", {"records": 200}, _job("distinct_keys", "add", combiner="functions:add")),
    Case("one hot key", {"text": 64}, _job("hot_key", "add")),
    Case("long common prefix", {"urls": 160}, _job("whole_line", "identity", partitioner="range"), ("spark",)),
    Case("CSV in and out", {"table": 100}, _job("row_bytes", "sum", output={"format": "csv"})),
    Case("Parquet in and out", {"parquet": 100}, _job("row_bytes", "sum", output={"format": "parquet"})),
    Case("gzip in and out", {"gzip": 64}, _job("words", "sum", output={"compression": "gzip"})),
    Case("join", {"users": 16, "events": 160}, _job("tag", "join")),
    Case("sort_values", {"events": 160}, _job("by_user", "longest_gap", sort_values=True)),
    Case(
        "three steps",
        {"text": 64},
        {"steps": [_job("words", "sum"), _job("by_count", "sum"), _job("by_digits", "sum")]},
    ),
    Case("ten PageRank rounds", {"links": 8}, peers=("spark",), idiom="pagerank"),
    Case(
        "awk mapper",
        {"text": 64},
        {"mapper": {"command": ["awk", '{ for (i = 1; i <= NF; i++) print $i "\\t1" }']}, "reducer": "sum"},
        ("spark",),
    ),
    Case("50,000 small files", {"small_files": 50}, _job("words", "sum")),
    Case("skip_bad_records", {"dirty_events": 160}, _job("int_keys", "sum", skip_bad_records=1000)),
]
