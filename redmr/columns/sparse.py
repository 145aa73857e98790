"""Measuring dicts whose keys are data, such as user ids. As a table they need a cell for every key in every row."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

ADVICE = "each would be a column that is empty in most rows; make such a dict a list, as with `list(counts.items())`"


def empty_cells(items: list[Any], rows: int | None = None) -> int:
    """How many cells a column of these items, and of nulls up to `rows`, has to fill with nulls."""
    rows = len(items) if rows is None else rows
    empty = rows - len(items)
    if not any(issubclass(kind, dict | list | tuple) for kind in set(map(type, items))):
        return empty
    fields: defaultdict[Any, list[Any]] = defaultdict(list)
    listed: list[Any] = []
    for item in items:
        if isinstance(item, list):
            listed += item
        elif isinstance(item, dict | tuple):
            for name, part in item.items() if isinstance(item, dict) else enumerate(item):
                fields[name].append(part)
    return empty + empty_cells(listed) + sum(empty_cells(parts, rows) for parts in fields.values())


def leaves(fields: Any, parents: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The path to each innermost column of an Arrow schema."""
    for field in fields:
        if count := field.type.num_fields:
            yield from leaves(map(field.type.field, range(count)), (*parents, field.name))
        else:
            yield (*parents, field.name)
