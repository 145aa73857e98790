"""Values in general, and those that are held as Python objects. No value is changed once it is made."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import repeat
from operator import is_, length_hint
from types import MappingProxyType, NoneType
from typing import Any
from urllib.parse import ParseResult, SplitResult

import msgspec
import numpy as np
from numpy.typing import NDArray

from redmr.columns import arrays, convert
from redmr.columns.arrays import Column, Indexes
from redmr.compile.obstacle import Obstacle

Mask = NDArray[np.bool_]

SCALARS = frozenset({str, bytes, int, float, bool, NoneType, date, datetime, Decimal})
CONTAINERS = frozenset({list, dict, set, MappingProxyType, type({}.keys()), type({}.values()), type({}.items())})
# Operators and the listed methods run none of the user's code on these, and change nothing.
PLAIN = SCALARS | CONTAINERS | {tuple, frozenset, time, timedelta, timezone, slice}
PLAIN |= {re.Pattern, re.Match, ParseResult, SplitResult}

MOST_BYTES = 64 * 2**20  # of one value
MOST_ITEMS = 4 * 2**20


class Value:
    """One item for each of some rows. A constant does not know how many, so methods are told."""

    def take(self, rows: Indexes) -> "Value":
        raise NotImplementedError

    def objects(self, count: int) -> list[Any]:
        raise NotImplementedError

    def each(self, count: int) -> Iterable[Any]:
        return self.objects(count)

    def truth(self, count: int) -> Mask:
        return np.fromiter(map(bool, self.objects(count)), bool, count)

    def coded(self, count: int) -> "Objects | None":
        """As its distinct items, if they are quick to find."""
        return None

    def spread(self, owners: Indexes) -> "Value":
        """As `take`, where rows repeat. Refuses a value that would be too large."""
        return self.take(owners)


@dataclass(frozen=True, eq=False)
class Constant(Value):
    value: Any

    def take(self, rows: Indexes) -> Value:
        return self

    def objects(self, count: int) -> list[Any]:
        return [self.plain] * count

    def each(self, count: int) -> Iterator[Any]:
        return repeat(self.plain, count)

    def truth(self, count: int) -> Mask:
        return np.full(count, bool(self.plain))

    @property
    def plain(self) -> Any:
        if type(self.value) not in PLAIN:
            raise Obstacle(f"a {type(self.value).__name__} has no column form")
        return self.value


@dataclass(frozen=True, eq=False)
class Objects(Value):
    """With `codes`, each row is the item that its code numbers, so an operation runs once for each item."""

    items: NDArray[np.object_]
    codes: Indexes | None = None
    typed: list[Value] = field(default_factory=list)  # the same value in a faster form, once that is known

    @classmethod
    def of(cls, items: Iterable[Any], count: int, codes: Indexes | None = None) -> "Objects":
        return cls(np.fromiter(items, object, count), codes)

    @cached_property
    def kinds(self) -> set[type]:
        return set(map(type, self.items.tolist()))

    def take(self, rows: Indexes) -> "Objects":
        return Objects(self.items[rows]) if self.codes is None else Objects(self.items, self.codes[rows])

    def objects(self, count: int) -> list[Any]:
        return (self.items if self.codes is None else self.items[self.codes]).tolist()  # type: ignore[no-any-return]

    def truth(self, count: int) -> Mask:
        return self.by_row(self.items.astype(bool))

    def by_row(self, by_item: NDArray[Any]) -> NDArray[Any]:
        return by_item if self.codes is None else by_item[self.codes]

    def coded(self, count: int) -> "Objects | None":
        return None if self.codes is None else self

    def without_unused(self) -> "Objects":
        if self.codes is None:
            return self
        used = np.zeros(len(self.items), bool)
        used[self.codes] = True
        return self if used.all() else Objects(self.items[used], (np.cumsum(used) - 1)[self.codes])

    def spread(self, owners: Indexes) -> Value:
        spread = Objects(self.items, owners if self.codes is None else self.codes[owners])
        spread.check_size()
        return spread

    def check_size(self) -> None:
        limit_size(int(self.by_row(np.fromiter(map(length_hint, self.items), np.int64, len(self.items))).sum()))


@dataclass(frozen=True, eq=False)
class Tuple(Value):
    items: Sequence[Value]

    def take(self, rows: Indexes) -> Value:
        return Tuple([item.take(rows) for item in self.items])

    def spread(self, owners: Indexes) -> Value:
        return Tuple([item.spread(owners) for item in self.items])

    def objects(self, count: int) -> list[Any]:
        return list(zip(*(item.each(count) for item in self.items)))


ABSENT = msgspec.UNSET  # in a field's place, in a record that lacks it


class Dict(Value):
    """A record, or a dict that the code spells out. A field is read or narrowed only when it is asked for."""

    def __init__(self, names: Sequence[str], load: Callable[[str], Value], has_gaps: bool = False) -> None:
        self.names, self.has_gaps = names, has_gaps
        self.field: Callable[[str], Value] = lru_cache(None)(load)

    def take(self, rows: Indexes) -> Value:
        return Dict(self.names, lambda name: self.field(name).take(rows), self.has_gaps)

    def spread(self, owners: Indexes) -> Value:
        return Dict(self.names, lambda name: self.field(name).spread(owners), self.has_gaps)

    def gaps(self, name: str) -> Mask | None:
        """The rows that lack a field, if any do."""
        if not (self.has_gaps and isinstance(found := self.field(name), Objects) and type(ABSENT) in found.kinds):
            return None
        gaps = found.by_row(np.fromiter(map(is_, found.items, repeat(ABSENT)), bool, len(found.items)))
        return gaps if gaps.any() else None

    def objects(self, count: int) -> list[Any]:
        if not self.names:
            return [{} for _ in range(count)]
        rows = convert.dicts(self.names, [self.field(name).each(count) for name in self.names])
        for name in self.names if self.has_gaps else ():
            for row in () if (gaps := self.gaps(name)) is None else np.flatnonzero(gaps).tolist():
                del rows[row][name]
        return rows


def limit_size(size: int, most: int = MOST_BYTES) -> None:
    if size > most:
        raise Obstacle("its values are too large to hold for a whole block")


def distinct_rows(column: Column) -> tuple[Column, Indexes]:
    """A column's distinct items, and each row's number among them."""
    encoded = column.dictionary_encode(null_encoding="encode")
    return encoded.dictionary, arrays.to_numbers(encoded.indices).astype(np.int64)
