"""Progress and summaries, on stderr: bars on a terminal, plain lines otherwise."""

import re
import sys
import time
from typing import Any

import click
import msgspec

from redmr import store
from redmr.protocol.status import PhaseStatus, Status
from redmr.protocol.units import plural, show_size, show_time
from redmr.protocol.wire import FunctionRun

_LINE_EVERY = 5.0
_BARS_AFTER = 0.3  # a job that ends sooner is spared the import, and the flicker
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_WORTH_SHOWING = 1000  # calls; with fewer, it does not matter how a function ran
_BUILT_IN_COUNTERS = ("map.", "reduce.", "output.records", "skipped_records")


def printable(text: object) -> str:
    """With control characters escaped, so that users' data cannot send commands to the terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def phase_name(phase: PhaseStatus, status: Status) -> str:
    return f"step {phase.step} {phase.kind}" if status.has_several_steps else phase.kind


def progress_line(status: Status) -> str:
    phases = ", ".join(f"{phase_name(phase, status)} {phase.done:,}/{phase.total:,}" for phase in status.phases)
    left = f", about {show_time(status.time_left)} left" if status.time_left and status.elapsed > 2 else ""
    return f"{status.fraction:4.0%}  {phases}; {status.tasks.running:,} running{left}"


class Display:
    def __init__(self) -> None:
        self._bars: Any = None
        self._began = time.monotonic()
        self._next_line = self._began + 1

    def say(self, line: str) -> None:
        if self._bars:
            self._bars.console.print(printable(line), markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            click.echo(printable(line), err=True)

    def show(self, status: Status) -> None:
        now = time.monotonic()
        if sys.stderr.isatty():
            if now - self._began > _BARS_AFTER:
                self._show_bars(status)
        elif now >= self._next_line:
            self._next_line = now + _LINE_EVERY
            self.say(progress_line(status))

    def _show_bars(self, status: Status) -> None:
        if not self._bars:
            from rich import console, progress

            columns = "{task.description}", progress.BarColumn(), progress.TaskProgressColumn(), "{task.fields[note]}"
            self._bars = progress.Progress(
                *columns, console=console.Console(stderr=True), transient=True, auto_refresh=False
            )
            for phase in status.phases:
                self._bars.add_task(phase_name(phase, status), total=1, note="")
            self._bars.start()
        for bar, phase in zip(self._bars.task_ids, status.phases):
            self._bars.update(
                bar, completed=phase.fraction, note=f"{phase.done:,}/{phase.total:,}  {show_size(phase.bytes_in)}"
            )
        self._bars.refresh()

    def __enter__(self) -> "Display":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars:
            self._bars.stop()
            self._bars = None


def summary(status: Status, warnings: list[str]) -> str:
    counters, tasks = status.counters, status.tasks
    rows = [("tasks", progress_line(status).strip())] if status.state != "succeeded" else []
    if status.state == "succeeded":
        read = counters if len(status.steps) < 2 else status.steps[0].counters
        written = f"{plural(counters['output.records'], 'pair')}, {show_size(status.bytes_written)}"
        rows.append(("input", f"{plural(read['map.input_records'], 'record')}, {show_size(read['map.input_bytes'])}"))
        rows.append(("output", f"{written}, in {store.shown(status.output)}"))
        extra = [(tasks.failures, "failed attempt"), (tasks.backups, "backup"), (tasks.resumed, "resumed task")]
        counts = [f"{phase.total:,} {phase.kind}" for phase in status.phases]
        rows.append(("tasks", ", ".join(counts + [plural(count, noun) for count, noun in extra if count])))
    if spent := sum(status.seconds.values()):
        rows.append(("time", ", ".join(f"{name} {seconds / spent:.0%}" for name, seconds in status.seconds.items())))
    rows += [(run.role, _how_it_ran(run)) for run in status.functions if sum(run.calls.values()) >= _WORTH_SHOWING]
    if status.locality:
        rows.append(("locality", ", ".join(f"{count:,} {name}" for name, count in status.locality.items())))
    if own := [f"{name} {count:,}" for name, count in counters.items() if not name.startswith(_BUILT_IN_COUNTERS)]:
        rows.append(("counters", ", ".join(own[:20]) + (", …" if len(own) > 20 else "")))
    if skipped := counters.get("skipped_records"):
        rows.append(("skipped", f"{plural(skipped, 'bad record')}, listed in {store.shown(status.output)}/_skipped"))
    if status.stalled:
        rows.append(("waiting", status.stalled))
    rows += [("set aside", f"worker {name}: {why}") for name, why in status.set_aside.items()]
    rows += [("skew", warning) for warning in warnings]
    state = "is running, for" if status.state == "running" else f"{status.state} in"
    head = f"{status.name} ({status.id}) {state} {show_time(status.elapsed)}"
    return printable("\n".join([head, *(f"  {label:<10}{text}" for label, text in rows)]))


def _how_it_ran(run: FunctionRun) -> str:
    total = sum(run.calls.values())
    shares = {"in columns" if way == "columns" else way: calls / total for way, calls in sorted(run.calls.items())}
    shown = {way: share for way, share in shares.items() if share >= 0.005}
    ways = ", ".join(f"{share:.0%} {way}" if len(shown) > 1 else way for way, share in shown.items())
    return f"{run.name} ran {ways}" + (f"; {run.obstacle}" if run.obstacle and list(shown) != ["in columns"] else "")


def print_json(record: object) -> None:
    click.echo(msgspec.json.encode(record).decode())
