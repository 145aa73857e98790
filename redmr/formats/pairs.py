"""redmr's own format, with types intact: a signature, frames, and the length of those frames."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, BinaryIO

import xxhash
from msgspec.structs import replace

from redmr.columns import frames
from redmr.columns.block import Block
from redmr.columns.convert import is_pair, objects, snapshot, snapshot_size, to_column
from redmr.columns.tables import to_table
from redmr.errors import CorruptFile, DataError, brief
from redmr.formats.pieces import Batch, Piece, Records, opened
from redmr.job.kinds import Pairs
from redmr.job.model import Input, NamedOutput

EXTENSION = "pairs"

_SIGNATURE = b"redmr pairs 1\n\0\0"  # the number is the format's version
_TRAILER = 8
_FRAME_WEIGHT = 2 * 2**20


class Writer:
    def __init__(self, file: BinaryIO, output: NamedOutput | None = None) -> None:
        self._file, self._length = file, 0
        self.checksum = xxhash.xxh3_64()
        file.write(_SIGNATURE)

    def add(self, block: Block) -> None:
        for part in frames.split(block, _FRAME_WEIGHT):
            frame = frames.encode(part)
            self.checksum.update(frame[0])
            for content in frame:
                self._length += self._file.write(memoryview(content).cast("B"))

    def close(self) -> str:
        self._file.write(self._length.to_bytes(_TRAILER, "little"))
        return ""


def write_all(file: BinaryIO, given: Pairs) -> str:
    """Returns a digest. Frames start at one pair and grow, so that even a short list can be split among workers."""
    if isinstance(given.pairs, Iterator):  # or a second run would find it empty
        given.pairs = list(map(_snapshot_pair, given.pairs))
    writer = Writer(file)
    for block in in_blocks(map(_snapshot_pair, given.pairs), lambda count: min(count // 32 + 1, 8192)):
        writer.add(block)
    writer.close()
    return writer.checksum.hexdigest()


def in_blocks(pairs: Iterator[tuple[Any, Any]], most: Callable[[int], int]) -> Iterator[Block]:
    """Blocks of snapshots. `most` gives a block's rows from the count so far, and large rows end one sooner."""
    count = 0
    while True:
        some, size = [], 0
        for pair in islice(pairs, most(count)):
            some.append(pair)
            if (size := size + snapshot_size(pair)) > 8 * _FRAME_WEIGHT:
                break
        if not some:
            return
        count += len(some)
        yield Block(*map(to_column, zip(*some)))


def _snapshot_pair(pair: Any) -> tuple[Any, Any]:
    if not is_pair(pair):
        raise DataError(
            f"redmr.Pairs takes (key, value) pairs, not {brief(pair)}; try enumerate(items) or dict.items()"
        )
    return snapshot(pair[0]), snapshot(pair[1])


def _frames_end(stream: BinaryIO, piece: Piece) -> int:
    end = max(piece.file.size - _TRAILER, 0)
    if stream.read(len(_SIGNATURE)) != _SIGNATURE:
        raise DataError(f"{piece.file.url} is not a file of redmr's pairs, or is from a newer version")
    stream.seek(end)
    if int.from_bytes(stream.read(_TRAILER), "little") != end - len(_SIGNATURE):
        raise DataError(f"{piece.file.url} is truncated")
    return end


def cut(piece: Piece, source: Input, size: int) -> list[Piece]:
    starts, position = [0], len(_SIGNATURE)
    with opened(replace(piece, end=0)) as stream:
        end = _frames_end(stream, piece)
        while position + frames.HEADER.size <= end:
            if position - max(starts[-1], len(_SIGNATURE)) >= size:
                starts.append(position)
            stream.seek(position)
            position += frames.HEADER.size + frames.HEADER.unpack(stream.read(frames.HEADER.size))[0]
    return [replace(piece, start=start, end=stop) for start, stop in zip(starts, [*starts[1:], piece.size])]


def blocks(piece: Piece) -> Iterator[tuple[Block, int]]:
    with opened(piece) as stream:
        end = min(_frames_end(stream, piece), piece.start + piece.size)
        start = stream.seek(max(piece.start, len(_SIGNATURE)))
        try:
            for frame in frames.read(stream.read, end - start):
                yield frames.decode(frame), len(frame[1])
        except CorruptFile as error:
            raise DataError(f"{piece.file.url} is damaged: {error}") from None


def block_records(block: Block, size: int) -> Records:
    return Records(objects(block.keys), objects(block.values), size, "key")


def block_table(block: Block, size: int) -> Batch:
    return Batch(to_table(block), f"key {brief(objects(block.keys[:1])[0])}", size)


def records(piece: Piece, source: Input) -> Iterator[Records]:
    return (block_records(*found) for found in blocks(piece))


def tables(piece: Piece, source: Input) -> Iterator[Batch]:
    return (block_table(*found) for found in blocks(piece))


def read_back(piece: Piece) -> Iterator[tuple[Any, Any]]:
    return (pair for block, _ in blocks(piece) for pair in block.pairs())
