"""Whole files: the path, and the content as bytes."""

from collections.abc import Iterator

import pyarrow as pa

from redmr.columns.arrays import BYTES
from redmr.formats.pieces import Batch, Piece, Records
from redmr.formats.protocols import InputOptions
from redmr.formats.streams import opened, read_all


def _content(piece: Piece) -> bytes:
    with opened(piece) as stream:
        return read_all(stream, piece)


def records(piece: Piece, options: InputOptions) -> Iterator[Records]:
    yield Records([piece.file.url], [_content(piece)], piece.size, unit="")


def tables(piece: Piece, options: InputOptions) -> Iterator[Batch]:
    table = pa.table({"path": [piece.file.url], "content": pa.array([_content(piece)], BYTES)})
    yield Batch(table, "its start", piece.size)
