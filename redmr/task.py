"""What a job's code can see and do while it runs: `from redmr import task`.

Any thread of the task's process may call these. Outside a task they still work, so that a unit test can call a
mapper directly; see `testing`.
"""

import builtins
import os
import pickle
import sys
import tempfile
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from threading import get_ident
from typing import IO, Any, TypeVar
from weakref import WeakKeyDictionary

from redmr.errors import DataError, Misuse

__all__ = ["attempt", "count", "emit", "file", "id", "input_path", "open", "params", "progress", "testing"]

T = TypeVar("T")
E = TypeVar("E", bound=BaseException)

# Plain module attributes, because mappers read them once a record.
id: str = ""
attempt: int = 0
params: dict[str, Any] = {}
input_path: str | None = None

# A process that a task starts finds the task's scratch folder in this variable, and these two files in the folder.
SCRATCH_VARIABLE, SETTINGS_FILE, REFUSAL_FILE = "_REDMR_TASK_SCRATCH", "settings", "refusal"


@dataclass(slots=True)
class Context:
    """Where the effects of the running code go."""

    folder: Callable[[], str] = tempfile.mkdtemp  # for side-effect files
    side_files: Mapping[str, str] | None = None
    scratch: str | None = None
    process: int | None = field(default_factory=os.getpid)  # the only one that may have effects; None for any
    thread: int | None = None  # the one that calls the job's functions, and needs no lock
    own_counters: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))  # of that thread
    counters: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    emitted: defaultdict[str, list[tuple[Any, Any]]] = field(default_factory=lambda: defaultdict(list))
    on_emit: Callable[[str, Any, Any, bool], None] | None = None  # the flag is set for a pair from another thread
    opened: list[tuple[str, IO[Any]]] = field(default_factory=list)
    beats: int = 0
    error: BaseException | None = None  # ours, though raised inside the job's code, which may have caught it
    record_at_fault: bool = False  # for that error, so that the record may be skipped if its function lets it out

    def fail(self, error: E, record_at_fault: bool = False) -> E:
        """Make sure that an error fails the attempt, whoever catches it."""
        if self.error is None:
            self.error, self.record_at_fault = error, record_at_fault
        return error

    def failing(self, items: Iterable[T]) -> Iterator[T]:
        """The items, for the job's code to read. An error in producing them fails the attempt."""
        try:
            yield from items
        except GeneratorExit:
            raise
        except BaseException as error:
            self.fail(error)
            raise

    def check_process(self, action: str) -> None:
        if self.process not in (None, os.getpid()):
            message = f"{action} in another process than the task's; return the results to the parent, and do it there"
            if self.scratch:  # the parent may never look at how this process ends
                with suppress(OSError):
                    Path(self.scratch, REFUSAL_FILE).write_text(message, encoding="utf-8")
            raise Misuse(message)

    def exit_if_forked(self, error: BaseException | None = None) -> None:
        """End a forked copy that has come back from the job's code, before it touches the attempt's files."""
        if self.process in (None, os.getpid()):
            return
        status = 1
        try:
            code = error.code if isinstance(error, SystemExit) else error
            if code is None or isinstance(code, int):
                status = code or 0
            else:
                print("".join(traceback.format_exception(code)) if code is error else code, file=sys.stderr)
            sys.stdout.flush()
        finally:
            os._exit(status & 0xFF)

    @contextmanager
    def job_code(self) -> Iterator[None]:
        """No forked copy gets past the end of this block."""
        try:
            yield
        except BaseException as error:
            self.exit_if_forked(error)
            raise
        self.exit_if_forked()


context = Context(process=None)
lock = threading.RLock()
left_running: WeakKeyDictionary[threading.Thread, str] = WeakKeyDictionary()  # each with the task that started it


def _checked_context(action: str) -> Context:
    context.check_process(action)
    if left_running and (starter := left_running.get(threading.current_thread())):
        raise context.fail(Misuse(f"{action} by a thread that {starter} left running; join it before returning"))
    return context


def count(name: str, amount: int = 1) -> None:
    """Add to a counter. Only the winning attempt's counts are kept."""
    if get_ident() == context.thread:
        context.own_counters[name] += amount
    else:
        with lock:
            _checked_context("task.count was called").counters[name] += amount


def file(name: str) -> str:
    """The local path of one of the job's `files`."""
    if context.side_files is None:
        return name
    if (path := context.side_files.get(str(PurePosixPath(name)))) is None:
        problem = f"task.file({name!r}): add it to the job's `files`, which has {sorted(context.side_files)}"
        raise context.fail(DataError(problem), record_at_fault=True)
    return path


def emit(output: str, key: Any, value: Any) -> None:
    """Write a pair to one of the job's named `outputs`."""
    context.beats += 1
    if get_ident() == context.thread and context.on_emit:
        context.on_emit(output, key, value, False)
        return
    with lock:
        if on_emit := _checked_context("task.emit was called").on_emit:
            on_emit(output, key, value, True)
        else:
            context.emitted[output].append((key, value))


def open(name: str, mode: str = "w", **options: Any) -> IO[Any]:
    """Open an extra file, which appears under <output>/_files/ if this attempt wins."""
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts or not relative.parts:
        problem = f"task.open({name!r}): give a relative name that stays inside the task's folder"
        raise context.fail(DataError(problem), record_at_fault=True)
    if "b" not in mode:
        options.setdefault("encoding", "utf-8")
    with lock:
        path = Path(_checked_context("task.open was called").folder(), relative)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            opened = builtins.open(path, mode, **options)  # noqa: SIM115
        except OSError as error:
            if "r" not in mode and "x" not in mode:  # these two modes ask whether the file is there
                context.fail(error, record_at_fault=True)
            raise
        context.opened.append((str(path), opened))
    return opened


def progress() -> None:
    """Say that a long record is still being worked on, so that `task_timeout` starts again."""
    context.beats += 1


@contextmanager
def bound(to: Context, **attributes: Any) -> Iterator[Context]:
    """Send effects to a context, and set this module's attributes, for the length of a block."""
    before = {name: globals()[name] for name in ("context", "id", "attempt", "params", "input_path")}
    scratch_before = os.environ.get(SCRATCH_VARIABLE)
    _announce(to.scratch)
    globals().update(attributes, context=to)
    try:
        yield to
    finally:
        globals().update(before)
        _announce(scratch_before)


def _announce(scratch: str | None) -> None:
    if scratch:
        os.environ[SCRATCH_VARIABLE] = scratch
    else:
        os.environ.pop(SCRATCH_VARIABLE, None)


@contextmanager
def testing(params: Mapping[str, Any] | None = None, input_path: str | None = None) -> Iterator[Context]:
    """Call a job's functions in a unit test. The context has their `counters` and what they `emitted`."""
    with (
        tempfile.TemporaryDirectory() as folder,
        bound(Context(lambda: folder), id="map-0-0", attempt=1, params=dict(params or {}), input_path=input_path) as to,
    ):
        yield to


def _before_fork() -> None:
    """Both processes would write what is still in a buffer."""
    for _, opened in context.opened:
        with suppress(ValueError, OSError):  # it is closed, or will fail again when it is
            opened.flush()


def _after_fork() -> None:
    global lock
    lock, context.thread = threading.RLock(), None


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)

if _scratch := os.environ.get(SCRATCH_VARIABLE):  # a task started this process, as `multiprocessing` does with spawn
    with suppress(FileNotFoundError):
        params, context.side_files = pickle.loads(Path(_scratch, SETTINGS_FILE).read_bytes())
        context.scratch, context.process = _scratch, -1
