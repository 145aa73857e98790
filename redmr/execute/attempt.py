"""One attempt of one task, from its offer to its outcome. Fleets, embedded runs and --local all come through here."""

import operator
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import msgspec

from redmr import settings, store, task
from redmr.columns import frames
from redmr.columns.arrays import ones
from redmr.columns.block import Block
from redmr.errors import BadPair, DataError, brief
from redmr.execute import combining, faults, feeds, reducing, sampling
from redmr.execute.bad_records import Guard, RecordFailed
from redmr.execute.collector import Sink
from redmr.execute.crash_marker import CrashMarker
from redmr.execute.mapping import Mapping
from redmr.execute.meter import SHUFFLE, WRITE, Meter
from redmr.execute.outputs import Outputs
from redmr.execute.program import Program
from redmr.execute.work import Work, missing
from redmr.protocol.child import Bundle, Finished
from redmr.protocol.log import AttemptLog
from redmr.protocol.plan import Plan, Run
from redmr.protocol.wire import Attempt, Ending, Outcome, Report, Written
from redmr.shuffle import partition, segments
from redmr.shuffle.buffer import frame_weight
from redmr.shuffle.scatter import Scatter
from redmr.shuffle.segments import Fetch, InputLost
from redmr.store import workspace
from redmr.store.workspace import Workspace


class Executor:
    """Runs attempts of one job, one after another, with its code imported once."""

    def __init__(self, run: Run, folder: str, crash_marker: CrashMarker, import_from: str | None = None) -> None:
        self._space, self._folder, self._crash_marker, self._import_from = (
            Workspace(run),
            folder,
            crash_marker,
            import_from,
        )
        self._loaded: tuple[Plan, Program] | None = None
        self.meter: Meter | None = None  # of the running attempt, once the job's code is imported
        self.on_error: Callable[[BaseException], None] = lambda error: None

    def run(self, attempt: Attempt, tap: Sink | None = None) -> Finished:
        """With `tap`, the task's pairs go there and not to a file."""
        guard = None
        try:
            plan, program = self._loaded = self._loaded or self._load()
            name, _, index = attempt.task.rpartition("-")
            phase = next(phase for phase in plan.phases if phase.name == name)
            self.meter = meter = Meter()
            guard = Guard(attempt.offer, plan.limits.skip_bad_records, meter, self._crash_marker)
            work = Work(program.job, plan, self._space, phase, int(index), attempt.offer.inputs, meter, guard)
            return _Attempt(work, attempt, program, tap).run()
        except InputLost as lost:
            return Finished(Outcome(Ending.INPUT_LOST, lost=lost.names), AttemptLog())
        except RecordFailed as failed:
            record = failed.record
            suspects, cleared = (tuple(guard.new_suspects), tuple(guard.cleared)) if guard else ((), ())
            blamed = {"records": suspects, "cleared": cleared, "widespread": failed.widespread}
            return self._failure(record.error, record.place, record.record, **blamed)
        except (Exception, SystemExit) as error:
            return self._failure(error, record_unknown=isinstance(error, BadPair) and not attempt.offer.per_record)
        finally:
            self.meter = None
            self._crash_marker.clear()

    def _failure(self, error: BaseException, place: str = "", record: str = "", **blamed: Any) -> Finished:
        self.on_error(error)
        outcome = Outcome(faults.blame(error), reason=faults.headline(error), **blamed)
        shown = f"record: {record}\n" if record else ""
        return Finished(outcome, AttemptLog(place=place, error=shown + faults.describe(error)))

    def _load(self) -> tuple[Plan, Program]:
        if not (plan := workspace.load(self._space.plan, Plan)):
            raise missing(self._space.run.output)
        url = self._space.bundle(plan.bundle)
        try:
            bundle = msgspec.msgpack.decode(store.at(url).read(url), type=Bundle)
        except FileNotFoundError:
            raise missing(self._space.scratch) from None
        return plan, Program(bundle, self._folder, self._import_from)


class _Attempt:
    def __init__(self, work: Work, attempt: Attempt, program: Program, tap: Sink | None) -> None:
        self._work, self._attempt, self._program, self._tap = work, attempt, program, tap
        self._stack = ExitStack()
        local_folder = os.path.join(program.scratch, attempt.name)
        self._outputs = Outputs(work, work.space.parts(attempt.name), local_folder, self._stack)
        self._writer: segments.Writer | None = None

    def run(self) -> Finished:
        work, outputs, sampled = self._work, self._outputs, self._work.phase.kind == "sample"
        program = self._program
        context = task.Context(outputs.local_folder, program.side_files, program.scratch, thread=threading.get_ident())
        context.on_emit = (lambda *_: None) if sampled else outputs.emit
        work.guard.on_skip = outputs.skip
        names = {"id": self._attempt.task, "attempt": self._attempt.offer.number, "input_path": None}
        with task.bound(context, params=work.job.params, **names), self._stack:
            program.begin_task()
            try:
                with context.job_code():
                    written, digest = self._produce(sampled)
            except (Exception, SystemExit) as error:
                ours = context.error  # the job's code may have caught it, and raised something else
                program.threads.settle()  # or they would speak for the next attempt
                program.end_task()
                if ours and ours is not error and not isinstance(error, RecordFailed):
                    raise ours from ours.__cause__
                raise
            if problem := program.end_task() or context.error:
                raise problem
            with work.meter.doing(WRITE):
                self._stack.close()
        size = self._writer.size if self._writer else sum(file.bytes for file in written if not file.folder)
        counters = {} if sampled else self._counters(context)
        timing = work.meter.milliseconds()
        report = Report(
            work.space.run.id,
            digest,
            work.meter.bytes_in,
            size,
            counters,
            timing,
            written,
            outputs.skipped,
            work.split_digest,
        )
        return Finished(
            Outcome(Ending.DONE, report), AttemptLog(skipped=outputs.shown_skips, hot_keys=work.meter.hot_keys)
        )

    def _produce(self, sampled: bool) -> tuple[tuple[Written, ...], str]:
        """The files for the output, and the digest of the one for the shuffle."""
        work = self._work
        {"sample": self._sample, "map": self._map, "merge": self._merge, "reduce": self._reduce}[work.phase.kind]()
        self._program.threads.settle()
        work.guard.finish()
        with work.meter.doing(WRITE):
            return () if sampled else self._outputs.finish(), self._writer.finish() if self._writer else ""

    def _counters(self, context: task.Context) -> dict[str, int]:
        counters = self._work.meter.counters.copy()
        if len(context.own_counters.keys() | context.counters.keys()) > settings.MAX_COUNTERS:
            raise DataError(f"a task may have {settings.MAX_COUNTERS:,} counters; count by key with `reducer: count`")
        for name, amount in [*context.own_counters.items(), *sorted(context.counters.items(), key=repr)]:
            if not isinstance(name, str) or not hasattr(amount, "__index__") or abs(amount) >= 2**63:
                raise DataError(f"task.count takes a name and a 64-bit integer, not {brief(name)} and {brief(amount)}")
            counters[name] += operator.index(amount)
        return dict(counters)

    def _shuffle_file(self) -> segments.Writer:
        url = self._work.space.shuffle(self._attempt.name)
        self._writer = segments.Writer(self._stack.enter_context(store.at(url).create(url)))
        return self._writer

    def _counting(self, sink: Sink, *counters: str) -> Sink:
        def add(block: Block) -> None:
            task.context.exit_if_forked()
            for name in counters:
                self._work.meter.counters[name] += len(block)
            (self._tap or sink)(block)

        return add

    def _write_step(self, produce: Callable[[Sink], None], counter: str) -> None:
        """A step's pairs go to the job's output or, in the shuffle's format, to the next step."""
        work = self._work
        if work.phase is work.plan.phases[-1]:
            produce(self._counting(self._outputs.part(work.job.output), counter, "output.records"))
            return
        writer = self._shuffle_file()

        def add(block: Block) -> None:
            with work.meter.doing(WRITE):
                for part in frames.split(block, frame_weight(work.job.memory)):
                    writer.add(frames.encode(part))

        produce(self._counting(add, counter))
        writer.end_segment()

    def _sample(self) -> None:
        bounds, writer = sampling.bounds(self._work), self._shuffle_file()
        writer.add(frames.encode(bounds))
        writer.end_segment()

    def _map(self) -> None:
        work, step = self._work, self._work.step
        inputs = feeds.of_split(work, work.index)
        if not step.shuffles:
            self._write_step(lambda sink: Mapping(work, sink).run(inputs), "map.output_records")
            return
        scatter = Scatter(work.reducers, self._partitioner(), combining.for_map(work), work.job.memory)

        def add(block: Block) -> None:
            with work.meter.doing(SHUFFLE):
                scatter.add(Block(block.keys, ones(len(block))) if step.reducer == "count" else block)

        Mapping(work, self._counting(add, "map.output_records")).run(inputs)
        work.guard.finish()
        with work.meter.doing(SHUFFLE):
            scatter.write(self._shuffle_file())

    def _partitioner(self) -> partition.Partitioner:
        work, chosen = self._work, self._work.step.partitioner
        if callable(chosen):
            return task.context.job_code()(partition.by_function(chosen, work.reducers))
        if chosen == "hash" or work.reducers == 1:
            return partition.by_hash(work.reducers)
        (sample,) = Fetch(work.space, work.sources(-1), 0, 1, work.job.memory)
        return partition.by_range(frames.decode(sample).keys)

    def _merge(self) -> None:
        work, first = self._work, self._work.index * settings.MERGE_FAN_IN
        sources = work.sources()[first : first + settings.MERGE_FAN_IN]
        work.meter.bytes_in = sum(source.size for source in sources)
        with work.meter.doing(SHUFFLE):
            for size in segments.merge(work.space, sources, work.reducers, self._shuffle_file(), work.job.memory):
                work.meter.advance(size / work.meter.bytes_in / 2)

    def _reduce(self) -> None:
        self._write_step(lambda sink: reducing.reduce(self._work, sink), "reduce.output_records")
