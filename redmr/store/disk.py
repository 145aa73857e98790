"""A local or mounted disk. fsspec's own neither syncs nor promises an atomic move, so this calls the system."""

import os
import random
import secrets
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from redmr.store.files import File, changed


def _describe(path: str, status: os.stat_result) -> File:
    return File(path, status.st_size, f"{status.st_size}-{status.st_mtime_ns}", status.st_mtime)


def _sync_folder(path: str) -> None:
    descriptor = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _prune(folder: str, below: str | None) -> None:
    while below and folder.startswith(below + "/"):
        try:
            os.rmdir(folder)
        except FileNotFoundError:
            pass
        except OSError:
            return
        folder = os.path.dirname(folder)


class Disk:
    concurrency = 1

    def stat(self, url: str) -> File | None:
        try:
            status = os.stat(url)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return _describe(url, status) if stat.S_ISREG(status.st_mode) else None

    def children(self, url: str) -> list[str]:
        try:
            return os.listdir(url)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def walk(self, url: str, above: frozenset[str] = frozenset()) -> Iterator[File]:
        if (real := os.path.realpath(url)) in above:  # a link back to a parent
            return
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(url) as entries:
            for entry in entries:
                if entry.is_dir():
                    yield from self.walk(entry.path, above | {real})
                elif file := self.stat(entry.path):
                    yield file
                elif entry.is_symlink():  # a broken link is listed, so that reading it fails
                    yield _describe(entry.path, entry.stat(follow_symlinks=False))

    def read(self, url: str, start: int = 0, end: int | None = None) -> bytes:
        with open(url, "rb") as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start)

    @contextmanager
    def open(self, file: File, span: range | None = None) -> Iterator[BinaryIO]:
        def check() -> None:
            if _describe(file.url, os.fstat(stream.fileno())).version != file.version:
                raise changed(file)

        with open(file.url, "rb") as stream:
            check()
            yield stream
            check()

    @contextmanager
    def create(self, url: str, durable: bool = False) -> Iterator[BinaryIO]:
        try:
            file = open(url, "xb")  # noqa: SIM115
        except FileNotFoundError:
            os.makedirs(os.path.dirname(url), exist_ok=True)
            file = open(url, "xb")  # noqa: SIM115
        with file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())

    def write(self, url: str, content: bytes, durable: bool = False) -> None:
        draft = f"{url}.{secrets.token_hex(4)}.draft"
        with self.create(draft, durable) as file:
            file.write(content)
        os.replace(draft, url)
        if durable:
            _sync_folder(url)

    def swap(self, url: str, content: bytes, expected: str | None, staging: str) -> bool:
        """Stage, delete every rival's staged file, compare, rename.

        Of two writers that both pass the comparison, the later one to stage has deleted the other's file, whose
        rename then fails. A lock would not do: a paused process could hold it for ever.
        """
        while True:
            staged = f"{staging}/{secrets.token_hex(8)}.staged"
            with self.create(staged, durable=True) as file:
                file.write(content)
            rivals = {f"{staging}/{name}" for name in self.children(staging) if name.endswith(".staged")}
            self.remove(rivals - {staged})
            current = self.stat(url)
            if (current.version if current else None) != expected:
                self.remove([staged])
                return False
            with suppress(FileNotFoundError):
                self.move(staged, url)
                return True
            time.sleep(random.uniform(0, 0.05))

    def move(self, source: str, target: str) -> None:
        os.stat(source)  # so that a missing source makes no folder
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)
        _sync_folder(target)

    def remove(self, urls: Iterable[str], prune_below: str | None = None) -> None:
        folders = set()
        for url in urls:
            folders.add(os.path.dirname(url))
            with suppress(FileNotFoundError):
                os.unlink(url)
        for folder in folders:
            _prune(folder, prune_below)

    def remove_tree(self, url: str, prune_below: str | None = None) -> None:
        shutil.rmtree(url, ignore_errors=True)
        _prune(os.path.dirname(url), prune_below)
