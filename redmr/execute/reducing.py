"""A reduce task: fetch a partition, sort it, and run a reducer of whichever kind over its groups."""

from collections import Counter
from collections.abc import Iterator
from operator import length_hint
from typing import Any

import numpy as np

from redmr.columns import frames, tables
from redmr.columns.arrays import take
from redmr.columns.block import Block
from redmr.columns.convert import objects
from redmr.errors import brief
from redmr.execute import combining
from redmr.execute.collector import Collector, Sink, yielding
from redmr.execute.mapping import call_batch
from redmr.execute.meter import SHUFFLE, USER
from redmr.execute.operators import command
from redmr.execute.task_context import TaskContext
from redmr.formats.pieces import Records
from redmr.job.kinds import Command
from redmr.shuffle import groups
from redmr.shuffle.gather import Gather
from redmr.shuffle.groups import Chunk, Groups
from redmr.shuffle.segments import Fetch
from redmr.system import effects

_FETCH_SHARE = 0.3  # of a reduce task's progress
_LARGE_KEY = 10_000  # only the start of such a key is kept to show


def reduce(context: TaskContext, sink: Sink) -> None:
    step, meter = context.step, context.meter
    aggregate = combining.built_in(step.reducer)
    gather = Gather(context.job.memory, aggregate, step.sort_values and not aggregate)
    with meter.doing(SHUFFLE):
        rows = _fetch(context, gather)
        chunks = _counted(context, meter.timed(SHUFFLE, groups.chunks(gather.sorted())), rows)
        if aggregate:  # each sorted run was folded by itself, so a key can still have a pair from each
            for block in groups.whole_groups(chunks):
                sink((aggregate(block) or block) if gather.spilled else block)
        elif step.reducer == "identity":
            for block in groups.with_first_keys(chunks):
                sink(block)
        elif isinstance(step.reducer, Command):
            with meter.doing(USER):
                for block in command.run(step.reducer, map(command.input_lines, groups.with_first_keys(chunks))):
                    sink(block)
        elif step.batch_reducer:
            _reduce_batches(context, groups.whole_groups(chunks), sink)
        else:
            _reduce_groups(context, _GuardedGroups(chunks), sink)


def _fetch(context: TaskContext, gather: Gather) -> int:
    fetch = Fetch(
        context.space,
        context.files_of(*context.stage.reads),
        context.task.index,
        context.stage.tasks,
        context.job.memory,
    )
    context.meter.bytes_in = fetch.size
    sampler = _HotKeySampler()
    for frame in fetch:
        context.meter.advance(_FETCH_SHARE * len(frame[1]) / fetch.size)
        sampler.add(block := frames.decode(frame))
        gather.add(block)
    if context.stage.tasks > 1:
        context.meter.hot_keys = sampler.hot_keys()
    return sampler.rows


def _counted(context: TaskContext, chunks: Iterator[Chunk], rows: int) -> Iterator[Chunk]:
    for chunk in chunks:
        context.meter.counters["reduce.input_groups"] += chunk.new_groups
        context.meter.advance((1 - _FETCH_SHARE) * len(chunk.block) / rows)
        yield chunk


def _reduce_batches(context: TaskContext, blocks: Iterator[Block], sink: Sink) -> None:
    for block in blocks:
        (block,) = groups.with_first_keys(groups.chunks([block]))
        table, (first,) = tables.to_table(block), objects(block.keys[:1])
        with context.meter.doing(USER):
            call_batch(context.step.batch_reducer, "batch_reducer", table, f"the groups from key {brief(first)}", sink)


def _reduce_groups(context: TaskContext, grouped: Groups, sink: Sink) -> None:
    reducer, collector = yielding(context.step.reducer), Collector(sink)
    context.meter.probes["values"] = lambda: length_hint(grouped.reading)
    with context.meter.doing(USER):
        for keys, values in context.meter.timed(SHUFFLE, grouped):
            context.runner.run(reducer, Records(keys, values, unit="key", originals=()), collector)
        collector.flush()


class _GuardedGroups(Groups):
    """A large group is read as the reducer asks for its values, so an error in reading it is raised in the reducer."""

    def _load(self) -> None:
        effects.current.check_process("a reducer's values were read")
        try:
            super()._load()
        except BaseException as error:
            effects.current.fail(error)
            raise


class _HotKeySampler:
    """Finds the keys that hold much of a partition, from a sample that thins out as the partition grows."""

    def __init__(self) -> None:
        self.rows = self._next = 0
        self._stride = 101
        self._sample: list[Any] = []

    def add(self, block: Block) -> None:
        if self._next < self.rows + len(block):
            rows = np.arange(self._next - self.rows, len(block), self._stride)
            self._next += len(rows) * self._stride
            sampled = take(block.keys, rows)
            large = sampled.nbytes > _LARGE_KEY * len(sampled)
            self._sample += (str(key)[:_LARGE_KEY] for key in objects(sampled)) if large else objects(sampled)
            while len(self._sample) > 500:
                self._sample, self._stride = self._sample[::2], self._stride * 2 + 1
        self.rows += len(block)

    def hot_keys(self) -> list[tuple[str, float]]:
        shares = Counter(brief(key, 80) for key in self._sample).most_common(3)
        total = len(self._sample)
        return [(key, round(count / total, 2)) for key, count in shares if count >= max(10, total / 10)]
