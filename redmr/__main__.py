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

        cli.main(obj=nursery)


if __name__ == "__main__":
    main()
