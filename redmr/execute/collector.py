"""The per-record loop: call the user's function, and gather what it yields into blocks."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from redmr import task
from redmr.columns.arrays import ones
from redmr.columns.block import Block
from redmr.columns.convert import to_column
from redmr.columns.keys import key_column
from redmr.columns.snapshots import FIXED_SIZE, is_pair, snapshot, snapshot_size
from redmr.errors import Misuse, brief

Sink = Callable[[Block], None]
Yielder = Callable[[Any, Any], Iterable[Any]]

_BLOCK_BYTES = 2**20
_BLOCK_PAIRS = 16_384
_WEIGH_EVERY = 64  # pairs; weighing every key would slow a count by a tenth
_LARGE = 256  # a full block of smaller values is small enough, so they need not be added up
_MOST_BYTES = 4 * _BLOCK_BYTES  # of a block whose pairs have grown since its limit was chosen
_MOST_INPUT = 4 * 2**20  # for one block, in case the records have grown since its limit was chosen


def as_pair(pair: Any) -> tuple[Any, Any]:
    if not is_pair(pair):
        raise Misuse(f"expected a (key, value) pair but got {brief(pair)}; write `yield key, value`") from None
    return pair[0], pair[1]


class Collector:
    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.keys: list[Any] = []
        self._values: list[Any] = []  # empty for as long as every value is 1
        self.flushing = False  # an exception raised meanwhile is not the current record's doing
        self._limit = 32  # grows once the pairs are known to be small
        self._large = 0  # the bytes of the large values that are held
        self._input_bytes = 0

    def call(self, function: Yielder, keys: Iterable[Any], values: Iterable[Any]) -> None:
        pairs, held = chain.from_iterable(map(function, keys, values)), self.keys
        while True:
            count = len(held)
            wanted = _WEIGH_EVERY - count % _WEIGH_EVERY
            if count + wanted > self._limit:
                wanted = self._limit - count
            some: Any = islice(pairs, wanted)
            if self._values or (some := self._take_ones(some)):
                self._take(some)
            elif len(held) == count + wanted < self._limit and type(key := held[-1]) is str and len(key) <= _LARGE:
                continue  # short keys with values of 1, as in a word count, need no weighing
            if held and self._is_full():
                self.flush()
            elif len(held) < count + wanted:
                return

    # Each line of these two loops runs once for every pair of every job.

    def _take_ones(self, pairs: Iterator[Any]) -> Iterator[Any] | None:
        """Take pairs for as long as their value is 1, which need not be stored. Returns the pairs that are left."""
        keys, one = self.keys, 1
        for pair in pairs:
            try:
                key, value = pair
            except (TypeError, ValueError):
                key, value = as_pair(pair)
            if value is not one or type(pair) is not tuple:
                self._values += [1] * len(keys)
                return chain([pair], pairs)
            keys.append(key)
        return None

    def _take(self, pairs: Iterator[Any]) -> None:
        keys, values = self.keys, self._values
        safe: type = int  # the last type seen whose values are immutable and small
        for pair in pairs:
            try:
                key, value = pair if type(pair) is tuple else as_pair(pair)
            except ValueError:
                key, value = as_pair(pair)
            if (kind := type(value)) is not safe:
                if kind is str or kind is bytes:
                    size = len(value)
                elif kind is tuple or kind is dict:  # a flat one is checked and weighed in one pass
                    size = 8 * len(value)
                    for item in value if kind is tuple else value.values():
                        if type(item) is str:
                            size += len(item)
                        elif type(item) not in FIXED_SIZE:
                            size = snapshot_size(value := snapshot(value))
                            break
                    else:
                        if kind is dict:
                            value = value.copy()
                elif kind in FIXED_SIZE:
                    safe, size = kind, 0
                else:
                    size = snapshot_size(value := snapshot(value))
                if size > _LARGE and self._fills_block(size):
                    keys.append(key)
                    values.append(value)
                    return
            keys.append(key)
            values.append(value)

    def add(self, key: Any, value: Any) -> None:
        """Take one pair, whose value is a snapshot already."""
        self.keys.append(key)
        self._values.append(value)
        if self._fills_block(snapshot_size(key) + snapshot_size(value)) or len(self.keys) >= self._limit:
            self.flush()

    def count_input(self, size: int) -> None:
        """Say how many bytes of input the last `call` read."""
        self._input_bytes += size
        if self._input_bytes > _MOST_INPUT:
            self.flush()
            self._input_bytes = 0

    def _fills_block(self, size: int) -> bool:
        self._large += size
        if self._large > _MOST_BYTES:
            self._limit = 0
        return not self._limit

    def _is_full(self) -> bool:
        """The limit was chosen for the last block's pairs, so the latest pair is weighed in case they have grown."""
        count = len(self.keys)
        size = snapshot_size(self.keys[-1]) + (snapshot_size(self._values[-1]) if self._values else 0)
        return count >= self._limit or (size > _LARGE and size * count > _MOST_BYTES)

    def flush(self) -> None:
        if not self.keys:
            return
        self.flushing = True
        keys = key_column(self.keys)
        block = Block(keys, to_column(self._values) if self._values else ones(len(keys)))
        self._limit = min(block.rows_in(_BLOCK_BYTES), max(self._limit * 8, 32), _BLOCK_PAIRS)
        self._large = 0
        self.keys.clear()
        self._values.clear()
        task.progress()
        self.sink(block)
        self.flushing = False
