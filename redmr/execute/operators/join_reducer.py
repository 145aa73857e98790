"""The reducer of a join: a function of a key and of each side's values."""

from collections.abc import Iterator
from typing import Any

from redmr.columns.block import Block
from redmr.execute.joining import Join
from redmr.execute.meter import SHUFFLE, USER
from redmr.execute.operators.base import Producer
from redmr.execute.operators.functions import check_function, yielding
from redmr.shuffle.groups import Chunk


class JoinReducer(Producer):
    def __init__(self, function: Any, sides: tuple[str, ...]) -> None:
        def call(key: Any, values: tuple[Any, ...]) -> Any:
            return function(key, *values)

        self._function, self._sides = function, sides
        self._call = call if yielding(function) is function else yielding(call)

    def check(self) -> None:
        check_function("reducer", self._function, ("key", *self._sides))

    def before_shuffle(self, block: Block) -> Block:
        return block

    def process(self, sides: list[Iterator[Chunk]]) -> None:
        meter, join = self._context.meter, Join(sides)
        meter.probes["values"] = join.unread
        with meter.doing(USER):
            for records in meter.timed(SHUFFLE, join):
                meter.counters["reduce.input_groups"] += len(records.keys)
                self._context.runner.run(self._call, records, self._output)
            self._output.flush()
