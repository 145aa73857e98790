"""The process that runs the user's code. It serves one job, and stays warm between its tasks."""

import faulthandler
import gc
import sys
import threading
from multiprocessing.connection import Connection

from redmr.execute import faults, randomness
from redmr.execute.attempt import Executor
from redmr.execute.crash_marker import CrashMarker
from redmr.execute.program import Program
from redmr.protocol import child
from redmr.protocol.child import Assignment, Beat, Inspected, Inspection
from redmr.system import threads

_BEAT_EVERY = 0.2


def serve(channel: Connection, crash_marker: CrashMarker, folder: str) -> None:
    faulthandler.enable(all_threads=False)
    randomness.after_fork()
    # Bulk allocation would set off the collector all the time. The beat below collects young cycles instead.
    gc.set_threshold(200_000)
    executor: Executor | None = None
    sending = threading.Lock()
    last_pulse: object = None

    def beat() -> None:
        nonlocal last_pulse
        with sending:
            if executor and (meter := executor.meter) and (pulse := (meter, meter.pulse())) != last_pulse:
                last_pulse = pulse
                channel.send_bytes(child.encode(Beat(meter.progress(), meter.hot_keys)))
                gc.collect(1)

    with threads.every(_BEAT_EVERY, beat):
        while True:
            try:
                request = child.decode_request(channel.recv_bytes())
            except (EOFError, OSError):
                return
            if isinstance(request, Assignment):
                executor = executor or Executor(request.run, folder, crash_marker)
                answer: object = executor.run(request.attempt)
            else:
                answer = _inspect(request, folder)
            sys.stdout.flush()
            sys.stderr.flush()
            with sending:
                channel.send_bytes(child.encode(answer))


def _inspect(request: Inspection, folder: str) -> Inspected:
    try:
        return Program(request.bundle, folder).inspect()
    except (Exception, SystemExit) as error:
        return Inspected(faults.describe(error))
