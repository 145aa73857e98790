"""From a job's inputs to its splits."""

import fnmatch
import os
from collections.abc import Iterator
from dataclasses import dataclass

from redmr import settings, store
from redmr.errors import JobError
from redmr.formats import lines, registry
from redmr.formats.compression import compression_of, expansion
from redmr.formats.pieces import Piece
from redmr.formats.streams import splits_at_bytes
from redmr.job.model import Input, Job
from redmr.planning import listing
from redmr.protocol.units import show_size
from redmr.store import File
from redmr.system.threads import ahead


@dataclass
class Split:
    pieces: list[Piece]
    hosts: tuple[str, ...] = ()


def list_pieces(number: int, input: Input, output: str) -> list[Piece]:
    """A piece for each whole file of one input."""
    url = str(input.path)
    _refuse_overlap(url, output)
    if not (files := listing.find(url)):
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


def _why_no_files(url: str) -> str:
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


def weight(piece: Piece) -> int:
    """About how many bytes of records the piece holds."""
    inside = registry.input_format(piece.format).compressed_inside
    return piece.size * (settings.COMPRESSION_RATIO if inside else expansion(piece.file.url))


def default_split_size(total: int, in_memory: bool) -> int:
    """Pairs in memory are often a short list of long jobs, so they are spread however small they are."""
    even = total // settings.MIN_SPLITS * 21 // 20  # with slack, or a file just over a multiple gets one more task
    return min(max(even, 1 if in_memory else settings.MIN_SPLIT), settings.MAX_SPLIT)


def make_splits(job: Job, pieces: list[Piece], size: int, notices: list[str]) -> list[Split]:
    """Cut large files, and pack consecutive small ones that prefer the same hosts."""
    if sum(piece.size for piece in pieces) // size > settings.MAX_SPLITS:
        raise JobError(f"a `split_size` of {size:,} bytes makes more than {settings.MAX_SPLITS:,} map tasks; raise it")
    splits: list[Split] = []
    room = 0
    patterns = {store.locate(pattern, job.folder): (pattern, hosts) for pattern, hosts in job.locality.items()}
    for piece in _cut(job, pieces, size, notices):
        hosts = _preferred_hosts(piece.file.url, patterns) if patterns else ()
        if not splits or piece.size > room or hosts != splits[-1].hosts:
            splits.append(Split([], hosts))
            room = size
        splits[-1].pieces.append(piece)
        room -= piece.size
    return splits


def _cut(job: Job, pieces: list[Piece], size: int, notices: list[str]) -> Iterator[Piece]:
    unsplittable: list[Piece] = []

    def cut(piece: Piece) -> list[Piece]:
        input = job.input[piece.input]
        format = registry.input_format(piece.format)
        if format.file_is_one_record:
            return [piece]
        if compression_of(piece.file.url) or not splits_at_bytes(input.encoding):
            unsplittable.append(piece)
            return [piece]
        if format.line_based:
            return lines.cut(piece, size)
        return format.cutter().cut(piece, input, size) if format.cutter else [piece]

    large = [piece for piece in pieces if piece.size > size]
    scanned = sum(registry.input_format(piece.format).cutter is not None for piece in large)
    parts = ahead(cut, large, min(scanned, 8))
    for piece in pieces:
        yield from next(parts) if piece.size > size else [piece]
    if unsplittable:
        largest = max(unsplittable, key=lambda piece: (piece.size, piece.file.url))
        why = compression_of(largest.file.url) or job.input[largest.input].encoding
        more = f", nor can {len(unsplittable) - 1:,} more" if len(unsplittable) > 1 else ""
        name = f"{store.shown(largest.file.url)} ({show_size(largest.size)} of {why})"
        notices.append(f"{name} cannot be split{more}: one task reads the whole of such a file")


def _preferred_hosts(url: str, patterns: dict[str, tuple[str, tuple[str, ...]]]) -> tuple[str, ...]:
    for located, (typed, hosts) in patterns.items():
        if store.contains(located, url) or any(
            fnmatch.fnmatchcase(url, form) for form in (located, f"*/{typed}", typed)
        ):
            return hosts
    return ()
