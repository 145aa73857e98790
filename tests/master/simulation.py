"""The real scheduler, against simulated workers, Redis and store, in simulated time.

python -m tests.master.simulation 10000      that many seeds
python -m tests.master.simulation 417 1      one seed, from 417, with its transcript
"""

import copy
import heapq
import itertools
import random
import sys
from collections import defaultdict, deque
from dataclasses import dataclass, field

from redmr import settings
from redmr.job.model import Step
from redmr.master.schedule.scheduler import Scheduler
from redmr.master.schedule.summary import summarise
from redmr.planning.phases import plan_phases
from redmr.protocol import instructions
from redmr.protocol.plan import Limits, Plan, Run
from redmr.protocol.wire import Attempt, Ended, Ending, Outcome, Progress, Report, Running, WorkerInfo


def plan_of(steps, splits, max_attempts=4, backups=True, hosts=None):
    phases = tuple(plan_phases(tuple(steps), splits, 1))
    return Plan(
        Run("run", "job", "out"), 0, phases, Limits(max_attempts, 0, backups), "", "tsv", {}, "part", hosts or {}
    )


@dataclass
class Ledger:
    """The rules of the Lua scripts, which test_ledger.py checks on the scripts themselves."""

    offers: dict = field(default_factory=dict)
    ready_lists: defaultdict = field(default_factory=lambda: defaultdict(deque))
    attempts: dict = field(default_factory=dict)
    winners: dict = field(default_factory=dict)
    running: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    aside: frozenset = frozenset()

    def __deepcopy__(self, _):
        ready_lists = defaultdict(deque, {name: ready_list.copy() for name, ready_list in self.ready_lists.items()})
        return Ledger(**{name: copy.copy(value) for name, value in vars(self).items()} | {"ready_lists": ready_lists})

    def offer(self, offer, ready_lists):
        if self.attempts.get(offer.task, 0) + 1 == offer.number and self.winners.get(offer.task, "") == offer.replaces:
            self.offers[offer.task] = offer
            for ready_list in ready_lists:
                self.ready_lists[ready_list].append(offer.task)

    def pop(self, worker):
        for ready_list in () if worker.name in self.aside else instructions.ready_lists_of(worker):
            while self.ready_lists.get(ready_list):
                if (task := self.ready_lists[ready_list].popleft()) in self.offers:
                    return task
        return None

    def claim(self, task, token, worker, now):
        self.attempts[task] = self.attempts.get(task, 0) + 1
        self.running[token] = Attempt(token, worker.name, 0, now, self.offers.pop(task))
        return self.running[token]

    def may_win(self, attempt):
        return attempt.token in self.running and self.winners.get(attempt.task, "") == attempt.offer.replaces

    def commit(self, attempt, outcome, now):
        if attempt.token in self.running:
            if not self.may_win(attempt):
                outcome = Outcome(Ending.STOPPED)
            elif outcome.result is Ending.DONE:
                self.winners[attempt.task] = attempt.token
                self.offers.pop(attempt.task, None)
            self.history.append(Ended(self.running.pop(attempt.token), now, outcome))


@dataclass(eq=False)
class Worker:
    info: WorkerInfo
    slowness: float = 1.0
    broken: bool = False
    attempt: Attempt | None = None
    ends: float = 0.0
    silent_since: float | None = None  # while it is paused


class World:
    def __init__(self, plan, workers, duration, seed=0, fault_rate=0.0, tick=settings.SNAPSHOT_EVERY, transcript=False):
        self.plan, self.workers, self.duration, self.tick = plan, list(workers), duration, tick
        self.rng, self.fault_rate, self.transcript = random.Random(seed), fault_rate, transcript
        self.random_mappers = fault_rate and self.rng.random() < 0.5
        self.now, self.events, self.numbers = 0.0, [], itertools.count()
        self.ledger, self.saved = Ledger(), None
        self.scheduler, self.cursor = Scheduler(plan), 0
        self.holders, self.lease_ends = {}, {}  # by token; a lease has an end only once its holder is silent
        self.files, self.input_lists, self.read_from = set(), {}, {}
        self.verdict = None

    def say(self, *words):
        if self.transcript:
            print(f"{self.now:8.2f}", *words)

    def after(self, seconds, action, *arguments):
        heapq.heappush(self.events, (self.now + seconds, next(self.numbers), action, arguments))

    def happens(self, weight=1.0):
        """Faults stop after a minute, so that the job must then end."""
        return self.fault_rate and self.now < 60 and self.rng.random() < self.fault_rate * weight

    def run(self, limit=100_000):
        self.after(0, self.master_turn)
        while not self.verdict:
            self.now, _, action, arguments = heapq.heappop(self.events)
            assert self.now < limit, "the job hangs"
            action(*arguments)
        return summarise(self.plan, self.scheduler.state, 0, self.now)

    # --- The master

    def master_turn(self):
        self.inject_faults()
        self.scheduler.record(self.ledger.history[self.cursor :])
        self.cursor = len(self.ledger.history)
        running = [Running(attempt, self.progress(attempt)) for attempt in self.ledger.running.values()]
        alive = [worker.info for worker in self.workers if worker.silent_since is None]
        snapshot = instructions.Snapshot(running, alive, len(self.ledger.ready_lists[instructions.ANY]))
        decided = list(self.scheduler.decide(self.now, snapshot))
        if self.fault_rate:
            self.check_state()
        self.after(self.rng.uniform(0, 3) if self.happens() else 0, self.carry_out, decided)

    def carry_out(self, decided):
        for command in decided * (2 if self.happens() else 1):
            if self.happens(0.2):
                self.replace_master("the master dies among its commands")
                break
            self.say(command if not isinstance(command, instructions.Publish) else "publish")
            self.apply(command)
        for worker in self.workers if self.ledger.offers else ():
            self.look_for_work(worker)
        self.after(self.tick, self.master_turn)

    def apply(self, command):
        match command:
            case instructions.Propose(offer, ready_lists):
                assert not offer.inputs or offer.inputs in self.input_lists
                self.ledger.offer(offer, ready_lists)
            case instructions.Recall():
                self.ledger.offers.clear()
                self.ledger.ready_lists.clear()
            case instructions.Revoke(attempt, lost):
                if attempt.token in self.ledger.running and not (lost and self.progress(attempt)):
                    outcome = Outcome(Ending.LOST if lost else Ending.STOPPED)
                    self.ledger.history.append(Ended(self.ledger.running.pop(attempt.token), self.now, outcome))
                    if not lost and (worker := self.holders.get(attempt.token)) and worker.silent_since is None:
                        self.after(settings.RENEW_EVERY, self.finish, worker, attempt)
            case instructions.SetAside(workers):
                self.ledger.aside = workers
            case instructions.ListInputs(name, sources):
                assert self.input_lists.setdefault(name, sources) == sources, "one name for two lists"
            case instructions.Discard(sources):
                self.files -= {source.name for source in sources}
            case instructions.Publish(wins):
                self.check_output(wins)
                self.verdict = command
            case instructions.Fail():
                self.verdict = command

    def replace_master(self, why):
        self.say(why)
        self.scheduler, self.cursor = Scheduler(self.plan), 0

    # --- Workers

    def progress(self, attempt):
        if self.now >= self.lease_ends.get(attempt.token, float("inf")):
            return None
        worker = self.holders.get(attempt.token)
        return Progress((self.now - attempt.started) / (worker.ends - attempt.started) if worker else 0)

    def look_for_work(self, worker):
        if worker.attempt or worker.silent_since is not None or not (task := self.ledger.pop(worker.info)):
            return
        if self.happens():
            self.say(task, "is popped and never claimed")
            return
        worker.attempt = attempt = self.ledger.claim(task, f"t{next(self.numbers)}", worker.info, self.now)
        seconds = 0.01 if worker.broken else self.duration(task, self.rng) * worker.slowness
        worker.ends, self.holders[attempt.token] = self.now + seconds, worker
        self.after(seconds, self.finish, worker, attempt)

    def finish(self, worker, attempt):
        if worker.attempt is not attempt:
            return
        if worker.silent_since is not None:
            self.after(0.5, self.finish, worker, attempt)
            return
        outcome = self.execute(worker, attempt)
        self.say(worker.info.name, attempt.name, outcome.result)
        for _ in range(2 if self.happens() else 1):
            self.ledger.commit(attempt, outcome, self.now)
        self.let_go(worker)
        self.look_for_work(worker)

    def let_go(self, worker):
        self.lease_ends.setdefault(worker.attempt.token, self.now + settings.LEASE)
        del self.holders[worker.attempt.token]
        worker.attempt = None

    def sources(self, task, listed):
        """Of a list of inputs, those that a task reads."""
        kind, _, index = task.split("-")
        if kind != "map":
            return [source for sources in listed.values() for source in sources]
        return [sources[0 if name.startswith("sample") else int(index)] for name, sources in listed.items()]

    def execute(self, worker, attempt):
        if worker.broken or self.happens():
            return Outcome(Ending.ENVIRONMENT if worker.broken else self.rng.choice([Ending.ERROR, Ending.OUTAGE]))
        digest = ""
        if self.fault_rate:
            sources = self.sources(attempt.task, self.input_lists.get(attempt.offer.inputs, {}))
            if lost := tuple(source.name for source in sources if source.name not in self.files):
                return Outcome(Ending.INPUT_LOST, lost=lost)
            self.read_from[attempt.name] = {source.name.partition(".")[0]: source.digest for source in sources}
            chance = self.rng.randrange(2) if self.random_mappers else 0
            digest = f"{attempt.task}:{random.Random(repr((self.read_from[attempt.name], chance))).random()}"
            self.files.add(attempt.name)
        return Outcome(Ending.DONE, Report("run", digest, counters={"tasks": 1}))

    def kill(self, worker):
        """It starts again at once, under a new name."""
        self.say(worker.info.name, "is killed")
        if worker.attempt:
            self.let_go(worker)
        worker.info, worker.silent_since = WorkerInfo(f"w{next(self.numbers)}+", worker.info.host), None

    def pause(self, worker, seconds):
        self.say(worker.info.name, "is paused")
        worker.silent_since = self.now
        if worker.attempt:
            self.lease_ends[worker.attempt.token] = self.now + settings.LEASE
        self.after(seconds, self.wake, worker)

    def wake(self, worker):
        worker.silent_since = None
        if worker.attempt:
            self.lease_ends.pop(worker.attempt.token, None)

    def inject_faults(self):
        if not self.fault_rate:
            return
        worker = self.rng.choice(self.workers)
        if self.happens(0.4):
            self.kill(worker)
        elif self.happens(0.4) and worker.silent_since is None:
            self.pause(worker, self.rng.uniform(1, 12))
        if self.happens(0.6) and self.files:
            self.files.remove(lost := self.rng.choice(sorted(self.files)))
            self.say(lost, "is deleted")
        if self.happens(0.3):
            self.replace_master("a new master takes over")
        if self.happens():
            self.saved = copy.deepcopy(self.ledger)
        elif self.saved and self.happens(0.2):
            self.ledger, self.saved = self.saved, None
            self.replace_master("Redis is rolled back")

    # --- Invariants

    def check_state(self):
        for phase in self.scheduler.state.phases:
            wins = list(phase.wins())
            assert phase.done == len(wins) == phase.counters["tasks"], "only winners count, once each"
            for win in wins:
                assert self.ledger.winners[win.attempt.task] == win.attempt.token, "Redis decides who wins"
        self.check_consistent(self.scheduler.state.checkpoint())

    def check_consistent(self, wins):
        digests = {win.attempt.task: win.report.digest for win in wins}
        for win in wins:
            for task, digest in self.read_from.get(win.attempt.name, {}).items():
                assert digests[task] == digest, f"{win.attempt.name} read another {task} than its peers"

    def check_output(self, wins):
        assert sorted(win.attempt.task for win in wins) == sorted(self.scheduler.state.tasks)
        self.check_consistent(wins)


def simulate(seed, transcript=False):
    rng = random.Random(seed)
    shuffled = [Step(reducer="sum", reducers=rng.randint(1, 3), partitioner=kind) for kind in ("hash", "range")]
    steps = rng.choices([Step(), *shuffled], k=rng.randint(1, 3))
    splits = rng.randint(1, 6)
    hosts = {index: (f"h{rng.randrange(4)}",) for index in range(splits) if rng.random() < 0.3}
    fault_rate = rng.choice([0, 0.02, 0.1, 0.2])
    workers = [Worker(WorkerInfo(f"w{number}", f"h{number}")) for number in range(rng.randint(1, 4))]
    if fault_rate:
        workers += [Worker(WorkerInfo("slow", "h"), slowness=20), Worker(WorkerInfo("bad", "h"), broken=True)][
            : rng.randrange(3)
        ]
    plan = plan_of(steps, splits, max_attempts=1000, hosts=hosts)
    world = World(plan, workers, lambda task, rng: rng.uniform(0.8, 1.2), seed, fault_rate, transcript=transcript)
    status = world.run(limit=2000)
    if isinstance(
        world.verdict, instructions.Fail
    ):  # only a task that really lost this many workers or files may fail it
        retries = world.scheduler.state.tasks[world.verdict.failure.task].retries
        assert max(len(retries.lost), retries.files_lost) >= settings.MAX_LOST
    if not fault_rate:
        assert status.tasks.attempts == status.tasks.total, "with no faults, every task runs exactly once"
    return world


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:] if len(sys.argv) > 2 else (0, sys.argv[1]))
    published = 0
    for seed in range(first, first + count):
        try:
            published += isinstance(simulate(seed, transcript=count == 1).verdict, instructions.Publish)
        except Exception as error:
            error.add_note(f"Replay it:  python -m tests.master.simulation {seed} 1")
            raise
    print(f"{count:,} seeds kept every invariant; {published:,} published, and the rest failed with a reason")
