"""The records that pass between the submitter, the master and the workers, through Redis or the store."""

from enum import StrEnum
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


class Offer(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The master's order for a task's next attempt."""

    task: str
    number: int
    replaces: str = ""  # the token of the task's last winner: only one attempt can succeed it
    epoch: int = 0
    inputs: str = ""  # the file that lists the winners to read
    backup: bool = False
    careful: bool = False  # go record by record, so that a crash or a bad key can be blamed on one
    suspects: tuple[int, ...] = ()  # records that have failed once
    condemned: tuple[int, ...] = ()  # records that have killed the process twice


class Attempt(Struct, frozen=True, array_like=True, gc=False):
    token: str
    worker: str
    slot: int
    started: float
    offer: Offer

    @property
    def task(self) -> str:
        return self.offer.task

    @property
    def name(self) -> str:
        """What its files are called. No two attempts share it."""
        return f"{self.task}.{self.offer.number}.{self.token}"


class Written(Struct, frozen=True, array_like=True, gc=False):
    """A file that an attempt wrote for the output."""

    folder: str  # where it goes: "" for a part, else _outputs/NAME, _skipped or _files
    name: str
    bytes: int
    records: int
    schema: str = ""  # a digest of a table's columns


class Report(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What a finished attempt did."""

    run: str  # a resumed run inherits reports, and their files stay where they are
    digest: str = ""  # of its shuffle file, if it wrote one
    bytes_in: int = 0
    bytes_out: int = 0
    counters: dict[str, int] = {}
    milliseconds: tuple[int, int, int, int] = (0, 0, 0, 0)  # by ACTIVITIES
    files: tuple[Written, ...] = ()
    skipped: int = 0
    split: str = ""  # the digest of the split that it read; for a sample, of all the splits


ACTIVITIES = ("read", "user code", "shuffle", "write")


class Result(StrEnum):
    DONE = "done"
    ERROR = "error"  # the user's code or data
    CRASH = "crash"  # the process died by its own hand
    TIMEOUT = "timeout"
    SURROUNDINGS = "surroundings"  # a missing library, a full disk, a refused connection
    OUTAGE = "outage"  # the store is away
    INPUT_LOST = "input lost"  # an earlier task's file is missing or corrupt
    LOST = "lost"  # the worker died, or the process was killed from outside
    STOPPED = "stopped"  # handed back, or beaten by another attempt


class Outcome(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """How an attempt ended. This goes into Redis, so what it says of the user's data is in the attempt's log."""

    result: Result
    report: Report | None = None
    logged: bool = False
    reason: str = ""
    records: tuple[int, ...] = ()  # the numbers of the records to blame
    unplaced: bool = False  # some record is to blame, and a careful attempt would find it
    lost: tuple[str, ...] = ()  # the names of the attempts whose files are gone
    cleared: tuple[int, ...] = ()  # suspects that did not fail again
    widespread: bool = False  # the records around the one to blame fail too, so the fault is the job's


class Ended(Struct, frozen=True, array_like=True, gc=False):
    """One entry of a job's history. DONE appears here only for an attempt that won."""

    attempt: Attempt
    at: float
    outcome: Outcome

    @property
    def report(self) -> Report:
        assert self.outcome.report is not None
        return self.outcome.report


class Progress(Struct, frozen=True, array_like=True, gc=False):
    fraction: float = 0.0
    bytes_in: int = 0  # the whole of the attempt's input


class Running(Struct, frozen=True, gc=False):
    attempt: Attempt
    progress: Progress | None  # None once its lease has expired


class WorkerInfo(Struct, frozen=True, gc=False):
    name: str
    host: str
    zone: str = ""
    slots: int = 1
    protocol: int = 0


class Source(Struct, frozen=True, array_like=True, gc=False):
    """A winner's shuffle file, as its readers are told of it."""

    run: str
    name: str
    digest: str
    size: int

    @classmethod
    def of(cls, win: Ended) -> "Source":
        return cls(win.report.run, win.attempt.name, win.report.digest, win.report.bytes_out)


CRASH_DUMP = "Fatal Python error"  # how faulthandler's trace starts, in a log's stderr


class AttemptLog(Struct, omit_defaults=True):
    """What an attempt has to tell a person. It can quote the user's data, so it lives in the store."""

    stdout: str = ""
    stderr: str = ""
    place: str = ""  # "on logs/03.jsonl at byte 1048713"
    error: str = ""
    skipped: list[str] = []
    hot_keys: list[tuple[str, float]] = []  # each with its share of the partition
