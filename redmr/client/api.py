"""redmr.run and redmr.submit."""

import os
import sys
import weakref
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from redmr import store as stores
from redmr.client import launch
from redmr.client.launch import Options
from redmr.client.result import Result
from redmr.errors import JobError, RedmrError
from redmr.job.model import Job
from redmr.protocol.status import Status
from redmr.store.logs import Watcher
from redmr.worker.process.fork_server import ForkServer

if TYPE_CHECKING:
    from redmr.client.job_client import JobClient

__all__ = ["Handle", "Result", "run", "submit"]


def run(
    job: Job | str | os.PathLike[str],
    *,
    redis: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    resume: bool = False,
    accept_code_change: bool = False,
    store: str | None = None,
    queue: str | None = None,
    prefix: str | None = None,
    local: bool = False,
) -> Result:
    """Run a job and wait for it. The options are those of `redmr run`.

    Raises JobError if the job is refused, and JobFailed if it runs and does not succeed.
    """
    job = _as_job(job)
    flags = {"overwrite": overwrite, "resume": resume, "accept_code_change": accept_code_change}
    options = Options.of(redis=redis, workers=workers, store=store, queue=queue, prefix=prefix, **flags)
    with ExitStack() as cleanup:
        output = launch.choose_output(job, options, cleanup)
        if not job.output.path:
            cleanup.callback(_delete, output)
        if local:
            result = Result(launch.run_locally(job, output, options))
        else:
            watcher = Watcher(_to_stderr)
            with launch.running(job, output, options, watcher, ForkServer()) as (fleet, job_client):
                status = job_client.wait(launch.WaitingNotice(fleet, options, watcher.say))
            result = Result(status)
        weakref.finalize(result, cleanup.pop_all().close)
    return result


def submit(
    job: Job | str | os.PathLike[str],
    *,
    redis: str | None = None,
    overwrite: bool = False,
    resume: bool = False,
    accept_code_change: bool = False,
    store: str | None = None,
    queue: str | None = None,
    prefix: str | None = None,
) -> "Handle":
    """Hand a job to a fleet and return at once. It goes on if this process ends."""
    job = _as_job(job)
    flags = {"overwrite": overwrite, "resume": resume, "accept_code_change": accept_code_change}
    options = Options.of(redis=redis, store=store, queue=queue, prefix=prefix, **flags)
    return Handle(launch.submitted(job, launch.choose_output(job, options), options, _to_stderr, ForkServer()))


class Handle:
    """A submitted job."""

    def __init__(self, job_client: "JobClient") -> None:
        self._job_client, self.id = job_client, job_client.ledger.id
        self._notice = launch.StallNotice(_to_stderr)

    def status(self) -> Status:
        return self._job_client.status()

    def wait(self, timeout: float | None = None) -> Result:
        """Raises JobFailed if the job fails or is cancelled, and TimeoutError if it outlasts `timeout`."""
        return Result(self._job_client.wait(self._notice, timeout=timeout))

    def cancel(self) -> Status:
        """Stop the job, and leave it ready to be resumed."""
        return self._job_client.cancel()


def _as_job(given: Job | str | os.PathLike[str]) -> Job:
    if not isinstance(given, Job | str | os.PathLike):
        raise JobError(f"expected a redmr.Job or a job file's path, not a {type(given).__name__}")
    return given if isinstance(given, Job) else Job.load(given)


def _to_stderr(line: str) -> None:
    print(line, file=sys.stderr)


def _delete(output: str) -> None:
    with suppress(RedmrError):
        stores.at(output).remove_tree(output)
