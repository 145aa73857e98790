"""RQ allocates slots to jobs. A ticket is an RQ job that means "give this redmr job a slot".

Only RQ's public interface is used here. What depends on its internals is in worker/rq_adapter.py.
"""

from collections.abc import Iterable

import rq

from redmr import settings
from redmr.ledger.job import Ledger, new_token

ID_PREFIX = "redmr-"

# A worker of any version must find this function, with these arguments, if only to decline the job.
_FUNCTION = "redmr.worker.ticket.serve"
_QUEUED_FOR = 7 * 24 * 3600


class Tickets:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._queue = rq.Queue(ledger.queue, connection=ledger.redis)

    def issue(self, first: bool = False) -> None:
        """A job's first ticket goes to the front, so that a small job starts soon behind a large one."""
        ledger = self._ledger
        ticket = f"{ID_PREFIX}{ledger.id}-{new_token()}"
        with ledger.redis.pipeline() as pipeline:
            self._queue.enqueue_call(
                _FUNCTION,
                (ledger.prefix, ledger.id),
                job_id=ticket,
                description=f"redmr {settings.VERSION} job {ledger.id}",
                timeout=-1,
                ttl=_QUEUED_FOR,
                result_ttl=0,
                failure_ttl=600,
                at_front=first,
                pipeline=pipeline,
            )
            pipeline.sadd(ledger.keys.tickets, ticket)
            pipeline.expire(ledger.keys.tickets, _QUEUED_FOR)
            pipeline.execute()

    def withdraw(self, tickets: Iterable[str]) -> None:
        for ticket in tickets:
            if self._queue.remove(ticket):
                self._ledger.redis.delete(rq.job.Job.key_for(ticket))
