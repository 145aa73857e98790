"""Starting a job: on a private Redis, on a fleet, or in this process."""

import math
import os
import secrets
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from redmr import settings, store
from redmr.errors import JobError, RedmrError, mask_url, redact
from redmr.job.model import Job
from redmr.ledger.embedded import EmbeddedRedis
from redmr.protocol.status import Status
from redmr.store.logs import Watcher
from redmr.system.temporary import TemporaryFolder
from redmr.worker.process.fork_server import ForkServer
from redmr.worker.resources import allow_open_files, usable_cpus

if TYPE_CHECKING:
    from redmr.client.job_client import JobClient
    from redmr.ledger.fleet import Fleet
    from redmr.planning.planner import Prepared

_PRIVATE_PATIENCE = 5.0  # a private Redis that dies does not come back


def _setting(variable: str, default: Any = None) -> Any:
    return field(default_factory=lambda: os.environ.get(variable) or default)


@dataclass(frozen=True)
class Options:
    redis: str | None = _setting("REDMR_REDIS_URL")
    store: str | None = _setting("REDMR_STORE")
    queue: str = _setting("REDMR_QUEUE", settings.QUEUE)
    prefix: str = _setting("REDMR_PREFIX", settings.PREFIX)
    workers: int | None = None
    overwrite: bool = False
    resume: bool = False
    accept_code_change: bool = False
    command: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.redis, str | None):
            raise JobError("`redis` takes a URL, such as redis://host:6379")
        if not isinstance(self.workers, int | None):
            raise JobError("`workers` takes a whole number")

    @classmethod
    def of(cls, **given: Any) -> "Options":
        return cls(**{name: value for name, value in given.items() if value is not None})

    def fleet_flags(self) -> list[str]:
        """The words of a command line that name this fleet, without its password."""
        if not self.redis:
            return []
        words = ["--redis", mask_url(self.redis)]
        for name, value, default in (("queue", self.queue, settings.QUEUE), ("prefix", self.prefix, settings.PREFIX)):
            if value != default or os.environ.get(f"REDMR_{name.upper()}"):
                words += [f"--{name}", value]
        return words

    def fleet(self) -> "Fleet":
        from redmr.ledger.connection import connect
        from redmr.ledger.fleet import Fleet

        if not self.redis:
            raise JobError("this needs a Redis: give --redis redis://host:6379, or set REDMR_REDIS_URL")
        return Fleet(connect(self.redis), self.prefix, self.queue)


def program() -> str:
    """How a printed command names redmr: by its path, if it was started from one that is not on the PATH."""
    started = sys.argv[0]
    return os.path.abspath(started) if os.path.basename(started) == "redmr" and not shutil.which("redmr") else "redmr"


def choose_output(job: Job, options: Options, cleanup: ExitStack | None = None) -> str:
    """A job with no output and no store gets a temporary folder, which lasts until `cleanup` is closed."""
    if job.output.path:
        return store.locate(job.output.path, job.folder)
    if options.store:
        return f"{store.locate(options.store)}/result-{secrets.token_hex(6)}"
    if cleanup is None:
        raise JobError("a submitted job needs an `output`, or a `store` to keep its result in")
    return f"{cleanup.enter_context(TemporaryFolder())}/result"


def _prepare(job: Job, output: str, options: Options, fork_server: ForkServer, fleet: "Fleet | None") -> "Prepared":
    from redmr.job.kinds import PATH
    from redmr.planning.admission import Request
    from redmr.planning.planner import prepare
    from redmr.worker.process.inspection import inspect

    if options.accept_code_change and not options.resume:
        raise JobError("--accept-code-change goes with --resume")
    scratch = store.locate(PATH.at("--store", os.fspath(options.store))) if options.store else None
    flags = options.overwrite, options.resume, options.accept_code_change
    return prepare(
        job,
        Request(output, scratch, *flags, options.command, fleet.is_unfinished if fleet else None),
        partial(inspect, fork_server),
    )


@contextmanager
def redis_faults() -> Iterator[None]:
    from redmr.ledger.connection import RedisError

    try:
        yield
    except RedisError as error:
        raise RedmrError(redact(f"Redis refused or failed: {error}")) from None


@contextmanager
def running(
    job: Job, output: str, options: Options, watcher: Watcher, fork_server: ForkServer
) -> Iterator[tuple["Fleet", "JobClient"]]:
    """The job runs, with this process as its master, for as long as the block lasts. Leaving early cancels it."""
    private = not options.redis
    if options.workers is not None and options.workers < private:
        raise JobError("--workers must be at least 1, unless --redis names a fleet")
    with ExitStack() as stack:
        # Both start up while this process imports the rest of what it needs.
        stack.enter_context(fork_server.start())
        if (private or options.workers) and output.startswith("s3://"):
            fork_server.import_s3()
        slots = usable_cpus() * private if options.workers is None else options.workers
        allow_open_files(slots, "--workers", private)
        server = stack.enter_context(EmbeddedRedis()) if private else None
        from redmr.client.job_client import JobClient
        from redmr.worker.pool import Pool
        from redmr.worker.station import Station, describe_worker

        stack.enter_context(redis_faults())
        fleet = (replace(options, redis=server.url()) if server else options).fleet()
        stack.callback(fleet.redis.close)
        prepared = _prepare(job, output, options, fork_server, None if private else fleet)
        for notice in prepared.notices:
            watcher.say(notice)
        if slots:
            stack.enter_context(Pool(Station(fleet, describe_worker(slots), fork_server)))
        else:
            fork_server.close()
        patience = _PRIVATE_PATIENCE if private else settings.OUTAGE_PATIENCE
        if prepared.is_new or fleet.is_unfinished(prepared.plan.run.id) is None:
            job_client = JobClient.leading(fleet, prepared.plan, watcher, patience)
        else:
            job_client = JobClient(fleet.ledger(prepared.plan.run.id), watcher, patience)
        stack.callback(job_client.close)
        try:
            yield fleet, job_client
        except BaseException:
            with suppress(RedmrError):
                job_client.cancel()
            raise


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

    def __init__(self, fleet: "Fleet", options: Options, say: Callable[[str], None]) -> None:
        self._fleet, self._options, self._say = fleet, options, say
        self._due = time.monotonic() + 1.5 if options.redis else math.inf
        self._stalls = StallNotice(say)

    def __call__(self, status: Status) -> None:
        self._stalls(status)
        if time.monotonic() < self._due:
            return
        self._due = math.inf
        with suppress(RedmrError), redis_faults():
            alive = [worker for worker, is_alive in self._fleet.workers() if is_alive]
            if not status.tasks.attempts and not any(worker.protocol == settings.PROTOCOL for worker in alive):
                flags = replace(self._options, queue=self._fleet.queue).fleet_flags()
                problem = "the workers have another version of redmr" if alive else "no worker is listening"
                self._say(f"{problem}; start one with:  {shlex.join([program(), 'worker', *flags])}")


def submitted(
    job: Job, output: str, options: Options, say: Callable[[str], None], fork_server: ForkServer
) -> "JobClient":
    with fork_server.start(), redis_faults():
        from redmr.client.job_client import JobClient, enter

        fleet = options.fleet()
        prepared = _prepare(job, output, options, fork_server, fleet)
        for notice in prepared.notices:
            say(notice)
        known = fleet.is_unfinished(prepared.plan.run.id) is not None
        return JobClient(fleet.ledger(prepared.plan.run.id) if known else enter(fleet, prepared.plan))


def run_locally(job: Job, output: str, options: Options) -> Status:
    return _local(job, output, options).run()  # type: ignore[no-any-return]


def run_task(job: Job, options: Options, task: str, tap: Callable[[Any], None]) -> Status:
    """Run one task, and whatever it reads, in a temporary folder. The job's own output is not touched."""
    with TemporaryFolder() as folder:
        return _local(job, f"{folder}/out", Options(store=None, command=options.command)).run(task, tap)  # type: ignore[no-any-return]


def _local(job: Job, output: str, options: Options) -> Any:
    with ForkServer().start() as fork_server:
        from redmr.client.local import LocalRun

        return LocalRun(_prepare(job, output, options, fork_server, None).plan, str(job.folder))
