"""Between our columns and the ordinary Arrow tables that batch functions, CSV and Parquet deal in."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from redmr import settings
from redmr.columns import convert, key_order, keys, snapshots, sparse
from redmr.columns.arrays import BYTES, FLOAT, INT, STRING, Column
from redmr.columns.block import Block
from redmr.columns.snapshots import snapshot
from redmr.errors import DataError, brief

_WIDEST = [
    (STRING, (pa.types.is_string, pa.types.is_string_view)),
    (BYTES, (pa.types.is_binary, pa.types.is_binary_view, pa.types.is_fixed_size_binary)),
    (INT, (pa.types.is_integer,)),
    (FLOAT, (pa.types.is_floating,)),
]
_ARROW_KEEPS = {str, bytes, int, float, bool, date, Decimal}
_MAY_MIX = ({int, float}, {int, Decimal}, {list, set, frozenset})


def _widest(kind: Any, kept: Any = None) -> Any:
    if pa.types.is_dictionary(kind):
        return _widest(kind.value_type, kept)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _widest(field.type, kept)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_widest(kind.key_type, kept), _widest(kind.item_type, kept))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.large_list(_widest(kind.value_type, kept))
    return next((wide for wide, tests in _WIDEST if kind != kept and any(test(kind) for test in tests)), kind)


def widen(column: Column) -> Column:
    """A copy in the widest type of its kind, such as int64 for any integer, which is what the fast paths expect.

    Being a copy, it neither changes with its owner's buffers nor keeps alive the table that it was sliced from.
    """
    column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    if pa.types.is_dictionary(column.type):  # Arrow cannot look up Polars' string views
        column = column.cast(pa.dictionary(INT, _widest(column.type, pa.uint64())))
    try:
        wide = column.cast(_widest(column.type))
    except pa.ArrowInvalid:  # a uint64 past int64
        wide = column.cast(_widest(column.type, pa.uint64()))
    return pa.concat_arrays(wide.chunks) if wide.num_chunks else pa.nulls(0, wide.type)


def to_block(table: Any, role: str) -> Block:
    """What a batch function returned, as pairs."""
    _require_table(table, role, "a table with `key` and `value`")
    try:
        table, converted = _without_objects(table)
        if sorted(names := [*table.column_names, *converted]) not in (["key"], ["key", "value"]):
            raise DataError(
                f"the {role} must return the column `key` and, optionally, `value`, but returned {names}; "
                "put several values in one struct column or, in the last step, give the output `records: true`"
            )
        for field in table.schema:
            _refuse_library_types(field.name, field.type, role)
        key = converted["key"] if "key" in converted else _as_tuples(widen(table["key"]))
        value = widen(table["value"]) if "value" in table.column_names else converted.get("value", pa.nulls(len(key)))
    except pa.ArrowException as error:
        raise DataError(f"Arrow cannot use the table that the {role} returned: {error}") from None
    if len(key) != len(value):
        raise DataError(f"the {role} returned {len(key):,} keys and {len(value):,} values")
    if key.type.num_fields and (key.null_count or not keys.holds_only_keys(key.type)):
        key = keys.key_column(convert.objects(key))
    return Block(key, value)


def rows_to_block(table: Any, role: str) -> Block:
    """What the last batch function returned for an output of records: each row is a value, with no key."""
    _require_table(table, role, "a table")
    try:
        table = pa.table(table.reset_index(drop=True) if hasattr(table, "reset_index") else table)
    except pa.ArrowException as error:
        raise DataError(f"Arrow cannot use the table that the {role} returned: {error}") from None
    for field in table.schema:
        _refuse_library_types(field.name, field.type, role)
    columns = [column.combine_chunks() for column in table.columns]
    return Block(pa.nulls(len(table)), pa.StructArray.from_arrays(columns, names=table.column_names))


def _require_table(table: Any, role: str, wanted: str) -> None:
    if not (isinstance(table, dict) or hasattr(table, "__arrow_c_stream__")):
        hint = "; call .collect() on it" if hasattr(table, "collect") else ""
        raise DataError(f"the {role} must return {wanted}, not {brief(table)}{hint}")


def _without_objects(table: Any) -> tuple[Any, dict[str, Column]]:
    """An Arrow table, and apart from it the columns of Python objects that Arrow would coerce."""
    if isinstance(table, pa.Table):
        return table, {}
    if is_pandas := hasattr(table, "reset_index"):
        table = table.reset_index(drop=True)  # or pandas adds its index as a column
    elif not isinstance(table, dict):
        return pa.table(table), {}
    found = {name: _from_objects(name, table[name]) for name in ("key", "value") if name in table}
    converted = {name: column for name, column in found.items() if column is not None}
    if is_pandas:
        return pa.table(table.drop(columns=list(converted)) if converted else table), converted
    return pa.table({name: column for name, column in table.items() if name not in converted}), converted


def _from_objects(name: str, given: Any) -> Column | None:
    """None if Arrow converts the column faithfully."""
    if isinstance(given, list | tuple):
        items = list(given)
    elif str(getattr(given, "dtype", "")) == "object":
        items = given.tolist()
    else:
        return None
    kinds = set(map(type, items)) - {NoneType}
    if (len(kinds) == 1 and kinds <= _ARROW_KEEPS) or all(issubclass(kind, pa.Scalar) for kind in kinds):
        return None
    if hasattr(given, "isna"):  # to pandas, NaN among objects is a missing value
        items = [None if missing else item for item, missing in zip(items, given.isna().tolist())]
    if name == "key":
        return None if dict in kinds else keys.key_column(items)
    try:
        return widen(pa.array(_arrow_ready(items)))
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return convert.to_column(list(map(snapshot, items)))


def _refuse_library_types(column: str, kind: Any, role: str) -> None:
    """A library's own type would reach Python as its raw storage: pandas' month 2024-01 as the number 648."""
    for name in _extension_names(kind):
        if name == "pandas.period" or (column == "key" and not name.startswith("arrow.")):
            raise DataError(
                f"the {role} returned a `{column}` of the type {name}, which would lose its meaning; "
                "convert it to a plain type first, as with `.astype(str)`"
            )


def _extension_names(kind: Any) -> Iterator[str]:
    if isinstance(kind, pa.BaseExtensionType):
        yield kind.extension_name
    elif pa.types.is_dictionary(kind):
        yield from _extension_names(kind.value_type)
    for index in range(kind.num_fields):
        yield from _extension_names(kind.field(index).type)


def _as_tuples(column: Column) -> Column:
    if not (pa.types.is_struct(column.type) and column.type.num_fields):
        return column
    fields, mask = list(map(_as_tuples, column.flatten())), column.is_null() if column.null_count else None
    return pa.StructArray.from_arrays(fields, names=list(map(str, range(len(fields)))), mask=mask)


def to_table(block: Block) -> Any:
    return pa.table({"key": ordinary(block.keys, "key"), "value": ordinary(block.values, "value")})


def ordinary(column: Column, name: str) -> Column:
    """The column with Arrow types in place of pickles. A tuple is a struct with the fields "0", "1", ..."""
    if not convert.has_pickles(column.type):
        return column
    items = convert.objects(column)
    if sparse.empty_cells(items) > settings.MAX_EMPTY_CELLS:
        raise DataError(f"the dicts in the column `{name}` have too many different keys: {sparse.ADVICE}")
    try:
        return widen(pa.array(_arrow_ready(items)))
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise DataError(f"the column `{name}` cannot have one type: {error}") from None


def _shape(item: Any) -> Any:
    if isinstance(item, tuple):
        return f"tuple of {len(item)}"
    if isinstance(item, datetime):
        return "aware datetime" if item.tzinfo else "naive datetime"
    if isinstance(item, np.datetime64) and item.dtype == "datetime64[ns]":
        return "naive datetime"
    return next((kind for kind in (dict, str, bool, int, list, timedelta) if isinstance(item, kind)), type(item))


def _plain_scalar(item: Any) -> Any:
    if isinstance(item, np.generic):
        return item.item() if isinstance(item, np.number | np.bool_) or item != item else item
    return None if snapshots.is_missing(item) else item


def _has_nanoseconds(time: Any) -> bool:
    """Left to infer, Arrow cuts pandas' times to microseconds."""
    return isinstance(time, np.datetime64) or bool(getattr(time, "nanosecond", 0) or getattr(time, "nanoseconds", 0))


def _arrow_ready(items: list[Any]) -> list[Any]:
    """Arrow would turn a number among dates into a date, or True among floats into 1.0, so mixtures are refused."""
    if not snapshots.IMMUTABLE.issuperset(map(type, items)):
        items = list(map(_plain_scalar, items))
    present = [item for item in items if item is not None]
    shapes = set(map(_shape, present))
    if len(shapes) > 1 and not any(shapes <= allowed for allowed in _MAY_MIX):
        raise TypeError(f"it holds {' and '.join(sorted(getattr(shape, '__name__', shape) for shape in shapes))}")
    if shapes & {"naive datetime", "aware datetime", timedelta} and any(map(_has_nanoseconds, present)):
        zone = pa.scalar(present[0]).type.tz if "aware datetime" in shapes else None
        kind = pa.duration("ns") if timedelta in shapes else pa.timestamp("ns", zone)
        return [None if item is None else pa.scalar(item, kind) for item in items]
    if not present or not isinstance(present[0], tuple | dict | list | set | frozenset):
        return items
    if isinstance(present[0], tuple | dict):
        rows = [row if isinstance(row, dict) else {str(at): part for at, part in enumerate(row)} for row in present]
        parts: defaultdict[Any, list[Any]] = defaultdict(list)
        for row in rows:
            for name, part in row.items():
                parts[name].append(part)
        fields = {name: iter(_arrow_ready(some)) for name, some in parts.items()}
        ready: Any = ({name: next(fields[name]) for name in row} for row in rows)
    else:
        lists = [each if isinstance(each, list) else sorted(each, key=key_order.encode) for each in present]
        flat = iter(_arrow_ready([part for each in lists for part in each]))
        ready = ([next(flat) for _ in each] for each in lists)
    return [None if item is None else next(ready) for item in items]
