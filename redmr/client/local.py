"""The paper's local execution: the same scheduler and the same tasks, one after another in this process."""

import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress

import msgspec

from redmr.client.explain import explain
from redmr.columns import frames
from redmr.columns.frames import Spool
from redmr.errors import JobError, JobFailed
from redmr.execute.attempt import Executor
from redmr.execute.collector import Sink
from redmr.execute.crash_marker import CrashMarker
from redmr.master.schedule.scheduler import Scheduler
from redmr.master.schedule.summary import summarise
from redmr.master.steward import Steward
from redmr.protocol.instructions import Discard, Fail, ListInputs, Propose, Publish, Snapshot
from redmr.protocol.log import AttemptLog
from redmr.protocol.plan import Plan
from redmr.protocol.status import Status
from redmr.protocol.wire import Attempt, Ended, Ending, Offer
from redmr.system.temporary import TemporaryFolder


class LocalRun:
    def __init__(self, plan: Plan, folder: str) -> None:
        self._steward = Steward(plan.run)
        # With no other worker to try, a second attempt would only hit the same breakpoint again.
        self._plan = msgspec.structs.replace(
            plan, limits=msgspec.structs.replace(plan.limits, max_attempts=1), hosts={}
        )
        self._folder = folder
        self._log = AttemptLog()
        self._error: BaseException | None = None

    def run(self, only: str | None = None, tap: Sink | None = None) -> Status:
        """With `only`, run what that task needs and then the task, give its pairs to `tap`, and publish nothing."""
        if done := self._steward.take_over_publishing():
            return done
        scheduler = Scheduler(self._plan, self._steward.load()[1])
        if only and only not in scheduler.state.tasks:
            known = ", ".join(f"{phase.task_id(0)} to {phase.task_id(phase.tasks - 1)}" for phase in self._plan.phases)
            raise JobError(f"the job has no task {only}; it has {known}")
        with self._steward.tending(), TemporaryFolder() as scratch, self._restoring():
            executor = Executor(self._plan.run, scratch, CrashMarker(), self._folder)
            executor.on_error = lambda error: setattr(self, "_error", error)
            try:
                status = self._drive(scheduler, executor, only, tap)
            except KeyboardInterrupt:
                self._steward.give_up(
                    msgspec.structs.replace(self._status(scheduler), state="cancelled"), scheduler.state
                )
                raise
        if status.state == "failed":
            raise JobFailed(explain(status, self._log), status) from self._error
        return status

    def _drive(self, scheduler: Scheduler, executor: Executor, only: str | None, tap: Sink | None) -> Status:
        offers: list[Offer] = []
        snapshot: Snapshot | None = Snapshot([], [], 1)
        while not (only and scheduler.state.tasks[only].win):
            new = []
            for command in scheduler.decide(time.time(), snapshot):
                match command:
                    case Propose(offer):
                        new.append(offer)
                    case ListInputs() | Discard():
                        self._steward.carry_out(command, scheduler.state)
                    case Publish(wins):
                        return self._steward.publish(self._plan, wins, self._status(scheduler))
                    case Fail(failure):
                        return self._steward.give_up(self._status(scheduler).failed(failure), scheduler.state)
            snapshot = None
            offers += reversed([offer for offer in new if offer.task == only] or new)
            if offers:
                offer = offers.pop()
                scheduler.record([self._attempt(executor, offer, tap if offer.task == only else None)])
                self._steward.note(scheduler.state)
            else:  # a retry is waiting out an outage
                time.sleep(0.1)
        return msgspec.structs.replace(self._status(scheduler), state="succeeded")

    def _attempt(self, executor: Executor, offer: Offer, tap: Sink | None) -> Ended:
        attempt = Attempt(secrets.token_hex(6), "this process", 0, time.time(), offer)
        kept = Spool(in_memory=2**24)  # only a winner's pairs are shown
        finished = executor.run(attempt, (lambda block: kept.add(frames.encode(block))) if tap else None)
        if tap and finished.outcome.result is Ending.DONE:
            for block in kept.blocks():
                tap(block)
        kept.close()
        self._log = finished.log
        return Ended(attempt, time.time(), finished.outcome)

    def _status(self, scheduler: Scheduler) -> Status:
        return summarise(self._plan, scheduler.state, self._plan.created, time.time())

    @contextmanager
    def _restoring(self) -> Iterator[None]:
        """Leave this process as it was, so that the next run imports its own job's code."""
        path, modules = list(sys.path), set(sys.modules)
        try:
            with chdir(os.getcwd()):
                yield
        finally:
            sys.path[:] = path
            for name in set(sys.modules) - modules:
                with suppress(AttributeError, TypeError):
                    stem = os.path.join(self._folder, name.replace(".", "/"))
                    if sys.modules[name].__file__ in (f"{stem}.py", f"{stem}/__init__.py"):
                        del sys.modules[name]
