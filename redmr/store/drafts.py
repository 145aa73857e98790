"""Conditional writes for stores that have none, from a move that fails once its source is gone.

A writer saves a draft, checks its condition, and moves the draft into place. Whoever would make that condition false
deletes the draft. A lock would not do: a paused process could hold it for ever.
"""

import random
import re
import secrets
import time
from collections.abc import Callable

import xxhash

from redmr.store.base import Store

NAME = re.compile(r"[0-9a-f]{16}\.staged.*")


def versioned(content: bytes) -> tuple[bytes, str]:
    """The version is a digest, since two writes can have the same size and time."""
    return content, xxhash.xxh3_128_hexdigest(content)


def cancel(files: Store, folder: str, sparing: str = "") -> None:
    """No draft that is in the folder now will be moved into place."""
    drafts = {f"{folder}/{name}" for name in files.children(folder) if NAME.fullmatch(name)}
    files.remove(drafts - {sparing}, folder.rpartition("/")[0])


def write_if(files: Store, url: str, content: bytes, folder: str, condition: Callable[[], bool]) -> bool:
    """Of two writers that pass their check, the later has deleted the earlier's draft, and that one tries again."""
    while True:
        draft = f"{folder}/{secrets.token_hex(8)}.staged"
        try:
            files.write(draft, content, durable=True)
            cancel(files, folder, sparing=draft)
            if holds := condition():
                files.move(draft, url)
        except FileNotFoundError:
            time.sleep(random.uniform(0, 0.05))
            continue
        files.remove([draft], folder.rpartition("/")[0])
        return holds


def swap(files: Store, url: str, content: bytes, expected: str | None, folder: str) -> str | None:
    def is_unchanged() -> bool:
        try:
            return files.read_versioned(url)[1] == expected
        except FileNotFoundError:
            return expected is None

    return versioned(content)[1] if write_if(files, url, content, folder, is_unchanged) else None
