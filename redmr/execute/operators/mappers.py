"""Each kind of mapper."""

from collections.abc import Iterator
from typing import Any

from redmr.columns.block import Block
from redmr.columns.convert import to_column
from redmr.errors import DataError
from redmr.execute.operators import command
from redmr.execute.operators.base import Producer
from redmr.execute.operators.functions import call_batch, check_function, yielding
from redmr.execute.operators.protocols import MapInput
from redmr.job.kinds import Command


class FunctionMapper(Producer):
    def __init__(self, function: Any) -> None:
        self._function, self._pairs_of = function, yielding(function)

    def check(self) -> None:
        check_function("mapper", self._function)

    def process(self, input: MapInput) -> None:
        for records in input.records():
            self._context.runner.run(self._pairs_of, records, self._output)
            self._output.count_input(records.size)


class IdentityMapper(FunctionMapper):
    def __init__(self) -> None:
        super().__init__(_identity)

    def process(self, input: MapInput) -> None:
        if (blocks := input.blocks()) is None:
            super().process(input)
            return
        self._output.flush()  # an earlier input's pairs come first
        for block in blocks:
            self._output.sink(block)


def _identity(key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    yield key, value


class BatchMapper(Producer):
    def __init__(self, function: Any) -> None:
        self._function = function

    def check(self) -> None:
        check_function("batch_mapper", self._function)

    def process(self, input: MapInput) -> None:
        self._output.flush()  # an earlier input's pairs come first
        for batch in input.tables():
            if len(batch.table):
                place = f"{input.path or 'the rows'} from {batch.place}"
                call_batch(
                    self._function, "batch_mapper", batch.table, place, self._output.sink, self._context.gives_rows
                )


class CommandMapper(Producer):
    def __init__(self, executable: Command, convert: command.Convert) -> None:
        self._executable, self._convert = executable, convert

    def check(self) -> None:
        command.check("mapper", self._executable)

    def process(self, input: MapInput) -> None:
        self._output.flush()  # an earlier input's pairs come first
        for block in command.run(self._executable, _lines(input)):
            self._output.sink(self._convert(block))


def _lines(input: MapInput) -> Iterator[Any]:
    """As in Hadoop, a file's records come without their offsets."""
    for records in input.records():
        if records.problem:
            raise DataError(f"{input.path} at byte {records.keys[0]}: {records.problem}")
        if records.keys:
            block = Block(to_column(records.keys), to_column(records.originals or records.values))
            yield command.input_lines(block, with_keys=not input.keys_are_positions)
