"""A section's columns, as the two arguments of a function."""

from dataclasses import replace

import numpy as np

from redmr.columns import arrays
from redmr.columns.arrays import Column, Indexes
from redmr.columns.block import Block
from redmr.compile.values.arrow import PAIRS, Decoding, from_arrow
from redmr.compile.values.base import Dict, Objects, Tuple, Value
from redmr.compile.values.lists import Interleaved, Iterators, Lists
from redmr.compile.values.text import Buffer, Text
from redmr.formats import tabular
from redmr.formats.sections import Field, GroupedPairs, Lines, Parsed

_TABLE = Decoding(tabular.cell_objects, has_tuples=False)


def count_of(parsed: Parsed) -> int:
    if isinstance(parsed, GroupedPairs):
        return len(parsed.bounds) - 1
    return len(parsed) if isinstance(parsed, Block) else parsed.count


def arguments(parsed: Parsed, only_plain: bool = True) -> tuple[Value, Value]:
    """With `only_plain`, an item of any other type is an Obstacle when it is read."""
    pairs, table = (replace(each, only_plain=only_plain) for each in (PAIRS, _TABLE))
    if isinstance(parsed, Block):
        return from_arrow(parsed.keys, pairs), from_arrow(parsed.values, pairs)
    if isinstance(parsed, GroupedPairs):
        block, bounds = parsed.block, parsed.bounds
        lists = Lists(from_arrow(block.values, pairs), bounds[:-1], bounds[1:])
        return from_arrow(arrays.take(block.keys, bounds[:-1]), pairs), Iterators.over(lists)

    def value(field: Field) -> Value:
        return Objects.of(field, len(field)) if isinstance(field, list) else from_arrow(field, table)

    keys = Tuple(list(map(value, parsed.keys))) if isinstance(parsed.keys, tuple) else value(parsed.keys)
    if isinstance(found := parsed.values, Lines):
        return keys, Text(Buffer(np.frombuffer(found.data, np.uint8)), found.starts, found.ends)
    return keys, Dict(list(found), lambda name: value(found[name]), any(type(each) is list for each in found.values()))


def of_groups(keys: Column, values: Column, owners: Indexes) -> tuple[Value, Value]:
    """A combiner's arguments. `owners` has the number of each value's key."""
    return from_arrow(keys), Iterators.over(Interleaved.of(from_arrow(values), owners.astype(np.int64), len(keys)))
