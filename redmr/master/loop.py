"""The master: it carries news from Redis to the scheduler, and the scheduler's commands to Redis and the store."""

import socket
import threading
import time
import traceback

import msgspec

from redmr import settings
from redmr.errors import JobError, RedmrError, Unreachable, redact
from redmr.ledger.connection import RedisError, through_redis_outage
from redmr.ledger.job import Ledger, new_token
from redmr.ledger.master_lease import Deposed, MasterLease, Poll
from redmr.master import access
from redmr.master.schedule.scheduler import Scheduler
from redmr.master.schedule.summary import summarise
from redmr.master.steward import Steward
from redmr.output.commit import FENCED
from redmr.protocol.instructions import Discard, Fail, ListInputs, Propose, Publish
from redmr.protocol.plan import Plan, Run
from redmr.protocol.status import Status
from redmr.protocol.wire import Ended
from redmr.store.logs import LogReader
from redmr.system import threads

_PRIVATE_PATIENCE = 5.0  # for the job's files, where no other worker can come


class Master:
    """Holds the role for one job, on a thread, until the job ends, another takes over or it is stopped."""

    def __init__(
        self, ledger: Ledger, token: str | None = None, watcher: LogReader | None = None, worker: str = ""
    ) -> None:
        self._worker = worker or socket.gethostname()
        self.is_waiting = False  # for the job's files, without the role
        self._ledger, self._role, self._watcher = (
            ledger,
            MasterLease(ledger, token or new_token()),
            watcher or LogReader(),
        )
        self._stopping = threading.Event()
        self._grace = settings.REVOKE_AFTER
        self._steward: Steward | None = None
        self._scheduler: Scheduler | None = None
        self.status: Status | None = None  # the latest that it has made
        self.done = threading.Event()
        self._thread = threads.start(self._serve)

    def stop(self) -> None:
        """Hand the role over. A commit under way is finished first."""
        self._stopping.set()
        self._thread.join()

    def abandon(self, status: Status) -> None:
        """Redis has lost the job, so only this process can leave it ready to resume."""
        self.stop()
        if self._steward:
            self._steward.give_up(status, self._scheduler.state if self._scheduler else None)

    def _serve(self) -> None:
        try:
            while not self._stopping.is_set():
                self.is_waiting = False
                try:
                    if not (acquired := self._role.acquire()) or self._term(*acquired):
                        return
                except Deposed:
                    pass
                except RedisError as error:
                    threads.warn(f"job {self._ledger.id}: its master will try Redis again: {error}")
                    self._grace = settings.REVOKE_AFTER_OUTAGE
                    self._stopping.wait(settings.RETRY_EVERY)
            with threads.logged(f"job {self._ledger.id}: cannot hand over the master's role", RedisError):
                self._role.release()
        finally:
            self.done.set()

    def _term(self, run: Run, started: float) -> bool:
        """One unbroken spell as the master. Returns whether there is no more for this one to do."""
        self._steward = steward = Steward(run)
        with threads.every(settings.RENEW_EVERY / 2, self._hold), steward.tending():
            try:
                ending = steward.take_over_publishing()
                loaded = None if ending else steward.load()
            except (RedmrError, OSError) as error:
                return self._pass_on(run, error)
            try:
                ending = ending or (self._lead(steward, *loaded, started) if loaded else None)
            except (Deposed, RedisError):
                raise
            except Exception as error:
                expected = isinstance(error, RedmrError | OSError)
                if not expected:
                    threads.warn(f"job {run.id}: the master has a bug: {traceback.format_exc()}")
                ending = steward.give_up(self._last_status().failed(redact(str(error) if expected else repr(error))))
            if ending:
                self._finish(ending)
        return ending is not None

    def _hold(self) -> None:
        with threads.logged(f"job {self._ledger.id}: cannot renew the master's lease", RedisError):
            self._role.hold()

    def _last_status(self) -> Status:
        if not (status := self.status or self._ledger.status()):
            raise Deposed
        return status

    def _finish(self, status: Status) -> None:
        self.status = status
        with threads.logged(f"job {self._ledger.id}: cannot record its end", Unreachable):
            through_redis_outage(lambda: self._role.finish(status), settings.OUTAGE_PATIENCE, self._stopping)

    def _pass_on(self, run: Run, error: Exception) -> bool:
        """This machine cannot read the job's files. On a fleet, the job waits for one that can, however long."""
        patience = settings.OUTAGE_PATIENCE if isinstance(error, Unreachable) else _PRIVATE_PATIENCE
        is_damaged, is_private = isinstance(error, JobError), self._ledger.is_private()
        waited = access.report_unreadable(self._ledger, self._worker, str(error))
        if waited is None:  # if the job has ended already, this changes nothing
            self._finish(msgspec.structs.replace(self._last_status(), state="cancelled"))
        elif is_damaged or (is_private and waited > patience):
            self._finish(self._last_status().failed(redact(f"no worker can start it: {error}")))
        else:
            self._role.release()
            self.is_waiting = True
            # It looks again without the role, so that it never keeps that from a worker that could use it.
            while not (self._stopping.wait(access.LOOK_AGAIN_EVERY) or is_private or self._ledger.has_master()):
                why = access.why_unreadable(run)
                if not why or access.report_unreadable(self._ledger, self._worker, why) is None:
                    break
        return True

    def _lead(self, steward: Steward, plan: Plan, inherited: list[Ended], started: float) -> Status | None:
        self._scheduler = scheduler = Scheduler(plan, inherited, self._grace)
        state, next_snapshot = scheduler.state, 0.0
        while not self._stopping.is_set():
            news = self._role.read(snapshot=time.monotonic() >= next_snapshot)
            scheduler.record(news.history)
            self._watcher.read_ended(steward.space, news.history)
            if not news.complete:
                continue
            verdict = self._act(steward, scheduler, news)
            if news.snapshot or verdict or news.cancelled:
                self.status = status = summarise(plan, state, started, news.now)
                next_snapshot = time.monotonic() + settings.SNAPSHOT_EVERY
                self._role.report(status, 1 + scheduler.waiting + sum(map(len, state.running.values())))
                if isinstance(verdict, Publish):
                    self._watcher.read_skewed(status)
                    steward.note(state, at_once=True)
                    return steward.publish(plan, verdict.wins, status)
                if news.cancelled:
                    return steward.give_up(msgspec.structs.replace(status, state="cancelled"), state)
                if steward.displaced:
                    return steward.give_up(status.failed(FENCED))
                if verdict:
                    return steward.give_up(status.failed(verdict.failure), state)
            steward.note(state)
            # One ticket always waits, so that any worker that comes along can take over from a dead master.
            for _ in range(news.tickets, 2 if scheduler.waiting else 1):
                self._role.tickets.issue()
            self._role.wait(next_snapshot - time.monotonic())
        return None

    def _act(self, steward: Steward, scheduler: Scheduler, news: Poll) -> Publish | Fail | None:
        proposals = []
        for command in scheduler.decide(news.now, news.snapshot):
            match command:
                case Propose():
                    proposals.append(command)
                case ListInputs() | Discard():
                    steward.carry_out(command, scheduler.state)
                case Publish() | Fail():
                    return command
                case _:
                    self._role.carry_out(command)
        self._role.offer(proposals)
        return None
