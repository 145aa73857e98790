"""The per-record loop: call the user's function, and gather what it yields into blocks."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from redmr import task
from redmr.errors import Misuse, brief
from redmr.shuffle.arrays import ones
from redmr.shuffle.columns import IMMUTABLE, Block, is_pair, snapshot, to_column
from redmr.shuffle.keys import key_column

Sink = Callable[[Block], None]
Yielder = Callable[[Any, Any], Iterable[Any]]

_BLOCK_BYTES = 2**20
_BLOCK_PAIRS = 16_384
_LOOK_EVERY = 512


def as_pair(pair: Any) -> tuple[Any, Any]:
    if not is_pair(pair):
        raise Misuse(f"expected a (key, value) pair but got {brief(pair)}; write `yield key, value`") from None
    return pair[0], pair[1]


def yielding(function: Any) -> Any:
    """A function may also return its pairs, or nothing; what it may not do is return one pair bare."""
    if inspect.isgeneratorfunction(function):
        return function

    def call(key: Any, value: Any) -> Iterable[Any]:
        try:
            pairs = function(key, value)
        except StopIteration as error:  # it would pass for the end of the input
            raise RuntimeError("the function raised StopIteration") from error
        if pairs is None:
            return ()
        bare = isinstance(pairs, tuple) and len(pairs) == 2
        if bare or isinstance(pairs, str | bytes | dict) or not hasattr(pairs, "__iter__"):
            raise Misuse(f"expected (key, value) pairs but {brief(pairs)} was returned; write `yield key, value`")
        return pairs  # type: ignore[no-any-return]

    return call


def _rough_size(item: Any) -> int:
    if isinstance(item, str | bytes):
        return len(item)
    if isinstance(item, tuple | list | dict):
        return sum(map(_rough_size, item.values() if isinstance(item, dict) else item))
    return 8


class Collector:
    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.keys: list[Any] = []
        self._values: list[Any] = []  # empty for as long as every value is 1
        self.flushing = False  # an exception raised meanwhile is not the current record's doing
        self._limit = 32  # grows once the pairs are known to be small

    def call(self, function: Yielder, keys: Iterable[Any], values: Iterable[Any]) -> None:
        pairs = chain.from_iterable(map(function, keys, values))
        while True:
            stop = min(self._limit, len(self.keys) // _LOOK_EVERY * _LOOK_EVERY + _LOOK_EVERY)
            some: Iterator[Any] = islice(pairs, stop - len(self.keys))
            self._take(some if self._values else self._take_ones(some))
            if len(self.keys) < stop:
                return
            self._flush_if_full()

    # Each line of these two loops runs once for every pair of every job.

    def _take_ones(self, pairs: Iterator[Any]) -> Iterator[Any]:
        """Counting is what MapReduce does most, and its values need no list. Returns the pairs that are left."""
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
        return pairs

    def _take(self, pairs: Iterator[Any]) -> None:
        keys, values = self.keys, self._values
        safe: type = int  # the last immutable type seen
        for pair in pairs:
            try:
                key, value = pair if type(pair) is tuple else as_pair(pair)
            except ValueError:
                key, value = as_pair(pair)
            if type(value) is not safe:
                if type(value) in IMMUTABLE:
                    safe = type(value)
                else:
                    value = snapshot(value)
            keys.append(key)
            values.append(value)

    def add(self, key: Any, value: Any) -> None:
        """Take one pair, whose value is a snapshot already."""
        self.keys.append(key)
        self._values.append(value)
        if len(self.keys) >= self._limit or not len(self.keys) % _LOOK_EVERY:
            self._flush_if_full()

    def _flush_if_full(self) -> None:
        """The limit suits the last block's pairs, so the latest pair is looked at in case they have grown."""
        size = _rough_size(self.keys[-1]) + (_rough_size(self._values[-1]) if self._values else 0)
        if len(self.keys) >= self._limit or size * len(self.keys) > 4 * _BLOCK_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self.keys:
            return
        self.flushing = True
        keys = key_column(self.keys)
        block = Block(keys, to_column(self._values) if self._values else ones(len(keys)))
        self._limit = min(block.rows_in(_BLOCK_BYTES), self._limit * 8, _BLOCK_PAIRS)
        self.keys.clear()
        self._values.clear()
        task.progress()
        self.sink(block)
        self.flushing = False
