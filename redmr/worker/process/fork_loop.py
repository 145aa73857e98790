"""A process that has imported the engine and no user code, and forks a child whenever it is asked.

A fresh interpreter takes over a tenth of a second, and a fork a few milliseconds. The asker cannot fork itself: it has
threads, and perhaps the wrong PYTHONHASHSEED. Each child has a lifeline to its asker, on which the name of its
temporary folder comes first. When the lifeline closes, the child's whole process group is killed; when the child dies
first, its exit status is sent down the line.
"""

import ctypes
import gc
import importlib
import os
import select
import shutil
import signal
import socket
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

import pyarrow as pa

from redmr.execute.crash_marker import CrashMarker
from redmr.worker.process import child_loop
from redmr.worker.process.fork_server import IMPORT_S3, raise_file_limit

_PR_SET_PDEATHSIG = 1
_OPEN_FILES = 4096  # one for each child


def main(descriptor: int) -> NoReturn:
    pa.set_cpu_count(1)  # a slot is one core
    gc.freeze()
    raise_file_limit(_OPEN_FILES)
    control = socket.socket(fileno=descriptor)
    deaths, alarm = socket.socketpair()
    alarm.setblocking(False)
    signal.set_wakeup_fd(alarm.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    children: dict[int, tuple[socket.socket, str]] = {}

    def bury(pid: int) -> None:
        lifeline, folder = children.pop(pid)
        for kill in (os.killpg, os.kill):
            with suppress(ProcessLookupError, PermissionError):
                kill(pid, signal.SIGKILL)
        _, status = os.waitpid(pid, 0)
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError), lifeline:
            lifeline.sendall(str(os.waitstatus_to_exitcode(status)).encode())

    while True:
        watched = select.poll()
        for each in (control, deaths, *(lifeline for lifeline, _ in children.values())):
            watched.register(each, select.POLLIN)
        ready = {number for number, _ in watched.poll()}
        if deaths.fileno() in ready:
            deaths.recv(4096)
        for pid, (lifeline, _) in list(children.items()):
            if lifeline.fileno() in ready or os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                bury(pid)
        if control.fileno() in ready:
            message, descriptors, _, _ = socket.recv_fds(control, 1, 5)
            if not message:
                break
            if message == IMPORT_S3:
                importlib.import_module("redmr.store.s3")
                continue
            lifeline = socket.socket(fileno=descriptors[0])
            folder = os.fsdecode(lifeline.recv(4096))
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                for each in (control, deaths, alarm, lifeline, *(line for line, _ in children.values())):
                    each.close()
                _be_child(*descriptors[1:], folder=folder)
            children[pid] = lifeline, folder
            for number in descriptors[1:]:
                os.close(number)
    for pid in list(children):
        bury(pid)
    os._exit(0)


def _be_child(*descriptors: int, folder: str) -> NoReturn:
    channel, stdout, stderr, crash_marker = descriptors
    try:
        os.setpgid(0, 0)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for number in descriptors:
            os.set_inheritable(number, False)
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        sys.stdout, sys.stderr = (
            open(number, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
            for number in (1, 2)
        )
        child_loop.serve(Connection(channel), CrashMarker(crash_marker), folder)
    except BaseException:
        traceback.print_exc()
    os._exit(1)
