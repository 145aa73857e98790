"""The per-record loop: call the user's function, and gather what it yields into blocks."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from redmr import task
from redmr.errors import DataError, brief
from redmr.shuffle.columns import IMMUTABLE, Block, snapshot, to_column
from redmr.shuffle.keys import key_column

Sink = Callable[[Block], None]
Yielder = Callable[[Any, Any], Iterable[Any]]

_BLOCK_BYTES = 2**20
_BLOCK_PAIRS = 16_384


def as_pair(pair: Any) -> tuple[Any, Any]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise DataError(f"expected a (key, value) pair but got {brief(pair)}; write `yield key, value`")
    return pair[0], pair[1]


def yielding(function: Any) -> Any:
    """A function may also return its pairs, or nothing; what it may not do is return one pair bare."""
    if inspect.isgeneratorfunction(function):
        return function

    def call(key: Any, value: Any) -> Iterable[Any]:
        pairs = function(key, value)
        if pairs is None:
            return ()
        bare = isinstance(pairs, tuple) and len(pairs) == 2
        if bare or isinstance(pairs, str | bytes | dict) or not hasattr(pairs, "__iter__"):
            raise DataError(f"expected (key, value) pairs but {brief(pairs)} was returned; write `yield key, value`")
        return pairs  # type: ignore[no-any-return]

    return call


class Collector:
    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.keys: list[Any] = []
        self.values: list[Any] = []
        self.flushing = False  # an exception raised meanwhile is not the current record's doing
        self._limit = 32  # grows once the pairs are known to be small

    def call(self, function: Yielder, arguments: Iterator[tuple[Any, Any]]) -> None:
        """Every line of the inner loop runs once for each pair of every job."""
        keys, values, limit = self.keys, self.values, self._limit
        safe: type = int  # the last immutable type seen
        for key, value in arguments:
            for pair in function(key, value):
                if type(pair) is not tuple or len(pair) != 2:
                    pair = as_pair(pair)
                new_key, new_value = pair
                if type(new_value) is not safe:
                    if type(new_value) in IMMUTABLE:
                        safe = type(new_value)
                    else:
                        new_value = snapshot(new_value)
                keys.append(new_key)
                values.append(new_value)
                if len(keys) >= limit:
                    self.flush()
                    limit = self._limit

    def add(self, key: Any, value: Any) -> None:
        """Take one pair, whose value is a snapshot already."""
        self.keys.append(key)
        self.values.append(value)
        if len(self.keys) >= self._limit:
            self.flush()

    def flush(self) -> None:
        if not self.keys:
            return
        self.flushing = True
        block = Block(key_column(self.keys), to_column(self.values))
        self._limit = min(block.rows_in(_BLOCK_BYTES), self._limit * 8, _BLOCK_PAIRS)
        self.keys.clear()
        self.values.clear()
        task.progress()
        self.sink(block)
        self.flushing = False
