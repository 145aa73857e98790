"""Whose fault an exception is, and how it reads."""

import errno
import os
import traceback
from collections.abc import Iterator

import redmr
from redmr.errors import RedmrError, StoreError, Unreachable, redact
from redmr.messages import Result

hidden_prefixes: set[str] = set()  # of paths in tracebacks: the temporary folder that holds the job's code

_OURS = os.path.dirname(redmr.__file__) + os.sep
_MACHINE_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EROFS}
_MACHINE_ERRORS |= {errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ESTALE, errno.EFBIG, errno.EAGAIN}
# Client libraries define their own errors for these, and share only the wording.
_NETWORK_WORDS = ("Connect", "Timeout", "gaierror", "OperationalError")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if error is not None:
            yield error
            error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def blame(error: BaseException) -> Result:
    """A record is never skipped for anything but an ERROR."""
    if isinstance(error, Unreachable):
        return Result.OUTAGE
    return Result.SURROUNDINGS if any(map(_is_surroundings, _chain(error))) else Result.ERROR


def _is_surroundings(error: BaseException) -> bool:
    return (
        isinstance(error, ImportError | MemoryError | StoreError | Unreachable)
        or (isinstance(error, OSError) and error.errno in _MACHINE_ERRORS)
        or any(word in kind.__name__ for kind in type(error).__mro__ for word in _NETWORK_WORDS)
    )


def headline(error: BaseException) -> str:
    """A few words that may go into Redis. An exception's message can quote the user's data, so few do."""
    if isinstance(error, Unreachable | StoreError | ModuleNotFoundError):
        return redact(str(error))[:300]
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return "bad data" if isinstance(error, RedmrError) else type(error).__name__


def describe(error: BaseException) -> str:
    """The error with the user's frames and without ours, unless ours are all that there is to go on."""
    if isinstance(error, RedmrError):
        return redact("\n".join([str(error), *getattr(error, "__notes__", ())]))
    report = traceback.TracebackException.from_exception(error)
    parts: list[traceback.TracebackException] = [report]
    for part in parts:
        parts += [link for link in (part.__cause__, part.__context__) if link]
    theirs = [[frame for frame in part.stack if _is_theirs(frame.filename)] for part in parts]
    if any(theirs) or isinstance(error, OSError | SyntaxError):
        for part, frames in zip(parts, theirs):
            part.stack[:] = frames
    text = "".join(line for line in report.format() if not line.startswith("Traceback (most"))
    if isinstance(error, FileNotFoundError) and not os.path.isabs(str(error.filename or "/")):
        text += "A file reaches the tasks if it is in the job's `files`; task.file(name) gives its path."
    for prefix in hidden_prefixes:
        text = text.replace(prefix, "")
    return redact("\n".join(line[:1000].removeprefix("  ") for line in text.splitlines()[-200:]))


def _is_theirs(filename: str) -> bool:
    return not filename.startswith((_OURS, "<frozen ")) and "/importlib/" not in filename
