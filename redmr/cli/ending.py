"""What `run` and `wait` print, and how they exit, when a job has ended."""

import sys

import click

from redmr.cli.display import print_json, printable, summary
from redmr.client.explain import explain
from redmr.job.options import SessionOptions
from redmr.protocol.status import Status
from redmr.store.logs import LogReader


def report_ending(
    status: Status, as_json: bool, logs: LogReader, where: SessionOptions, interrupted: bool = False
) -> None:
    if as_json:
        print_json(status)
    if status.state == "succeeded":
        click.echo(summary(status, logs.skew_warnings(status)), err=True)
    else:
        click.echo(printable(explain(status, options=where)), err=True)
        sys.exit(130 if interrupted else 1)
