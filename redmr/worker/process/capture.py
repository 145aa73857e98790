"""Keeping what a child prints, within a bound and with secrets masked."""

import os
from contextlib import suppress

from redmr import settings
from redmr.errors import LONGEST_SECRET, redact

_KEPT = settings.MAX_LOG // 2 + LONGEST_SECRET  # at each end


class Capture:
    """The start and the end of what a child writes to one stream."""

    def __init__(self) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.size = 0
        self._kept = bytearray()

    def drain(self) -> None:
        with suppress(BlockingIOError):
            data = os.read(self.reader, 2**20)
            self.size += len(data)
            self._kept += data
            del self._kept[_KEPT:-_KEPT]

    def text(self) -> str:
        if self.size == len(self._kept):
            return redact(self._kept.decode(errors="replace"))
        # The gap may cut a secret in two, so what is next to it is dropped after the rest has been masked.
        head, tail = (redact(end.decode(errors="replace")) for end in (self._kept[:_KEPT], self._kept[_KEPT:]))
        gap = f"\n[{self.size - settings.MAX_LOG:,} bytes left out]\n"
        return head[:-LONGEST_SECRET] + gap + tail[LONGEST_SECRET:]

    def close(self) -> None:
        os.close(self.reader)
        os.close(self.writer)

    def clear(self) -> None:
        self.size = 0
        self._kept.clear()
