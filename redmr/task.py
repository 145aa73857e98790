"""What a job's code can see and do while it runs: `from redmr import task`.

Outside a task these still work, so that a unit test can call a mapper directly; see `testing`.
"""

import builtins
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any

from redmr.errors import DataError

__all__ = ["attempt", "count", "emit", "file", "id", "input_path", "open", "params", "progress", "testing"]

# Plain module attributes, because mappers read them once a record.
id: str = ""
attempt: int = 0
params: dict[str, Any] = {}
input_path: str | None = None


@dataclass
class Context:
    """Where the effects of the running code go."""

    folder: Callable[[], str] = tempfile.mkdtemp  # for side-effect files
    side_files: Mapping[str, str] | None = None
    counters: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    emitted: defaultdict[str, list[tuple[Any, Any]]] = field(default_factory=lambda: defaultdict(list))
    on_emit: Callable[[str, Any, Any], None] | None = None
    opened: list[tuple[str, IO[Any]]] = field(default_factory=list)
    beats: int = 0


context = Context()


def count(name: str, amount: int = 1) -> None:
    """Add to a counter. Only the winning attempt's counts are kept."""
    context.counters[name] += amount


def file(name: str) -> str:
    """The local path of one of the job's `files`."""
    if context.side_files is None:
        return name
    if (path := context.side_files.get(str(PurePosixPath(name)))) is None:
        raise DataError(f"task.file({name!r}): add it to the job's `files`, which has {sorted(context.side_files)}")
    return path


def emit(output: str, key: Any, value: Any) -> None:
    """Write a pair to one of the job's named `outputs`."""
    context.beats += 1
    if context.on_emit:
        context.on_emit(output, key, value)
    else:
        context.emitted[output].append((key, value))


def open(name: str, mode: str = "w", **options: Any) -> IO[Any]:
    """Open an extra file, which appears under <output>/_files/ if this attempt wins."""
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts or not relative.parts:
        raise DataError(f"task.open({name!r}): give a relative name that stays inside the task's folder")
    path = Path(context.folder(), relative)
    path.parent.mkdir(parents=True, exist_ok=True)
    if "b" not in mode:
        options.setdefault("encoding", "utf-8")
    opened = builtins.open(path, mode, **options)  # noqa: SIM115
    context.opened.append((str(path), opened))
    return opened


def progress() -> None:
    """Say that a long record is still being worked on, so that `task_timeout` starts again."""
    context.beats += 1


@contextmanager
def bound(to: Context, **attributes: Any) -> Iterator[Context]:
    """Send effects to a context, and set this module's attributes, for the length of a block."""
    before = {name: globals()[name] for name in ("context", "id", "attempt", "params", "input_path")}
    globals().update(attributes, context=to)
    try:
        yield to
    finally:
        globals().update(before)


@contextmanager
def testing(params: Mapping[str, Any] | None = None, input_path: str | None = None) -> Iterator[Context]:
    """Call a job's functions in a unit test. The context has their `counters` and what they `emitted`."""
    with (
        tempfile.TemporaryDirectory() as folder,
        bound(Context(lambda: folder), id="map-0-0", attempt=1, params=dict(params or {}), input_path=input_path) as to,
    ):
        yield to
