"""A job's state, as a Status."""

from collections import Counter
from collections.abc import Iterator

from redmr.master.schedule.state import JobState, Phase
from redmr.protocol.plan import Plan
from redmr.protocol.status import PhaseStatus, Skew, Status, StepStatus, Tasks
from redmr.protocol.wire import ACTIVITIES, Running

_AUTOMATIC = ("map.input_records", "map.input_bytes", "map.output_records", "reduce.input_groups", "output.records")
_SKEWED = 3  # times the mean of the other partitions
_SKEWED_BYTES = 100_000  # below this, skew costs nothing


def summarise(plan: Plan, state: JobState, started: float, now: float) -> Status:
    running = [each for attempts in state.running.values() for each in attempts.values()]
    ahead: dict[str, Running] = {}  # each unfinished task's furthest attempt
    for each in sorted(running, key=lambda each: each.progress.fraction if each.progress else 0):
        if not state.tasks[each.attempt.task].win:
            ahead[each.attempt.task] = each
    steps = [Counter(dict.fromkeys((*_AUTOMATIC, "skipped_records"), 0)) for _ in range(plan.phases[-1].step + 1)]
    phases = []
    skew: list[Skew] = []
    for phase in state.phases:
        own = [each for name, each in ahead.items() if state.tasks[name].phase is phase]
        steps[phase.plan.step].update(phase.counters, skipped_records=phase.totals["skipped"])
        phases.append(_phase_status(phase, own))
        skew += _skew(phase, own) if phase.plan.kind == "reduce" else []
    totals: Counter[str] = Counter()
    for counters in steps:
        totals.update(counters)
    tasks = Tasks(
        total=len(state.tasks),
        done=sum(phase.done for phase in state.phases),
        running=len(ahead),
        attempts=state.tally["attempts"] + len(running),
        backups=state.tally["backups"] + sum(each.attempt.offer.backup for each in running),
        failures=state.tally["failures"],
        resumed=state.tally["resumed"],
    )
    return Status(
        id=plan.run.id,
        name=plan.run.name,
        output=plan.run.output,
        store=plan.run.store,
        started=started,
        updated=now,
        counters=dict(sorted(totals.items())),
        tasks=tasks,
        phases=phases,
        steps=[StepStatus(dict(sorted(counters.items()))) for counters in steps],
        seconds={name: spent / 1000 for name, spent in zip(ACTIVITIES, state.milliseconds)},
        locality={name: state.tally[name] for name in ("local", "zone", "remote")} if plan.hosts else {},
        skew=skew,
        set_aside=dict(state.health.ever_set_aside),
        command=plan.command,
    )


def _phase_status(phase: Phase, running: list[Running]) -> PhaseStatus:
    progress = [each.progress for each in running if each.progress]
    return PhaseStatus(
        kind=phase.plan.kind,
        step=phase.plan.step,
        total=len(phase.tasks),
        done=phase.done,
        running=len(running),
        fraction=(phase.done + sum(each.fraction for each in progress)) / len(phase.tasks),
        bytes_in=phase.totals["bytes_in"] + round(sum(each.fraction * each.bytes_in for each in progress)),
        bytes_out=phase.totals["bytes_out"],
    )


def _skew(phase: Phase, running: list[Running]) -> Iterator[Skew]:
    sizes = [(win.report.bytes_in, win.attempt) for win in phase.wins()] if phase.done else []
    sizes += [(each.progress.bytes_in, each.attempt) for each in running if each.progress and each.progress.bytes_in]
    if len(sizes) > 1:
        total = sum(size for size, _ in sizes)
        largest, attempt = max(sizes, key=lambda entry: entry[0])
        others = max((total - largest) / (len(sizes) - 1), 1)
        if largest > max(_SKEWED * others, _SKEWED_BYTES):
            yield Skew(attempt.task, attempt.name, round(largest / others, 1))
