"""A job's state: a fold over its history, so that any master that reads the history arrives at the same one."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from redmr.master.schedule.retries import RetryState
from redmr.master.schedule.workers import WorkerHealth
from redmr.protocol.plan import Limits, PhasePlan, Plan
from redmr.protocol.wire import Ended, Ending, Running

_PEERS = 200  # finished tasks that a straggler is compared with


@dataclass(slots=True, eq=False)
class Task:
    id: str
    phase: "Phase"
    hosts: tuple[str, ...] = ()
    win: Ended | None = None
    lost_digest: str | None = None  # of a winner whose file is gone, while later tasks still rest on it
    fence: str = ""  # the token that Redis holds as its last winner
    attempts: int = 0
    retries: RetryState | None = None


@dataclass(eq=False)
class Phase:
    plan: PhasePlan
    tasks: list[Task] = field(default_factory=list)
    epoch: int = 0  # goes up when its input changes, which voids every attempt made on the old input
    done: int = 0
    totals: Counter[str] = field(default_factory=Counter)  # of the winners' reports
    counters: Counter[str] = field(default_factory=Counter)
    recent: deque[Ended] = field(default_factory=lambda: deque(maxlen=_PEERS))

    @property
    def complete(self) -> bool:
        return self.done == len(self.tasks)

    def wins(self) -> Iterator[Ended]:
        return (task.win for task in self.tasks if task.win)

    def set_win(self, task: Task, win: Ended | None) -> None:
        for sign, each in ((-1, task.win), (1, win)):
            if each:
                report = each.report
                self.done += sign
                self.totals["bytes_in"] += sign * report.bytes_in
                self.totals["bytes_out"] += sign * report.bytes_out
                self.totals["skipped"] += sign * report.skipped
                for name, amount in report.counters.items():
                    self.counters[name] += sign * amount
        task.win = win


class JobState:
    def __init__(self, plan: Plan, inherited: Iterable[Ended] = ()) -> None:
        self.limits: Limits = plan.limits
        self.phases = [Phase(phase) for phase in plan.phases]
        for phase in self.phases:
            hosts = plan.hosts if phase.plan.name == "map-0" else {}
            phase.tasks = [Task(phase.plan.task_id(n), phase, hosts.get(n, ())) for n in range(phase.plan.tasks)]
        self.tasks = {task.id: task for phase in self.phases for task in phase.tasks}
        self.running: dict[str, dict[str, Running]] = {}  # by task, then by token
        self.health = WorkerHealth()
        self.tally: Counter[str] = Counter()  # attempts, backups, failures, resumed, and where maps ran
        self.milliseconds = [0, 0, 0, 0]
        self.rewinds = 0  # how often finished work was undone
        self.version = 0  # goes up with each change to the winners
        self.last_skipper: Ended | None = None
        for win in inherited:
            task = self.tasks[win.attempt.task]
            task.phase.set_win(task, win)
            self.tally["resumed"] += 1
            self.last_skipper = win if win.report.skipped else self.last_skipper

    @property
    def frontier(self) -> Phase | None:
        """The earliest phase with work to do."""
        return next((phase for phase in self.phases if not phase.complete), None)

    @property
    def skipped(self) -> int:
        return sum(phase.totals["skipped"] for phase in self.phases)

    def checkpoint(self) -> list[Ended]:
        """The wins that another run may rest on: none past a gap, which could be filled with other data."""
        end = self.phases.index(frontier) + 1 if (frontier := self.frontier) else None
        return [win for phase in self.phases[:end] for win in phase.wins()]

    def observe(self, running: Iterable[Running]) -> None:
        self.running = {}
        for each in running:
            self.running.setdefault(each.attempt.task, {})[each.attempt.token] = each
            task = self.tasks[each.attempt.task]
            task.attempts = max(task.attempts, each.attempt.offer.number)

    def record(self, ended: Ended) -> Task:
        attempt, result = ended.attempt, ended.outcome.result
        task = self.tasks[attempt.task]
        task.attempts = max(task.attempts, attempt.offer.number)
        if (others := self.running.get(task.id)) and others.pop(attempt.token, None) and not others:
            del self.running[task.id]
        self.tally["attempts"] += 1
        self.tally["backups"] += attempt.offer.backup
        if result is Ending.DONE:
            task.fence = attempt.token
        if attempt.offer.epoch != task.phase.epoch or task.win or result is Ending.STOPPED:
            return task
        if result is Ending.DONE:
            self._won(task, ended)
        elif result is Ending.INPUT_LOST:
            self._lose(ended.outcome.lost)
        else:
            self.tally["failures"] += 1
            task.retries = task.retries or RetryState()
            if task.retries.record(ended, self.limits):
                self.health.failed(ended)
        return task

    def _won(self, task: Task, win: Ended) -> None:
        if task.lost_digest not in (None, win.report.digest):
            self._start_over_after(task.phase)
        task.phase.set_win(task, win)
        task.phase.recent.append(win)
        task.lost_digest = None
        self.health.won(win)
        self.version += 1
        self.milliseconds = [total + spent for total, spent in zip(self.milliseconds, win.report.milliseconds)]
        if win.report.skipped:
            self.last_skipper = win
        if task.hosts:
            self.tally[self.health.locality(win.attempt.worker, task.hosts)] += 1

    def _lose(self, names: Iterable[str]) -> None:
        for name in names:
            task = self.tasks[name.partition(".")[0]]
            if task.win and task.win.attempt.name == name:
                task.lost_digest = task.win.report.digest
                task.retries = task.retries or RetryState()
                task.retries.files_lost += 1
                task.phase.set_win(task, None)
                self.rewinds += 1
                self.version += 1

    def _start_over_after(self, changed: Phase) -> None:
        """A task gave other data the second time, so whatever may have read the first is void."""
        for phase in self.phases[self.phases.index(changed) + 1 :]:
            phase.epoch += 1
            for task in phase.tasks:
                phase.set_win(task, None)
                task.lost_digest = task.retries = None
        self.rewinds += 1
