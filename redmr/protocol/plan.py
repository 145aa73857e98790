"""What a run is to do. It is stored with the run's work files."""

from typing import Any, Literal

from msgspec import Struct

CHECKPOINT_VERSION = 1  # of a run's work files, shuffle files and the key hash included

PhaseKind = Literal["sample", "map", "merge", "reduce"]


class PhasePlan(Struct, frozen=True):
    """Tasks that may run side by side. A phase starts when the one before it is done."""

    kind: PhaseKind
    step: int
    tasks: int
    reads: tuple[str, ...] = ()  # the phases whose files it needs; none means the job's input

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.step}"

    def task_id(self, index: int) -> str:
        return f"{self.name}-{index}"


class Limits(Struct, frozen=True):
    """The settings that decide how hard to try, and never what the result is."""

    max_attempts: int
    skip_bad_records: int
    backups: bool


class Run(Struct, frozen=True):
    """One submission of a job, and where its files are."""

    id: str
    name: str
    output: str
    store: str | None = None
    task_timeout: float = 0.0  # here because supervisors need it, and read no plan


class Fingerprint(Struct, frozen=True):
    """What must be the same for a run to continue another."""

    settings: dict[str, Any]
    code: dict[str, str]
    input: dict[str, str]


class Plan(Struct, frozen=True):
    """All that a master needs. It holds no user code."""

    run: Run
    created: float
    phases: tuple[PhasePlan, ...]
    limits: Limits
    bundle: str
    format: str
    compressions: dict[str, str | None]  # by Written.folder
    prefix: str
    hosts: dict[int, tuple[str, ...]] = {}  # by split
    baseline: str | None = None  # the run whose result the output held at submit
    replaces: tuple[str, ...] = ()
    leftovers: tuple[Run, ...] = ()
    on_fleet: bool = False  # it may be waiting for workers, with nobody to touch its live mark
    command: str | None = None  # how the job was started, for "Debug it:"
    checkpoint_version: int = CHECKPOINT_VERSION
    splits: str = ""  # a digest of all the splits' digests
