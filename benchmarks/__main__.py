"""Runs redmr and its peers in turn on seeded inputs, checks that their outputs agree, and prints Markdown."""

import compileall
import os
import platform
import shutil
import subprocess
from pathlib import Path
from statistics import geometric_mean, median

import click

from benchmarks import cases, chart, control_plane, paper, storage, takeover
from benchmarks.cases import Case
from benchmarks.harness import HERE, NAMES, Bench, Timing


def _table(bench: Bench, chosen: list[Case], scale: float = 1, ours: tuple[str, ...] = ("redmr",)) -> dict:
    columns = [*ours, *dict.fromkeys(peer for case in chosen for peer in case.peers)]
    titles = [NAMES.get(who, "redmr.run" if who == "python" else who) for who in columns]
    print(f"| job | {' | '.join(titles)} | fastest peer ÷ redmr |\n{'|---' * (len(columns) + 2)}|")
    results = {}
    for case in chosen:
        results[case.name] = timings = bench.compare(case, scale, ours)
        cells = [
            f"{timings[who].seconds:.2f} s, {timings[who].total / 1e6:,.0f} MB" if who in timings else ""
            for who in columns
        ]
        print(f"| {case.name} | {' | '.join(cells)} | {_ratio(timings):.1f}× |", flush=True)
    return results


def _ratio(timings: dict[str, Timing]) -> float:
    return min(timing.seconds for who, timing in timings.items() if who in NAMES) / timings["redmr"].seconds


def headline(bench: Bench) -> None:
    results = _table(bench, cases.HEADLINE + cases.TINY)
    (bench.work / "speed.svg").write_text(chart.draw(dict(list(results.items())[:4])))


def batch(bench: Bench) -> None:
    ratios = map(_ratio, _table(bench, cases.BATCH).values())
    print(f"\nBy geometric mean, redmr takes {1 / geometric_mean(ratios):.2f}× DuckDB's time.")


def wide(bench: Bench) -> None:
    _table(bench, cases.WIDE, ours=("redmr", "python"))


def wide_small(bench: Bench) -> None:
    _table(bench, cases.WIDE, 0.01, ours=("redmr", "python"))


def scaling(bench: Bench) -> None:
    count, inputs = cases.HEADLINE[0], bench.inputs(cases.HEADLINE[0])
    runs = [[bench.once("redmr", count, inputs, "--workers", n).seconds for n in "12"] for _ in range(bench.runs)]
    one, two = map(median, zip(*runs))
    print(f"Word count: one worker {one:.1f} s, two {two:.1f} s: {one / two:.2f}×")
    sort = cases.HEADLINE[2]
    small, large = (
        Timing.median([bench.once("redmr", sort, bench.inputs(sort, scale)) for _ in range(bench.runs)])
        for scale in (1, 10)
    )
    times = f"1 GB {small.seconds:.1f} s, 10 GB {large.seconds:.1f} s: {large.seconds / small.seconds:.1f}×"
    print(f"Sort: {times}; largest process {large.largest / 1e6:.0f} MB")
    shutil.rmtree(bench.inputs(sort, 10)[0])


SECTIONS = [headline, batch, wide, wide_small, scaling, control_plane.task_rate, control_plane.master_at_scale]
SECTIONS += [storage.on_minio, storage.requests, paper.simulated, paper.slow_worker, takeover.takeover]
BY_NAME = {section.__name__: section for section in SECTIONS}


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(BY_NAME)))
@click.option("--runs", default=3, show_default=True, help="Of each contender; the median is shown.")
@click.option("--work", type=click.Path(path_type=Path), default=HERE / "work", help="For up to 40 GB of files.")
@click.option("--peers", metavar="PYTHON", help="One that has the peers.  [default: a new environment under --work]")
def main(sections: tuple[str, ...], runs: int, work: Path, peers: str | None) -> None:
    bench = Bench(work, peers, runs)
    compileall.compile_dir(HERE.parent / "redmr", quiet=1)  # as installing it would
    print(f"Python {platform.python_version()} on {os.cpu_count()} CPUs")
    for name in sections or BY_NAME:
        print(f"\n## {name}\n", flush=True)
        BY_NAME[name](bench)
    if bench.has_used_peers:
        script = "import importlib.metadata as m, sys; print(*(f'{name} {m.version(name)}' for name in sys.argv[1:]))"
        command = [bench.peer_python, "-c", script, "pyspark", "dask", "ray", "duckdb"]
        print(f"\nPeers: {subprocess.check_output(command, text=True).strip()}")
    shutil.rmtree(bench.output, ignore_errors=True)


if __name__ == "__main__":
    main()
