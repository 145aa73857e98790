"""The per-record loop: call the user's function, and gather what it yields into blocks."""

import dis
import inspect
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from functools import lru_cache
from itertools import chain, islice, pairwise
from types import CodeType, GeneratorType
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
_LOOK_EVERY = 64  # at the latest key; weighing every key would slow a count by a tenth
_LARGE = 256  # a full block of smaller values is small enough, so they need not be added up
_MOST_BYTES = 4 * _BLOCK_BYTES  # of a block whose pairs have grown since its limit was chosen


def as_pair(pair: Any) -> tuple[Any, Any]:
    if not is_pair(pair):
        raise Misuse(f"expected a (key, value) pair but got {brief(pair)}; write `yield key, value`") from None
    return pair[0], pair[1]


def yielding(function: Any) -> Any:
    """A function may also return its pairs, or nothing; what it may not do is return one pair bare."""
    code = getattr(getattr(function, "func", function), "__code__", None)
    if inspect.isgeneratorfunction(function) and code and not _may_return_value(code):
        return function
    harmless = None  # the code of the last generator that returns nothing

    def call(key: Any, value: Any) -> Iterable[Any]:
        nonlocal harmless
        try:
            pairs = function(key, value)
        except StopIteration as error:  # it would pass for the end of the input
            raise RuntimeError("the function raised StopIteration") from error
        if type(pairs) is GeneratorType:
            if pairs.gi_code is not harmless:
                if _may_return_value(pairs.gi_code):
                    return _refusing_returned_pairs(pairs)
                harmless = pairs.gi_code
            return pairs
        if pairs is None:
            return ()
        bare = isinstance(pairs, tuple) and len(pairs) == 2
        if bare or isinstance(pairs, str | bytes | dict) or not hasattr(pairs, "__iter__"):
            raise Misuse(f"expected (key, value) pairs but {brief(pairs)} was returned; write `yield key, value`")
        return pairs  # type: ignore[no-any-return]

    return call


@lru_cache
def _may_return_value(code: CodeType) -> bool:
    """False only if every `return` is plainly of None."""
    for before, step in pairwise(dis.get_instructions(code)):
        if step.opname == "RETURN_CONST" and step.argval is not None:
            return True
        if step.opname == "RETURN_VALUE" and (
            step.is_jump_target or before.opname != "LOAD_CONST" or before.argval is not None
        ):
            return True
    return False


def _refusing_returned_pairs(pairs: Generator[Any, None, Any]) -> Iterator[Any]:
    returned = yield from pairs
    if returned is None or isinstance(returned, str | bytes) or not isinstance(returned, Iterable):
        return
    if not isinstance(returned, Sized) or len(returned):
        raise Misuse(
            f"a function that yields also returned {brief(returned)}, which Python drops; "
            "write `yield key, value` or `yield from pairs`, and then a bare `return`"
        )


class Collector:
    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.keys: list[Any] = []
        self._values: list[Any] = []  # empty for as long as every value is 1
        self.flushing = False  # an exception raised meanwhile is not the current record's doing
        self._limit = 32  # grows once the pairs are known to be small
        self._large = 0  # the bytes of the large values that are held

    def call(self, function: Yielder, keys: Iterable[Any], values: Iterable[Any]) -> None:
        pairs, held = chain.from_iterable(map(function, keys, values)), self.keys
        while True:
            count = len(held)
            wanted = _LOOK_EVERY - count % _LOOK_EVERY
            if count + wanted > self._limit:
                wanted = self._limit - count
            some: Any = islice(pairs, wanted)
            if self._values or (some := self._take_ones(some)):
                self._take(some)
            elif len(held) == count + wanted < self._limit and type(key := held[-1]) is str and len(key) <= _LARGE:
                continue  # a count of words, which is spared the call below
            if held and self._is_full():
                self.flush()
            elif len(held) < count + wanted:
                return

    # Each line of these two loops runs once for every pair of every job.

    def _take_ones(self, pairs: Iterator[Any]) -> Iterator[Any] | None:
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

    def _fills_block(self, size: int) -> bool:
        self._large += size
        if self._large > _MOST_BYTES:
            self._limit = 0
        return not self._limit

    def _is_full(self) -> bool:
        """The limit suits the last block's pairs, so the latest pair is looked at in case they have grown."""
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
