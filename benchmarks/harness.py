"""Timing whole processes, and checking that they agree."""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil
import xxhash

from benchmarks import data
from benchmarks.cases import Case
from redmr.system.threads import every

HERE = Path(__file__).parent
EXAMPLES = HERE.parent / "jobs"
PEERS = {"spark": "spark.py", "dask": "dask_bag.py", "ray": "ray_data.py", "duck": "duck.py"}
NAMES = {"spark": "PySpark", "dask": "Dask Bag", "ray": "Ray Data", "duck": "DuckDB"}
PEER_PACKAGES = ["pyspark", "dask[distributed,dataframe]", "ray[data]", "duckdb"]


@dataclass(frozen=True)
class Timing:
    seconds: float
    largest: int  # the peak memory of any one process
    total: int  # and of all at once

    @classmethod
    def median(cls, timings: list["Timing"]) -> "Timing":
        seconds, largest, total = zip(*((each.seconds, each.largest, each.total) for each in timings))
        return cls(median(seconds), max(largest), max(total))


def timed(command: list[str], env: dict[str, str] | None = None, stdout: Path | None = None) -> Timing:
    os.sync()  # or the last contender's writes are paid for by this one
    largest = total = 0

    def sample() -> None:
        nonlocal largest, total
        with suppress(psutil.Error):
            sizes = [each.memory_info().rss for each in (process, *process.children(recursive=True))]
            largest, total = max(largest, *sizes), max(total, sum(sizes))

    with tempfile.TemporaryFile() as errors, open(stdout or os.devnull, "wb") as output:
        began = time.perf_counter()
        process = psutil.Popen(command, env=os.environ | (env or {}), stdout=output, stderr=errors)
        with every(0.2, sample):
            status = os.waitpid(process.pid, 0)[1]
            seconds = time.perf_counter() - began
        if status:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read().decode()[-3000:]}")
    return Timing(seconds, largest, total)


def digest(folder: Path, ordered: bool = False, floats: bool = False) -> tuple[int, int]:
    """An output's line count, and a checksum of its lines in any order. `ordered` checks a sort as well."""
    count = checksum = 0
    last = b""
    for path in sorted(folder.glob("[!_.]*")):
        for line in _lines(path):
            line = line.rstrip(b"\n")
            if floats:  # sums in another order differ in their last digits; the nudge keeps round numbers off a tie
                key, value = line.split(b"\t")
                line = b"%s %.3f" % (key, float(value) + 1e-9)
            if line != b"key,value":
                count, checksum = count + 1, checksum + xxhash.xxh3_64_intdigest(line)
            if ordered and last > (last := line[:10]):
                sys.exit(f"{path} is out of order")
    return count, checksum


def _lines(path: Path):
    if path.suffix == ".parquet":
        from pyarrow import parquet

        yield from (f"{row['key']}\t{row['value']}".encode() for row in parquet.read_table(path).to_pylist())
    else:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            yield from file


class Bench:
    def __init__(self, work: Path, peers: str | None, runs: int) -> None:
        self.work, self.runs, self._peers = work.absolute(), runs, peers
        self.has_used_peers = False
        self.output, self._code = self.work / "out", self.work / "job"
        self._code.mkdir(parents=True, exist_ok=True)
        examples = [EXAMPLES / name / f"{name}.py" for name in ("wordcount", "grep", "sort", "sessions")]
        for source in (*examples, HERE / "batch_functions.py", HERE / "peers/functions.py"):
            shutil.copy(source, self._code)

    @property
    def peer_python(self) -> str:
        """The peers have an environment of their own, which is made on first use."""
        self.has_used_peers = True
        python = self._peers or str(self.work / "peers/bin/python")
        if not os.path.exists(python):
            subprocess.run([sys.executable, "-m", "venv", self.work / "peers"], check=True)
            subprocess.run([python, "-m", "pip", "install", "-q", *PEER_PACKAGES], check=True)
        return python

    def inputs(self, case: Case, scale: float = 1) -> list[str]:
        folders = [data.make(self.work / "data", kind, size * scale) for kind, size in case.data.items()]
        for folder in folders:  # read once, or whoever goes first would fill the page cache for the others
            for path in folder.iterdir():
                path.read_bytes()
        return list(map(str, folders))

    def job_file(self, case: Case, inputs: list[str], output: str | None = None) -> str:
        keys = case.job | {"input": inputs, "output": case.job.get("output", {}) | {"path": output or str(self.output)}}
        (self._code / "job.yaml").write_text(json.dumps(keys))
        return str(self._code / "job.yaml")

    def once(self, who: str, case: Case, inputs: list[str], *flags: str) -> Timing:
        """`who` is a peer, "redmr" for the command, or "python" for redmr.run."""
        shutil.rmtree(self.output, ignore_errors=True)
        if who in PEERS:
            env = {"PYSPARK_PYTHON": self.peer_python, "SPARK_LOCAL_IP": "127.0.0.1", "RAY_USAGE_STATS_ENABLED": "0"}
            env["BENCHMARK"] = json.dumps([case.idiom or json.dumps(case.job), str(self.output), *inputs])
            env["PYTHONPATH"] = str(HERE / "peers")
            return timed([self.peer_python, str(HERE / "peers" / PEERS[who])], env)
        if case.idiom == "pagerank":
            self.output.mkdir()
            return timed(
                [sys.executable, str(EXAMPLES / "pagerank/pagerank.py"), *inputs], stdout=self.output / "ranks"
            )
        start = ["-m", "redmr", "run"] if who == "redmr" else ["-c", "import redmr, sys; redmr.run(sys.argv[1])"]
        return timed([sys.executable, *start, self.job_file(case, inputs), *flags])

    def compare(self, case: Case, scale: float = 1, ours: tuple[str, ...] = ("redmr",)) -> dict[str, Timing]:
        """Each contender in turn, `runs` times over."""
        inputs = self.inputs(case, scale)
        timings: dict[str, list[Timing]] = {who: [] for who in (*ours, *case.peers)}
        digests = {}
        for number in range(1, self.runs + 1):
            for who, times in timings.items():
                times.append(self.once(who, case, inputs))
                if number == self.runs:  # a run after a long pause is slower, and this way each contender has one
                    digests[who] = digest(self.output, case.ordered and who in ours, case.idiom == "pagerank")
        if len(set(digests.values())) > 1:
            sys.exit(f"{case.name}: the outputs differ: {digests}")
        return {who: Timing.median(times) for who, times in timings.items()}
