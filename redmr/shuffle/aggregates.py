"""The built-in reducers, which are their own combiners."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from redmr.errors import DataError, brief
from redmr.shuffle import columns
from redmr.shuffle.columns import FLOAT, INT, Block, Column, Indexes
from redmr.shuffle.groups import number_groups
from redmr.shuffle.sorting import sort_numbers

_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "min": np.minimum, "max": np.maximum}
# Not Python's own sum, which rounds floats differently from one version to the next.
_FOLDS: dict[str, Callable[[list[Any]], Any]] = {"sum": lambda xs: reduce(operator.add, xs, 0), "min": min, "max": max}


def ones(block: Block) -> Block:
    """What `count` sums."""
    return Block(block.keys, pa.array(np.ones(len(block), np.int64)))


def aggregate(name: str, block: Block) -> Block:
    """One pair for each key, in order of first appearance. Values are folded in row order."""
    numbers, firsts = number_groups(block.keys)
    group_keys = block.keys.take(firsts)
    values = _in_numpy(name, block.values, numbers, firsts)
    if values is None:
        values = _in_python(name, group_keys, block.values.take(sort_numbers(numbers)), np.bincount(numbers))
    return Block(group_keys, values)


def _in_numpy(name: str, column: Column, numbers: Indexes, firsts: Indexes) -> Column | None:
    """None where NumPy's answer would differ from Python's."""
    if column.type not in (INT, FLOAT) or column.null_count:
        return None
    values = column.to_numpy()
    if name == "sum" and column.type == INT and max(-int(values.min()), int(values.max())) * len(values) >= 2**63:
        return None
    if name != "sum" and column.type == FLOAT and (np.isnan(values) | (np.signbit(values) & (values == 0))).any():
        return None
    results = np.zeros(len(firsts), values.dtype) if name == "sum" else values[firsts]
    with np.errstate(all="ignore"):
        _UFUNCS[name].at(results, numbers, values)
    return pa.array(results)


def _in_python(name: str, group_keys: Column, grouped: Column, sizes: Indexes) -> Column:
    results: list[Any] = []
    for values in columns.slices(columns.objects(grouped), [0, *np.cumsum(sizes).tolist()]):
        try:
            results.append(_FOLDS[name](values))
        except (TypeError, ValueError, ArithmeticError) as error:
            (key,) = columns.objects(group_keys.slice(len(results), 1))
            hint = "; convert text with int() or float() in the mapper" if str in map(type, values) else ""
            raise DataError(f"`{name}` failed on key {brief(key)}, values {brief(values[:5])}: {error}{hint}") from None
    return columns.to_column(results)
