"""A job's code, unpacked and imported in this process."""

import dataclasses
import importlib
import inspect
import os
import pickle
import shutil
import sys
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

from redmr import formats, task
from redmr.errors import DataError
from redmr.execute import faults
from redmr.execute.wire import Bundle, Inspected
from redmr.job import Command, Job
from redmr.job.kinds import is_reference
from redmr.jobfile import suggestion

T = TypeVar("T")

_ARGUMENTS = {"mapper": "key, value", "combiner": "key, values", "reducer": "key, values"}
_ARGUMENTS |= {"partitioner": "key, reducers", "batch_mapper": "table", "batch_reducer": "table"}


class Program:
    """`job` has objects in place of every `module:name`. The process works in the unpacked folder from now on."""

    def __init__(self, bundle: Bundle, folder: str, import_from: str | None = None) -> None:
        self.scratch = folder
        self.folder = os.path.join(folder, "job")
        os.makedirs(self.folder, exist_ok=True)
        for name, (content, executable) in bundle.files.items():
            path = Path(self.folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o700 if executable else 0o600)
        self.side_files = {name: os.path.join(self.folder, path) for name, path in bundle.side_files.items()}
        os.chdir(self.folder)
        sys.path.insert(0, import_from or self.folder)
        faults.hidden_prefixes.add(f"{import_from or self.folder}/")
        self.job: Job = pickle.loads(bundle.job)
        job = self.job
        # A module may read its parameters and side files as it is imported.
        with task.bound(task.Context(side_files=self.side_files), params=job.params):
            job.input, job.steps = tuple(map(self._resolved, job.input)), tuple(map(self._resolved, job.steps))
            job.output = self._resolved(job.output)
            job.outputs = {name: self._resolved(output) for name, output in job.outputs.items()}

    def _resolved(self, holder: T) -> T:
        values = {name: getattr(holder, name, None) for name in ("format", *_ARGUMENTS)}
        imported = {name: self._import(name, str(value)) for name, value in values.items() if is_reference(value)}
        return dataclasses.replace(holder, **imported)  # type: ignore[type-var]

    def _import(self, key: str, reference: str) -> Any:
        module_name, _, name = reference.partition(":")
        top = module_name.partition(".")[0]
        own = any(os.path.exists(os.path.join(self.folder, path)) for path in (f"{top}.py", f"{top}/__init__.py"))
        if own and top in sys.modules and not str(getattr(sys.modules[top], "__file__", "")).startswith(sys.path[0]):
            raise DataError(f"{key}: `{top}` is the name of one of Python's own modules; rename your {top}.py")
        try:
            module = importlib.import_module(module_name)
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and error.name in (top, module_name):
                sources = [path.stem for path in Path(self.folder).glob("*.py")]
                hint = f"; {suggestion(top, sources)}" if sources else ""
                raise DataError(f"{key}: no module `{module_name}` is beside the job or installed{hint}") from None
            error.add_note(f"while importing the {key} {reference}")
            raise
        try:
            return reduce(getattr, name.split("."), module)
        except AttributeError:
            choices = [each for each, value in vars(module).items() if callable(value) and each[0] != "_"]
            hint = f"; {suggestion(name, choices)}" if choices else ""
            raise DataError(f"{key}: `{module_name}` has no `{name}`{hint}") from None

    def inspect(self) -> Inspected:
        """Find what would fail every task, and list the readers' splits."""
        job = self.job
        for key, function in job.functions():
            _check_function(key, function)
        for output in (job.output, *job.outputs.values()):
            if output.schema:
                importlib.import_module("redmr.formats.tabular").parse_schema(output.schema)
            if callable(output.format) and not all(hasattr(output.format(), name) for name in ("write", "extension")):
                raise DataError("format: a writer needs a method write(pairs, file) and an `extension`")
        splits = {}
        for number, source in enumerate(job.input):
            if callable(source.format):
                if not all(hasattr(source.format, name) for name in ("splits", "read")):
                    raise DataError("format: a reader needs the methods splits() and read(split)")
                with task.bound(task.Context(side_files=self.side_files), params=job.params):
                    splits[number] = formats.module("custom").list_splits(source.format, source.path)
        return Inspected(None, splits)


def _check_function(key: str, function: Any) -> None:
    if isinstance(function, Command):
        if not shutil.which(program := function.argv[0]):
            hint = "chmod +x it, and write it as ./name" if os.path.isfile(program) else "it is not on the PATH"
            raise DataError(f"{key}: cannot run `{program}`: {hint}")
    elif not callable(function):
        raise DataError(f"{key}: {function!r} is not a function")
    elif inspect.isfunction(function) and key in _ARGUMENTS:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise DataError(f"{key}: `{function.__name__}` is async; it must be a plain function")
        try:
            inspect.signature(function, follow_wrapped=False).bind(*_ARGUMENTS[key].split(","))
        except TypeError:
            hint = f"; a function of one table is a batch_{key}" if key in ("mapper", "reducer") else ""
            takes = f"{function.__name__}{inspect.signature(function)}"
            raise DataError(f"{key}: `{takes}` must take ({_ARGUMENTS[key]}){hint}") from None
