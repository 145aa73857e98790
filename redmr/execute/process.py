"""A child process, from its supervisor's side."""

import os
import select
import signal
import socket
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection

from redmr import settings
from redmr.errors import redact, signal_name
from redmr.execute import wire
from redmr.execute.nursery import Nursery
from redmr.execute.wire import Assignment, Beat, Finished, Inspected, Inspection, LastGasp


class Capture:
    """The start and the end of what a child writes to one stream."""

    def __init__(self) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.size = 0
        self._kept = bytearray()

    def drain(self) -> None:
        with suppress(BlockingIOError):
            data = os.read(self.reader, 2**20)
            self.size += len(data)
            self._kept += data
            del self._kept[settings.MAX_LOG // 2 : -settings.MAX_LOG // 2]

    def text(self) -> str:
        kept, half = self._kept, settings.MAX_LOG // 2
        if self.size > len(kept):
            kept = kept[:half] + f"\n[{self.size - len(kept):,} bytes left out]\n".encode() + kept[half:]
        return redact(kept.decode(errors="replace"))

    def clear(self) -> None:
        self.size = 0
        self._kept.clear()


class Died(Exception):
    def __init__(self, status: int | None) -> None:
        # Nothing in a task sends these: they come from a person, an orchestrator or the kernel, short of memory.
        self.from_outside = status is None or -status in (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
        if status is None:
            super().__init__("the process was lost")
        elif status < 0:
            super().__init__(f"the process was killed by {signal_name(-status)} ({signal.strsignal(-status)})")
        else:
            super().__init__(f"the process exited with status {status}")


class Child:
    def __init__(self, nursery: Nursery) -> None:
        self.stdout, self.stderr = Capture(), Capture()
        self._nursery, self.has_answered = nursery, False
        (self._lifeline, their_lifeline), (ours, theirs) = socket.socketpair(), socket.socketpair()
        with their_lifeline, theirs, tempfile.TemporaryFile() as memory:
            memory.truncate(LastGasp.SIZE)
            self.gasp = LastGasp(memory.fileno())
            nursery.fork(
                [their_lifeline.fileno(), theirs.fileno(), self.stdout.writer, self.stderr.writer, memory.fileno()]
            )
        self._channel = Connection(ours.detach())
        self._captures = {capture.reader: capture for capture in (self.stdout, self.stderr)}
        self._poll = select.poll()
        for descriptor in (self._channel.fileno(), self._lifeline.fileno(), *self._captures):
            self._poll.register(descriptor, select.POLLIN)

    def send(self, request: Assignment | Inspection) -> None:
        self.stdout.clear()
        self.stderr.clear()
        with suppress(OSError):  # `receive` reports the death
            self._channel.send_bytes(wire.encode(request))

    def receive(self, seconds: float) -> Beat | Finished | Inspected | None:
        """The next answer, or None if there is none yet. Raises Died."""
        ready = {descriptor for descriptor, _ in self._poll.poll(seconds * 1000)}
        for descriptor in ready & self._captures.keys():
            self._captures[descriptor].drain()
        if self._channel.fileno() in ready:
            with suppress(EOFError, OSError):
                answer: Beat | Finished | Inspected = wire.decode_answer(self._channel.recv_bytes())
                self.has_answered = True
                return answer
        elif self._lifeline.fileno() not in ready:
            return None
        if (status := self._exit_status()) is None:
            self._nursery.await_death()
        raise Died(status)

    def is_alive(self) -> bool:
        return not any(descriptor not in self._captures for descriptor, _ in self._poll.poll(0))

    def _exit_status(self) -> int | None:
        self._lifeline.settimeout(2)
        try:
            return int(self._lifeline.recv(16))
        except (OSError, ValueError):
            return None
        finally:
            self.stdout.drain()
            self.stderr.drain()

    def kill(self) -> None:
        """Returns once it is dead, so that it writes no more files."""
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)
        self._exit_status()
        for closable in (self._lifeline, self._channel, self.gasp):
            closable.close()
        for capture in self._captures.values():
            os.close(capture.reader)
            os.close(capture.writer)
