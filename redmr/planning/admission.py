"""Whether a run may have the output that it asks for."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from redmr import store
from redmr.errors import JobError
from redmr.job.options import StartOptions
from redmr.output import contents
from redmr.output.contents import Liveness, OutputState
from redmr.output.manifest import Manifest
from redmr.planning import listing
from redmr.protocol.plan import Plan, Run
from redmr.store.workspace import Workspace, new_run_id


@dataclass(frozen=True)
class Request(StartOptions):
    """How a job is to be started, with its output and store as absolute paths or URLs."""

    output: str
    store: str | None = None
    in_redis: Liveness | None = None  # given when the job is for a fleet
    in_process: bool = False  # its tasks run in the submitting process


def _replaces(plan: Plan, result: Manifest) -> bool:
    return plan.baseline == result.run or not set(plan.replaces).isdisjoint(result.names)


def refuse_store_in_input(scratch: str, inputs: Iterable[str]) -> None:
    """A job's logs stay in its store, where the next run would read them as data."""

    def real(url: str) -> str:
        return os.path.realpath(url) if store.is_local(url) else url

    log = Workspace(Run(id=new_run_id(), output="", store=real(scratch))).log("map-0-0.1.0")
    for url in inputs:
        if listing.would_read(real(url), log):
            raise JobError(
                f"the store {store.shown(scratch)} is inside the input {store.shown(url)}; "
                "choose a --store elsewhere, or one whose name starts with _"
            )


def refuse_occupied(request: Request, found: OutputState, old: Plan | None, rejoining: bool) -> None:
    """`old` is the run to resume, and `rejoining` says that Redis still has it as unfinished."""
    output = store.shown(request.output)
    if request.store and store.contains(request.output, request.store):
        raise JobError(f"the store {store.shown(request.store)} is inside the output; leave --store out instead")
    if found.foreign:
        names = ", ".join(found.foreign[:3]) + (", …" if len(found.foreign) > 3 else "")
        raise JobError(f"the output {output} holds files that redmr did not write ({names}); choose another folder")
    # The run that is resumed was allowed to replace what it lists.
    if found.manifest and not (request.overwrite or (old and _replaces(old, found.manifest))):
        option = "--overwrite" if request.command else "overwrite=True"
        raise JobError(f"the output {output} already holds a result; add {option} to replace it")
    for run in found.runs:
        if not (rejoining and old and run.id == old.run.id) and contents.is_live(Workspace(run), request.in_redis):
            raise JobError(f"the output {output} belongs to job {run.id}, which is still running")
        if not (request.in_redis or request.resume) and contents.may_be_queued(Workspace(run)):
            raise JobError(
                f"the output {output} belongs to job {run.id}, which may be waiting for its fleet's workers; "
                "give --redis or, if that Redis is gone, --resume"
            )
