"""What a child process is sent, and what it answers."""

import mmap
import struct

from msgspec import Struct, msgpack

from redmr.messages import Attempt, AttemptLog, Outcome, Progress, Run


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


class LastGasp:
    """The record that a careful attempt is working on, in memory that outlives a crash."""

    SIZE = 4096
    _HEADER = struct.Struct("<qH")

    def __init__(self, descriptor: int = -1) -> None:
        self._memory = mmap.mmap(descriptor, self.SIZE)

    def set(self, number: int, place: str, record: str) -> None:
        text = f"{record}\0{place}".encode(errors="backslashreplace")[: self.SIZE - self._HEADER.size]
        self._memory[: self._HEADER.size + len(text)] = self._HEADER.pack(number + 1, len(text)) + text

    def clear(self) -> None:
        self._memory[:8] = bytes(8)

    def get(self) -> tuple[int, str, str] | None:
        number, length = self._HEADER.unpack_from(self._memory)
        record, _, place = self._memory[self._HEADER.size :][:length].decode(errors="replace").rpartition("\0")
        return (number - 1, place, record) if number else None

    def close(self) -> None:
        self._memory.close()
