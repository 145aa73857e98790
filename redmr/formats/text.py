"""Lines of text in, and values as lines out."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from redmr.columns.arrays import STRING, content, join_bytes
from redmr.columns.block import Block
from redmr.errors import DataError
from redmr.formats import cells, lines
from redmr.formats.pieces import Batch, Piece, Records, block_encoding, opened
from redmr.job.model import Input, NamedOutput

EXTENSION = "txt"


def line_offsets(offset: int, block: bytes) -> list[int]:
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == 10)
    return [offset, *(ends[:-1] + (offset + 1)).tolist()]


def without_returns(block: bytes) -> bytes:
    return block.replace(b"\r\n", b"\n") if b"\r" in block else block


def decoded(offset: int, block: bytes, encoding: str) -> Iterator[Records]:
    """A block's lines. One that cannot be decoded comes alone, as a problem."""
    offsets = line_offsets(offset, block)
    try:
        values = without_returns(block).decode(encoding).split("\n")
    except UnicodeDecodeError:
        for start, line in zip(offsets, block.split(b"\n")):
            try:
                yield Records([start], [line.removesuffix(b"\r").decode(encoding)], len(line) + 1)
            except UnicodeDecodeError as error:
                yield Records([start], [line], len(line) + 1, problem=lines.undecodable(error, start, encoding))
    else:
        values.pop()
        yield Records(offsets, values, len(block))


def records(piece: Piece, source: Input) -> Iterator[Records]:
    for offset, block in lines.line_blocks(piece, source, lines.RECORD_BLOCK):
        yield from decoded(offset, block, block_encoding(source))


def as_utf8(piece: Piece, source: Input, offset: int, block: bytes) -> bytes:
    if block.isascii():
        return block
    encoding = block_encoding(source)
    try:
        text = block.decode(encoding)
    except UnicodeDecodeError as error:
        raise DataError(f"{piece.file.url}: {lines.undecodable(error, offset, encoding)}") from None
    return block if encoding == "utf-8" else text.encode()


def tables(piece: Piece, source: Input) -> Iterator[Batch]:
    for offset, block in lines.line_blocks(piece, source, lines.TABLE_BLOCK):
        column = cells.split_lines(without_returns(as_utf8(piece, source, offset, block))).view(STRING)
        yield Batch(pa.table({"line": column}), f"byte {offset}", len(block))


class Writer:
    def __init__(self, file: BinaryIO, output: NamedOutput) -> None:
        self._file = file

    def cells(self, block: Block) -> list[Any]:
        return [cells.text_cells(block.values, raw_bytes=True)]

    def add(self, block: Block) -> None:
        self._file.write(content(join_bytes(*self.cells(block), b"\n")).data)

    def close(self) -> str:
        return ""


def written_lines(piece: Piece) -> Iterator[str]:
    """The lines of one of our own parts, in which only a line feed ends one."""
    with opened(piece) as stream:
        for _, block in lines.record_blocks(stream, piece, 0, b"", lines.RECORD_BLOCK, lambda b: b.rfind(b"\n") + 1):
            yield from block.decode(errors="surrogateescape").split("\n")[:-1]


def read_back(piece: Piece) -> Iterator[tuple[Any, Any]]:
    return ((None, line) for line in written_lines(piece))
