"""How long a small job takes in a Session that has already run one."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import pyarrow as pa

import redmr

LINES = ["a b a"] * 100
JOBS_IN_A_RUN = 20


def session(bench) -> None:
    """In a process of its own, or each job would ship every module that the benchmarks have imported."""
    subprocess.run([sys.executable, "-P", __file__, bench.work, str(bench.runs)], check=True)


def _measure(work: Path, runs: int) -> None:
    def words(offset, line):
        for word in line.split():
            yield word, 1

    def words_of_row(number, row):
        for word in row["line"].split():
            yield word, 1

    (file := work / "session.txt").write_text("\n".join(LINES))
    jobs = {
        "a file of 100 lines": redmr.Job(input=file, mapper=words, reducer="sum"),
        "a frame of 100 rows": redmr.Job(input=pa.table({"line": LINES}), mapper=words_of_row, reducer="sum"),
        "100 Pairs, spread over many tasks": redmr.Job(
            input=redmr.Pairs(enumerate(LINES)), mapper=words, reducer="sum"
        ),
    }
    print("| word count of | median | slowest |\n|---|---|---|")
    with redmr.Session() as warm:
        for name, job in jobs.items():
            _milliseconds(warm, job)
            times = [_milliseconds(warm, job) for _ in range(runs * JOBS_IN_A_RUN)]
            print(f"| {name} | {median(times):.0f} ms | {max(times):.0f} ms |", flush=True)


def _milliseconds(warm: redmr.Session, job: redmr.Job) -> float:
    began = time.perf_counter()
    result = warm.run(job)
    seconds = time.perf_counter() - began
    assert dict(result.pairs()) == {"a": 2 * len(LINES), "b": len(LINES)}
    return seconds * 1000


if __name__ == "__main__":
    _measure(Path(sys.argv[1]), int(sys.argv[2]))
