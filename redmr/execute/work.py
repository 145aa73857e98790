"""What every kind of task has to hand."""

from dataclasses import dataclass
from functools import lru_cache

from redmr.errors import StoreError
from redmr.execute.bad_records import Guard
from redmr.execute.meter import Meter
from redmr.formats.pieces import SPLITS_PER_PAGE, Piece, StoredSplit
from redmr.job.model import Job, Step
from redmr.protocol.plan import PhasePlan, Plan
from redmr.protocol.wire import ShuffleFile
from redmr.store import workspace
from redmr.store.workspace import Workspace


@dataclass(frozen=True)
class Work:
    job: Job
    plan: Plan
    space: Workspace
    phase: PhasePlan
    index: int
    inputs: str
    meter: Meter
    guard: Guard

    @property
    def step(self) -> Step:
        return self.job.steps[self.phase.step]

    @property
    def reducers(self) -> int:
        return next(each.tasks for each in self.plan.phases if each.kind == "reduce" and each.step == self.phase.step)

    def sources(self, read: int = 0) -> list[ShuffleFile]:
        """The winners of one of the phases that this one reads."""
        return _inputs(self.space.inputs(self.inputs))[self.phase.reads[read]]

    def split(self, index: int) -> list[Piece]:
        return self._stored(index).pieces

    @property
    def split_digest(self) -> str:
        if self.phase.step or self.phase.kind not in ("sample", "map"):
            return ""
        return self.plan.splits if self.phase.kind == "sample" else self._stored(self.index).digest

    def _stored(self, index: int) -> StoredSplit:
        return _page(self.space.splits(index // SPLITS_PER_PAGE))[index % SPLITS_PER_PAGE]


def missing(url: str) -> StoreError:
    hint = "; a local path works only if every worker has it mounted, so use s3:// or a shared disk"
    return StoreError(f"this worker cannot see {url}{hint if '://' not in url else ''}")


@lru_cache(2)
def _inputs(url: str) -> dict[str, list[ShuffleFile]]:
    if (found := workspace.load(url, dict[str, list[ShuffleFile]])) is None:
        raise missing(url)
    return found


@lru_cache(4)
def _page(url: str) -> list[StoredSplit]:
    if (found := workspace.load(url, list[StoredSplit])) is None:
        raise missing(url)
    return found
