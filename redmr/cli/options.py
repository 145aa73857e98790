"""The options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from redmr.cli.pasting import restore_params, restore_redis
from redmr.protocol.units import parse_time

F = TypeVar("F", bound=Callable[..., Any])


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def seconds(text: str | float) -> float:
    return 0.0 if text in ("0", "0s", 0) else parse_time(text)


redis = together(
    click.option("--redis", metavar="URL", callback=restore_redis, help="The fleet's Redis.  [env: REDMR_REDIS_URL]"),
    click.option("--queue", metavar="NAME", help="The fleet's RQ queue.  [env: REDMR_QUEUE; default: redmr]"),
    click.option("--prefix", metavar="TEXT", help="What redmr's keys start with.  [env: REDMR_PREFIX; default: redmr]"),
)
store = click.option(
    "--store", metavar="URL", help="Where intermediate files go.  [env: REDMR_STORE; default: under the output]"
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the job's status as one JSON object.")
job = together(
    click.argument("job_file", metavar="JOB", type=click.Path(), default="job.yaml"),
    click.option("--input", "inputs", multiple=True, type=click.Path(), help="Read this instead; may be repeated."),
    click.option("--output", type=click.Path(), help="Write here instead."),
    click.option(
        "--param",
        "params",
        multiple=True,
        metavar="NAME=VALUE",
        callback=restore_params,
        help="Set one of the job's params.",
    ),
    click.option("--overwrite", is_flag=True, help="Replace the result that the output holds."),
    click.option("--resume", is_flag=True, help="Continue the output's unfinished job."),
    click.option("--accept-code-change", is_flag=True, help="With --resume: go on, though the code has changed."),
    redis,
    store,
)
