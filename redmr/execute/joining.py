"""A join's reduce task reads its sides together. Each is sorted by itself, so that its values keep their type."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from redmr.columns import arrays, convert, key_order
from redmr.columns.arrays import Column, Indexes, take
from redmr.formats.pieces import Records
from redmr.shuffle.groups import Chunk
from redmr.shuffle.sorting import sort_bytes
from redmr.system import effects

_TYPE_NAMES = {(int, float, Decimal): "number", (str,): "str", (bytes,): "bytes", (date,): "date"}


class _Groups(NamedTuple):
    """Each key's values are from one bound to the next."""

    keys: Column
    order: Column
    bounds: Indexes
    values: Column


class _Side:
    """Holds the groups of one chunk that have not been taken yet."""

    def __init__(self, chunks: Iterator[Chunk]) -> None:
        self._chunks = chunks
        self.reading: Iterator[Any] = iter(())  # the values that were last taken by key
        self.held = self._load()

    def _load(self) -> _Groups | None:
        effects.current.check_process("a reducer's values were read")
        if not (chunk := next(self._chunks, None)):
            return None
        keys = take(chunk.block.keys, chunk.starts)
        return _Groups(keys, key_order.order_bytes(keys), np.append(chunk.starts, len(chunk.block)), chunk.block.values)

    def _take(self, count: int) -> _Groups:
        assert self.held
        keys, order, bounds, values = self.held
        self.held = _Groups(keys[count:], order[count:], bounds[count:], values) if count < len(keys) else self._load()
        return _Groups(keys[:count], order[:count], bounds[: count + 1] - bounds[0], values[bounds[0] : bounds[count]])

    def before(self, bound: bytes) -> _Groups | None:
        count = bisect_left(self.held.order, bound, key=pa.LargeBinaryScalar.as_py) if self.held else 0
        return self._take(count) if count else None

    def is_at(self, bound: bytes) -> bool:
        return bool(self.held and self.held.order[0].as_py() == bound)

    def parts_at(self, bound: bytes) -> Iterator[Iterator[Any]]:
        """The values of one key, which may go on through any number of chunks."""
        while self.is_at(bound):
            self.reading = iter(convert.objects(self._take(1).values))
            yield self.reading


class Join:
    """Gives each key that any side has, with a list of values for each side but the last, and an iterator for that."""

    def __init__(self, sides: Sequence[Iterator[Chunk]]) -> None:
        self._sides = list(map(_Side, sides))
        self._iterators: list[Iterator[Any]] = []

    def unread(self) -> int:
        """Changes as a reducer reads the last side."""
        return sum(map(length_hint, self._iterators), length_hint(self._sides[-1].reading))

    def __iter__(self) -> Iterator[Records]:
        """The least of the chunks' last keys is the bound: every key before it is whole on every side."""
        *listed, last = self._sides
        while ends := [side.held.order[-1].as_py() for side in self._sides if side.held]:
            bound = min(ends)
            if any(parts := [side.before(bound) for side in self._sides]):
                yield self._aligned(parts)
            keys = next(side.held.keys[:1] for side in self._sides if side.held and side.is_at(bound))
            lists = [list(chain.from_iterable(side.parts_at(bound))) for side in listed]
            streamed = effects.current.failing(last.parts_at(bound))
            yield Records(convert.objects(keys), [(*lists, chain.from_iterable(streamed))], unit="key", originals=())
            for _ in streamed:  # what the reducer left unread
                pass

    def _aligned(self, parts: list[_Groups | None]) -> Records:
        present = [part for part in parts if part]
        every = pa.concat_arrays([part.order for part in present])
        ordered = take(every, order := sort_bytes(every))
        is_new = np.append(True, arrays.to_numbers(pc.not_equal(ordered[1:], ordered[:-1])))
        places = np.empty(len(order), np.int64)
        places[order] = np.cumsum(is_new)
        keys = convert.objects(take(convert.concat([part.keys for part in present]), order[is_new]))
        sides = []
        for part in parts:
            sizes = np.zeros(len(keys) + 1, np.int64)
            if part:
                own, places = np.split(places, [len(part.keys)])
                sizes[own] = np.diff(part.bounds)
            sides.append(convert.slices(convert.objects(part.values) if part else [], np.cumsum(sizes).tolist()))
        self._iterators = list(map(iter, sides[-1]))
        return Records(keys, list(zip(*sides[:-1], self._iterators)), unit="key", originals=())


def key_types(keys: Column) -> set[str]:
    """Keys of different types here are never equal. A key that is or holds None says nothing, and is passed over."""
    keys = keys.drop_null()
    return set(filter(None, map(_type_of, convert.objects(keys[:1] if _is_uniform(keys) else keys))))


def _is_uniform(keys: Column) -> bool:
    if convert.is_tuple(keys.type):
        return all(map(_is_uniform, keys.flatten()))
    return not keys.null_count and keys.type != convert.PICKLED


def _type_of(key: Any) -> str:
    if isinstance(key, tuple):
        items = list(map(_type_of, key))
        return f"({', '.join(items)})" if all(items) else ""
    if isinstance(key, datetime):
        return "naive datetime" if key.utcoffset() is None else "aware datetime"
    return next((name for kinds, name in _TYPE_NAMES.items() if isinstance(key, kinds)), "")
