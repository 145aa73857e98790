"""From a job's steps to its phases."""

from collections.abc import Iterator

from redmr import settings
from redmr.job.model import Step
from redmr.protocol.plan import PhasePlan


def default_reducers(size: int, unsized_splits: int) -> int:
    """A reader's splits have no size, so each is taken to be worth a small partition."""
    size += unsized_splits * min(settings.PARTITION_SIZES)
    return max(1, *(min(-(-size // each), most) for each, most in settings.PARTITION_SIZES.items()))


def plan_phases(steps: tuple[Step, ...], splits: int, default: int) -> Iterator[PhasePlan]:
    tasks = splits
    before: tuple[str, ...] = ()
    for number, step in enumerate(steps):
        reducers = step.reducers or default
        if step.partitioner == "range" and reducers > 1:
            yield (sample := PhasePlan("sample", number, 1, before))
            before += (sample.name,)
        yield (last := PhasePlan("map", number, tasks, before))
        if step.shuffles:
            if tasks > 2 * settings.MERGE_FAN_IN and tasks * reducers >= settings.MERGE_ABOVE_FETCHES:
                yield (last := PhasePlan("merge", number, -(-tasks // settings.MERGE_FAN_IN), (last.name,)))
            yield (last := PhasePlan("reduce", number, reducers, (last.name,)))
        tasks, before = last.tasks, (last.name,)
