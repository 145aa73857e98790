"""Adding Python objects. Arrays add in their own type, and wrap or round there, so they are widened first."""

import operator
from collections import defaultdict
from decimal import Decimal
from functools import reduce
from typing import Any

import numpy as np

_WIDE = {"b": "int64", "i": "int64", "u": "int64", "f": "float64", "c": "complex128"}  # by NumPy's kind
_PLAIN = frozenset({int, float, bool, Decimal})


def exact_sum(values: list[Any]) -> Any:
    """Not Python's own sum, which rounds floats differently from one version to the next."""
    if not _PLAIN.issuperset(map(type, values)):
        if isinstance(values[0], tuple | dict):
            return _sum_by_part(values)
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
        past_int64 = sum(map(_largest_integer, values)) >= 2**63
        return reduce(operator.add, (_widened(value, past_int64) for value in values), 0)
    return reduce(operator.add, values, 0)


def _sum_by_part(values: list[Any]) -> Any:
    """Tuples add item by item, and dicts field by field."""
    if all(isinstance(value, tuple) for value in values):
        if len(set(map(len, values))) > 1:
            raise ValueError("its tuples have different lengths")
        return tuple(exact_sum(list(items)) for items in zip(*values))
    fields: defaultdict[Any, list[Any]] = defaultdict(list)
    for value in values:
        if not isinstance(value, dict):
            raise TypeError(f"a {type(value).__name__} cannot be added to a {type(values[0]).__name__}")
        for name, item in value.items():
            fields[name].append(item)
    return {name: exact_sum(items) for name, items in fields.items()}


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _largest_integer(value: Any) -> int:
    """A bound on the magnitude of the integers in a value."""
    if isinstance(value, int):
        return abs(value)
    if _library(value) == "polars" and hasattr(value, "dtype"):
        return _largest_integer(value.drop_nulls().to_numpy())
    if _library(value) == "pandas" and hasattr(value, "columns"):
        return max((_largest_integer(column) for _, column in value.items()), default=0)
    if getattr(getattr(value, "dtype", None), "kind", None) not in ("b", "i", "u"):
        return 0
    if (width := getattr(value.dtype, "itemsize", 8)) < 8:
        return 1 << 8 * width
    present = value.dropna() if hasattr(value, "dropna") and _library(value) == "pandas" else value
    return max(-int(present.min()), int(present.max())) if present.size else 0


def _widened(value: Any, past_int64: bool) -> Any:
    if _library(value) == "polars" and hasattr(value, "dtype"):
        if past_int64:
            raise OverflowError("the sum may not fit 64 bits; yield `series.to_numpy()`")
        return value.cast(int if value.dtype.is_integer() else float if value.dtype.is_float() else value.dtype)
    if _library(value) == "pandas" and hasattr(value, "columns"):
        return value.astype({name: _wide_type(kind, past_int64) for name, kind in value.dtypes.items()})
    if hasattr(value, "astype") and (wide := _wide_type(value.dtype, past_int64)) != value.dtype:
        return value.astype(wide)
    return value


def _wide_type(dtype: Any, past_int64: bool) -> Any:
    wide = _WIDE.get(getattr(dtype, "kind", ""))
    if wide == "int64" and past_int64:
        return object  # Python's own integers
    if not isinstance(dtype, np.dtype):
        return wide.capitalize() if wide else dtype  # pandas' names for its types that can hold NA
    return wide if wide and dtype.itemsize <= np.dtype(wide).itemsize else dtype
