"""A step's combiner, of whichever kind, as a function from a block to a smaller one."""

from functools import partial
from typing import Any

from redmr import task
from redmr.columns import key_order, keys
from redmr.columns.block import Block
from redmr.columns.convert import to_column
from redmr.columns.snapshots import snapshot
from redmr.errors import BadPair, DataError, brief
from redmr.execute.collector import Yielder, as_pair, yielding
from redmr.execute.meter import USER
from redmr.execute.operators import command
from redmr.execute.task_context import TaskContext
from redmr.job.kinds import Command
from redmr.job.model import AGGREGATES
from redmr.shuffle.aggregates import aggregate
from redmr.shuffle.buffer import Combine, frame_weight
from redmr.shuffle.groups import in_memory_groups
from redmr.shuffle.sorting import sort_bytes
from redmr.system import effects


def built_in(name: Any) -> Combine | None:
    """`count` is a sum of the ones that the map side puts in place of the values."""
    return partial(aggregate, "sum" if name == "count" else name) if name in AGGREGATES else None


def for_map(context: TaskContext) -> Combine | None:
    combiner = context.step.combiner
    if isinstance(combiner, Command):
        return partial(_by_command, context, combiner)
    if callable(combiner):
        return partial(_by_function, context, yielding(combiner))
    return built_in(combiner or context.step.reducer)


def _by_function(context: TaskContext, combiner: Yielder, block: Block) -> Block | None:
    combined = []
    for group_keys, groups in in_memory_groups(block, block.rows_in(frame_weight(context.job.memory))):
        with context.meter.doing(USER), effects.current.job_code():
            kept_keys, values = _call(context, combiner, group_keys, groups)
        if values:
            combined.append(Block(keys.key_column(kept_keys), to_column(values)))
    return Block.concat(combined) if combined else None


def _call(
    context: TaskContext, combiner: Yielder, group_keys: list[Any], groups: list[list[Any]]
) -> tuple[list[Any], list[Any]]:
    kept_keys: list[Any] = []
    values: list[Any] = []
    context.meter.probes["combined"] = values.__len__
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
        return key_order.encode(one) == key_order.encode(other)
    except BadPair:
        return False


def _by_command(context: TaskContext, combiner: Command, block: Block) -> Block | None:
    ordered = block.take_by(sort_bytes(key_order.sortable(block.keys)), block.rows_in(frame_weight(context.job.memory)))
    with context.meter.doing(USER):
        written = list(command.run(combiner, map(command.input_lines, ordered)))
    if not written:
        return None
    combined = Block.concat(written)
    combined = Block(command.original_keys(combined.keys, block.keys), combined.values)
    return command.as_numbers(combined) if context.step.reducer in AGGREGATES else combined
