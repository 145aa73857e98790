"""The user's own Reader and Writer classes. Here a format is the class itself, already imported."""

import io
import pickle
from collections.abc import Iterator
from typing import Any, BinaryIO

import cloudpickle

from redmr import task
from redmr.columns import frames
from redmr.columns.block import Block
from redmr.columns.convert import is_pair, snapshot
from redmr.columns.frames import Spool
from redmr.errors import DataError, brief
from redmr.formats import pairs
from redmr.formats.pieces import Batch, Piece, Records
from redmr.job.model import Input, NamedOutput

_TABLE_ROWS = 8192


def list_splits(reader: Any, path: str) -> list[tuple[bytes, tuple[str, ...]]]:
    """Each split, pickled, with its preferred hosts."""
    found = []
    for split in reader(path).splits():
        hosts = getattr(split, "hosts", None) or ()
        found.append((cloudpickle.dumps(split), (hosts,) if isinstance(hosts, str) else tuple(map(str, hosts))))
    return found


def _read(piece: Piece, source: Input) -> Iterator[tuple[Any, Any]]:
    assert piece.content is not None
    context = task.context
    with context.job_code():
        for pair in source.format(piece.file.url).read(pickle.loads(piece.content)):
            context.exit_if_forked()
            if not is_pair(pair):
                raise DataError(f"the reader must yield (key, value) pairs, not {brief(pair)}")
            yield pair[0], pair[1]


def records(piece: Piece, source: Input) -> Iterator[Records]:
    """One at a time: a reader may be slow, and may yield the same object again with other content."""
    return (Records([key], [value], 0, "key") for key, value in _read(piece, source))


def tables(piece: Piece, source: Input) -> Iterator[Batch]:
    remaining = ((snapshot(key), snapshot(value)) for key, value in _read(piece, source))
    return (pairs.block_table(block, 0) for block in pairs.in_blocks(remaining, lambda count: _TABLE_ROWS))


class Writer:
    """The user's writer pulls its pairs, so they wait in a spool until all are there."""

    def __init__(self, file: BinaryIO, output: NamedOutput) -> None:
        self._file, self._writer, self._spool = file, output.format(), Spool(8 * 2**20)

    def add(self, block: Block) -> None:
        self._spool.add(frames.encode(block))

    def close(self) -> str:
        with task.context.job_code():
            self._writer.write(task.context.failing(self._pairs()), _GuardedFile(self._file))
        self._spool.close()
        return ""

    def _pairs(self) -> Iterator[tuple[Any, Any]]:
        for block in self._spool.blocks():
            for pair in block.pairs():
                task.progress()
                yield pair
            task.context.check_process("a writer's pairs were read")


class _GuardedFile(io.RawIOBase):
    """An error of the store fails the attempt, even if the user's writer catches it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._file.tell()

    def write(self, content: Any) -> int:
        view = memoryview(content)
        task.context.check_process("a writer's file was written")
        try:
            return self._file.write(view)
        except BaseException as error:
            task.context.fail(error)
            raise

    def close(self) -> None:
        pass
