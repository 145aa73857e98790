"""A step's combiner, of whichever kind, as a function from a block to a smaller one."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from redmr.errors import BadPair, DataError, brief
from redmr.execute import command
from redmr.execute.collector import Collector, Yielder, as_pair, yielding
from redmr.execute.meter import SHUFFLE, USER
from redmr.execute.work import Work
from redmr.job import AGGREGATES, Command
from redmr.shuffle import keys
from redmr.shuffle.aggregates import aggregate
from redmr.shuffle.buffer import Combine, frame_weight
from redmr.shuffle.columns import Block
from redmr.shuffle.groups import Groups, chunks, number_groups
from redmr.shuffle.sorting import sort_bytes, sort_numbers


def built_in(name: Any) -> Combine | None:
    """`count` is a sum of the ones that the map side puts in place of the values."""
    return partial(aggregate, "sum" if name == "count" else name) if name in AGGREGATES else None


def for_map(work: Work) -> Combine | None:
    combiner = work.step.combiner
    if isinstance(combiner, Command):
        return partial(_by_command, work, combiner)
    if callable(combiner):
        return partial(_by_function, work, _keeping_key(yielding(combiner)))
    return built_in(combiner or work.step.reducer)


def _by_function(work: Work, combiner: Yielder, block: Block) -> Block | None:
    combined: list[Block] = []
    collector = Collector(combined.append)
    grouped = block.take_by(sort_numbers(number_groups(block.keys)[0]), block.rows_in(frame_weight(work.job.memory)))
    work.meter.probes["combined"] = lambda: len(collector.keys)
    with work.meter.doing(USER):
        for group_keys, values in work.meter.timed(SHUFFLE, Groups(chunks(grouped))):
            collector.call(combiner, zip(group_keys, values))
    collector.flush()
    return Block.concat(combined) if combined else None


def _keeping_key(combiner: Yielder) -> Yielder:
    def call(key: Any, values: Any) -> Iterator[Any]:
        try:
            for pair in combiner(key, values):
                if type(pair) is not tuple or len(pair) != 2 or pair[0] is not key:
                    other, value = as_pair(pair)
                    if not _same_key(other, key):
                        raise DataError(f"a combiner must keep its key, but this one yielded {brief(other)}")
                    pair = key, value
                yield pair
        except Exception as error:
            error.add_note(f"in the combiner, for key {brief(key)}")
            raise

    return call


def _same_key(one: Any, other: Any) -> bool:
    try:
        return keys.encode(one) == keys.encode(other)
    except BadPair:
        return False


def _by_command(work: Work, combiner: Command, block: Block) -> Block | None:
    ordered = block.take_by(sort_bytes(keys.order_bytes(block.keys)), block.rows_in(frame_weight(work.job.memory)))
    with work.meter.doing(USER):
        written = list(command.run(combiner, map(command.input_lines, ordered)))
    if not written:
        return None
    combined = Block.concat(written)
    combined = Block(command.original_keys(combined.keys, block.keys), combined.values)
    return command.as_numbers(combined) if work.step.reducer in AGGREGATES else combined
