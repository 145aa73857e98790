"""Saving the input that a job gives as redmr.Pairs, so that workers can read it."""

from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, Protocol

from redmr.columns.snapshots import is_pair, snapshot
from redmr.errors import DataError, brief
from redmr.formats.blocks import in_blocks
from redmr.formats.pairs import FrameWriter


class GivenPairs(Protocol):
    pairs: Iterable[tuple[Any, Any]]


def save_pairs(file: BinaryIO, given: GivenPairs) -> str:
    """Returns a digest. Frames start at one pair and grow, so that even a short list can be split among workers."""
    if isinstance(given.pairs, Iterator):  # or a second run would find it empty
        given.pairs = list(map(_snapshot_pair, given.pairs))
    writer = FrameWriter(file)
    for block in in_blocks(map(_snapshot_pair, given.pairs), lambda count: min(count // 32 + 1, 8192)):
        writer.add(block)
    writer.close()
    return writer.checksum.hexdigest()


def _snapshot_pair(pair: Any) -> tuple[Any, Any]:
    if not is_pair(pair):
        raise DataError(
            f"redmr.Pairs takes (key, value) pairs, not {brief(pair)}; try enumerate(items) or dict.items()"
        )
    return snapshot(pair[0]), snapshot(pair[1])
