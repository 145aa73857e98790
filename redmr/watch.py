"""Following a job from outside: what its tasks print, and why it failed."""

import itertools
import os
import shlex
from collections.abc import Callable, Iterable
from contextlib import suppress

from redmr import store
from redmr.errors import JobError, RedmrError
from redmr.messages import CRASH_DUMP, AttemptLog, Ended, Plan, Run
from redmr.schedule.state import JobState
from redmr.schedule.summary import summarise
from redmr.status import Status
from redmr.store import manifest, occupancy, workspace
from redmr.store.workspace import Workspace

_FIRST_LINES = 20
_MOST_LOGS = 1000


class Watcher:
    """Reads logs as their attempts end, since a job that succeeds deletes them."""

    def __init__(self, say: Callable[[str], None] | None = None, keep: int = 0) -> None:
        self.logs: dict[str, AttemptLog] = {}
        self.say = say or (lambda line: None)
        self._keep, self._lines_left = keep, _FIRST_LINES if say else 0

    def ended(self, space: Workspace, history: Iterable[Ended]) -> None:
        for entry in history:
            wanted = len(self.logs) < max(self._keep, 50 if self._lines_left else 0)
            if entry.outcome.logged and wanted and (log := self.read(space, entry.attempt.name)):
                for line in (log.stdout.splitlines() + log.stderr.partition(CRASH_DUMP)[0].splitlines())[
                    : self._lines_left
                ]:
                    self._lines_left -= 1
                    self.say(f"{entry.attempt.task}| {line[:500]}")
                    if not self._lines_left:
                        self.say(
                            "(and so on: `redmr logs` has the rest while the job runs, if it fails, or with --store)"
                        )

    def closing(self, status: Status) -> None:
        for skew in status.skew:
            self.read(Workspace.of(status), skew.attempt)

    def read(self, space: Workspace, attempt: str) -> AttemptLog | None:
        with suppress(RedmrError, OSError):
            if log := space.read_log(attempt):
                self.logs[attempt] = log
                if len(self.logs) > _MOST_LOGS:  # the status page reads them for as long as it runs
                    self.logs.pop(next(iter(self.logs)), None)
        return self.logs.get(attempt)

    def skew_warnings(self, status: Status) -> list[str]:
        warnings = []
        for skew in status.skew:
            log = self.logs.get(skew.attempt)
            keys = " and ".join(f"{key} ({share:.0%})" for key, share in log.hot_keys) if log else ""
            cause = f", much of it under {keys}" if keys else ""
            advice = "a combiner or a finer key would spread it"
            warnings.append(
                f"{skew.task} has {skew.times_others:,.0f}× the input of the other reducers{cause}; {advice}"
            )
        return warnings


def explain(status: Status, log: AttemptLog | None = None) -> str:
    """Why a job did not succeed, and what to do next."""
    again = f"{status.command} --resume" if status.command else "redmr.run(job, resume=True)"
    if not (failure := status.failure):
        return f"job {status.id} was cancelled\nContinue it:  {again}"
    if failure.attempt and not log:
        log = Watcher().read(Workspace.of(status), failure.attempt)
    if log and log.error:
        place = log.place.replace(f"{os.getcwd()}/", "")
        lines = [f"{failure.task} failed {place}".rstrip(), *(f"  {line}" for line in log.error.splitlines())]
        lines.append(f"The task {failure.reason}")
    else:
        lines = [f"{failure.task or f'job {status.id} failed:'} {failure.reason}"]
    lines += [f"Worker {name} was set aside: {why}" for name, why in status.set_aside.items()]
    if failure.skippable and "skip_bad_records" not in failure.reason:
        lines.append("To allow it:  skip_bad_records: 10")
    if not failure.task:
        lines.append(f"Try again:  {again}")
    elif status.command:
        lines.append(f"Debug it:  {_without_run_options(status.command)} --local --task {failure.task}")
    else:
        lines.append("Debug it:  redmr.run(job, local=True)")
    return "\n".join(lines)


def _without_run_options(command: str) -> str:
    """The part of a `redmr run` command that says what the job is, and not where it runs."""
    words = shlex.split(command)
    flags = [pair for pair in itertools.pairwise(words[3:]) if pair[0] in ("--input", "--output", "--param")]
    return shlex.join(itertools.chain(words[:3], *flags))


def status_in_store(output: str) -> Status:
    """The latest job of an output folder, from its files alone."""
    runs = [occupancy.describe(output, run_id) for run_id in workspace.run_ids(output)]
    statuses = [status for run in runs if (status := _unfinished(run))]
    if done := manifest.read(output):
        statuses = [status for status in statuses if status.id != done.run] + [done.status]
    if not statuses:
        raise JobError(f"no job has written to {store.shown(output)}")
    latest = max(statuses, key=lambda status: status.started)
    latest.output = output  # the folder may have been moved
    return latest


def _unfinished(run: Run) -> Status | None:
    space = Workspace(run)
    if (status := workspace.load_if_whole(space.status, Status)) or not (
        plan := workspace.load_if_whole(space.plan, Plan)
    ):
        return status
    wins = workspace.load_if_whole(space.checkpoint, list[Ended]) or []
    mark = store.at(space.live).stat(space.live)
    status = summarise(plan, JobState(plan, wins), plan.created, mark.modified if mark else plan.created)
    status.tasks.resumed = 0
    return status if plan.on_fleet or occupancy.is_live(space) else status.failed("its process was killed")
