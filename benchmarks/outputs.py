"""Checksums of outputs, so that contenders can be checked to agree."""

import gzip
import re
import sys
from collections.abc import Iterator
from operator import itemgetter, le
from pathlib import Path

import duckdb
import xxhash

from benchmarks.cases import Case

_COMMAS_TO_TABS = bytes.maketrans(b",", b"\t")
_FLOAT = re.compile(rb"(?<=[\t:])-?\d+\.\d+(?:e[-+]?\d+)?(?=[\t\n}])")


def digest(folder: Path, case: Case, ordered: bool = False) -> tuple[int, int]:
    """An output's line count, and a checksum of its lines in any order. `ordered` checks a sort as well."""
    if case.job.get("output", {}).get("records"):
        return _of_table(folder)
    count = checksum = 0
    last = b""
    for path in _parts(folder):
        for block in _blocks(path):
            if case.cells:
                block = block.translate(_COMMAS_TO_TABS, b'[]"')
            if case.floats:
                block = _FLOAT.sub(_rounded, block)
            lines = block.splitlines()
            count, checksum = count + len(lines), checksum + sum(map(xxhash.xxh3_64_intdigest, lines))
            if ordered:
                keys = [last, *map(itemgetter(slice(10)), lines)]
                if not all(map(le, keys, keys[1:])):
                    sys.exit(f"{path} is out of order")
                last = keys[-1]
    return count, checksum


def exact(folder: Path) -> list[str]:
    """A checksum of each part's bytes."""
    return [xxhash.xxh3_64_hexdigest(path.read_bytes()) for path in _parts(folder)]


def _rounded(number: re.Match[bytes]) -> bytes:
    """Sums in another order differ in their last digits. The nudge keeps round numbers off a tie."""
    return b"%.3f" % (float(number[0]) + 1.234e-7)


def _parts(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!_.]*"))


def _blocks(path: Path) -> Iterator[bytes]:
    """Whole lines, with no header."""
    if path.suffix == ".parquet":
        query = "select encode(string_agg(concat(key, '\t', value, '\n'), '')) from read_parquet(?)"
        yield duckdb.execute(query, [str(path)]).fetchall()[0][0] or b""
        return
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        if file.readline().rstrip() != b"key,value":
            file.seek(0)
        while block := file.read(2**22):
            yield block + file.readline()


def _of_table(folder: Path) -> tuple[int, int]:
    """Of the rows in a folder of Parquet partitions, each with the value that its folder names."""
    rows = duckdb.read_parquet(f"{folder}/*=*/*.parquet", hive_partitioning=True)
    return rows.aggregate(f"count(*), sum(hash({', '.join(sorted(rows.columns))}))").fetchall()[0]
