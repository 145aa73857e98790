"""What CSV and Parquet output share: pairs as rows, and one schema for every part."""

from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any, BinaryIO

import pyarrow as pa
import xxhash

from redmr.errors import DataError, brief
from redmr.formats import cells
from redmr.formats.pieces import Piece
from redmr.job import NamedOutput
from redmr.shuffle import arrays, columns, frames
from redmr.shuffle.arrays import STRING, Column
from redmr.shuffle.columns import Block
from redmr.shuffle.frames import Spool
from redmr.shuffle.tables import ordinary, widen

WriteTables = Callable[[BinaryIO, Any, Iterator[Any], str | None], None]
ReadTables = Callable[[Piece], tuple[Any, Iterator[Any]]]

VALUELESS = "~"  # starts the digest of a part whose `value` column is only a placeholder

_ALIASES = {"str": "string", "text": "string", "int": "int64", "integer": "int64", "float": "float64"}
_ALIASES |= {"bytes": "binary", "date": "date32", "datetime": "timestamp[us]", "timestamp": "timestamp[us]"}
_SPOOL_IN_MEMORY = 8 * 2**20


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


def spread(block: Block) -> dict[str, Column]:
    """The column `key`, and then `value` or a column for each of a dict's keys."""
    values = block.values
    if columns.is_dict(values.type):
        fields = dict(zip(values.type.names, values.flatten()))
    elif values.type == columns.PICKLED and dict in map(_base_type, items := columns.objects(values)):
        rows = [item if isinstance(item, dict) else {} if item is None else {"value": item} for item in items]
        names = dict.fromkeys(name for row in rows for name in row)
        fields = {str(name): columns.to_column([row.get(name) for row in rows]) for name in names}
        if len(fields) < len(names):
            raise DataError(f"two of the keys {brief(list(names))} would give one column")
    else:  # None may stand among dicts, where it needs no column
        fields = {"value": values} if values.null_count < len(values) else {}
    if "key" in fields:
        raise DataError("a dict value has an item called `key`, which is the name of the key's own column")
    return {"key": block.keys, **fields}


def _base_type(item: object) -> type:
    return dict if isinstance(item, dict) else type(item)


def unify(schemas: Iterable[Any]) -> Any:
    """Every column of any of them. None goes with any type and an int with a float; other types must match."""
    try:
        schemas = list(schemas)
        for name in {field.name for schema in schemas for field in schema}:
            kinds = {schema.field(name).type for schema in schemas if name in schema.names}
            if {STRING, arrays.BYTES} <= kinds:
                raise pa.ArrowTypeError(f"{name} holds both text and bytes")
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"the output's rows do not fit one schema ({error}); give the output a `schema`") from None


def conform(table: Any, schema: Any) -> Any:
    filled = [name for name in table.column_names if table[name].null_count < len(table)]
    if extra := [name for name in filled if name not in schema.names]:
        raise DataError(f"the output's `schema` has no column for {', '.join(extra)}")
    result = []
    for field in schema:
        column = table[field.name] if field.name in table.column_names else pa.nulls(len(table))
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
        self._spool = Spool(_SPOOL_IN_MEMORY)

    def add(self, block: Block) -> None:
        fields = spread(block)
        if self._given is not None:
            table = conform(pa.table({name: self._typed(name, each) for name, each in fields.items()}), self._given)
        elif self._as_text:
            table = pa.table({name: cells.bare_cells(column) for name, column in fields.items()})
        else:
            table = pa.table({name: ordinary(column, name) for name, column in fields.items()})
        self._schemas[table.schema] = None
        self._spool.add(frames.encode(Block(pa.nulls(len(table)), table.to_struct_array().combine_chunks())))

    def _typed(self, name: str, column: Column) -> Column:
        as_string = name in self._given.names and self._given.field(name).type == pa.string()
        return cells.bare_cells(column) if as_string else ordinary(column, name)

    def close(self) -> str:
        """Returns a digest of the schema, by which the master sees whether the parts agree."""
        schema = self._given if self._given is not None else unify(self._schemas or [pa.schema({"key": STRING})])
        if valueless := self._given is None and len(schema) == 1:
            schema = schema.append(pa.field("value", pa.null()))
        parts = (conform(pa.Table.from_struct_array(block.values), schema) for block in self._spool.blocks())
        try:
            self._write_tables(self._file, schema, parts, self._compression)
        except pa.ArrowNotImplementedError as error:
            raise DataError(f"the output's format cannot hold these values ({error}); try `format: jsonl`") from None
        self._spool.close()
        return (VALUELESS if valueless else "") + xxhash.xxh3_64_hexdigest(schema.serialize())


def rows(table: Any) -> list[dict[str, Any]]:
    """As `to_pylist`, several times faster."""
    lists = [
        column.to_pylist() if column.type.num_fields else columns.objects(widen(column)) for column in table.columns
    ]
    return list(map(dict, map(zip, repeat(table.column_names), zip(*lists))))


def read_back(read_tables: ReadTables, piece: Piece) -> Iterator[tuple[Any, Any]]:
    for table in read_tables(piece)[1]:
        for row in rows(table):
            key = row.pop("key", None)
            yield key, row["value"] if list(row) == ["value"] else row
