"""A piece is the part of one file that belongs to a split."""

import bz2
import codecs
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, BinaryIO, cast

from msgspec import Struct

from redmr import store
from redmr.errors import DataError
from redmr.formats import compression_of
from redmr.job.model import Input
from redmr.store import File

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SPLITS_PER_PAGE = 500  # of the plan's list of splits; a worker reads the page that it needs


class Piece(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    input: int  # which of the job's inputs
    format: str
    file: File
    start: int = 0
    end: int | None = None  # None for the whole file
    first: int = 0  # the number of its first line or row, where the format needs one
    content: bytes | None = None  # a reader's pickled split, or a small file fetched ahead

    @property
    def size(self) -> int:
        return (self.file.size if self.end is None else self.end) - self.start


class StoredSplit(Struct, frozen=True, array_like=True, gc=False):
    pieces: list[Piece]
    digest: str  # of what it reads; a win counts for another run only if that run's split has the same


@dataclass(slots=True)
class Records:
    """Some records, as the arguments of as many calls to a mapper or a reducer."""

    keys: list[Any]
    values: list[Any]
    size: int = 0  # of the input that they came from
    unit: str = "byte"  # what the keys count, for messages
    originals: Sequence[Any] | None = None  # what to show of a record, if not its value
    problem: str | None = None  # why the one record here could not be read


@dataclass(slots=True)
class Batch:
    """Some records, as a batch mapper's table."""

    table: Any
    place: str
    size: int


@cache
def splits_at_bytes(encoding: str) -> bool:
    """Whether a line end or a quote can be found without decoding what comes before it."""
    return '\r\n,"'.encode(encoding) == b'\r\n,"' and not encoding.startswith(("iso2022", "utf-7", "hz"))


def block_encoding(source: Input) -> str:
    """The encoding of what `opened` gives."""
    return source.encoding if splits_at_bytes(source.encoding) else "utf-8"


def compressed(file: BinaryIO, compression: str | None, mode: str) -> BinaryIO:
    """The file through its codec. Closing the result leaves a compressed file's own stream open."""
    if compression == "gzip":  # with no name or time in its header, so that the bytes repeat
        return cast(BinaryIO, gzip.GzipFile("", mode, 4, file, mtime=0))
    codec: Any = {"bz2": bz2.BZ2File, "xz": lzma.LZMAFile, "zstd": zstd.ZstdFile}.get(compression or "")
    return cast(BinaryIO, codec(file, mode)) if codec else file


@contextmanager
def opened(piece: Piece, encoding: str = "utf-8") -> Iterator[BinaryIO]:
    """A piece's file, decompressed, and as UTF-8 if its own encoding cannot be split."""
    url, span = piece.file.url, range(piece.start, piece.start + piece.size)
    compression = compression_of(url) if piece.file.size else None
    with store.at(url).open(piece.file, span) if piece.content is None else io.BytesIO(piece.content) as raw:
        stream = compressed(raw, compression, "rb")
        try:
            yield stream if splits_at_bytes(encoding) else cast(BinaryIO, codecs.EncodedFile(stream, "utf-8", encoding))
        except UnicodeError as error:
            raise DataError(f"{url} is not {encoding} ({error}); set the input's `encoding:`") from None
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            if not compression or getattr(error, "errno", None):
                raise
            raise DataError(f"{url} is truncated, or is not {compression}: {error}") from None


def whole(url: str, format: str) -> Piece:
    if not (file := store.at(url).stat(url)):
        raise DataError(f"{url} is missing")
    return Piece(0, format, file)
