"""A slot of `redmr worker`: an RQ worker on a thread. Threads will do, since user code runs in children."""

import logging
import os
import sys
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import rq
from rq.exceptions import DequeueTimeout, StopRequested
from rq.timeouts import TimerDeathPenalty

from redmr import settings
from redmr.ledger.connection import RedisError, twin
from redmr.system import threads
from redmr.worker.supervisor import Shift, Supervisor
from redmr.worker.worker import Worker

current: ContextVar["Slot"] = ContextVar("slot")

_DEQUEUE_FOR = 5
_HEARTBEAT_EVERY = 20  # well within the 75 s for which RQ remembers a worker


class _RQLog(logging.Logger):
    """RQ narrates every ticket, and every outage with a traceback. Only its errors are passed on, in a line each."""

    def __init__(self, shift: Shift) -> None:
        super().__init__("redmr.rq", logging.ERROR)
        self._shift = shift

    def handle(self, record: logging.LogRecord) -> None:
        if not self._shift.draining.is_set():  # which breaks the connection on purpose
            threads.warn(f"a slot's RQ worker failed: {sys.exception() or record.getMessage()}")


class Slot:
    def __init__(self, station: Worker, number: int) -> None:
        self.station, self._number, self.shift = station, number, Shift()
        self.supervisor = Supervisor(station.worker, number, station.fork_server, self.shift)
        self._connection = twin(station.fleet.redis)
        self.is_dequeuing = False
        self.thread = threads.start(self._work)

    def drain(self) -> None:
        self.shift.draining.set()
        if self.is_dequeuing:  # closing its socket is the one way to end a blocking pop early
            with suppress(RedisError, OSError):
                self._connection.connection_pool.disconnect()

    def _work(self) -> None:
        """An RQ worker quits on most faults, so a new one is started until the slot is drained."""
        current.set(self)
        worker, births = self.station.worker, 0
        while not self.shift.draining.is_set():
            name = f"{worker.name}.{self._number}" + (f".{births}" if births else "")
            births += 1
            try:
                _RQWorker(self, name, self._connection).work(logging_level=None)
            except (RedisError, ValueError, OSError) as error:
                if not self.shift.draining.is_set():
                    threads.warn(f"a slot's RQ worker failed: {error}")
            self._connection.connection_pool.disconnect()
            self.shift.draining.wait(settings.RETRY_EVERY)
        self.supervisor.rest()
        self._connection.close()


class _RQWorker(rq.SimpleWorker):
    death_penalty_class = TimerDeathPenalty  # the usual one needs signals, and so the main thread

    def __init__(self, slot: Slot, name: str, connection: Any) -> None:
        queue = slot.station.fleet.queue
        super().__init__([queue], name, connection=connection, worker_ttl=15 + _DEQUEUE_FOR, prepare_for_work=False)
        self.slot, self.hostname, self.pid, self.log = slot, slot.station.worker.host, os.getpid(), _RQLog(slot.shift)

    def _install_signal_handlers(self) -> None:
        """Signals are for the whole process."""

    def procline(self, message: str) -> None:
        """So is its title."""

    def bootstrap(self, *_: Any, **__: Any) -> None:
        """Without RQ's logging set-up, or the thread for its commands, which can hold up an exit for a minute."""
        self.register_birth()  # type: ignore[no-untyped-call]

    def perform_job(self, job: Any, queue: Any, execution: Any) -> bool:
        def beat() -> None:
            with threads.logged("cannot send RQ's heartbeat", RedisError):
                self.maintain_heartbeats(job, execution)

        with threads.every(_HEARTBEAT_EVERY, beat):
            return bool(super().perform_job(job, queue, execution))

    def dequeue_job_and_maintain_ttl(self, timeout: int | None, max_idle_time: int | None = None) -> Any:
        """RQ's own cannot be stopped from another thread, and backs off for up to a minute when Redis is away."""
        self.set_state(rq.worker.WorkerStatus.IDLE)
        while not self.slot.shift.draining.is_set():
            self.heartbeat()
            self.slot.is_dequeuing = True
            try:
                # Naming the queue twice makes RQ use BLPOP. Its BLMOVE guards against a loss that is harmless here.
                return self.queue_class.dequeue_any(self.queues * 2, timeout, self.connection)
            except DequeueTimeout:
                self.slot.supervisor.rest()  # no job has a ticket out, so none needs its child
            finally:
                self.slot.is_dequeuing = False
        raise StopRequested
