"""Whether a run may continue another, and what it inherits."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import cloudpickle
import xxhash
from msgspec.structs import replace

from redmr import store
from redmr.errors import JobError
from redmr.job.declare import declared
from redmr.job.kinds import Command
from redmr.job.model import Job
from redmr.protocol.child import Bundle
from redmr.protocol.plan import CHECKPOINT_VERSION, Fingerprint, Plan, Run
from redmr.protocol.wire import Ended
from redmr.store import workspace
from redmr.store.workspace import Workspace

_NO_EFFECT_ON_OUTPUT = {"name", "max_attempts", "task_timeout", "skip_bad_records", "backups", "locality"}


def fingerprint(job: Job, bundle: Bundle, versions: dict[str, str]) -> Fingerprint:
    settings: dict[str, Any] = {"split_size": repr(job.split_size)}
    code: dict[str, str] = {}
    for name, value in _settings(job, ""):
        if callable(value):
            code[name] = xxhash.xxh3_64_hexdigest(cloudpickle.dumps(value))
            value = getattr(value, "__qualname__", type(value).__name__)
        settings[name] = _stable(value)
    side_files = set(bundle.side_files.values())
    for name, (content, _) in bundle.files.items():
        is_data = name in side_files and not name.endswith(".py") and not _is_script(job, name)
        (settings if is_data else code)[name] = xxhash.xxh3_64_hexdigest(content)
    return Fingerprint(settings, code, versions)


def _is_script(job: Job, name: str) -> bool:
    commands = [function for _, function in job.functions() if isinstance(function, Command)]
    return any(word.removeprefix("./") == name for command in commands for word in command.argv)


def _settings(holder: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for name in declared(holder).keys() - _NO_EFFECT_ON_OUTPUT - {"path"}:
        value = getattr(holder, name)
        if name in ("input", "steps"):
            for number, item in enumerate(value):
                yield from _settings(item, f"{name}[{number}]." if len(value) > 1 or name == "input" else "")
        elif name == "params":
            yield from ((f"params.{key}", item) for key, item in value.items())
        elif dataclasses.is_dataclass(value) and declared(value):
            yield from _settings(value, f"{name}.")
        else:
            yield prefix + name, value


def _stable(value: Any) -> str:
    """A digest that is the same in another process. A parameter may be a secret, so its text is not kept."""
    if isinstance(value, set | frozenset):
        value = sorted(map(_stable, value))
    elif isinstance(value, dict | list | tuple):
        value = [_stable(item) for item in (value.items() if isinstance(value, dict) else value)]
    elif not isinstance(value, str | int | float | None):
        value = cloudpickle.dumps(value)
    return xxhash.xxh3_64_hexdigest(ascii(value).encode())


def latest(runs: list[Run]) -> Plan | None:
    plans = [plan for run in runs if (plan := workspace.load_if_whole(Workspace(run).plan, Plan))]
    return max(plans, key=lambda plan: plan.created, default=None)


def is_same(old: Plan, new: Fingerprint) -> bool:
    return workspace.load_if_whole(Workspace(old.run).fingerprint, Fingerprint) == new


def compare(old: Plan, new: Fingerprint, accept_code_change: bool) -> bool:
    """Refuse a difference that matters. Returns whether the code is the same too."""
    if old.checkpoint_version > CHECKPOINT_VERSION:
        raise JobError(f"cannot resume: job {old.run.id} was started by a newer redmr")
    afresh = "run without --resume to start afresh"
    if not (before := workspace.load_if_whole(Workspace(old.run).fingerprint, Fingerprint)):
        raise JobError(f"cannot resume: the files of job {old.run.id} are damaged; {afresh}")
    if changes := _changes(before.input, new.input):
        raise JobError(f"cannot resume: the input has changed ({changes}); {afresh}")
    if changes := _changes(before.settings, new.settings):
        raise JobError(f"cannot resume: the job has changed ({changes}); {afresh}")
    if (changes := _changes(before.code, new.code)) and not accept_code_change:
        raise JobError(
            f"cannot resume: the code has changed ({changes}); "
            f"add --accept-code-change to keep what the old code finished, or {afresh}"
        )
    return not changes


def _changes(old: dict[str, Any], new: dict[str, Any]) -> str:
    names = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    said = [
        f"{store.shown(name)} {'is new' if name not in old else 'differs' if name in new else 'is gone'}"
        for name in names[:3]
    ]
    return ", ".join(said) + (f", and {len(names) - 3:,} more" if len(names) > 3 else "")


def inheritance(old: Plan, new: Plan, splits: list[str]) -> list[Ended]:
    """The old run's finished tasks that read what the new run's would, given the digests of its splits.

    A task whose output files are gone is left out. A lost shuffle file shows when it is read.
    """
    space = Workspace(old.run)
    saved = (workspace.load_if_whole(url, list[Ended]) for url in (space.checkpoint, space.inherited))
    wins = next(filter(None, saved), [])
    present = {file.url: file.size for file in store.at(space.root).walk(space.root)}
    order = {phase.name: number for number, phase in enumerate(old.phases)}
    digests = {f"map-0-{index}": digest for index, digest in enumerate(splits)} | {"sample-0-0": new.splits}
    if not old.splits and not (old.hosts or new.hosts):
        # Version 0.1 recorded no digests. With the same fingerprint, only `locality` could change its splits.
        old = replace(old, splits=new.splits)
        wins = [_with_split(win, digests.get(win.attempt.task, "")) for win in wins]

    def phase_of(win: Ended) -> int:
        return order[win.attempt.task.rpartition("-")[0]]

    if (old.splits, old.phases) != (new.splits, new.phases):
        # Any later task read all the splits, and so did the sample that decided a range partitioner's bounds.
        alike = old.phases[0].kind == "map" and _partitions(old) == _partitions(new)
        wins = [
            win for win in wins if alike and not phase_of(win) and win.report.split == digests.get(win.attempt.task)
        ]
    whole = [all(present.get(space.written(win, file)) == file.bytes for file in win.report.files) for win in wins]
    gap = min((phase_of(win) for win, is_whole in zip(wins, whole) if not is_whole), default=len(order))
    return [win for win, is_whole in zip(wins, whole) if is_whole and phase_of(win) <= gap]


def _partitions(plan: Plan) -> list[int]:
    return [phase.tasks for phase in plan.phases if phase.kind == "reduce"]


def _with_split(win: Ended, digest: str) -> Ended:
    return replace(win, outcome=replace(win.outcome, report=replace(win.report, split=digest)))
