"""How long a job stands still when its worker or its master is killed, with real processes and a real Redis."""

import random
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from statistics import median

from benchmarks.harness import Bench
from tests import servers
from tests.project import Project, counted, kill_tree

# A map task stops at one record, the first time only. A later attempt, and the first reduce task, each leave a mark.
CODE = """
    def mapper(offset, line):
        if "line075" in line:
            if task.attempt > 1:
                once("retried")
            pause("stopped")
        yield from words(offset, line)
    def reducer(word, counts):
        once("reducing")
        yield from add(word, counts)
"""
PROMISED = {"worker": 7, "master": 10}  # seconds, in docs/guarantees.md


@contextmanager
def _fleet(bench: Bench) -> Iterator[Project]:
    shutil.rmtree(folder := bench.work / "takeover", ignore_errors=True)
    with servers.Redis(folder / "redis") as redis, closing(Project(folder / "job")) as project:
        project.env["REDMR_REDIS_URL"] = redis.url
        project.job(CODE, mapper="job:mapper", reducer="job:reducer", backups=False)  # or a backup might come first
        yield project


def _seconds_until(project: Project, mark: str, since: float) -> float:
    servers.wait_for((project.marks / mark).exists, what=mark)
    seconds = time.monotonic() - since
    servers.wait_for((project.out / "_SUCCESS").exists, what="the job's end")
    assert project.lines() == counted()
    return seconds


def _dead_worker(project: Project, delay: float) -> float:
    """From the kill until the task's next attempt reaches the same record, on an idle worker."""
    victim = project.worker()
    project.start("run")
    project.paused("stopped")
    project.worker()
    time.sleep(delay)
    killed = time.monotonic()
    kill_tree(victim)
    return _seconds_until(project, "retried", killed)


def _dead_master(project: Project, delay: float) -> float:
    """From the kill until a reduce task runs, which only a new master can offer."""
    project.worker()
    master = project.start("run")
    project.paused("stopped")
    time.sleep(delay)
    killed = time.monotonic()
    kill_tree(master)
    project.release("stopped")
    return _seconds_until(project, "reducing", killed)


def takeover(bench: Bench) -> None:
    """Each kill comes at another moment between two renewals of the lease."""
    moments = random.Random(0)
    print("| killed | median | longest | promised |\n|---|---|---|---|")
    for victim, trial in (("worker", _dead_worker), ("master", _dead_master)):
        times = []
        for _ in range(bench.runs):
            with _fleet(bench) as project:
                times.append(trial(project, 1 + moments.random()))
        print(f"| {victim} | {median(times):.1f} s | {max(times):.1f} s | {PROMISED[victim]} s |", flush=True)
