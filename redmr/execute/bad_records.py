"""Blaming a failure on its record, and skipping a record that has failed before.

With `skip_bad_records`, an attempt that meets a new bad record cannot win. It carries on, keeping nothing, to find
the others. The next attempt runs those suspects in isolation, and skips each that fails again.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from operator import length_hint
from typing import Any

from redmr import settings, task
from redmr.errors import DataError, Misuse, brief
from redmr.execute import faults
from redmr.execute.collector import Collector, Yielder, as_pair
from redmr.execute.meter import Meter
from redmr.execute.wire import LastGasp
from redmr.formats.pieces import Records
from redmr.messages import Offer, Result
from redmr.shuffle.columns import snapshot
from redmr.shuffle.keys import plain_key


@dataclass(frozen=True)
class BadRecord:
    number: int
    file: str | None
    key: Any
    place: str
    record: str
    error: BaseException


class RecordFailed(Exception):
    def __init__(self, record: BadRecord) -> None:
        self.record = record


class Guard:
    """Runs functions over an attempt's records, which it numbers from zero."""

    def __init__(self, offer: Offer, allowance: int, meter: Meter, gasp: LastGasp) -> None:
        self._careful, self._allowance, self._meter, self._gasp = offer.careful, allowance, meter, gasp
        self._suspects, self._condemned = set(offer.suspects), set(offer.condemned)
        self._watched = sorted(self._suspects)
        self._seen = self._skipped = 0
        self.on_skip: Callable[[BadRecord], None] = lambda record: None
        self.fatal: Exception | None = None  # ours, though it passed through the user's code
        self.tolerant = False  # a sample passes over bad records, and leaves them for the map tasks to report
        self.first_new: BadRecord | None = None
        self.new_suspects: list[int] = []

    def run(self, function: Yielder, records: Records, collector: Collector) -> None:
        first, count = self._seen, len(records.keys)
        self._seen += count
        if records.problem:
            self._failed(first, records, 0, DataError(records.problem), collector)
            return
        cursor = self._meter.follow(records.keys)

        def index() -> int:
            return count - length_hint(cursor) - 1

        self._meter.probes["pairs"] = lambda: (len(collector.keys), _unread(records.values, index()))
        if self._careful or bisect_left(self._watched, first) != bisect_left(self._watched, self._seen):
            function = self._watching(function, first, records, index)
        values = iter(records.values)
        while True:
            try:
                collector.call(function, cursor, values)
                break
            except (Exception, SystemExit) as error:
                if collector.flushing or self.fatal:
                    raise
                self._failed(first + index(), records, index(), error, collector)
        self._gasp.clear()

    def finish(self) -> None:
        if self.fatal:
            raise self.fatal
        if self.first_new:
            raise RecordFailed(self.first_new)

    def _watching(self, function: Yielder, first: int, records: Records, index: Callable[[], int]) -> Yielder:
        def checked(key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
            for new_key, new_value in map(as_pair, function(key, value)):
                yield plain_key(new_key), snapshot(new_value)

        def call(key: Any, value: Any) -> Iterable[Any]:
            number = first + index()
            if number in self._condemned:
                raise DataError("it killed the process, twice")
            if self._careful:
                self._gasp.set(number, *_describe(records, index()))
            if number in self._suspects:
                return _in_isolation(checked(key, value))
            return checked(key, value) if self._careful else function(key, value)

        return call

    def _failed(self, number: int, records: Records, index: int, error: BaseException, collector: Collector) -> None:
        self._gasp.clear()
        record = BadRecord(number, task.input_path, records.keys[index], *_describe(records, index), error)
        if faults.blame(error) is not Result.ERROR or isinstance(error, Misuse):
            self.new_suspects = []
            raise RecordFailed(record)
        if self.tolerant:
            return
        if number in self._suspects:
            self._skipped += 1
            self.on_skip(record)
            return
        self.new_suspects.append(number)
        self.first_new = self.first_new or record
        collector.sink = lambda block: None
        if self._skipped + len(self.new_suspects) > self._allowance:
            raise RecordFailed(record)
        if len(self.new_suspects) >= settings.MAX_NEW_SUSPECTS:
            self.finish()


def _in_isolation(pairs: Iterator[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """All of one record's pairs. Its counts and what it emits elsewhere take effect only if it gets to the end."""
    outer, emitted = task.context, []
    inner = task.Context(outer.folder, outer.side_files, opened=outer.opened)
    inner.on_emit = lambda output, key, value: emitted.append((output, plain_key(key), snapshot(value)))
    kept = []
    with task.bound(inner):
        for pair in pairs:
            kept.append(pair)
            task.progress()
    for name, amount in inner.counters.items():
        task.count(name, amount)
    for entry in emitted:
        task.emit(*entry)
    return kept


def _unread(values: list[Any], index: int) -> int:
    """How many of its values a reducer has yet to take."""
    value = values[index] if values else None
    return length_hint(value) if type(value) is type(iter([])) else 0


def _describe(records: Records, index: int) -> tuple[str, str]:
    """Where a record is, and what it holds."""
    key = records.keys[index]
    position = f"key {brief(key)}" if records.unit == "key" else f"{records.unit} {key}"
    if task.input_path is None:
        place = f"on {position}"
    else:
        place = f"on {task.input_path} at {position}" if records.unit else f"on {task.input_path}"
    if records.originals is None:
        return place, brief(records.values[index])
    return place, records.originals[index][:200] if records.originals else ""
