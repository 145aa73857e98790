"""How far an attempt has got, and where its time went. The hot loops pay nothing: another thread looks at them."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import length_hint
from typing import Any, TypeVar

from redmr import task
from redmr.protocol.wire import Progress

T = TypeVar("T")

READ, USER, SHUFFLE, WRITE = range(4)  # as in messages.ACTIVITIES


class Meter:
    def __init__(self) -> None:
        self.counters: Counter[str] = Counter()
        self.bytes_in = 0
        self.hot_keys: list[tuple[str, float]] = []
        self.probes: dict[str, Callable[[], object]] = {}  # each returns something else after any progress
        self._done = self._share = 0.0
        self._cursor: Iterator[Any] = iter(())
        self._count = self._steps = 0
        self._seconds = [0.0] * 4
        self._activity, self._since = READ, time.perf_counter()
        self._thread = threading.get_ident()

    def advance(self, share: float) -> None:
        """The last stretch of work is done, and the next is this share of the whole."""
        self._done, self._share, self._count = self._done + self._share, share, 0
        self._steps += 1

    def follow(self, items: list[T]) -> Iterator[T]:
        """An iterator whose position is the progress through the current stretch."""
        cursor = iter(items)
        self._cursor, self._count = cursor, len(items)
        self._steps += 1
        return cursor

    def pulse(self) -> object:
        probes = [probe() for probe in list(self.probes.values())]
        return self._steps, length_hint(self._cursor), task.context.beats, probes

    def progress(self) -> Progress:
        count = self._count
        within = max(count - length_hint(self._cursor) - 1, 0) / count if count else 0.0
        return Progress(round(min(self._done + self._share * within, 1.0), 4), self.bytes_in)

    def _switch(self, activity: int) -> int:
        now, before = time.perf_counter(), self._activity
        if threading.get_ident() == self._thread:  # a command's input is read on the side
            self._seconds[before] += now - self._since
            self._activity, self._since = activity, now
        return before

    @contextmanager
    def doing(self, activity: int) -> Iterator[None]:
        before = self._switch(activity)
        try:
            yield
        finally:
            self._switch(before)

    def timed(self, activity: int, items: Iterable[T]) -> Iterator[T]:
        """The items, with the time that it takes to produce them put down to an activity."""
        before = self._switch(activity)
        for item in items:
            self._switch(before)
            yield item
            before = self._switch(activity)
        self._switch(before)

    def milliseconds(self) -> tuple[int, int, int, int]:
        self._switch(self._activity)
        read, user, shuffle, write = (round(seconds * 1000) for seconds in self._seconds)
        return read, user, shuffle, write
