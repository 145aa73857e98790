"""What a child process is sent, and what it answers."""

from msgspec import Struct, msgpack

from redmr.protocol.log import AttemptLog
from redmr.protocol.plan import Run
from redmr.protocol.wire import Attempt, Outcome, Progress


class Bundle(Struct, frozen=True):
    """A job's code, as it travels."""

    job: bytes  # pickled
    files: dict[str, tuple[bytes, bool]]  # by relative path: the content, and whether it is executable
    side_files: dict[str, str]  # the names that task.file takes, and their relative paths


class Assignment(Struct, frozen=True, tag=True, array_like=True):
    run: Run
    attempt: Attempt


class Inspection(Struct, frozen=True, tag=True, array_like=True):
    """Import a job's code before it is submitted, and ask its readers for their splits."""

    bundle: Bundle


class Beat(Struct, frozen=True, tag=True, array_like=True):
    """The attempt has moved since the last beat."""

    progress: Progress
    hot_keys: list[tuple[str, float]] = []


class Finished(Struct, frozen=True, tag=True, array_like=True):
    outcome: Outcome
    log: AttemptLog


class Inspected(Struct, frozen=True, tag=True, array_like=True):
    problem: str | None
    splits: dict[int, list[tuple[bytes, tuple[str, ...]]]] = {}  # by input


encode = msgpack.encode
decode_request = msgpack.Decoder(Assignment | Inspection).decode
decode_answer = msgpack.Decoder(Beat | Finished | Inspected).decode
