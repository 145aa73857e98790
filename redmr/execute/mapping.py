"""Running a mapper, of whichever kind, over a task's input."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from redmr import task
from redmr.columns import tables
from redmr.columns.block import Block
from redmr.columns.convert import to_column
from redmr.errors import DataError
from redmr.execute import faults, input_readers
from redmr.execute.collector import Collector, Sink, yielding
from redmr.execute.input_readers import FileReader, InputReader, StepReader
from redmr.execute.meter import READ, USER
from redmr.execute.operators import command
from redmr.execute.task_context import TaskContext
from redmr.formats.compression import expansion
from redmr.formats.pieces import Batch, Records
from redmr.job.kinds import Command
from redmr.job.model import Input, Step
from redmr.system import effects

Read = TypeVar("Read", Records, Batch)

_FLUSH_AFTER = 4 * 2**20  # of input, in case its records have grown since the block's size was chosen


def identity(key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    yield key, value


def call_batch(function: Any, role: str, table: Any, place: str, sink: Sink) -> None:
    try:
        with effects.current.job_code():
            returned = function(table)
    except Exception as error:
        if isinstance(error, KeyError):
            error.add_note(f"it was given a table, and its columns are {faults.listed(table.column_names)}")
        error.add_note(f"in the {role}, on {place}")
        raise
    if returned is not None and len(block := tables.to_block(returned, role)):
        sink(block)


class Mapping:
    def __init__(self, context: TaskContext, sink: Sink) -> None:
        self._context, self._meter, self._sink = context, context.meter, sink
        self._collector = Collector(sink)
        self._unflushed = 0

    def run(self, inputs: list[InputReader]) -> None:
        self._meter.bytes_in = sum(reader.size for reader in inputs)
        with self._meter.doing(USER):
            for reader in self._meter.timed(READ, input_readers.fetched_ahead(inputs)):
                task.input_path = reader.path
                self._map(reader)
            self._collector.flush()
        task.input_path = None
        self._meter.counters["map.input_bytes"] += self._meter.bytes_in

    def _map(self, reader: InputReader) -> None:
        own = reader.input if isinstance(reader, FileReader) else None
        holder: Input | Step = own if own and (own.mapper or own.batch_mapper) else self._context.step
        mapper = identity if holder.mapper in (None, "identity") else holder.mapper
        if holder.batch_mapper or isinstance(mapper, Command):
            self._collector.flush()  # an earlier input's pairs come first
        if holder.batch_mapper:
            for batch in self._counted(reader, reader.tables()):
                if len(batch.table):
                    place = f"{reader.path or 'the rows'} from {batch.place}"
                    call_batch(holder.batch_mapper, "batch_mapper", batch.table, place, self._sink)
        elif isinstance(mapper, Command):
            self._map_command(mapper, reader)
        elif mapper is identity and isinstance(reader, StepReader):
            for block, size in self._meter.timed(READ, reader.blocks()):
                self._advance(len(block), size)
                self._sink(block)
        else:
            self._map_records(yielding(mapper), reader)

    def _map_records(self, mapper: Any, reader: InputReader) -> None:
        for records in self._counted(reader, reader.records()):
            self._context.runner.run(mapper, records, self._collector)
            self._unflushed += records.size
            if self._unflushed > _FLUSH_AFTER:
                self._collector.flush()
                self._unflushed = 0

    def _map_command(self, mapper: Command, reader: InputReader) -> None:
        # As in Hadoop, a file's records come without their offsets.
        with_keys = not (isinstance(reader, FileReader) and reader.format.keys_are_positions)
        step = self._context.step
        numeric = (step.combiner or step.reducer) in ("sum", "min", "max")

        def lines() -> Iterator[Any]:
            for records in self._counted(reader, reader.records()):
                if records.problem:
                    raise DataError(f"{reader.path} at byte {records.keys[0]}: {records.problem}")
                if records.keys:
                    values = to_column(records.originals or records.values)
                    yield command.input_lines(Block(to_column(records.keys), values), with_keys)

        for block in command.run(mapper, lines()):
            self._sink(command.as_numbers(block) if numeric else block)

    def _counted(self, reader: InputReader, stream: Iterable[Read]) -> Iterator[Read]:
        ratio = expansion(reader.path or "")
        for read in self._meter.timed(READ, stream):
            self._advance(len(read.keys if isinstance(read, Records) else read.table), read.size / ratio)
            yield read

    def _advance(self, records: int, size: float) -> None:
        self._meter.counters["map.input_records"] += records
        self._meter.advance(size / max(self._meter.bytes_in, 1))
