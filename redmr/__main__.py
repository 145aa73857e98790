"""The start of the `redmr` command."""

import gc
import sys

from redmr.execute.nursery import Nursery


def main() -> None:
    with Nursery() as nursery:
        if sys.argv[1:2] in (["run"], ["submit"]):  # its imports and ours take about as long as each other
            nursery.start()
        gc.set_threshold(50_000)  # imports make many objects and little garbage
        from redmr import cli

        try:
            cli.main(obj=nursery)
        finally:
            gc.freeze()  # or Python searches every module for garbage as it exits


if __name__ == "__main__":
    main()
