"""What redmr raises. Each message is complete without a traceback."""

import os
import re
import signal
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from redmr.status import Status


class RedmrError(Exception):
    """The base of every error that redmr raises on purpose."""


class JobError(RedmrError):
    """The job, or the way it was asked for, is wrong. Nothing has run."""


class JobFailed(RedmrError):
    """The job ran and did not succeed. `status` is its last state."""

    def __init__(self, message: str, status: "Status | None" = None) -> None:
        super().__init__(message)
        self.status = status


class Unreachable(RedmrError):
    """Redis or the store does not answer, and may later."""


class StoreError(RedmrError):
    """The store answers, and refuses."""


class DataError(RedmrError):
    """Something that a task read or emitted is wrong."""


class Misuse(DataError):
    """The job's code breaks a rule of the interface, so skipping the record would only hide that."""


class BadPair(DataError):
    """A pair is wrong in a way that shows only once its block is encoded, long after its record."""


class CorruptFile(DataError):
    """A file of pairs fails its checksum."""


_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)\S+(@)|([?&]\w*password=)[^&\s]+")
_SECRET_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_ACCESS_KEY_ID")


def redact(text: str) -> str:
    """The text without passwords in URLs or this process's AWS keys."""
    text = _URL_PASSWORD.sub(lambda found: f"{found[1] or found[3]}***{found[2] or ''}", text)
    for name in _SECRET_VARIABLES:
        # A shorter value is a placeholder, and would match ordinary words.
        if len(secret := os.environ.get(name, "")) >= 8:
            text = text.replace(secret, "***")
    return text


def signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


def brief(value: object, limit: int = 200) -> str:
    """A value as a message shows it."""
    try:
        text = repr(value[:limit] if isinstance(value, str | bytes) else value)
    except Exception:
        text = f"<{type(value).__name__}>"
    return text if len(text) <= limit else text[:limit] + "…"
