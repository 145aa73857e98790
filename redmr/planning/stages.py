"""From a job's steps to a graph of stages."""

from msgspec.structs import replace

from redmr import settings
from redmr.job.model import Step
from redmr.protocol.ids import StageId
from redmr.protocol.plan import Stage


def default_reducers(size: int, unsized_splits: int) -> int:
    """A reader's splits have no size, so each is taken to be worth a small partition."""
    size += unsized_splits * min(settings.PARTITION_SIZES)
    return max(1, *(min(-(-size // each), most) for each, most in settings.PARTITION_SIZES.items()))


def plan_stages(
    steps: tuple[Step, ...], splits: int, default: int, chain: bool = True, unpacks: int = 0
) -> tuple[Stage, ...]:
    """With `chain`, a step that only maps runs inside the tasks that make its input.

    The splits of the `unpacks` tasks come after the map tasks'.
    """
    stages: dict[StageId, Stage] = {}
    if unpacking := StageId("unpack", 0) if unpacks else None:
        stages[unpacking] = Stage(id=unpacking, tasks=unpacks, sink="pairs", splits=(splits, splits + unpacks))
    feeding: Stage | None = None  # the stage that gives the next step its pairs
    for number, step in enumerate(steps):
        if feeding and chain and not step.shuffles:
            feeding = stages[feeding.id] = replace(feeding, chained=(*feeding.chained, number))
            continue
        mapping = Stage(
            id=StageId("map", number),
            tasks=feeding.tasks if feeding else splits,
            sink="pairs",
            splits=(0, 0 if feeding else splits),
            reads=(feeding.id,) if feeding else (),
            unpacked=None if feeding else unpacking,
        )
        for feeding in _with_shuffle(mapping, step, step.reducers or default) if step.shuffles else [mapping]:
            stages[feeding.id] = feeding
    assert feeding
    stages[feeding.id] = replace(feeding, sink="output")
    return tuple(stages.values())


def _with_shuffle(mapping: Stage, step: Step, reducers: int) -> list[Stage]:
    """The stages of a step that has a reducer."""
    number, stages = mapping.id.step, []
    mapping = replace(mapping, sink="shuffle", reducers=reducers)
    if step.partitioner == "range" and reducers > 1:
        stages.append(sample := replace(mapping, id=StageId("sample", number), tasks=1, sink="pairs"))
        mapping = replace(mapping, bounds=sample.id)
    stages.append(shuffled := mapping)
    if mapping.tasks > 2 * settings.MERGE_FAN_IN and mapping.tasks * reducers >= settings.MERGE_ABOVE_FETCHES:
        merges = -(-mapping.tasks // settings.MERGE_FAN_IN)
        shuffled = Stage(
            id=StageId("merge", number), tasks=merges, sink="shuffle", reads=(mapping.id,), reducers=reducers
        )
        stages.append(shuffled)
    reducing = Stage(
        id=StageId("reduce", number), tasks=reducers, sink="pairs", reads=(shuffled.id,), reducers=reducers
    )
    return [*stages, reducing]
