"""The Parquet files of a Delta table, each given the table's schema, which may have grown since it was written."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from redmr.errors import DataError
from redmr.formats import fields, lines, parquet
from redmr.formats.pieces import Batch, Piece, Records
from redmr.formats.protocols import InputOptions, wanted_fields
from redmr.formats.sections import Section, Tables, as_records


def _schema(piece: Piece) -> Any:
    return pa.ipc.read_schema(pa.py_buffer(piece.schema))


def _batches(piece: Piece, size: int, wanted: tuple[str, ...]) -> Tables:
    every = list(_schema(piece))
    schema = pa.schema([field for field in every if not wanted or field.name in wanted] or every[:1])
    for first, table, read in parquet._batches(piece, size, wanted):
        table = fields.with_partition(table, piece)
        found = {name.lower(): column for name, column in zip(table.column_names, table.columns)}  # as Delta matches
        try:
            columns = [found.get(field.name.lower(), pa.nulls(len(table))).cast(field.type) for field in schema]
        except pa.ArrowException as error:
            raise DataError(f"{piece.file.url} does not fit its Delta table's schema: {error}") from None
        yield first, pa.table(columns, names=schema.names), read


def records(piece: Piece, options: InputOptions) -> Iterator[Records]:
    return as_records(_batches(piece, lines.RECORD_BLOCK, wanted_fields(options)))


def sections(piece: Piece, options: InputOptions, fields: tuple[str, ...]) -> Iterator[Section]:
    return parquet.table_sections(piece, options, fields, _batches)


def tables(piece: Piece, options: InputOptions) -> Iterator[Batch]:
    found = _batches(piece, lines.TABLE_BLOCK, wanted_fields(options))
    return (Batch(table, f"row {first}", size) for first, table, size in found)


def field_names(piece: Piece, options: InputOptions) -> Iterator[Iterable[str]]:
    yield _schema(piece).names
