"""The command that says how a job would run."""

from collections.abc import Iterator

import click

from redmr.cli import options
from redmr.cli.display import Display, printable
from redmr.cli.graph import draw
from redmr.cli.overrides import load_job
from redmr.client.runner import Runner
from redmr.job.model import Job
from redmr.job.options import SessionOptions
from redmr.protocol.child import Forecast
from redmr.protocol.plan import Plan


@click.command()
@options.job_file
def explain(job_file: str, inputs: tuple[str, ...], output: str | None, params: tuple[str, ...]) -> None:
    """Show a job's steps, their tasks and how each function will run. It runs no task.

    \b
    Example:
      redmr explain job.yaml
    """
    with Runner(SessionOptions(), Display().say, one_job=True) as runner:
        job = load_job(job_file, inputs, output, params)
        plan, forecasts = runner.forecast(job)
    click.echo(printable("\n".join([*draw(job), *_steps(job, plan, forecasts)])))


def _steps(job: Job, plan: Plan, forecasts: list[Forecast]) -> Iterator[str]:
    for node in job.nodes:
        yield f"\n{node.name or f'step {node.number}'}"
        tasks = [f"{stage.tasks:,} {stage.id.kind}" for stage in plan.stages if stage.id.step == node.number]
        yield f"  {'tasks':<10}{', '.join(tasks) or 'those of the step before'}"
        for each in forecasts:
            if each.step == node.number:
                way = "in columns, where the data allows" if each.way == "columns" else each.way
                yield f"  {each.role:<10}{each.name} runs {way}" + (f"; {each.obstacle}" if each.obstacle else "")
                if each.fields:
                    yield f"  {'':<10}it reads only {', '.join(each.fields)}"
