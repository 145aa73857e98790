"""What CSV and Parquet output share: pairs as rows, and one schema for every part."""

from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any, BinaryIO

import pyarrow as pa
import xxhash

from redmr import settings
from redmr.columns import arrays, convert, frames, sparse
from redmr.columns.arrays import STRING, Column
from redmr.columns.block import Block
from redmr.columns.frames import Spool
from redmr.columns.tables import ordinary, widen
from redmr.errors import DataError, brief
from redmr.formats import cells
from redmr.formats.pieces import Piece
from redmr.job.model import NamedOutput

WriteTables = Callable[[BinaryIO, Any, Iterator[Any], str | None], None]
ReadTables = Callable[[Piece], tuple[Any, Iterator[Any]]]

VALUELESS = "~"  # starts the digest of a part whose `value` column is only a placeholder

_ALIASES = {"str": "string", "text": "string", "int": "int64", "integer": "int64", "float": "float64"}
_ALIASES |= {"bytes": "binary", "date": "date32", "datetime": "timestamp[us]", "timestamp": "timestamp[us]"}
_SPOOL_IN_MEMORY = 8 * 2**20
_FEW_ROWS = 256
_WAITING_WEIGHT = 16 * 2**20
_TABLE_CELLS = 2**21  # rows × columns at a time, as a row takes room in the columns that it lacks


def parse_schema(types: dict[str, Any]) -> Any:
    if "key" not in types:
        raise DataError("the output's `schema` must give the type of `key` too")
    return pa.schema({name: _parse_type(name, kind) for name, kind in types.items()})


def _parse_type(column: str, kind: Any) -> Any:
    if isinstance(kind, pa.DataType):
        return kind
    name = str(getattr(kind, "__name__", kind)).strip()
    try:
        if name.startswith("list<") and name.endswith(">"):
            return pa.list_(_parse_type(column, name[5:-1]))
        if name.startswith("decimal(") and name.endswith(")"):
            return pa.decimal128(*map(int, name[8:-1].split(",")))
        return pa.type_for_alias(_ALIASES.get(name, name))
    except (ValueError, TypeError):
        raise DataError(
            f"the schema's column `{column}` has the unknown type {name!r}; use string, int64, float64, bool, binary, "
            "date, timestamp, decimal(10,2), list<string> or another of Arrow's names"
        ) from None


def spread(block: Block) -> Iterator[dict[str, Column]]:
    """Some rows at a time: the column `key`, and then `value` or a column for each of a dict's keys."""
    values = block.values
    if convert.is_dict(values.type):
        yield _with_key(block.keys, dict(zip(values.type.names, values.flatten())))
    elif values.type == convert.PICKLED and dict in map(_base_type, items := convert.objects(values)):
        rows = [item if isinstance(item, dict) else {} if item is None else {"value": item} for item in items]
        count = _rows_at_a_time(len(set().union(*rows)))
        for start in range(0, len(rows), count):
            yield _with_key(block.keys[start : start + count], _as_columns(rows[start : start + count]))
    else:  # None may stand among dicts, where it needs no column
        yield _with_key(block.keys, {"value": values} if values.null_count < len(values) else {})


def _rows_at_a_time(width: int) -> int:
    return _TABLE_CELLS // max(width, 1) + 1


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


class _Width:
    """Refuses an output that keeps gaining columns. One whose rows are all wide is as large as its data."""

    def __init__(self) -> None:
        self._columns: set[tuple[str, ...]] = set()
        self._widest = 0

    def add(self, schema: Any) -> None:
        own = set(sparse.leaves(schema))
        self._columns |= own
        self._widest = max(self._widest, len(own))
        if len(self._columns) > max(settings.MAX_SPARSE_COLUMNS, 2 * self._widest):
            raise DataError(
                f"the output's dicts have over {settings.MAX_SPARSE_COLUMNS:,} different keys: {sparse.ADVICE}, "
                "or use `format: jsonl`"
            )


def unify(schemas: Iterable[Any]) -> Any:
    """Every column of any of them. None goes with any type and an int with a float; other types must match."""
    try:
        schemas, width = list(schemas), _Width()
        for schema in schemas:
            width.add(schema)
        fields = [field for schema in schemas for field in schema]
        texts = {field.name for field in fields if field.type == STRING}
        for field in fields:
            if field.type == arrays.BYTES and field.name in texts:
                raise pa.ArrowTypeError(f"{field.name} holds both text and bytes")
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"the output's rows do not fit one schema ({error}); give the output a `schema`") from None


def conformed(tables: Iterable[Any], schema: Any) -> Iterator[Any]:
    """The tables with every column of the schema, in parts where that makes them much larger."""
    width = len(list(sparse.leaves(schema)))
    for table in tables:
        count = len(table) + 1 if table.schema == schema else _rows_at_a_time(width)
        for start in range(0, len(table), count):
            yield conform(table.slice(start, count), schema)


def conform(table: Any, schema: Any) -> Any:
    given, names = dict(zip(table.column_names, table.columns)), set(schema.names)
    if extra := [name for name, column in given.items() if name not in names and column.null_count < len(table)]:
        raise DataError(f"the output's `schema` has no column for {', '.join(extra)}")
    result = []
    for field in schema:
        column = given[field.name] if field.name in given else pa.nulls(len(table), field.type)
        try:
            result.append(column.cast(field.type))
        except pa.ArrowException as error:
            raise DataError(f"the output's column `{field.name}` cannot be {field.type}: {error}") from None
    return pa.Table.from_arrays(result, schema=schema)


class Writer:
    """A later row can add a column or settle a type, so rows wait in a spool until the schema is known."""

    def __init__(self, file: BinaryIO, output: NamedOutput, write_tables: WriteTables, as_text: bool) -> None:
        self._file, self._compression, self._write_tables, self._as_text = (
            file,
            output.compression,
            write_tables,
            as_text,
        )
        self._given: Any = parse_schema(output.schema) if output.schema else None
        self._schemas: dict[Any, None] = {}
        self._width = _Width()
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
        for fields in spread(block):
            self._add(fields)

    def _add_waiting(self) -> None:
        """A table takes time for each column, however few its rows, so very wide rows are gathered first."""
        if self._waiting:
            block, self._waiting, self._waiting_weight = Block.concat(self._waiting), [], 0
            for fields in spread(block):
                self._add(fields)

    def _add(self, fields: dict[str, Column]) -> None:
        if self._given is not None:
            table = conform(pa.table({name: self._typed(name, each) for name, each in fields.items()}), self._given)
        elif self._as_text:
            table = pa.table({name: cells.bare_cells(column) for name, column in fields.items()})
        else:
            table = pa.table({name: ordinary(column, name) for name, column in fields.items()})
        if table.schema not in self._schemas:
            self._schemas[table.schema] = None
            self._width.add(table.schema)
        self._spool.add(frames.encode(Block(pa.nulls(len(table)), table.to_struct_array().combine_chunks())))

    def _typed(self, name: str, column: Column) -> Column:
        as_string = self._given.get_field_index(name) >= 0 and self._given.field(name).type == pa.string()
        return cells.bare_cells(column) if as_string else ordinary(column, name)

    def close(self) -> str:
        """Returns a digest of the schema, by which the master sees whether the parts agree."""
        self._add_waiting()
        schema = self._given if self._given is not None else unify(self._schemas or [pa.schema({"key": STRING})])
        if valueless := self._given is None and len(schema) == 1:
            schema = schema.append(pa.field("value", pa.null()))
        parts = conformed((pa.Table.from_struct_array(block.values) for block in self._spool.blocks()), schema)
        try:
            self._write_tables(self._file, schema, parts, self._compression)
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


def read_back(read_tables: ReadTables, piece: Piece) -> Iterator[tuple[Any, Any]]:
    for table in read_tables(piece)[1]:
        for row in rows(table):
            key = row.pop("key", None)
            yield key, row["value"] if list(row) == ["value"] else row
