"""One file of a job's output, in any format."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

from redmr import formats, store
from redmr.formats import pieces
from redmr.job.model import NamedOutput

_SUFFIXES = {compression: suffix for suffix, compression in formats.COMPRESSIONS.items()}


def outer_compression(format: Any, compression: str | None) -> str | None:
    """Parquet compresses inside the file."""
    return compression if compression in _SUFFIXES and format != "parquet" else None


def extension(output: NamedOutput) -> str:
    if formats.name_of(output.format) == "custom":
        own = str(output.format().extension).lstrip(".")
    else:
        own = formats.module(output.format).EXTENSION
    return f".{own}{_SUFFIXES.get(outer_compression(output.format, output.compression) or '', '')}"


class Counted(io.RawIOBase):
    """Counts what is written, and stays open if a codec or the user's writer closes it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.size = file, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, content: Any) -> int:
        view = memoryview(content).cast("B")
        self._file.write(view)
        self.size += len(view)
        return len(view)

    def close(self) -> None:
        pass


@contextmanager
def creating(url: str, compression: str | None) -> Iterator[tuple[BinaryIO, Counted]]:
    """A stream to write a part to, and what counts its bytes in the store."""
    with store.at(url).create(url, durable=True) as file:
        counted = Counted(file)
        with pieces.compressed(cast(BinaryIO, counted), compression, "wb") as stream:
            yield cast(BinaryIO, Counted(stream)), counted
