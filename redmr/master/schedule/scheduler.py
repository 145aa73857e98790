"""From a job's state to the next commands."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from redmr import settings
from redmr.master.schedule import backups
from redmr.master.schedule.retries import RetryState, too_many_bad_records
from redmr.master.schedule.state import JobState, Phase, Task
from redmr.protocol.instructions import (
    ANY,
    Discard,
    Fail,
    Instruction,
    ListInputs,
    Propose,
    Publish,
    Recall,
    Revoke,
    SetAside,
    Snapshot,
)
from redmr.protocol.plan import Plan
from redmr.protocol.status import Failure
from redmr.protocol.wire import Ended, Offer, ShuffleFile

_NO_RETRIES = RetryState()


def _skipped_everything(phase: Phase) -> Failure | None:
    """A function that fails on every record has a mistake in it, however many bad records are allowed."""
    read = phase.counters["map.input_records"] or phase.counters["reduce.input_groups"]
    if not phase.complete or phase.totals["skipped"] < max(read, settings.FEWEST_TO_BLAME_CODE):
        return None
    attempt = next(win.attempt for win in phase.wins() if win.report.skipped)
    reason = f"skipped its records, and all {read:,} of its phase failed, so the fault is the code's; see `redmr logs`"
    return Failure(reason, attempt.task, attempt.name)


@dataclass(slots=True)
class _Waiting:
    proposal: Propose
    since: float
    pushed: float


class Scheduler:
    """One master's view. All but `state` can be lost with that master, at the cost of a few repeated offers."""

    def __init__(self, plan: Plan, inherited: Iterable[Ended] = (), grace: float = settings.REVOKE_AFTER) -> None:
        self.state = JobState(plan, inherited)
        self._grace = grace
        self._open: tuple[Phase, int] | None = None
        self._inputs = ""
        self._due: dict[Task, None] = {}  # need an attempt, and have no offer out
        self._public: dict[Task, _Waiting] = {}  # offered to anyone, oldest first
        self._reserved: dict[Task, _Waiting] = {}  # offered to some
        self._expired: dict[str, float] = {}  # when each lease was first seen expired
        self._set_aside: frozenset[str] | None = None
        self._discarded: set[str] = set()

    @property
    def waiting(self) -> int:
        """Tasks that are ready and have no worker."""
        return len(self._due) + len(self._public) + len(self._reserved)

    def record(self, history: Iterable[Ended]) -> None:
        for ended in history:
            task = self.state.record(ended)
            self._settle(task)
            if self._open and task.phase is self._open[0] and self._needs_attempt(task):
                self._public.pop(task, None)
                self._reserved.pop(task, None)
                self._due[task] = None

    def decide(self, now: float, snapshot: Snapshot | None = None) -> Iterator[Instruction]:
        """Call this once the history is all recorded, with a snapshot the first time and every so often."""
        state = self.state
        if snapshot:
            state.observe(snapshot.running)
            state.health.observe(snapshot.workers)
            for name in state.running:
                self._settle(state.tasks[name])
                self._due.pop(state.tasks[name], None)
        if state.skipped > state.limits.skip_bad_records and (last := state.last_skipper):
            yield Fail(Failure(too_many_bad_records(state.limits), last.attempt.task, last.attempt.name, True))
            return
        if failure := next(filter(None, map(_skipped_everything, state.phases)), None):
            yield Fail(failure)
            return
        if not (phase := state.frontier):
            yield Publish([win for phase in state.phases for win in phase.wins()])
            return
        if self._open != (phase, state.rewinds):
            yield from self._open_phase(phase)
        state.health.review(now)
        if state.health.set_aside != self._set_aside:
            self._set_aside = state.health.set_aside
            yield SetAside(self._set_aside)
        if snapshot:
            yield from self._revocations(now)
            self._return_unclaimed(now)
        yield from self._attempts(now)
        if snapshot:
            yield from self._offers_again(now, snapshot)
            if state.limits.backups:
                yield from self._backups(phase, now)

    def _needs_attempt(self, task: Task) -> bool:
        return not task.win and task.id not in self.state.running

    def _settle(self, task: Task) -> None:
        """Forget an offer that has been claimed, or that a win has voided."""
        for offers in (self._public, self._reserved):
            if (waiting := offers.get(task)) and (task.win or task.attempts >= waiting.proposal.offer.number):
                del offers[task]
        if task.win:
            self._due.pop(task, None)

    def _open_phase(self, phase: Phase) -> Iterator[Instruction]:
        state = self.state
        self._open = phase, state.rewinds
        self._public, self._reserved = {}, {}
        self._due = dict.fromkeys(filter(self._needs_attempt, phase.tasks))
        yield Recall()
        read = [each for each in state.phases if each.plan.name in phase.plan.reads]
        sources = {each.plan.name: list(map(ShuffleFile.of, each.wins())) for each in read}
        names = " ".join(source.name for listed in sources.values() for source in listed)
        self._inputs = hashlib.blake2b(names.encode(), digest_size=6).hexdigest() if read else ""
        if read:
            yield ListInputs(self._inputs, sources)
        # Of the earlier steps, only the files that this one reads are kept. If one is lost, the rest are made again.
        earlier = [each for each in state.phases if each.plan.step < phase.plan.step][:-1]
        wins = [win for each in earlier for win in each.wins() if win.attempt.token not in self._discarded]
        if wins:
            self._discarded.update(win.attempt.token for win in wins)
            yield Discard(list(map(ShuffleFile.of, wins)))

    def _revocations(self, now: float) -> Iterator[Revoke]:
        """An attempt that a rival has beaten needs none: it learns of that when it next renews its lease."""
        expired = {}
        for name, attempts in self.state.running.items():
            task = self.state.tasks[name]
            for token, running in attempts.items():
                if running.attempt.offer.epoch != task.phase.epoch:
                    yield Revoke(running.attempt, lost=False)
                elif running.progress is None:
                    expired[token] = self._expired.get(token, now)
                    if now - expired[token] >= self._grace:
                        yield Revoke(running.attempt, lost=True)
        self._expired = expired
        if not expired:
            self._grace = settings.REVOKE_AFTER

    def _attempts(self, now: float) -> Iterator[Instruction]:
        limits, health = self.state.limits, self.state.health
        for task in list(self._due):
            if retries := task.retries:
                if failure := retries.verdict(task.id, limits, health.excused(retries.failed_on)):
                    yield Fail(failure)
                    return
                if now < retries.not_before:
                    continue
            del self._due[task]
            yield self._propose(task, now, now)

    def _return_unclaimed(self, now: float) -> None:
        """A retry that nobody took is decided afresh, since the workers that it was meant for may be gone."""
        for task, waiting in list(self._reserved.items()):
            if task.retries and not waiting.proposal.offer.backup and now - waiting.pushed > settings.OFFER_AGAIN_AFTER:
                del self._reserved[task]
                self._due[task] = None

    def _offers_again(self, now: float, snapshot: Snapshot) -> Iterator[Propose]:
        """A worker can die between popping a task and claiming it, and a reserved task opens up as it waits."""
        stale = now - settings.OFFER_AGAIN_AFTER
        for offers in (self._reserved, {} if snapshot.queued else self._public):
            for task, waiting in [entry for entry in offers.items() if entry[1].pushed <= stale]:
                del offers[task]
                yield self._propose(task, waiting.since, now, waiting.proposal.offer.backup)

    def _backups(self, phase: Phase, now: float) -> Iterator[Propose]:
        """Once nothing but backups waits, a straggler gets another attempt."""
        if self._due or any(
            not each.proposal.offer.backup for each in chain(self._public.values(), self._reserved.values())
        ):
            return
        for task in backups.stragglers(self.state, phase, now):
            if task not in self._public and task not in self._reserved:
                yield self._propose(task, now, now, backup=True)

    def _propose(self, task: Task, since: float, now: float, backup: bool = False) -> Propose:
        retries, health = task.retries or _NO_RETRIES, self.state.health
        offer = Offer(
            task.id,
            task.attempts + 1,
            task.fence,
            task.phase.epoch,
            self._inputs,
            backup,
            retries.per_record,
            tuple(sorted(retries.suspects)),
            tuple(sorted(retries.crashing_records)),
        )
        ready_lists: tuple[str, ...] = (ANY,)
        if backup or (retries.failed_on and now < retries.anywhere_after):
            running = self.state.running
            slow = {each.attempt.worker for each in running.get(task.id, {}).values()}
            busy = Counter(each.attempt.worker for attempts in running.values() for each in attempts.values())
            ready_lists = health.ready_lists_avoiding(retries.failed_on | slow, busy)
        elif task.hosts:
            ready_lists = health.ready_lists_near(task.hosts, now - since)
        proposal = Propose(offer, ready_lists)
        (self._public if ANY in ready_lists else self._reserved)[task] = _Waiting(proposal, since, now)
        return proposal
