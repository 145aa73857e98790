"""A job file with the command line's --input, --output and --param laid over it."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from redmr import store
from redmr.errors import JobError
from redmr.job import Job, kinds


def load_job(file: str, inputs: Sequence[str], output: str | None, params: Sequence[str]) -> tuple[Job, str]:
    """The job, and the command that runs it again. Paths on the command line start from the current folder."""

    def edit(keys: dict[str, Any]) -> dict[str, Any]:
        if inputs:
            keys["input"] = _with_inputs(keys.get("input"), inputs)
        if output:
            keys["output"] = _with_path(keys.get("output"), output)
        given = keys["params"] = dict(keys.get("params") or {})
        for param in params:
            name, equals, text = param.partition("=")
            if not (name and equals):
                raise JobError(f"--param takes NAME=VALUE, not {param!r}")
            given[name] = _value(text, given.get(name))
        return keys

    words = [word for path in inputs for word in ("--input", path)] + (["--output", output] if output else [])
    words += [word for param in params for word in ("--param", param)]
    return Job.load(file, edit), shlex.join(["redmr", "run", file, *words])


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


def _value(text: str, default: Any) -> Any:
    """Text where the job file has text, and otherwise JSON if it reads as that."""
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        return kinds.FLAG.at("--param", text)
    try:
        return json.loads(text)
    except ValueError:
        return text
