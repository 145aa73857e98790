"""_SUCCESS: the list of an output's files. Writing it is the commit."""

import msgspec
from msgspec import Struct

from redmr import store
from redmr.errors import JobError
from redmr.status import Status

NAME = "_SUCCESS"
FORMAT_VERSION = 1


class Entry(Struct, frozen=True):
    name: str  # relative to the output folder
    bytes: int
    records: int


class Manifest(Struct):
    manifest_version: int
    run: str
    format: str
    files: list[Entry]
    counters: dict[str, int]
    status: Status
    extras: list[Entry] = []  # named outputs, side-effect files and skipped records
    replaces: list[str] = []
    outputs: list[str] = []  # the folders of the named outputs, even of those that got no pair

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self.files + self.extras]


class _Versioned(Struct):
    manifest_version: int


def read(folder: str) -> Manifest | None:
    """None if the folder has no _SUCCESS, or another tool's."""
    url = f"{folder}/{NAME}"
    try:
        content = store.at(url).read(url)
        version = msgspec.json.decode(content, type=_Versioned).manifest_version
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    except msgspec.DecodeError:
        if b"manifest_version" not in content:
            return None
        version = FORMAT_VERSION
    if version > FORMAT_VERSION:
        raise JobError(f"{url} was written by a newer redmr (manifest version {version}); upgrade to read it")
    try:
        return msgspec.json.decode(content, type=Manifest)
    except msgspec.DecodeError as error:
        raise JobError(f"{url} is damaged: {error}") from None


def encode(manifest: Manifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n"
