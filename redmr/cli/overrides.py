"""A job file with the command line's --input, --output and --param laid over it."""

from collections.abc import Mapping, Sequence
from typing import Any

from redmr import store
from redmr.cli.params import with_params
from redmr.errors import JobError
from redmr.job.model import Job


def load_job(file: str, inputs: Sequence[str], output: str | None, params: Sequence[str]) -> Job:
    """Paths on the command line start from the current folder."""

    def edit(keys: dict[str, Any]) -> dict[str, Any]:
        if inputs:
            keys["input"] = _with_inputs(keys.get("input"), inputs)
        if output:
            keys["output"] = _with_path(keys.get("output"), output)
        return keys | {"params": with_params(keys.get("params") or {}, params)}

    return Job.load(file, edit)


def _with_path(given: Any, path: str) -> dict[str, Any]:
    return {**(given if isinstance(given, Mapping) else {}), "path": store.locate(path)}


def _with_inputs(given: Any, paths: Sequence[str]) -> list[dict[str, Any]]:
    """Each path keeps the format and mapper of the input that it stands in for."""
    given = given if isinstance(given, list) and given else [given]
    if len(given) == len(paths):
        return list(map(_with_path, given, paths))
    if any(_with_path(each, "") != _with_path(given[0], "") for each in given):
        raise JobError(f"the job has {len(given)} inputs with settings of their own, so give --input once for each")
    return [_with_path(given[0], path) for path in paths]
