"""What a reader takes and gives. A piece is the part of one file that belongs to a split."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from redmr import store
from redmr.errors import DataError
from redmr.store import File

SPLITS_PER_PAGE = 500  # of the plan's list of splits; a worker reads the page that it needs


class Piece(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    input: int  # which of the job's inputs
    format: str
    file: File
    start: int = 0
    end: int | None = None  # None for the whole file
    first: int = 0  # the number of its first line or row, where the format needs one
    content: bytes | None = None  # a custom reader's pickled split, or a small file fetched ahead

    @property
    def size(self) -> int:
        return (self.file.size if self.end is None else self.end) - self.start


class StoredSplit(Struct, frozen=True, array_like=True, gc=False):
    pieces: list[Piece]
    digest: str  # of what it reads; another run reuses its map task only if the digests match


@dataclass(slots=True)
class Records:
    """Some records, as the arguments of as many calls to a mapper or a reducer."""

    keys: list[Any]
    values: list[Any]
    size: int = 0  # the bytes of input that they came from
    unit: str = "byte"  # what the keys count, for messages
    originals: Sequence[Any] | None = None  # what to show of a record, if not its value
    problem: str | None = None  # why the one record here could not be read


@dataclass(slots=True)
class Batch:
    """Some records, as a batch mapper's table."""

    table: Any
    place: str  # where it starts, for messages
    size: int  # the bytes of input that it came from


def whole(url: str, format: str) -> Piece:
    if not (file := store.at(url).stat(url)):
        raise DataError(f"{url} is missing")
    return Piece(0, format, file)
