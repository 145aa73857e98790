"""Opening a piece as a stream of bytes, through its codec and its encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, BinaryIO, cast

from redmr import store
from redmr.errors import DataError
from redmr.formats.compression import compression_of
from redmr.formats.pieces import Piece
from redmr.formats.protocols import InputOptions

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


@cache
def splits_at_bytes(encoding: str) -> bool:
    """Whether a line end or a quote can be found without decoding what comes before it."""
    return '\r\n,"'.encode(encoding) == b'\r\n,"' and not encoding.startswith(("iso2022", "utf-7", "hz"))


def block_encoding(options: InputOptions) -> str:
    """The encoding of what `opened` gives."""
    return options.encoding if splits_at_bytes(options.encoding) else "utf-8"


def compressed(file: BinaryIO, compression: str | None, mode: str) -> BinaryIO:
    """The file through its codec, if it has one. Closing a codec's stream leaves the file open."""
    if compression == "gzip":  # not fsspec's codec, which puts the time in the header, so bytes would not repeat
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
