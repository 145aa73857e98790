"""From one of a job's inputs to its files, with their format. An input that cannot be read is refused here."""

import fnmatch
import os
from collections.abc import Iterator
from functools import partial

from redmr import settings, store
from redmr.errors import JobError
from redmr.formats import registry
from redmr.formats.pieces import Piece
from redmr.job.model import Input
from redmr.planning import listing
from redmr.protocol.plan import Run
from redmr.protocol.units import show_size
from redmr.store import File
from redmr.store.workspace import WORK, Workspace


def list_pieces(number: int, input: Input, output: str) -> list[Piece]:
    """A piece for each whole file of one input."""
    url = str(input.path)
    _refuse_overlap(url, output)
    if not (files := listing.find(url, partial(_refuse_uncommitted, url, output))):
        raise JobError(f"the input {store.shown(url)} matches no file{_why_no_files(url)}")
    if store.is_local(url):
        links = {file.url for file in files if os.path.islink(file.url)}
        for path in links | {file.url.rpartition("/")[0] + "/." for file in files}:
            _refuse_overlap(path, output, folder_holds_output=False)
        if broken := [link for link in links if not os.path.exists(link)]:
            raise JobError(f"the input {store.shown(min(broken))} is a link to nothing")
    else:
        for file in files:
            _refuse_overlap(file.url, output)
    format = registry.input_format(input.format) if input.format else _format_of(files)
    if (input.delimiter or input.skip_rows) and not format.takes_delimiter:
        other = next(name for name, each in registry.INPUTS.items() if each.takes_delimiter)
        raise JobError(
            f"{store.shown(url)} is read as {format.name}, so add `format: {other}` for `delimiter` or `skip_rows`"
        )
    if format.file_is_one_record and (largest := max(files, key=lambda file: file.size)).size > settings.MAX_RECORD:
        raise JobError(f"{largest.url} is over {show_size(settings.MAX_RECORD)}, the limit for one record")
    return [Piece(number, format.name, file) for file in files]


def _refuse_uncommitted(url: str, output: str, folder: str) -> None:
    """The input would silently lack the files of an output that has no result yet."""
    if folder != output and any(listing.would_read(url, part) for part in _future_parts(folder)):
        name = store.shown(folder)
        raise JobError(
            f"the input {store.shown(url)} takes in {name}, an output with nothing committed: its job failed or is "
            f"under way. Wait for that job or finish it with --resume, delete {name}, or name the other inputs"
        )


def _future_parts(folder: str) -> Iterator[str]:
    """Names such as the folder's parts will have."""
    yield f"{folder}/part"
    for run_id in store.at(folder).children(f"{folder}/{WORK}"):
        if plan := Workspace(Run(id=run_id, name=run_id, output=folder)).plan_if_whole():
            extension = getattr(registry.OUTPUTS.get(plan.format), "extension", None)
            for compression in ("", ".gz", ".bz2", ".xz", ".zst"):
                yield f"{folder}/{plan.prefix}-00000-{run_id}.{extension}{compression}"


def _why_no_files(url: str) -> str:
    folder, _, pattern = url.rpartition("/")
    hidden = fnmatch.filter(store.at(url).children(folder or "/"), pattern)
    if hidden and all(name.startswith(("_", ".")) and name != pattern for name in hidden):
        return f": a wildcard passes over a name with a leading _ or ., such as {min(hidden)}; spell that out"
    if names := store.at(url).children(url):
        return f": it holds only {', '.join(sorted(names)[:3])}, and nothing committed or without a leading _ or ."
    return ": a result with no `output` is deleted once no variable holds it" if "/redmr-result-" in url else ""


def _refuse_overlap(url: str, output: str, folder_holds_output: bool = True) -> None:
    real, real_output = (os.path.realpath(path) if store.is_local(path) else path for path in (url, output))
    if store.contains(real_output, real) or (folder_holds_output and store.contains(real, real_output)):
        raise JobError(f"the output {store.shown(output)} overlaps the input {store.shown(url)}; choose another folder")


def _format_of(files: list[File]) -> registry.InputFormat:
    examples = {registry.input_format_of(file.url).name: store.shown(file.url) for file in files}
    if len(examples) > 1:
        kinds = " and ".join(f"{name} ({example})" for name, example in examples.items())
        raise JobError(f"one input has {kinds} files; give it a `format`, or a glob that matches one kind")
    [(name, example)] = examples.items()
    if registry.INPUTS[name].may_hold_pickles:
        raise JobError(f"{example} can hold pickles, which run code; if you trust it, say `format: {name}`")
    return registry.INPUTS[name]
