"""Gathering a job's code and side files, to travel through the store."""

import importlib.machinery
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from redmr import settings, store
from redmr.errors import JobError
from redmr.job.kinds import Command
from redmr.job.model import Job
from redmr.planning import listing
from redmr.protocol.child import Bundle
from redmr.protocol.units import show_size

_NOT_SOURCES = {"__pycache__", "node_modules", "site-packages", "_redmr", "_files"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}


def build(job: Job, data_folders: set[str]) -> Bundle:
    paths = dict(_sources(job.folder, data_folders)) if job.file else _modules(job, data_folders)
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
    side_files = {Path(path).name: path for path in side_files.values()} | side_files
    try:
        pickled = cloudpickle.dumps(job)
    except Exception as error:
        raise JobError(f"the job's functions and params must be picklable, to reach the workers: {error}") from None
    _check_size(paths, len(pickled))
    files = {name: (store.at(url).read(url), os.access(url, os.X_OK)) for name, url in sorted(paths.items())}
    return Bundle(pickled, files, side_files)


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


def _sources(folder: Path, data_folders: set[str], root: Path | None = None) -> Iterator[tuple[str, str]]:
    for parent, folders, files in os.walk(folder):
        if parent != str(folder) and _ENVIRONMENT_MARKS.intersection(folders + files):
            folders.clear()
            continue
        folders[:] = [
            name
            for name in folders
            if name.isidentifier() and name not in _NOT_SOURCES and os.path.join(parent, name) not in data_folders
        ]
        for name in files:
            if name.endswith(".py") and not name.startswith(".") and os.path.isfile(path := os.path.join(parent, name)):
                yield os.path.relpath(path, root or folder), path


def _modules(job: Job, data_folders: set[str]) -> dict[str, str]:
    """For a job made in Python: the user's own imported modules, and the folders of any that it names."""
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    library = tuple(f"{form(path)}/" for path in installed for form in (os.path.abspath, os.path.realpath))

    def is_own(path: object) -> bool:
        return isinstance(path, str) and not path.startswith(library) and "-packages/" not in path

    paths: dict[str, str] = {}
    compiled = {"redmr", "__main__", "__mp_main__"}  # a package with compiled parts must be installed on the workers
    for name, module in list(sys.modules.items()):
        path: Any = getattr(module, "__dict__", {}).get("__file__")
        if is_own(path) and name.partition(".")[0] not in compiled and os.path.isfile(path):
            stem = name.replace(".", "/")
            if not path.endswith(".py"):
                compiled.add(name.partition(".")[0])
            elif path.endswith("/__init__.py"):
                package = Path(path).parent
                paths |= {f"{stem}/{relative}": source for relative, source in _sources(package, data_folders)}
            else:
                paths[f"{stem}.py"] = path
    for _, function in job.functions():
        if isinstance(function, str):
            top = function.partition(":")[0].partition(".")[0]
            spec = importlib.machinery.PathFinder.find_spec(top, [str(job.folder), *sys.path])
            place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
            if place and is_own(place):
                paths |= _sources(Path(place).parent, data_folders)
    return {name: path for name, path in paths.items() if name.partition("/")[0].removesuffix(".py") not in compiled}
