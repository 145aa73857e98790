"""What the peers' scripts have in common. The arguments come in a variable, so that their workers see them too."""

import csv
import glob
import json
import os
from itertools import pairwise

import functions

WHAT, OUTPUT, *INPUTS = json.loads(os.environ["BENCHMARK"])  # WHAT is an idiom or a job
FILES = sorted(path for folder in INPUTS for path in glob.glob(f"{folder}/*"))
JOB = json.loads(WHAT) if WHAT.startswith("{") else {}
STEPS = JOB.get("steps", [JOB])
OUTPUT_KEYS = JOB.get("output", {})
SEPARATOR = "," if OUTPUT_KEYS.get("format") == "csv" else "\t"
HEADER = ["user", "ts", "url", "bytes"]


def function(name):
    return getattr(functions, name.partition(":")[2])


def parse(lines):
    """A partition's lines as the mapper's values."""
    if FILES[0].endswith(".csv"):
        return (dict(zip(HEADER, row)) for row in csv.reader(lines) if row != HEADER)
    if not FILES[0].endswith(".jsonl"):
        return lines
    return _lenient_json(lines) if JOB.get("skip_bad_records") else map(json.loads, lines)


def _lenient_json(lines):
    for line in lines:
        try:
            yield json.loads(line)
        except ValueError:
            continue


def mapping(step, first):
    mapper = function(step["mapper"])
    if first:
        return lambda values: (pair for value in values for pair in mapper(None, value))
    return lambda pairs: (pair for key, value in pairs for pair in mapper(key, value))


def reducing(step):
    reducer, order = function(step["reducer"]), sorted if step.get("sort_values") else iter
    return lambda groups: (pair for key, values in groups for pair in reducer(key, order(values)))


def is_sum(step):
    return step["reducer"] == "sum" or "combiner" in step


def as_line(pair):
    key, value = pair
    return f"{key if type(key) in (str, int) else json.dumps(key, separators=(',', ':'))}{SEPARATOR}{value}"


def visits(times):
    return 1 + sum(later - earlier > 1800 for earlier, later in pairwise(sorted(times)))
