"""redmr.run and redmr.submit, each a session of one job. Their keywords are the options of job/options.py."""

import os
from typing import TYPE_CHECKING

from redmr.client.notices import StallNotice, to_stderr
from redmr.client.result import Result
from redmr.client.session import Session
from redmr.errors import JobError
from redmr.job.model import Job
from redmr.job.options import SessionOptions, StartOptions
from redmr.protocol.status import Status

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
    arguments, job = locals(), _as_job(job)
    with Session(SessionOptions.among(arguments), one_job=True) as session:
        return session.run(job, StartOptions.among(arguments), local=local)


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
    arguments, job = locals(), _as_job(job)
    with Session(SessionOptions.among(arguments), one_job=True) as session:
        return Handle(session.submit(job, StartOptions.among(arguments)), session.options)


class Handle:
    """A submitted job."""

    def __init__(self, job_client: "JobClient", options: SessionOptions) -> None:
        self._job_client, self.id = job_client, job_client.ledger.id
        self._options, self._notice = options, StallNotice(to_stderr)

    def status(self) -> Status:
        return self._job_client.status()

    def wait(self, timeout: float | None = None) -> Result:
        """Raises JobFailed if the job fails or is cancelled, and TimeoutError if it outlasts `timeout`."""
        return Result(self._job_client.wait(self._notice, timeout=timeout), self._options)

    def cancel(self) -> Status:
        """Stop the job, and leave it ready to be resumed."""
        return self._job_client.cancel()


def _as_job(given: Job | str | os.PathLike[str]) -> Job:
    if not isinstance(given, Job | str | os.PathLike):
        raise JobError(f"expected a redmr.Job or a job file's path, not a {type(given).__name__}")
    return given if isinstance(given, Job) else Job.load(given)
