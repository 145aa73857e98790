"""MapReduce in Python, on Redis and any fsspec store."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from redmr.errors import JobError, JobFailed, RedmrError
from redmr.settings import VERSION as __version__

if TYPE_CHECKING:
    from redmr import task
    from redmr.client.api import Handle, Result, Session, run, submit
    from redmr.job.kinds import Pairs
    from redmr.job.model import Job

__all__ = [
    "Handle",
    "Job",
    "JobError",
    "JobFailed",
    "Pairs",
    "RedmrError",
    "Result",
    "Session",
    "__version__",
    "run",
    "submit",
    "task",
]

_MODULE_OF = {"Job": "job.model", "Pairs": "job.kinds", "Result": "client.result"}
_MODULE_OF |= dict.fromkeys(("Handle", "Session", "run", "submit"), "client.api")


def __getattr__(name: str) -> Any:
    """Imported on first use: each of redmr's processes needs only a part, and start-up time counts."""
    if name == "task":
        return import_module("redmr.task")
    if name in _MODULE_OF:
        return getattr(import_module(f"redmr.{_MODULE_OF[name]}"), name)
    raise AttributeError(f"module 'redmr' has no attribute {name!r}")
