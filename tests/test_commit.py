"""The output commit, interrupted at every step, on disk and on S3."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

import redmr
from redmr import store
from redmr.local import LocalRun
from redmr.planning import Request, prepare
from redmr.steward import Steward
from redmr.store import manifest


class Crash(BaseException):
    pass


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else request.getfixturevalue("bucket")


@pytest.fixture
def ready(nursery, monkeypatch):
    """Runs a job up to its commit, and gives what a master does next."""

    def run_tasks(output, value):
        job = redmr.Job(
            input=redmr.Pairs((n, value) for n in range(6)), output=output, reducer="sum", reducers=2, split_size="1MB"
        )
        plan, held = prepare(job, Request(output, overwrite=True), nursery).plan, []
        with monkeypatch.context() as patch:
            patch.setattr(Steward, "publish", lambda self, *arguments: held.extend(arguments) or arguments[-1])
            LocalRun(plan, "/").run()
        steward = Steward(plan.run)
        store.at(output).remove([steward.space.live])
        return lambda: Steward(plan.run).take_over_publishing() or Steward(plan.run).publish(*held), held

    return run_tasks


def interrupt(patch, files, step, action):
    """Do something just before the step-th change to the store."""
    steps = itertools.count()
    for name in ("write", "swap", "move", "remove", "remove_tree"):

        def wrapper(*arguments, original=getattr(files, name), **options):  # noqa: B008
            if next(steps) == step:
                action()
            return original(*arguments, **options)

        patch.setattr(files, name, wrapper)


def committed_values(output):
    parts = [store.at(output).read(f"{output}/{entry.name}").decode() for entry in manifest.read(output).files]
    return [line.split("\t")[1] for line in "".join(parts).splitlines()]


def assert_only(output, value):
    assert committed_values(output) == [value] * 6
    names = {file.url.removeprefix(f"{output}/") for file in store.at(output).walk(output)}
    assert names == {"_SUCCESS", *manifest.read(output).names}


def crash():
    raise Crash


def test_a_successor_finishes_a_commit_that_crashed_at_any_step(root, ready, monkeypatch):
    for step in itertools.count():
        output = f"{root}/out{step}"
        ready(output, 1)[0]()
        publish, _ = ready(output, 2)
        try:
            with monkeypatch.context() as patch:
                interrupt(patch, store.at(output), step, crash)
                publish()
            break
        except Crash:
            assert committed_values(output) in (["1"] * 6, ["2"] * 6)
        assert publish().state == "succeeded"
        assert_only(output, "2")
    assert step > 5


def test_a_master_paused_at_any_step_cannot_harm_a_later_runs_output(root, ready, monkeypatch):
    for step in itertools.count():
        output, later = f"{root}/out{step}", []
        ready(output, 1)[0]()
        _, held = ready(output, 2)
        with monkeypatch.context() as patch:
            interrupt(patch, store.at(output), step, lambda: later.append(ready(output, 3)[0]()))  # noqa: B023
            Steward(held[0].run).publish(*held)
        if not later:
            break
        assert later[0].state == "succeeded"
        assert_only(output, "3")
    assert step > 5


def test_of_writers_that_race_to_swap_exactly_one_wins(root):
    files = store.at(root)
    for round_number in range(20):
        found = files.stat(f"{root}/file")

        def swap(number, expected=found and found.version, width=round_number):
            return files.swap(f"{root}/file", b"%d" % number + b" " * width, expected, root)

        with ThreadPoolExecutor(4) as pool:
            won = list(pool.map(swap, range(4)))
        assert sum(won) == 1 and int(files.read(f"{root}/file")) == won.index(True)


def test_two_runs_at_once_leave_one_whole_output(project):
    project.job("def own(offset, line):\n    yield line, task.params['who']", mapper="job:own")
    runs = [project.start("run", "--param", f"who={who}") for who in (0, 1)]
    statuses = [process.wait() for process in runs]
    assert statuses.count(0) == 1
    assert {line.split("\t")[1] for line in project.lines()} == {str(statuses.index(0))}
    project.assert_tidy()
