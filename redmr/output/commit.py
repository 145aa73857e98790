"""The output commit. Any process can be paused or killed at any step, and any master of a run can repeat any step.

A run needs its permit to commit. A master first stakes its claim, as a folder beside the output or an entry in the
record, and then looks for the permit. To fence a run is to delete its permit and then cancel its claim: so either the
master sees no permit, or its claim is seen. tests.output.commit_model.py checks every interleaving.
"""

from contextlib import suppress

from redmr import store
from redmr.errors import JobFailed
from redmr.output import contents, exchange, in_place, manifest
from redmr.output.manifest import Manifest, PendingCommit
from redmr.output.placing import remove_names
from redmr.store import drafts
from redmr.store.workspace import WORK, Workspace

FENCED = "its work files were deleted, or another run or `redmr clean` took it for dead"


def committed(space: Workspace) -> Manifest | None:
    found = manifest.read(space.run.output)
    return found if found and found.run == space.run.id else None


def current_run(output: str) -> str | None:
    found = manifest.read(output)
    return found.run if found else None


def commit(space: Workspace, pending: PendingCommit, baseline: str | None, placed: set[str]) -> Manifest:
    """Publish, if the output still holds the result of the run `baseline`.

    After JobFailed, fence the run and ask `committed`: another of its masters may have got through.
    """
    output = space.run.output

    def may_commit() -> bool:
        return current_run(output) == baseline and space.has_permit()

    def try_once() -> bool:
        if store.is_local(output):
            with suppress(exchange.CannotExchange):
                return exchange.publish(space, pending, may_commit)
        return in_place.publish(space, pending, may_commit, placed)

    while may_commit():
        try:
            if try_once():
                return pending.manifest
        except JobFailed:
            if may_commit():  # or its files are gone because it was fenced
                raise
    raise JobFailed(FENCED if current_run(output) == baseline else f"another run committed to {output} first")


def fence(output: str, spaces: list[Workspace]) -> None:
    """After this, each of the runs has committed or never will, and only then may its files be deleted."""
    store.at(output).remove([space.permit for space in spaces])
    exchange.cancel(output)
    in_place.settle(output)


def tidy(space: Workspace) -> None:
    """After a run's commit: delete the files it replaced, what the runs that it fenced left, and its own work files."""
    fence(space.run.output, [space])
    if plan := space.plan_if_whole():
        for run in plan.leftovers:
            Workspace(run).remove()
    space.remove(keep_logs=True)


def clear(output: str, spaces: list[Workspace]) -> None:
    """Fence these runs, and delete all that they left but a committed result."""
    fence(output, spaces)
    strays = {name for space in spaces for name in contents.placed_by_release(space)}
    done = manifest.read(output)
    remove_names(output, strays.union(done.replaces).difference(done.names) if done else strays)
    for space in spaces:
        space.remove()
    drafts.cancel(store.at(output), f"{output}/{WORK}")
