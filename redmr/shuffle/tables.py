"""Between our columns and the ordinary Arrow tables that batch functions, CSV and Parquet deal in."""

from typing import Any

import numpy as np
import pyarrow as pa

from redmr.errors import DataError, brief
from redmr.shuffle import columns, keys
from redmr.shuffle.columns import BYTES, FLOAT, INT, STRING, Block, Column

_WIDEST = [
    (STRING, (pa.types.is_string, pa.types.is_string_view)),
    (BYTES, (pa.types.is_binary, pa.types.is_binary_view, pa.types.is_fixed_size_binary)),
    (INT, (pa.types.is_integer,)),
    (FLOAT, (pa.types.is_floating,)),
]


def widen(column: Column, as_tuples: bool = False) -> Column:
    """The same values in the one type that we use for their kind, so that every block gets the fast paths."""
    if isinstance(column, pa.ChunkedArray):
        parts = [widen(part, as_tuples) for part in column.chunks]
        return columns.concat(parts) if parts else pa.nulls(0)
    kind = column.type
    if pa.types.is_dictionary(kind):
        return widen(column.dictionary).take(column.indices)
    if pa.types.is_struct(kind) and kind.num_fields:
        names = list(map(str, range(kind.num_fields))) if as_tuples else kind.names
        fields = [widen(field, as_tuples) for field in column.flatten()]
        return pa.StructArray.from_arrays(fields, names=names, mask=column.is_null() if column.null_count else None)
    for widest, tests in _WIDEST:
        if kind != widest and any(test(kind) for test in tests):
            try:
                return column.cast(widest)
            except pa.ArrowInvalid:  # a uint64 past int64
                return columns.to_column(column.to_pylist())
    return column


def to_block(table: Any, role: str) -> Block:
    """What a batch function returned, as pairs."""
    if not isinstance(table, pa.Table):
        if not (isinstance(table, dict) or hasattr(table, "__arrow_c_stream__")):
            raise DataError(f"the {role} must return a table with `key` and `value`, not {brief(table)}")
        # pandas adds its index as a column unless told not to.
        table = pa.table(table.reset_index(drop=True) if hasattr(table, "reset_index") else table)
    if sorted(table.column_names) not in (["key"], ["key", "value"]):
        raise DataError(
            f"the {role} must return the column `key` and, optionally, `value`, but returned {table.column_names}; "
            "put several values in one struct column"
        )
    key = widen(table["key"], as_tuples=True)
    if key.type.num_fields and (key.null_count or not keys.holds_only_keys(key.type)):
        key = keys.key_column([_tupled(item) for item in key.to_pylist()])
    return Block(key, widen(table["value"]) if "value" in table.column_names else pa.nulls(len(table)))


def _tupled(item: Any) -> Any:
    return tuple(map(_tupled, item.values())) if isinstance(item, dict) else item


def to_table(block: Block) -> Any:
    return pa.table({"key": ordinary(block.keys, "key"), "value": ordinary(block.values, "value")})


def ordinary(column: Column, name: str) -> Column:
    """A column without pickles. A tuple is a struct with the fields "0", "1", ..."""
    if not columns.has_pickles(column.type):
        return column
    items = columns.objects(column)
    try:
        result = pa.array(list(map(_arrow_ready, items)))
        if pa.types.is_binary(result.type) and str in map(type, items):
            raise TypeError("text is mixed with bytes")
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        kinds = ", ".join(sorted({type(item).__name__ for item in items}))
        raise DataError(f"the column `{name}` cannot have one type: it holds {kinds} ({error})") from None
    return widen(result)


def _arrow_ready(item: Any) -> Any:
    if isinstance(item, tuple):
        return {str(index): _arrow_ready(part) for index, part in enumerate(item)}
    if isinstance(item, dict):
        return {name: _arrow_ready(part) for name, part in item.items()}
    if isinstance(item, set | frozenset):
        item = sorted(item, key=keys.encode)
    if isinstance(item, list):
        return list(map(_arrow_ready, item))
    return item.item() if isinstance(item, np.number | np.bool_) else item
