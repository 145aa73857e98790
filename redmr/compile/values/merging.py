"""Putting together the values that different branches gave to different rows."""

from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from redmr.columns.arrays import Indexes
from redmr.compile.values.arrow import typed
from redmr.compile.values.base import Constant, Dict, Objects, Tuple, Value
from redmr.compile.values.numbers import Numbers
from redmr.compile.values.text import Text


class Gathered:
    """Values for rows of one scope, as the code reaches them. A row may get several."""

    def __init__(self) -> None:
        self.parts: list[tuple[Indexes, Value]] = []

    def add(self, rows: Indexes, value: Value) -> None:
        if len(rows):
            self.parts.append((rows, value))

    def merged(self) -> tuple[Indexes, Value]:
        """By row, and then in the order in which they were added."""
        if len(self.parts) < 2:
            return self.parts[0] if self.parts else (np.zeros(0, np.int64), Constant(None))
        rows = np.concatenate([rows for rows, _ in self.parts])
        order = np.argsort(rows, kind="stable")
        return rows[order], merge([value for _, value in self.parts], [len(rows) for rows, _ in self.parts], order)


def merge(values: list[Value], counts: list[int], order: Indexes) -> Value:
    """The values end to end, and then taken in that order."""
    first = values[0]
    if all(isinstance(each, Constant) and each is first for each in values):
        return first
    tuples = [each.items for each in values if isinstance(each, Tuple)]
    if len(tuples) == len(values) and len(set(map(len, tuples))) == 1:
        return Tuple([merge(list(items), counts, order) for items in zip(*tuples)])
    dicts = [each for each in values if isinstance(each, Dict) and not each.has_gaps]
    if len(dicts) == len(values) and len({tuple(each.names) for each in dicts}) == 1:
        return Dict(dicts[0].names, lambda name: merge([each.field(name) for each in dicts], counts, order))
    if any(isinstance(each, Numbers | Text) for each in values):
        settled = list(map(typed, values, counts))
        numbers = [each for each in settled if isinstance(each, Numbers)]
        if len(numbers) == len(values) and len({(each.kind, each.scale) for each in numbers}) == 1:
            return replace(numbers[0], data=np.concatenate([each.data for each in numbers])[order])
        if len(texts := [each.column for each in settled if isinstance(each, Text)]) == len(values):
            return Text.of(pa.concat_arrays(texts)).take(order)
    return _as_objects(values, counts).take(order)


def _as_objects(values: list[Value], counts: list[int]) -> Objects:
    coded = [
        Objects.of([value.plain], 1, np.zeros(count, np.int64)) if isinstance(value, Constant) else value
        for value, count in zip(values, counts)
    ]
    parts = [(each.items, each.codes) for each in coded if isinstance(each, Objects) and each.codes is not None]
    if len(parts) < len(values):
        return Objects.of(chain.from_iterable(each.each(count) for each, count in zip(values, counts)), sum(counts))
    offsets = np.cumsum([0, *(len(items) for items, _ in parts)])
    codes = np.concatenate([codes + offset for (_, codes), offset in zip(parts, offsets)])
    return Objects(np.concatenate([items for items, _ in parts]), codes)
