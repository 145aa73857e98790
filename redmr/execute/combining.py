"""A step's combiner, of whichever kind, as a function from a block to a smaller one."""

from functools import partial
from typing import Any

from redmr import task
from redmr.columns import keys
from redmr.columns.block import Block
from redmr.columns.convert import snapshot, to_column
from redmr.errors import BadPair, DataError, brief
from redmr.execute import command
from redmr.execute.collector import Yielder, as_pair, yielding
from redmr.execute.meter import USER
from redmr.execute.work import Work
from redmr.job.kinds import Command
from redmr.job.model import AGGREGATES
from redmr.shuffle.aggregates import aggregate
from redmr.shuffle.buffer import Combine, frame_weight
from redmr.shuffle.groups import in_memory_groups
from redmr.shuffle.sorting import sort_bytes


def built_in(name: Any) -> Combine | None:
    """`count` is a sum of the ones that the map side puts in place of the values."""
    return partial(aggregate, "sum" if name == "count" else name) if name in AGGREGATES else None


def for_map(work: Work) -> Combine | None:
    combiner = work.step.combiner
    if isinstance(combiner, Command):
        return partial(_by_command, work, combiner)
    if callable(combiner):
        return partial(_by_function, work, yielding(combiner))
    return built_in(combiner or work.step.reducer)


def _by_function(work: Work, combiner: Yielder, block: Block) -> Block | None:
    combined = []
    for group_keys, groups in in_memory_groups(block, block.rows_in(frame_weight(work.job.memory))):
        with work.meter.doing(USER), task.context.job_code():
            kept_keys, values = _call(work, combiner, group_keys, groups)
        if values:
            combined.append(Block(keys.key_column(kept_keys), to_column(values)))
    return Block.concat(combined) if combined else None


def _call(work: Work, combiner: Yielder, group_keys: list[Any], groups: list[list[Any]]) -> tuple[list[Any], list[Any]]:
    kept_keys: list[Any] = []
    values: list[Any] = []
    work.meter.probes["combined"] = values.__len__
    for key, group in zip(group_keys, groups):
        try:
            for pair in combiner(key, iter(group)):
                other, value = pair if type(pair) is tuple and len(pair) == 2 else as_pair(pair)
                if other is not key and not _same_key(other, key):
                    raise DataError(f"a combiner must keep its key, but this one yielded {brief(other)}")
                kept_keys.append(key)
                values.append(value if type(value) is int else snapshot(value))
        except Exception as error:
            error.add_note(f"in the combiner, for key {brief(key)}")
            raise
    task.progress()
    return kept_keys, values


def _same_key(one: Any, other: Any) -> bool:
    try:
        return keys.encode(one) == keys.encode(other)
    except BadPair:
        return False


def _by_command(work: Work, combiner: Command, block: Block) -> Block | None:
    ordered = block.take_by(sort_bytes(keys.sortable(block.keys)), block.rows_in(frame_weight(work.job.memory)))
    with work.meter.doing(USER):
        written = list(command.run(combiner, map(command.input_lines, ordered)))
    if not written:
        return None
    combined = Block.concat(written)
    combined = Block(command.original_keys(combined.keys, block.keys), combined.values)
    return command.as_numbers(combined) if work.step.reducer in AGGREGATES else combined
