"""Parquet, split by row group."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from redmr.errors import DataError
from redmr.formats import lines, tabular
from redmr.formats.pieces import Batch, Piece, Records, opened
from redmr.job import Input

EXTENSION = "parquet"

_ROW_GROUP = 32 * 2**20  # in memory; a later job splits the file no finer than this


@contextmanager
def _parquet(piece: Piece) -> Iterator[Any]:
    with opened(piece) as stream:
        try:
            yield pq.ParquetFile(stream, buffer_size=8 * 2**20, pre_buffer=False)
        except (pa.ArrowInvalid, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise DataError(f"{piece.file.url} is truncated, or is not Parquet: {error}") from None


def _row_groups(piece: Piece, metadata: Any) -> Iterator[tuple[int, int, int, Any]]:
    """Each row group's number, first row and position: as far into the file as it is into the rows."""
    first = 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        if group.num_rows:
            yield number, first, piece.file.size * first // metadata.num_rows, group
        first += group.num_rows


def cut(piece: Piece, source: Input, size: int) -> list[Piece]:
    starts = [0]
    with _parquet(replace(piece, end=0)) as file:
        for _, _, position, _ in _row_groups(piece, file.metadata):
            if position - starts[-1] >= size:
                starts.append(position)
    return [replace(piece, start=start, end=end) for start, end in zip(starts, [*starts[1:], piece.size])]


def _batches(piece: Piece, size: int) -> Iterator[tuple[int, Any, int]]:
    if not piece.file.size:
        return
    with _parquet(piece) as file:
        if len(set(names := file.schema_arrow.names)) < len(names):
            raise DataError(f"{piece.file.url} has a repeated column name: {', '.join(names)}")
        for number, first, position, group in _row_groups(piece, file.metadata):
            if piece.start <= position < piece.start + piece.size:
                # Dictionary encoding hides how large rows are, so the count has a cap of its own.
                count = max(1, min(size * group.num_rows // max(group.total_byte_size, 1), size // 32))
                for batch in file.iter_batches(count, [number], use_threads=False):
                    yield first, pa.Table.from_batches([batch]), piece.file.size * len(batch) // file.metadata.num_rows
                    first += len(batch)


def records(piece: Piece, source: Input) -> Iterator[Records]:
    for first, table, size in _batches(piece, lines.RECORD_BLOCK):
        yield Records(list(range(first, first + len(table))), tabular.rows(table), size, "row")


def tables(piece: Piece, source: Input) -> Iterator[Batch]:
    return (Batch(table, f"row {first}", size) for first, table, size in _batches(piece, lines.TABLE_BLOCK))


def write_tables(file: BinaryIO, schema: Any, parts: Iterator[Any], compression: str | None) -> None:
    with pq.ParquetWriter(file, schema, compression=compression or "snappy") as writer:
        held, size = [], 0
        for table in parts:
            held.append(table)
            if (size := size + table.nbytes) >= _ROW_GROUP:
                writer.write_table(pa.concat_tables(held))
                held, size = [], 0
        if held:
            writer.write_table(pa.concat_tables(held))


def read_tables(piece: Piece) -> tuple[Any, Iterator[Any]]:
    with _parquet(replace(piece, end=0)) as file:
        return file.schema_arrow, (table for _, table, _ in _batches(piece, lines.TABLE_BLOCK))


Writer = partial(tabular.Writer, write_tables=write_tables, as_text=False)
read_back = partial(tabular.read_back, read_tables)
