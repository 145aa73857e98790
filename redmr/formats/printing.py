"""One part of an output as text, for `redmr cat`."""

import shutil
from typing import BinaryIO

from redmr import formats
from redmr.errors import DataError
from redmr.formats import pieces
from redmr.job.model import NamedOutput


def print_part(url: str, size: int, format: str, target: BinaryIO, first: bool, unpickle: bool) -> None:
    """A table's header is printed only with its `first` part."""
    piece = pieces.whole(url, format)
    if piece.size != size:
        raise DataError(f"{url} has {piece.size:,} bytes, and had {size:,} when it was committed")
    if format == "pairs":
        from redmr.columns.convert import has_pickles

        writer = formats.module("tsv").Writer(target, NamedOutput())
        for block, _ in formats.module("pairs").blocks(piece):
            if not unpickle and (has_pickles(block.keys.type) or has_pickles(block.values.type)):
                raise DataError(f"{url} holds pickles, which can run code; if you trust it, add --unpickle")
            writer.add(block)
    elif format in ("csv", "parquet"):
        schema, tables = formats.module(format).read_tables(piece)
        formats.module("csv").write_tables(target, schema, tables, None, header=first)
    else:
        with pieces.opened(piece) as stream:
            shutil.copyfileobj(stream, target, 2**20)
