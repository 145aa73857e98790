"""A map task's input, from files or from the step before, as records or as tables."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import msgspec

from redmr import settings, store
from redmr.columns import frames
from redmr.columns.block import Block
from redmr.errors import DataError
from redmr.execute.task_context import TaskContext, missing
from redmr.formats import registry
from redmr.formats.blocks import block_records, block_table
from redmr.formats.pieces import Batch, Piece, Records
from redmr.job.model import Input
from redmr.protocol.wire import ShuffleFile
from redmr.shuffle.segments import Fetch
from redmr.system.threads import ahead

_SMALL_FILE = 2**20


class InputReader(Protocol):
    @property
    def path(self) -> str | None: ...

    @property
    def size(self) -> int: ...

    def records(self) -> Iterator[Records]: ...

    def tables(self) -> Iterator[Batch]: ...


@dataclass(frozen=True)
class FileReader:
    piece: Piece
    input: Input  # the job's entry that lists this file

    @property
    def path(self) -> str:
        return self.piece.file.url

    @property
    def size(self) -> int:
        return self.piece.size

    @property
    def format(self) -> registry.InputFormat:
        return registry.input_format(self.piece.format)

    def records(self) -> Iterator[Records]:
        return self._read(lambda: self.format.reader().records(self.piece, self.input))

    def tables(self) -> Iterator[Batch]:
        return self._read(lambda: self.format.reader().tables(self.piece, self.input))

    def _read(self, stream: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        try:
            yield from stream()
        except (FileNotFoundError, PermissionError) as error:
            if self.format is registry.CUSTOM_INPUT:
                raise
            if isinstance(error, PermissionError):
                raise DataError(f"cannot read {self.path}: {error.strerror}") from None
            raise missing(f"{self.path}, which was there when the job was planned") from None

    @property
    def is_small_and_remote(self) -> bool:
        return self.piece.content is None and self.piece.file.size <= _SMALL_FILE and not store.is_local(self.path)

    def fetched(self) -> "FileReader":
        if not self.is_small_and_remote:
            return self
        with store.at(self.path).open(self.piece.file) as stream:
            return replace(self, piece=msgspec.structs.replace(self.piece, content=stream.read()))


@dataclass(frozen=True)
class StepReader:
    """The pairs that one task of an earlier step gave."""

    read_frames: Callable[[], Iterable[frames.Frame]]
    size: int
    path = None

    def blocks(self) -> Iterator[tuple[Block, int]]:
        return ((frames.decode(frame), len(frame[1])) for frame in self.read_frames())

    def records(self) -> Iterator[Records]:
        return (block_records(*found) for found in self.blocks())

    def tables(self) -> Iterator[Batch]:
        return (block_table(*found) for found in self.blocks())


def of_map_task(context: TaskContext, index: int) -> list[InputReader]:
    if isinstance(found := context.map_input(index), ShuffleFile):
        return [StepReader(partial(Fetch, context.space, [found], 0, 1, context.job.memory), found.size)]
    return [FileReader(piece, context.job.input[piece.input]) for piece in found.pieces]


def fetched_ahead(readers: list[InputReader]) -> Iterator[InputReader]:
    """Small remote files are asked for several at a time, since each takes a round trip."""
    wanted = sum(isinstance(reader, FileReader) and reader.is_small_and_remote for reader in readers)
    width = min(wanted, settings.S3_CONCURRENCY)
    return ahead(lambda reader: reader.fetched() if isinstance(reader, FileReader) else reader, readers, width)
