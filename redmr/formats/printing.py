"""An output as text, for `redmr cat` and `redmr run --task`."""

import shutil
from typing import BinaryIO

from redmr.errors import DataError
from redmr.formats import pieces, streams
from redmr.formats.protocols import PartWriter
from redmr.formats.registry import OutputFormat


def print_part(url: str, size: int, format: OutputFormat, target: BinaryIO, first: bool, unpickle: bool) -> None:
    """`size` is what the manifest lists. A table's header is printed only with its `first` part."""
    part = pieces.whole(url, format.name)
    if part.size != size:
        raise DataError(f"{url} has {part.size:,} bytes, and had {size:,} when it was committed")
    if format.printer:
        format.printer().print_part(part, target, first, unpickle)
    else:
        with streams.opened(part) as stream:
            shutil.copyfileobj(stream, target, 2**20)


def pair_printer(target: BinaryIO) -> PartWriter:
    """Prints each pair on a line."""
    from redmr.formats import text, tsv

    return text.LineWriter(target, tsv.line_cells)
