"""A slot of `redmr worker`: a thread that takes tickets from RQ. A thread will do, since user code runs in children."""

from contextvars import ContextVar

from redmr.system import threads
from redmr.worker.rq_adapter import TicketTaker
from redmr.worker.stop_flags import StopFlags
from redmr.worker.supervisor import Supervisor
from redmr.worker.worker import Worker

current: ContextVar["Slot"] = ContextVar("slot")  # how a ticket, which RQ calls by name, finds its slot


class Slot:
    def __init__(self, worker: Worker, number: int) -> None:
        self.worker, self.flags = worker, StopFlags()
        self.supervisor = Supervisor(worker.info, number, worker.fork_server, self.flags, worker.warm)
        self._tickets = TicketTaker(
            worker.fleet,
            f"{worker.info.name}.{number}",
            worker.info.host,
            stop=self.flags.draining,
            on_idle=self.supervisor.stop_children,  # no job has a ticket out, so none needs its child
        )
        self.thread = threads.start(self._work)

    def drain(self) -> None:
        """Take no new task. The thread ends when the running one does."""
        self.flags.draining.set()
        self._tickets.interrupt()

    def _work(self) -> None:
        current.set(self)
        self._tickets.run()
        self.supervisor.stop_children()
