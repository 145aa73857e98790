"""The start of the `redmr` command."""

import gc
import os
import sys


def main() -> None:
    from redmr.worker.process.fork_server import ForkServer

    with ForkServer() as fork_server:
        if sys.argv[1:2] in (["run"], ["submit"]):  # its imports and ours take about as long as each other
            fork_server.start()
        gc.set_threshold(50_000)  # imports make many objects and little garbage
        from redmr.cli.main import main as command

        command(obj=fork_server)


if __name__ == "__main__":
    # `python -m` puts the current folder first, where a job's secrets.py would hide Python's own.
    if sys.path[0] == os.getcwd():
        sys.path.append(sys.path.pop(0))
    main()
