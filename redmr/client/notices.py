"""Telling the user how a job is getting on, or why it is not. A notice is called with each new status."""

import math
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from redmr import settings
from redmr.client.connecting import redis_errors_explained
from redmr.client.hints import fleet_flags, program
from redmr.errors import RedmrError
from redmr.job.options import SessionOptions
from redmr.protocol.status import Status

if TYPE_CHECKING:
    from redmr.ledger.fleet import Fleet

_CHECK_WORKERS_AFTER = 1.5  # time enough for a worker that was started along with the job


def to_stderr(line: str) -> None:
    print(line, file=sys.stderr)


@contextmanager
def progress_shown() -> Iterator[Callable[[Status], None]]:
    """A notice that shows progress in a notebook or on a terminal, and does nothing elsewhere."""
    in_notebook = "IPython.display" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
    if not (in_notebook or (sys.stderr and sys.stderr.isatty())):
        yield lambda status: None
        return
    from redmr.client.progress import Bars, CellLine

    display: Bars | CellLine = CellLine() if in_notebook else Bars()
    with closing(display):
        yield display.show


class StallNotice:
    """Says, once for each cause, that no worker can read a job."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._told: set[str] = set()

    def __call__(self, status: Status) -> None:
        if status.stalled and status.stalled not in self._told:
            self._told.add(status.stalled)
            self._say(f"waiting for a worker that can read the job; {status.stalled}")


class WaitingNotice:
    """Says why a job is waiting: no worker is listening, or none can read it."""

    def __init__(self, fleet: "Fleet", options: SessionOptions, say: Callable[[str], None]) -> None:
        self._fleet, self._options, self._say = fleet, options, say
        self._check_at = time.monotonic() + _CHECK_WORKERS_AFTER if options.redis else math.inf
        self._stall_notice = StallNotice(say)

    def __call__(self, status: Status) -> None:
        self._stall_notice(status)
        if time.monotonic() < self._check_at:
            return
        self._check_at = math.inf
        with suppress(RedmrError), redis_errors_explained():
            alive = [worker for worker, is_alive in self._fleet.workers() if is_alive]
            if not status.tasks.attempts and not any(worker.protocol == settings.PROTOCOL for worker in alive):
                flags = fleet_flags(replace(self._options, queue=self._fleet.queue))
                problem = "the workers have another version of redmr" if alive else "no worker is listening"
                self._say(f"{problem}; start one with:  {shlex.join([program(), 'worker', *flags])}")
