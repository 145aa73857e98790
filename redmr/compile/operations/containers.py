"""Column forms for tuples, records and lists, and folds of lists."""

import sys
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from redmr.columns.arrays import Indexes
from redmr.compile.operations.arithmetic import floats, guard_decimal_context, rescaled
from redmr.compile.operations.strings import clamped
from redmr.compile.operations.table import form, guard
from redmr.compile.values.arrow import typed
from redmr.compile.values.base import Constant, Dict, Tuple, Value
from redmr.compile.values.lists import Iterators, Lists, Parts
from redmr.compile.values.numbers import LIMIT, Numbers, bools, ints


@form("getitem", Tuple, int)
def _tuple_item(value: Tuple, index: int) -> Value:
    guard(-len(value.items) <= index < len(value.items))
    return value.items[index]


@form("getitem", Tuple, slice)
def _tuple_slice(value: Tuple, span: slice) -> Value:
    guard(all(type(bound) is int or bound is None for bound in (span.start, span.stop)) and span.step is None)
    return Tuple(items) if (items := value.items[span]) else Constant(())


@form("len", Tuple)
def _tuple_length(value: Tuple) -> Value:
    return Constant(len(value.items))


@form("getitem", Dict, str)
def _field(record: Dict, name: str) -> Value:
    guard(name in record.names and record.gaps(name) is None)
    return record.field(name)


@form("within", str, Dict)
def _has_field(name: str, record: Dict) -> Value:
    if name not in record.names:
        return Constant(False)
    return Constant(True) if (gaps := record.gaps(name)) is None else bools(~gaps)


@form(".get", Dict, str)
def _field_or_none(record: Dict, name: str) -> Value:
    return _field_or_default(record, name, Constant(None))


@form(".get", Dict, str, Value)
def _field_or_default(record: Dict, name: str, default: Value) -> Value:
    if name not in record.names:
        return default
    field: Any = record.field(name)
    if (gaps := record.gaps(name)) is None:
        return record.field(name)
    items = field.by_row(field.items).copy()
    items[gaps] = np.fromiter(default.take(np.flatnonzero(gaps)).each(int(gaps.sum())), object)
    return type(field)(items)  # type: ignore[no-any-return]


@form("len", Lists)
def _length(lists: Lists) -> Value:
    return ints(lists.sizes)


@form("list", Lists)
def _copy(lists: Lists) -> Value:
    return lists


@form("getitem", Lists, int)
def _item(lists: Lists, index: int) -> Value:
    guard(-(shortest := int(lists.sizes.min())) <= index < shortest)
    return lists.at((lists.firsts if index >= 0 else lists.stops) + index)


@form("getitem", Lists, slice)
def _slice(lists: Lists, span: slice) -> Value:
    guard(span.step is None)
    lists = Lists.of_sizes(lists.flat, lists.sizes) if isinstance(lists, Parts) else lists
    firsts = lists.firsts + clamped(span.start, lists.sizes, 0)
    return Lists(lists.items, firsts, np.maximum(lists.firsts + clamped(span.stop, lists.sizes, lists.sizes), firsts))


@form("itertools.pairwise", Lists)
def _pairwise(lists: Lists) -> Value:
    return _zip(lists, _slice(lists, slice(1, None)))


@form("zip", Lists, Lists)
def _zip(*both: Any) -> Value:
    sizes = np.minimum(*(each.sizes for each in both))
    whole = [Lists.of_sizes(each.flat, each.sizes) for each in both]
    items = [Lists(each.items, each.firsts, each.firsts + sizes).flat for each in whole]
    return Iterators.over(Lists.of_sizes(Tuple(items), sizes))


@form("enumerate", Lists)
def _enumerate(lists: Lists) -> Value:
    numbers = np.arange(lists.total) - (np.cumsum(lists.sizes) - lists.sizes)[lists.owners]
    return Iterators.over(Lists.of_sizes(Tuple([ints(numbers), lists.flat]), lists.sizes))


def _numbers(lists: Lists) -> tuple[Numbers, Indexes]:
    guard(lists.total)
    items, owners = lists.unordered()
    guard(isinstance(numbers := typed(items, lists.total), Numbers))
    return numbers, owners  # type: ignore[return-value]


def _ordered(lists: Lists) -> tuple[Numbers, Indexes]:
    """Of equal items Python keeps the first, and NaN has no order."""
    numbers, owners = _numbers(lists)
    if numbers.kind is float:
        guard(not (np.isnan(numbers.data) | ((numbers.data == 0) & np.signbit(numbers.data))).any())
    return numbers, owners


@form("sum", Lists)
def _sum(lists: Lists) -> Value:
    """From 3.12, Python's `sum` of floats makes up for rounding."""
    total = _accumulate(Numbers(np.array(0), int), lists)
    guard(total.kind is not float or sys.version_info < (3, 12))
    return total


@form("accumulate", Numbers, Lists)
def _accumulate(start: Numbers, lists: Lists) -> Numbers:
    """What `total += item` gives in a loop."""
    numbers, owners = _numbers(lists)
    kinds = {start.kind, numbers.kind}
    kind: type = float if float in kinds else Decimal if Decimal in kinds else int
    scale = max(start.scale, numbers.scale)
    guard(kinds <= {int, bool, kind} and ((start.kind, start.scale) == (kind, scale) or lists.sizes.all()))
    if kind is float:
        guard(start.kind is float or numbers.kind is float)
        totals, items = np.broadcast_to(start.data, len(lists.sizes)).astype(float), numbers.data.astype(float)
    else:
        if kind is Decimal:
            guard_decimal_context()
        guard(
            (start.magnitude + numbers.magnitude * int(lists.sizes.max())) * 10 ** abs(start.scale - numbers.scale)
            <= LIMIT
        )
        totals, items = np.broadcast_to(rescaled(start, scale), len(lists.sizes)).copy(), rescaled(numbers, scale)
    with np.errstate(all="ignore"):
        np.add.at(totals, owners, items)  # in order, as floats need
    return floats(totals) if kind is float else Numbers(totals, kind, scale)


@form("min max", Lists)
def _extreme(name: str, lists: Lists) -> Value:
    guard(lists.sizes.all())
    numbers, owners = _ordered(lists)
    results = np.empty(len(lists.sizes), numbers.data.dtype)
    results[owners] = numbers.data
    (np.minimum if name == "min" else np.maximum).at(results, owners, numbers.data)
    return replace(numbers, data=results)


@form("sorted", Lists)
def _sorted(lists: Lists) -> Value:
    numbers, owners = _ordered(lists)
    data = numbers.data
    if data.dtype == np.int64 and (span := int(data.max()) - int(data.min()) + 1) * len(lists.sizes) <= LIMIT:
        ordered = np.sort(owners * span + (data - data.min()))  # one sort, with no indexes
        return Lists.of_sizes(replace(numbers, data=ordered - lists.owners * span + data.min()), lists.sizes)
    return Lists.of_sizes(numbers.take(np.lexsort((data, owners))), lists.sizes)


@form("any all", Lists)
def _any_or_all(name: str, lists: Lists) -> Value:
    guard(lists.total)
    true = np.bincount(lists.owners[lists.flat.truth(lists.total)], minlength=len(lists.sizes))
    return bools(true > 0 if name == "any" else true == lists.sizes)
