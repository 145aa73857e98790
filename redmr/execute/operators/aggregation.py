"""Folding a block's values by key with a built-in reducer: in NumPy where that gives Python's answer."""

import decimal
from pkgutil import resolve_name
from typing import Any

import numpy as np

from redmr.columns import arrays, convert
from redmr.columns.arrays import FLOAT, INT, Column
from redmr.columns.block import Block
from redmr.columns.keys import key_column
from redmr.errors import DataError, brief
from redmr.job.aggregates import Aggregate
from redmr.shuffle.groups import in_memory_groups, number_groups

_DECIMAL_DIGITS = 1000  # Python's default would round a sum of Decimals to 28 digits
_WEIGHT_AS_OBJECTS = 2 * 2**20


def fold_by_key(aggregate: Aggregate, block: Block) -> Block:
    """One pair for each key, in order of first appearance. Values are folded in row order."""
    if not aggregate.ufunc or not _numpy_matches_python(aggregate.ufunc, block.values):
        rows = block.rows_in(_WEIGHT_AS_OBJECTS)
        with decimal.localcontext(prec=_DECIMAL_DIGITS):
            return Block.concat([_fold_in_python(aggregate, *batch) for batch in in_memory_groups(block, rows)])
    numbers, distinct = number_groups(block.keys)
    values = arrays.to_numbers(block.values)
    results = np.zeros(len(distinct), values.dtype)
    if aggregate.ufunc != "add":
        results[numbers] = values  # any of a group's own values will do to start from
    with np.errstate(all="ignore"):
        getattr(np, aggregate.ufunc).at(results, numbers, values)
    return Block(distinct, arrays.from_numbers(results))


def _numpy_matches_python(ufunc: str, column: Column) -> bool:
    """NumPy's integers wrap around, and its min and max treat NaN and -0.0 in their own way."""
    if column.type not in (INT, FLOAT) or column.null_count:
        return False
    values = arrays.to_numbers(column)
    if ufunc == "add":
        return bool(column.type == FLOAT or max(-int(values.min()), int(values.max())) * len(values) < 2**63)
    return bool(column.type == INT or not (np.isnan(values) | (np.signbit(values) & (values == 0))).any())


def _fold_in_python(aggregate: Aggregate, keys: list[Any], groups: list[list[Any]]) -> Block:
    name, fold, results = aggregate.name, resolve_name(aggregate.fold), []
    for key, values in zip(keys, groups):
        try:
            results.append(fold(values))
        except (TypeError, ValueError, ArithmeticError) as error:
            hint = "; convert text with int() or float() in the mapper" if str in map(type, values) else ""
            raise DataError(f"`{name}` failed on key {brief(key)}, values {brief(values[:5])}: {error}{hint}") from None
    return Block(key_column(keys), convert.to_column(results))
