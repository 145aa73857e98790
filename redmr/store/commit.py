"""The output commit. Any master of a run can repeat any step, at any time, and do no harm."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from redmr import store
from redmr.errors import JobError, JobFailed
from redmr.messages import Plan
from redmr.store import manifest, workspace
from redmr.store.manifest import Manifest
from redmr.store.workspace import Workspace
from redmr.threads import ahead


class Intent(Struct):
    """What a run is about to publish. It is written once, before anything moves, so all its masters agree."""

    manifest: Manifest
    sources: dict[str, str]  # by the name that each file gets; all relative to the output


def record_intent(space: Workspace, intent: Intent) -> Intent:
    """The intent that holds: this one, unless another master was first."""
    if store.at(space.home).swap(space.intent, msgspec.json.encode(intent), None, space.home):
        return intent
    return workspace.load(space.intent, Intent) or intent


def committed(space: Workspace) -> Manifest | None:
    found = manifest.read(space.run.output)
    return found if found and found.run == space.run.id else None


def commit(space: Workspace, intent: Intent, baseline: str | None, placed: set[str]) -> Manifest:
    """Move the winners' files into place, then swap the manifest if it is still the one seen at submit.

    `placed` remembers the moves from one try to the next: on S3 each is a copy.
    """
    output = space.run.output
    files = store.at(output)
    target = f"{output}/{manifest.NAME}"

    def place(name: str) -> bool:
        try:
            files.move(f"{output}/{intent.sources[name]}", f"{output}/{name}")
        except FileNotFoundError:
            return files.stat(f"{output}/{name}") is not None
        placed.add(name)
        return True

    problem = f"another run committed to {output} first"
    current = files.stat(target)
    if (current.version if current else None) == baseline:
        if not all(list(ahead(place, sorted(intent.sources.keys() - placed), files.concurrency))):
            problem = f"files of this run were deleted from {space.root} before it could publish them"
        elif files.swap(target, manifest.encode(intent.manifest), baseline, space.root):
            return intent.manifest
    if found := committed(space):
        return found
    # No master of this run can commit any more, so taking its parts back hollows out nothing.
    abandon(space)
    _remove_names(output, intent.manifest.names)
    raise JobFailed(problem)


def tidy(space: Workspace, done: Manifest) -> None:
    """After the commit: delete the files it replaced, what dead runs left, and its own work files."""
    _remove_names(space.run.output, done.replaces)
    if plan := workspace.load(space.plan, Plan):
        for run in plan.leftovers:
            abandon(Workspace(run))
    space.remove(keep_logs=True)


def abandon(space: Workspace) -> None:
    """Delete a dead run's work files, and any parts that it put in place and never committed."""
    intent = None
    with suppress(JobError):
        intent = workspace.load(space.intent, Intent)
    if intent and not committed(space):
        _remove_names(space.run.output, intent.manifest.names)
    space.remove()


def _remove_names(output: str, names: list[str]) -> None:
    store.at(output).remove([f"{output}/{name}" for name in names if ".." not in name.split("/")], output)
