"""What every kind of store offers. Names are taken literally, never as patterns."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO, Protocol

from msgspec import Struct

from redmr.errors import DataError


class File(Struct, frozen=True, array_like=True, gc=False):
    url: str
    size: int
    version: str  # changes whenever the content does
    modified: float = 0.0


class Store(Protocol):
    """A missing file raises FileNotFoundError; other faults raise Unreachable, StoreError or, on disk, OSError."""

    concurrency: int  # how many requests are worth having under way

    def stat(self, url: str) -> File | None:
        """None for a folder, or for nothing."""

    def children(self, url: str) -> list[str]:
        """The names in a folder."""

    def walk(self, url: str) -> Iterator[File]:
        """Every file below a folder."""

    def read(self, url: str, start: int = 0, end: int | None = None) -> bytes: ...

    def open(self, file: File, span: range | None = None) -> AbstractContextManager[BinaryIO]:
        """Read the version that was listed, or fail. Little outside `span` will be wanted."""

    def create(self, url: str, durable: bool = False) -> AbstractContextManager[BinaryIO]:
        """Write a new file. A failure can leave part of it."""

    def write(self, url: str, content: bytes, durable: bool = False) -> None:
        """Write or replace a small file, all at once."""

    def read_versioned(self, url: str) -> tuple[bytes, str]:
        """A small file's content, and the version that `swap` takes for it."""

    def swap(self, url: str, content: bytes, expected: str | None, folder: str) -> str | None:
        """Write a file only if its version is still `expected`, or with None only if it does not exist.

        Returns the new version, or None if nothing was written. Rivals must name the same `folder` for drafts.
        """

    def move(self, source: str, target: str) -> None:
        """Put a file in its place, all at once. The source may remain."""

    def remove(self, urls: Iterable[str], prune_below: str | None = None) -> None:
        """Delete files, if they exist, and the folders that this empties below `prune_below`."""

    def remove_tree(self, url: str, prune_below: str | None = None) -> None: ...


def changed(file: File) -> DataError:
    return DataError(f"{file.url} changed while the job was running; run it again once the input is at rest")


def is_local(url: str) -> bool:
    return "://" not in url


def locate(path: str, folder: str | os.PathLike[str] = ".") -> str:
    """A path as typed, as an absolute path or a URL with no final slash."""
    path = path.removeprefix("file://").removeprefix("local://")
    if is_local(path):
        return os.path.abspath(os.path.join(folder, os.path.expanduser(path)))
    return path.replace("s3a://", "s3://", 1).rstrip("/")


def contains(folder: str, url: str) -> bool:
    return url == folder or url.startswith(folder.rstrip("/") + "/")


def shown(url: str) -> str:
    """A path as short as it can be said from here."""
    return os.path.relpath(url) if contains(os.getcwd(), url) else url
