"""The commands that help with writing a job: init and schema."""

import json
import os
import shlex
import shutil
from pathlib import Path

import click

from redmr.errors import JobError
from redmr.job.model import Job


@click.command()
@click.argument("folder", type=click.Path(file_okay=False), default=".")
def init(folder: str) -> None:
    """Write a small working job to start from.

    \b
    Example:
      redmr init demo
    """
    starter = Path(__file__).parent / "starter"
    names = [path.relative_to(starter) for path in starter.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    if taken := sorted(str(Path(folder, name)) for name in names if os.path.lexists(Path(folder, name))):
        raise JobError(f"{taken[0]} exists; choose another folder")
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(starter / name, Path(folder, name))
    job, output = (shlex.quote(str(Path(folder, name))) for name in ("job.yaml", "out"))
    click.echo(f"Wrote a word count. Try it:\n  redmr run {job}\n  redmr cat {output}", err=True)


@click.command()
def schema() -> None:
    """Print the JSON Schema of job.yaml, for editors.

    \b
    Example:
      redmr schema > job.schema.json
    """
    click.echo(json.dumps(Job.json_schema(), indent=1))
