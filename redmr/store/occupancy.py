"""What is in an output folder before a run starts, and whose it is."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from redmr import settings, store
from redmr.errors import JobError
from redmr.messages import Plan, Run
from redmr.store import manifest, workspace
from redmr.store.commit import Intent
from redmr.store.manifest import Manifest
from redmr.store.workspace import WORK, Workspace

# Whether Redis has a run as unfinished, or None if it does not know the run.
Liveness = Callable[[str], bool | None]


@dataclass(frozen=True)
class Occupancy:
    manifest: Manifest | None
    version: str | None  # of _SUCCESS
    ours: list[str]  # results, committed or not
    foreign: list[str]
    runs: list[Run]  # that have work files here


def inspect(output: str) -> Occupancy:
    files = store.at(output)
    if files.stat(output):
        raise JobError(f"the output {store.shown(output)} is a file; give a folder")
    listed = {file.url[len(output) + 1 :]: file for file in files.walk(output)}
    runs = [describe(output, run_id) for run_id in workspace.run_ids(output)]
    known: set[str] = set()
    for run in runs:
        with suppress(JobError):
            if intent := workspace.load(Workspace(run).intent, Intent):
                known.update(intent.manifest.names)
    # Read last: a run that commits meanwhile has then been seen in its intent or is seen here.
    found = manifest.read(output)
    if found:
        known.update(found.names, found.replaces)
    version = listed.pop(manifest.NAME).version if found and manifest.NAME in listed else None
    names = sorted(name for name in listed if not name.startswith(f"{WORK}/"))
    # File managers and git leave hidden files everywhere. They are never deleted.
    foreign = [name for name in names if name not in known and not name.rpartition("/")[2].startswith(".")]
    return Occupancy(found, version, [name for name in names if name in known], foreign, runs)


def describe(output: str, run_id: str) -> Run:
    bare = Run(run_id, run_id, output)
    with suppress(JobError):
        if plan := workspace.load(Workspace(bare).plan, Plan):
            return Run(run_id, plan.run.name, output, plan.run.store)
    return bare


def touch(space: Workspace) -> None:
    store.at(space.live).write(space.live, str(time.time()).encode())


def may_be_queued(space: Workspace) -> bool:
    """A fleet's job has nobody to touch its mark while it waits for workers, so only its Redis can tell."""
    plan = workspace.load(space.plan, Plan)
    return bool(plan and plan.on_fleet and store.at(space.live).stat(space.live))


def is_live(space: Workspace, in_redis: Liveness | None = None) -> bool:
    """Whether a run goes on. If only the store can tell, this waits until its mark is touched or goes stale."""
    if in_redis and (answer := in_redis(space.run.id)) is not None:
        return answer
    files = store.at(space.live)
    if not (first := files.stat(space.live)):
        return False
    age = max(time.time() - first.modified, 0) if first.modified else 0
    deadline = time.monotonic() + settings.STALE_AFTER - age
    while time.monotonic() < deadline:
        time.sleep(0.1)
        if (now := files.stat(space.live)) != first:
            return now is not None
    return False
