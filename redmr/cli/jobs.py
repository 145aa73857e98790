"""run, submit, wait and cancel."""

import gc
import os
import signal
import sys
from contextlib import ExitStack, nullcontext, redirect_stdout
from dataclasses import replace
from typing import Any

import click

from redmr.cli import options
from redmr.cli.display import Display, harmless, print_json, summary
from redmr.cli.overrides import load_job
from redmr.cli.pasting import run_command
from redmr.client import launch
from redmr.client.explain import explain
from redmr.client.launch import Options
from redmr.errors import JobFailed
from redmr.job.model import Job
from redmr.protocol.status import Status
from redmr.store.logs import Watcher
from redmr.worker.process.fork_server import ForkServer

_LOGS_IN_REPORT = 300
_pass_fork_server = click.make_pass_decorator(ForkServer, ensure=True)


@click.command()
@options.job
@click.option("--workers", type=click.IntRange(0), help="Local workers.  [default: one a CPU; none with --redis]")
@options.as_json
@click.option("--ui", is_flag=True, help="Serve the status page while the job runs.")
@click.option("--report", type=click.Path(dir_okay=False), help="Save the job's page as one HTML file.")
@click.option("--local", is_flag=True, help="Run in this one process, for debuggers and profilers.")
@click.option("--task", metavar="ID", help="Run this task alone, as with --local, and print its pairs.")
@click.option("--pdb", is_flag=True, help="Run as with --local, and debug an exception where it was raised.")
@_pass_fork_server
def run(
    fork_server: ForkServer,
    /,
    job_file: str,
    inputs: tuple[str, ...],
    output: str | None,
    params: tuple[str, ...],
    as_json: bool,
    ui: bool,
    report: str | None,
    local: bool,
    task: str | None,
    pdb: bool,
    **given: Any,
) -> None:
    """Run a job and wait for it. Ctrl-C cancels it, and leaves it ready for --resume.

    \b
    Example:
      redmr run job.yaml --input 'logs/*.gz' --param pattern=ERROR --overwrite
    """
    if (local := local or pdb or bool(task)) and (ui or report or given["workers"] or given["redis"]):
        raise click.UsageError("--local runs in this process alone, without --redis, --workers, --ui or --report")
    if report and not os.path.isdir(os.path.dirname(report) or "."):
        raise click.UsageError(f"--report: the folder of {report} does not exist")
    if local:
        fork_server.close()
        _fix_hash_seed()
    job, chosen = load_job(job_file, inputs, output, params), Options.of(**given)
    chosen = replace(chosen, command=run_command(job, inputs, output, params, chosen, local))
    for number in (signal.SIGINT, signal.SIGTERM):  # SIGINT too, since a script's background commands ignore it
        signal.signal(number, signal.default_int_handler)
    if local:
        _run_locally(job, chosen, task, pdb, as_json)
    else:
        _run(job, chosen, fork_server, as_json, ui, report)


def _run(job: Job, chosen: Options, fork_server: ForkServer, as_json: bool, ui: bool, report: str | None) -> None:
    interrupted = False
    with ExitStack() as stack:
        display = stack.enter_context(Display())
        watcher = Watcher(display.say, _LOGS_IN_REPORT if report or ui else 0)
        output = launch.choose_output(job, chosen)
        fleet, job_client = stack.enter_context(launch.running(job, output, chosen, watcher, fork_server))
        try:
            if chosen.redis:
                display.say(f"job {job_client.ledger.id}")
            if ui:
                from redmr.web.server import serving

                page = serving(fleet, path=f"/jobs/{job_client.ledger.id}", watcher=watcher)
                display.say(f"status page: {stack.enter_context(page)}")
            status = job_client.wait(launch.WaitingNotice(fleet, chosen, display.say), display.show)
        except KeyboardInterrupt:
            interrupted = True
            status = job_client.cancel()
        if report:
            from redmr.web.report import save_report

            save_report(report, fleet, status, watcher)
    gc.freeze()  # or Python searches every module for garbage as it exits; none of it here is the job's
    _conclude(status, as_json, watcher, interrupted)


def _conclude(status: Status, as_json: bool, watcher: Watcher, interrupted: bool = False) -> None:
    if as_json:
        print_json(status)
    if status.state == "succeeded":
        click.echo(summary(status, watcher.skew_warnings(status)), err=True)
    else:
        click.echo(harmless(explain(status)), err=True)
        sys.exit(130 if interrupted else 1)


def _fix_hash_seed() -> None:
    """Workers' children have a fixed seed, so a mapper that walks a set gives the same bytes here only with it."""
    started_by_python = os.path.basename(sys.argv[0]) in ("redmr", "__main__.py")
    if os.environ.get("PYTHONHASHSEED") != "0" and started_by_python and not sys.gettrace():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONHASHSEED": "0"})


def _run_locally(job: Job, chosen: Options, task: str | None, pdb: bool, as_json: bool) -> None:
    from redmr.formats.printing import pair_printer

    printer = pair_printer(sys.stdout.buffer)
    try:
        with redirect_stdout(sys.stderr) if task or as_json else nullcontext():
            if task:
                status = launch.run_task(job, chosen, task, (lambda block: None) if as_json else printer.add)
            else:
                status = launch.run_locally(job, launch.choose_output(job, chosen), chosen)
    except JobFailed as failure:
        if as_json:
            print_json(failure.status)
        if pdb and failure.__cause__:
            import pdb as debugger

            click.echo(harmless(failure), err=True)
            debugger.post_mortem(failure.__cause__.__traceback__)
            sys.exit(1)
        raise
    if not task:
        _conclude(status, as_json, Watcher())
    elif as_json:
        print_json(status)


@click.command()
@options.job
@_pass_fork_server
def submit(
    fork_server: ForkServer,
    /,
    job_file: str,
    inputs: tuple[str, ...],
    output: str | None,
    params: tuple[str, ...],
    **given: Any,
) -> None:
    """Hand a job to a fleet, print its id and return.

    \b
    Example:
      redmr wait "$(redmr submit job.yaml --redis redis://queue:6379)"
    """
    job, chosen = load_job(job_file, inputs, output, params), Options.of(**given)
    chosen = replace(chosen, command=run_command(job, inputs, output, params, chosen))
    click.echo(launch.submitted(job, launch.choose_output(job, chosen), chosen, Display().say, fork_server).ledger.id)


@click.command()
@click.argument("job_id", metavar="ID")
@options.as_json
@options.redis
def wait(job_id: str, as_json: bool, **given: Any) -> None:
    """Wait for a submitted job, with progress. Ctrl-C ends only the waiting.

    \b
    Example:
      redmr wait 6b38a1f04c9e21 --json
    """
    from redmr.client.job_client import JobClient

    chosen = Options.of(**given)
    fleet = chosen.fleet()
    ledger = fleet.find(job_id)
    with Display() as display:
        notice = launch.WaitingNotice(replace(fleet, queue=ledger.queue), chosen, display.say)
        status = JobClient(ledger).wait(notice, display.show)
    watcher = Watcher()
    watcher.closing(status)
    _conclude(status, as_json, watcher)


@click.command()
@click.argument("job_id", metavar="ID")
@options.redis
def cancel(job_id: str, **given: Any) -> None:
    """Stop a job, and leave it ready for --resume.

    \b
    Example:
      redmr cancel 6b38a1f04c9e21
    """
    from redmr.client.job_client import JobClient

    status = JobClient(Options.of(**given).fleet().find(job_id)).cancel()
    click.echo(explain(status) if status.state == "cancelled" else f"job {job_id} had already {status.state}", err=True)
