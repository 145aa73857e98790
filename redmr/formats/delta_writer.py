"""The parts of a Delta table: Parquet, in the types that every Delta reader takes."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow import types

from redmr.errors import DataError
from redmr.formats import delta_columns, parquet_writer
from redmr.formats.parquet import read_tables as read_tables
from redmr.formats.protocols import OutputOptions

_NEAREST = {pa.uint64(): pa.int64(), pa.float16(): pa.float32(), pa.date64(): pa.date32()}


def write_tables(file: BinaryIO, schema: Any, tables: Iterator[Any], options: OutputOptions) -> None:
    # A column of None passes for now, as another task's rows may give it a type.
    for field in schema:
        delta_columns.field(field.name, _stored(field.type, null=pa.string()))
    delta_columns.refuse_alike([*schema.names, *options.partition_by])
    stored = pa.schema([field.with_type(_stored(field.type, pa.null())) for field in schema], schema.metadata)
    parquet_writer.write_tables(file, stored, (_cast(table, stored) for table in tables), options)


def _stored(kind: Any, null: Any) -> Any:
    """The type itself, or the nearest that Delta has."""

    def inner(field: Any) -> Any:
        return field.with_type(_stored(field.type, null))

    if types.is_timestamp(kind) and kind.unit == "ns":
        return pa.timestamp("us", kind.tz)
    if types.is_map(kind):
        return pa.map_(inner(kind.key_field), inner(kind.item_field))
    if types.is_list(kind):
        return pa.list_(inner(kind.value_field))
    if types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return pa.large_list(inner(kind.value_field))
    if types.is_struct(kind):
        return pa.struct(list(map(inner, kind)))
    return null if types.is_null(kind) else _NEAREST.get(kind, kind)


def _cast(table: Any, schema: Any) -> Any:
    columns = []
    for column, field in zip(table.columns, schema):
        try:
            columns.append(column.cast(field.type))
        except pa.ArrowInvalid as error:
            raise DataError(
                f"the column `{field.name}` holds {column.type}, which Delta lacks, and cannot be {field.type} "
                f"({error}); round times to microseconds, or make large numbers decimal(20,0) in the output's `schema`"
            ) from None
    return pa.Table.from_arrays(columns, schema=schema)
