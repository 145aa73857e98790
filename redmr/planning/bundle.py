"""Gathering a job's code and side files, to travel through the store."""

import copy
import io
import linecache
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle
import xxhash
from msgspec.structs import replace

from redmr import settings, store
from redmr.errors import JobError
from redmr.job.kinds import Command
from redmr.job.model import Job
from redmr.planning import listing, sources
from redmr.planning.script_state import ScriptState
from redmr.protocol.child import Bundle, Inspected
from redmr.protocol.units import show_size

Inspect = Callable[[Bundle], Inspected]  # imports a job's code in another process

_NO_FILE = "<dynamic-code>"


def build(job: Job, data_folders: set[str], inspect: Inspect, in_process: bool) -> tuple[Bundle, Inspected]:
    """The bundle, and what its inspection found. Most jobs are imported only once for this."""
    paths = dict(sources.below(job.folder, data_folders)) if job.file else sources.of_script(job, data_folders)
    side_files = _add_side_files(job, paths)
    pickled, held = _pickle(job)

    def gather(added_paths: list[str]) -> Bundle:
        imports = sources.Imports(job, paths, data_folders, added_paths)
        imports.follow(held)
        _check_size(paths | imports.shipped, len(pickled))
        files = {name: _read(url) for name, url in sorted((paths | imports.shipped).items())}
        digests = {path: xxhash.xxh3_64_hexdigest(_read(path)[0]) for path in imports.left_in_place}
        return Bundle(pickled, files, side_files, tuple(sorted(imports.names)), digests=digests, sources=_sources(held))

    bundle = gather([])
    state = ScriptState(job, held, paths, in_process)
    inspected = inspect(replace(bundle, state=state.pickled(), expected=state.digests))
    if inspected.differing:
        state.carry(_alike_in_any_import(job, replace(bundle, state=state.pickled()), inspected.differing, inspect))
        inspected = inspect(replace(bundle, state=state.pickled()))
    if inspected.added_paths:
        bundle = gather(inspected.added_paths)
    return replace(bundle, state=state.pickled(), digests=bundle.digests | state.carried_digests()), inspected


def _alike_in_any_import(job: Job, bundle: Bundle, digests: dict[str, str], inspect: Inspect) -> list[str]:
    """Import again, with no params. A global that comes out otherwise, such as a time, is each process's own."""
    bare = copy.copy(job)
    bare.params = {}
    bundle = replace(bundle, expected=dict.fromkeys(digests, ""))
    try:
        again = inspect(replace(bundle, job=_pickle(bare)[0]))
    except JobError:  # a module needs its params to be imported
        again = inspect(bundle)
    return [name for name, digest in digests.items() if again.differing.get(name) == digest]


def _sources(held: list[Any]) -> dict[str, str]:
    """A pickled function has only its bytecode. The compiler and tracebacks need its lines."""
    names = {value.co_filename for value in held if type(value) is CodeType}
    return {name: text for name in sorted(names) if (text := "".join(linecache.getlines(name)))}


def _read(url: str) -> tuple[bytes, bool]:
    return store.at(url).read(url), os.access(url, os.X_OK)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps each function's file name, by which its source is found. cloudpickle drops it since version 3.1.3."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not CodeType:
            return super().reducer_override(value)
        make, arguments = self.dispatch_table[CodeType](value)
        return make, tuple(value.co_filename if type(each) is str and each == _NO_FILE else each for each in arguments)


def _pickle(job: Job) -> tuple[bytes, list[Any]]:
    """The pickle, and every object in it."""
    pickler = _Pickler(stream := io.BytesIO())
    try:
        pickler.dump(job)
    except Exception as error:
        raise JobError(f"the job's functions and params must be picklable, to reach the workers: {error}") from None
    return stream.getvalue(), [value for _, value in pickler.memo.copy().values()]


def _add_side_files(job: Job, paths: dict[str, str]) -> dict[str, str]:
    side_files = {}
    for name in (*job.files, *_scripts(job)):
        url = store.locate(name, job.folder)
        if not (found := listing.find(url)):
            raise JobError(f"files: {store.shown(url)} matches no file")
        for file in found:
            root = str(job.folder) if store.contains(str(job.folder), file.url) else url.rpartition("/")[0]
            relative = file.url.removeprefix(f"{root}/").lstrip("/")
            if paths.setdefault(relative, file.url) != file.url:
                raise JobError(f"files: {paths[relative]} and {file.url} would both be shipped as {relative}")
            side_files[relative] = relative
            if file.url == url:
                side_files[str(Path(name))] = relative
    return {Path(path).name: path for path in side_files.values()} | side_files


def _check_size(paths: dict[str, str], pickled: int) -> None:
    sizes = {url: file.size for url in paths.values() if (file := store.at(url).stat(url))}
    sizes["the functions and params"] = pickled
    if sum(sizes.values()) > settings.MAX_BUNDLE:
        largest = max(sizes, key=sizes.__getitem__)
        raise JobError(
            f"the job's code and `files` come to {show_size(sum(sizes.values()))}, over the limit of "
            f"{show_size(settings.MAX_BUNDLE)}; the largest is {largest}. Make it an input, or read it from the store"
        )


def _scripts(job: Job) -> Iterator[str]:
    """The files in the job's folder that its commands name."""
    for _, function in job.functions():
        for word in function.argv if isinstance(function, Command) else ():
            if not os.path.isabs(word) and ".." not in word and os.path.isfile(job.folder / word):
                yield word
