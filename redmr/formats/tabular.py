"""Pairs as the rows of a table, and back again, for the formats that have a schema."""

from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any, BinaryIO

import pyarrow as pa
import xxhash

from redmr.columns import convert, frames
from redmr.columns.arrays import STRING, Column
from redmr.columns.block import Block
from redmr.columns.frames import Spool
from redmr.columns.tables import ordinary, widen
from redmr.errors import DataError, brief
from redmr.formats import cells
from redmr.formats.protocols import OutputOptions
from redmr.formats.schemas import ColumnLimit, conform, conformed, parse_schema, rows_at_a_time, unify

WriteTables = Callable[[BinaryIO, Any, Iterator[Any], str | None], None]

VALUELESS = "~"  # starts the digest of a part whose `value` column is only a placeholder

_SPOOL_IN_MEMORY = 8 * 2**20
_FEW_ROWS = 256  # smaller blocks of pickled values are joined before they become a table
_WAITING_WEIGHT = 16 * 2**20


def _as_fields(block: Block) -> Iterator[dict[str, Column]]:
    """Some rows at a time: the column `key`, and then `value` or a column for each of a dict's keys."""
    values = block.values
    if convert.is_dict(values.type):
        yield _with_key(block.keys, dict(zip(values.type.names, values.flatten())))
    elif values.type == convert.PICKLED and dict in map(_base_type, items := convert.objects(values)):
        rows = [item if isinstance(item, dict) else {} if item is None else {"value": item} for item in items]
        count = rows_at_a_time(len(set().union(*rows)))
        for start in range(0, len(rows), count):
            yield _with_key(block.keys[start : start + count], _as_columns(rows[start : start + count]))
    else:  # None may stand among dicts, where it needs no column
        yield _with_key(block.keys, {"value": values} if values.null_count < len(values) else {})


def _as_columns(rows: list[dict[Any, Any]]) -> dict[str, Column]:
    names = dict.fromkeys(name for row in rows for name in row)
    fields = {str(name): convert.to_column([row.get(name) for row in rows]) for name in names}
    if len(fields) < len(names):
        raise DataError(f"two of the keys {brief(list(names))} would give one column")
    return fields


def _with_key(keys: Column, fields: dict[str, Column]) -> dict[str, Column]:
    if "key" in fields:
        raise DataError("a dict value has an item called `key`, which is the name of the key's own column")
    return {"key": keys, **fields}


def _base_type(item: object) -> type:
    return dict if isinstance(item, dict) else type(item)


class TablePartWriter:
    """A later row can add a column or settle a type, so rows wait in a spool until the schema is known."""

    def __init__(self, file: BinaryIO, options: OutputOptions, write_tables: WriteTables, as_text: bool) -> None:
        self._file, self._compression, self._write_tables, self._as_text = (
            file,
            options.compression,
            write_tables,
            as_text,
        )
        self._given_schema: Any = parse_schema(options.schema) if options.schema else None
        self._schemas: dict[Any, None] = {}
        self._column_limit = ColumnLimit()
        self._waiting: list[Block] = []
        self._waiting_weight = 0
        self._spool = Spool(_SPOOL_IN_MEMORY)

    def add(self, block: Block) -> None:
        if block.values.type == convert.PICKLED and len(block) < _FEW_ROWS:
            self._waiting.append(block)
            self._waiting_weight += block.weight
            if self._waiting_weight > _WAITING_WEIGHT or len(self._waiting) >= _FEW_ROWS:
                self._add_waiting()
            return
        self._add_waiting()
        for fields in _as_fields(block):
            self._add(fields)

    def _add_waiting(self) -> None:
        """A table takes time for each column, however few its rows, so very wide rows are gathered first."""
        if self._waiting:
            block, self._waiting, self._waiting_weight = Block.concat(self._waiting), [], 0
            for fields in _as_fields(block):
                self._add(fields)

    def _add(self, fields: dict[str, Column]) -> None:
        if self._given_schema is not None:
            table = conform(
                pa.table({name: self._typed(name, each) for name, each in fields.items()}), self._given_schema
            )
        elif self._as_text:
            table = pa.table({name: cells.bare_cells(column) for name, column in fields.items()})
        else:
            table = pa.table({name: ordinary(column, name) for name, column in fields.items()})
        if table.schema not in self._schemas:
            self._schemas[table.schema] = None
            self._column_limit.add(table.schema)
        self._spool.add(frames.encode(Block(pa.nulls(len(table)), table.to_struct_array().combine_chunks())))

    def _typed(self, name: str, column: Column) -> Column:
        as_string = self._given_schema.get_field_index(name) >= 0 and self._given_schema.field(name).type == pa.string()
        return cells.bare_cells(column) if as_string else ordinary(column, name)

    def close(self) -> str:
        """Returns a digest of the schema, by which the master sees whether the parts agree."""
        self._add_waiting()
        schema = (
            self._given_schema
            if self._given_schema is not None
            else unify(self._schemas or [pa.schema({"key": STRING})])
        )
        if valueless := self._given_schema is None and len(schema) == 1:
            schema = schema.append(pa.field("value", pa.null()))
        tables = conformed((pa.Table.from_struct_array(block.values) for block in self._spool.blocks()), schema)
        try:
            self._write_tables(self._file, schema, tables, self._compression)
        except pa.ArrowNotImplementedError as error:
            raise DataError(f"the output's format cannot hold these values ({error}); try `format: jsonl`") from None
        self._spool.close()
        return (VALUELESS if valueless else "") + xxhash.xxh3_64_hexdigest(schema.serialize())


def rows(table: Any) -> list[dict[str, Any]]:
    """As `to_pylist`, several times faster."""
    lists = [
        column.to_pylist() if column.type.num_fields else convert.objects(widen(column)) for column in table.columns
    ]
    return list(map(dict, map(zip, repeat(table.column_names), zip(*lists))))


def as_pairs(tables: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    for table in tables:
        for row in rows(table):
            key = row.pop("key", None)
            yield key, row["value"] if list(row) == ["value"] else row
