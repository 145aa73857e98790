"""What a ticket runs, in a slot of `redmr worker` or in a stock `rq worker`."""

import os
import time
import traceback
from collections.abc import Callable
from typing import Any

import rq

from redmr import settings
from redmr.errors import Unreachable
from redmr.ledger import tickets
from redmr.ledger.connection import AWAY, RedisError, twin
from redmr.ledger.fleet import Fleet
from redmr.ledger.tickets import Tickets
from redmr.system import threads
from redmr.worker import slot
from redmr.worker.process.fork_server import ForkServer
from redmr.worker.supervisor import Shift, Supervisor
from redmr.worker.worker import HEARTBEAT_EVERY, Worker, describe_worker

_STOCK_TIME_SLICE = 3.0  # a stock worker starts its processes anew for each ticket


def serve(prefix: str, job_id: str) -> None:
    """Give a job this slot, for as long as it can use it and no other has to wait."""
    try:
        if own := slot.current.get(None):
            fleet = Fleet(own.station.fleet.redis, prefix, own.station.fleet.queue)
            _serve(own.station, own.supervisor, fleet, job_id, lambda: False, settings.TIME_SLICE)
        else:
            _serve_in_stock_worker(prefix, job_id, rq.get_current_job())
    except Exception as error:  # the master replaces the ticket, and the lease of any task runs out
        is_outage = isinstance(error, (*AWAY, Unreachable))
        threads.warn(f"job {job_id}: this slot had to leave it: {error if is_outage else traceback.format_exc()}")
        if not is_outage:
            time.sleep(1)


def _serve(
    station: Worker,
    supervisor: Supervisor,
    fleet: Fleet,
    job_id: str,
    rq_jobs_wait: Callable[[], bool],
    time_slice: float,
) -> None:
    ledger = fleet.ledger(job_id)
    ledger.join()
    if not ledger.has_master() and ledger.describe():
        Tickets(ledger).issue()  # nobody else will replace this one, and it may be the job's last
    if not (run := station.accept(ledger)):
        if ledger.describe():
            supervisor.shift.draining.wait(1)
        return
    if not ledger.has_master():
        station.heartbeat()
    supervisor.serve(ledger, run, lambda: fleet.others_wait(job_id) or rq_jobs_wait(), time_slice)


def _serve_in_stock_worker(prefix: str, job_id: str, ticket: Any) -> None:
    fleet, shift = Fleet(twin(ticket.connection), prefix, ticket.origin), Shift()
    worker_key = rq.Worker.redis_worker_namespace_prefix + ticket.worker_name
    listed: Any = fleet.redis.hget(worker_key, "queues") or b""
    queues = [rq.Queue(name, connection=fleet.redis) for name in listed.decode().split(",") if name]
    parent = os.getppid() if os.environ.get("RQ_JOB_ID") == ticket.id else None  # set in RQ's forked work horse
    drain_ends: list[float] = []

    def rq_jobs_wait() -> bool:
        return any(not each.startswith(tickets.ID_PREFIX) for queue in queues for each in queue.get_job_ids(0, 20))

    def look_around() -> None:
        """RQ passes no signal to a running job, and lets it outlive its worker."""
        orphaned = parent is not None and os.getppid() != parent
        with threads.logged("cannot ask Redis whether to stop", RedisError):
            if not drain_ends and (orphaned or fleet.redis.hexists(worker_key, "shutdown_requested_date")):
                drain_ends.append(time.monotonic() + settings.DRAIN)
        if drain_ends or orphaned:
            shift.draining.set()
        if orphaned or (drain_ends and time.monotonic() > drain_ends[0]):
            shift.leaving.set()
        station.heartbeat()

    with ForkServer() as fork_server:
        station = Worker(fleet, describe_worker(1, name=ticket.worker_name), fork_server)
        supervisor = Supervisor(station.worker, 0, fork_server, shift)
        try:
            with threads.every(HEARTBEAT_EVERY, look_around):
                station.heartbeat()
                _serve(station, supervisor, fleet, job_id, rq_jobs_wait, _STOCK_TIME_SLICE)
        finally:
            supervisor.rest()
            station.close()
            fleet.redis.close()
