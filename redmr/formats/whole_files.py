"""Whole files: the path, and the content as bytes."""

from collections.abc import Iterator

import pyarrow as pa

from redmr import settings
from redmr.columns.arrays import BYTES
from redmr.errors import DataError
from redmr.formats.pieces import Batch, Piece, Records
from redmr.formats.protocols import InputOptions
from redmr.formats.streams import opened
from redmr.protocol.units import show_size


def _content(piece: Piece) -> bytes:
    parts, size = [], 0
    with opened(piece) as stream:
        while part := stream.read(max(piece.size, 2**16)):
            parts.append(part)
            if (size := size + len(part)) > settings.MAX_RECORD:
                raise DataError(f"{piece.file.url} unpacks to over {show_size(settings.MAX_RECORD)}, a record's limit")
    return b"".join(parts)


def records(piece: Piece, options: InputOptions) -> Iterator[Records]:
    yield Records([piece.file.url], [_content(piece)], piece.size, unit="")


def tables(piece: Piece, options: InputOptions) -> Iterator[Batch]:
    table = pa.table({"path": [piece.file.url], "content": pa.array([_content(piece)], BYTES)})
    yield Batch(table, "its start", piece.size)
