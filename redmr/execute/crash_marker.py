"""Which record a process was working on when it died."""

import mmap
import struct


class CrashMarker:
    """The record that a per-record attempt is working on, in memory that outlives a crash."""

    SIZE = 4096
    _HEADER = struct.Struct("<qH")

    def __init__(self, descriptor: int = -1) -> None:
        self._memory = mmap.mmap(descriptor, self.SIZE)

    def set(self, number: int, place: str, record: str) -> None:
        text = f"{record}\0{place}".encode(errors="backslashreplace")[: self.SIZE - self._HEADER.size]
        self._memory[: self._HEADER.size + len(text)] = self._HEADER.pack(number + 1, len(text)) + text

    def clear(self) -> None:
        self._memory[:8] = bytes(8)

    def get(self) -> tuple[int, str, str] | None:
        number, length = self._HEADER.unpack_from(self._memory)
        record, _, place = self._memory[self._HEADER.size :][:length].decode(errors="replace").rpartition("\0")
        return (number - 1, place, record) if number else None

    def close(self) -> None:
        self._memory.close()
