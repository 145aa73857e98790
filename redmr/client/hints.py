"""The parts of the commands and calls that messages suggest. None holds a password."""

import os
import shutil
import sys

from redmr import settings
from redmr.errors import mask_url
from redmr.job.options import SessionOptions


def program() -> str:
    """How a printed command names redmr: by its path, if it was started from one that is not on the PATH."""
    started = sys.argv[0]
    return os.path.abspath(started) if os.path.basename(started) == "redmr" and not shutil.which("redmr") else "redmr"


def fleet_arguments(options: SessionOptions) -> dict[str, str]:
    """The options that name a fleet. A default is left out, unless an environment variable would replace it."""
    if not options.redis:
        return {}
    arguments = {"redis": mask_url(options.redis)}
    for name, value, default in (("queue", options.queue, settings.QUEUE), ("prefix", options.prefix, settings.PREFIX)):
        if value != default or os.environ.get(f"REDMR_{name.upper()}"):
            arguments[name] = value
    return arguments


def fleet_flags(options: SessionOptions) -> list[str]:
    return [word for name, value in fleet_arguments(options).items() for word in (f"--{name}", value)]
