"""The Parquet files of a Delta table, each given the table's schema, which may have grown since it was written."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from redmr.errors import DataError
from redmr.formats import fields, lines, parquet, tabular
from redmr.formats.pieces import Batch, Piece, Records
from redmr.formats.protocols import InputOptions, wanted_fields


def _schema(piece: Piece) -> Any:
    return pa.ipc.read_schema(pa.py_buffer(piece.schema))


def _batches(piece: Piece, options: InputOptions, size: int) -> Iterator[tuple[int, Any, int]]:
    wanted = wanted_fields(options)
    schema = pa.schema([field for field in _schema(piece) if not wanted or field.name in wanted])
    for first, table, read in parquet._batches(piece, size, wanted):
        table = fields.with_partition(table, piece)
        found = {name.lower(): column for name, column in zip(table.column_names, table.columns)}  # as Delta matches
        try:
            columns = [found.get(field.name.lower(), pa.nulls(len(table))).cast(field.type) for field in schema]
        except pa.ArrowException as error:
            raise DataError(f"{piece.file.url} does not fit its Delta table's schema: {error}") from None
        yield first, pa.table(columns, names=schema.names), read


def records(piece: Piece, options: InputOptions) -> Iterator[Records]:
    for first, table, size in _batches(piece, options, lines.RECORD_BLOCK):
        yield Records(list(range(first, first + len(table))), tabular.rows(table), size, "row")


def tables(piece: Piece, options: InputOptions) -> Iterator[Batch]:
    return (Batch(table, f"row {first}", size) for first, table, size in _batches(piece, options, lines.TABLE_BLOCK))


def field_names(piece: Piece, options: InputOptions) -> Iterator[Iterable[str]]:
    yield _schema(piece).names
