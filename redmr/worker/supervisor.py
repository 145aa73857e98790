"""A slot's supervisor: it claims tasks, keeps their leases and commits them. The user's code runs in its child."""

import re
import threading
import time
from collections.abc import Callable
from functools import partial
from math import inf

import msgspec

from redmr import settings
from redmr.errors import RedmrError
from redmr.ledger.connection import RedisError, through_redis_outage
from redmr.ledger.job import Commit, Ledger, NoTask, new_token
from redmr.master import access
from redmr.protocol.child import Assignment, Beat, Finished
from redmr.protocol.log import CRASH_DUMP, AttemptLog
from redmr.protocol.plan import Run
from redmr.protocol.units import show_time
from redmr.protocol.wire import Attempt, Ending, Outcome, Progress, WorkerInfo
from redmr.store import workspace
from redmr.store.workspace import Workspace
from redmr.system import threads
from redmr.worker.process.child import Child, ChildDied
from redmr.worker.process.fork_server import ForkServer
from redmr.worker.resources import KEPT_CHILDREN
from redmr.worker.stop_flags import StopFlags

_IMPORT_ALLOWANCE = 120.0  # for a new child, however short the job's task_timeout
_SAVE_LOG_EVERY = 2.0
_TICK = 0.1
_MAY_BE_ACCESS = (Ending.ENVIRONMENT, Ending.INPUT_LOST)


class Supervisor:
    def __init__(self, worker: WorkerInfo, slot: int, fork_server: ForkServer, flags: StopFlags) -> None:
        self._worker, self._slot, self._fork_server, self.flags = worker, slot, fork_server, flags
        self._children: dict[str, Child] = {}  # by job, least recently used first
        self.last_busy = time.monotonic()

    def serve(self, ledger: Ledger, run: Run, others_wait: Callable[[], bool], time_slice: float) -> None:
        """Run one job's tasks until it ends, the slot is drained, or another job needs the slot."""
        popped, token, pop_for = "", new_token(), _TICK / 2
        slice_ends = time.monotonic() + time_slice
        check_access = ledger.was_unreadable(self._worker.name)
        while not self.flags.draining.is_set():
            if check_access and (why := access.why_unreadable(run)):
                is_over = access.report_unreadable(ledger, self._worker.name, why) is None
                if self.flags.draining.wait(access.LOOK_AGAIN_EVERY) or is_over or others_wait():
                    return
                continue
            check_access = False
            claim = partial(ledger.claim, token, self._worker, self._slot, popped)
            claimed = through_redis_outage(claim, inf, self.flags.draining)
            popped = ""
            if isinstance(claimed, Attempt):
                check_access = self._attempt(ledger, run, claimed)
                token, pop_for = new_token(), _TICK / 2
                if check_access or time.monotonic() < slice_ends:
                    continue
                slice_ends = time.monotonic() + time_slice
            elif claimed is NoTask.ENDED:
                self._stop_child(run.id)
                return
            with threads.logged(f"job {run.id}: cannot wait for a task", RedisError):
                if claimed is NoTask.ASIDE:
                    self.flags.draining.wait(_TICK)
                elif claimed is NoTask.IDLE:
                    popped, pop_for = ledger.pop(self._worker, pop_for), settings.IDLE_POP
                if not popped and others_wait():
                    return

    def stop_children(self) -> None:
        for job_id in list(self._children):
            self._stop_child(job_id)

    def _stop_child(self, job_id: str) -> None:
        if child := self._children.pop(job_id, None):
            child.kill()

    def _child(self, job_id: str) -> Child:
        if job_id in self._children and not self._children[job_id].is_alive():
            self._stop_child(job_id)
        if job_id not in self._children and len(self._children) >= KEPT_CHILDREN:
            self._stop_child(next(iter(self._children)))
        self._children[job_id] = child = self._children.pop(job_id, None) or Child(self._fork_server)
        return child

    def _attempt(self, ledger: Ledger, run: Run, attempt: Attempt) -> bool:
        """Returns whether the task was handed back because this worker cannot read the job's files."""
        self.last_busy, space = inf, Workspace(run)
        try:
            outcome = self._outcome(ledger, space, attempt)
            if unreadable := outcome.result in _MAY_BE_ACCESS and self._lacks_access(ledger, run, attempt):
                outcome = Outcome(Ending.STOPPED)
            answer = through_redis_outage(lambda: ledger.commit(attempt, outcome), inf, self.flags.hand_back)
            if answer is not Commit.WON and not unreadable:
                with threads.logged(f"job {run.id}: cannot delete an attempt's files", RedmrError, OSError):
                    # A failure that is sent twice is refused the second time, so its log stays while the job does.
                    space.discard_attempt(attempt.id, keep_log=space.exists())
            return unreadable
        finally:
            self.last_busy = time.monotonic()

    def _outcome(self, ledger: Ledger, space: Workspace, attempt: Attempt) -> Outcome:
        try:
            child = self._child(ledger.id)
        except OSError as error:
            where = f" in {error.filename}" if error.filename else ""
            reason = f"cannot start a process for the task: {error.strerror}{where}"
            threads.warn(f"job {ledger.id}: {reason}")
            return Outcome(Ending.ENVIRONMENT, reason=reason)
        watch = _Watch(ledger, space, attempt, child, self.flags)
        outcome = watch.until_end()
        if not watch.child_is_fit:
            self._stop_child(ledger.id)
        return msgspec.structs.replace(outcome, logged=True) if watch.save_log() else outcome

    def _lacks_access(self, ledger: Ledger, run: Run, attempt: Attempt) -> bool:
        with (
            threads.logged(f"job {run.id}: cannot ask Redis about it", RedisError),
            threads.every(settings.RENEW_EVERY, lambda: ledger.renew(attempt, Progress())),  # the store may be slow
        ):
            if not ledger.is_private() and (why := access.why_unreadable(run)):
                access.report_unreadable(ledger, self._worker.name, why)
                return True
        return False


class _Watch:
    """One attempt, from its start until it has an outcome."""

    def __init__(self, ledger: Ledger, space: Workspace, attempt: Attempt, child: Child, flags: StopFlags) -> None:
        self._ledger, self.space, self._attempt, self._child, self._flags = ledger, space, attempt, child, flags
        self._progress, self._log, self._saved = Progress(), AttemptLog(), AttemptLog()
        self._saver: threading.Thread | None = None
        self._moved = self._log_seen = time.monotonic()
        self._next_renewal = self._moved + settings.RENEW_EVERY / 2
        self.child_is_fit = False

    def until_end(self) -> Outcome:
        child = self._child
        child.send(Assignment(self.space.run, self._attempt))
        while True:
            try:
                answer = child.receive(_TICK)
            except ChildDied as death:
                return self._died(death)
            now = time.monotonic()
            if isinstance(answer, Finished):
                self._log = answer.log
                # After a fault of the environment, a new process has the better chance.
                self.child_is_fit = answer.outcome.result is not Ending.ENVIRONMENT
                return answer.outcome
            if isinstance(answer, Beat):
                self._progress, self._log.hot_keys, self._moved = answer.progress, answer.hot_keys, now
            elif now - self._moved > self._allowance():
                return self._timed_out()
            if self._flags.hand_back.is_set() or (now >= self._next_renewal and not self._renew()):
                return Outcome(Ending.STOPPED)
            if now > self._log_seen + _SAVE_LOG_EVERY and not (self._saver and self._saver.is_alive()):
                self._log_seen = now
                if (log := self._current_log()) != self._saved:
                    self._saver = threads.start(lambda: self._save(log))

    def _allowance(self) -> float:
        timeout = self.space.run.task_timeout
        return timeout if self._child.has_answered else max(timeout, _IMPORT_ALLOWANCE)

    def _renew(self) -> bool:
        try:
            renewed = self._ledger.renew(self._attempt, self._progress)
        except RedisError as error:
            threads.warn(f"job {self._ledger.id}: cannot renew a task's lease: {error}")
            self._next_renewal = time.monotonic() + settings.RETRY_EVERY
            return True
        self._next_renewal = time.monotonic() + settings.RENEW_EVERY
        return renewed

    def _timed_out(self) -> Outcome:
        reason = f"no progress for {show_time(self.space.run.task_timeout)}"
        self._log.error = f"{reason}; raise `task_timeout`, or call task.progress() during a long record"
        return Outcome(Ending.TIMEOUT, reason=reason)

    def _died(self, death: ChildDied) -> Outcome:
        crash_marker = self._child.crash_marker.get()
        number, self._log.place, record = crash_marker or (0, "", "")
        frames = re.findall(r'File "(?:\S+/redmr-\w+/job/)?(.+)', self._child.stderr.text().partition(CRASH_DUMP)[2])
        lines = [f"record: {record}"] if record else []
        self._log.error = "\n".join([*lines, *(f'File "{frame}' for frame in frames[:1]), str(death)])
        if death.from_outside:
            return Outcome(Ending.LOST, reason=str(death))
        record_unknown = not self._attempt.offer.per_record
        return Outcome(
            Ending.CRASH, reason=str(death), records=(number,) if crash_marker else (), record_unknown=record_unknown
        )

    def _current_log(self) -> AttemptLog:
        stdout, stderr = self._child.stdout, self._child.stderr
        if not (stdout.size or stderr.size):
            return msgspec.structs.replace(self._log)
        return msgspec.structs.replace(self._log, stdout=stdout.text(), stderr=stderr.text())

    def _save(self, log: AttemptLog) -> None:
        with threads.logged(f"job {self._ledger.id}: cannot save a task's log", RedmrError, OSError):
            if self.space.exists():  # or a worker that lacks the job's folder would create it
                workspace.save(self.space.log(self._attempt.id), log)
                self._saved = log

    def save_log(self) -> bool:
        """Returns whether the attempt has a log in the store."""
        if (log := self._current_log()) != self._saved or self._saver:
            with threads.every(settings.RENEW_EVERY, self._renew):  # the store may be slow
                if self._saver:
                    self._saver.join()
                self._save(log)
        return self._saved != AttemptLog()
