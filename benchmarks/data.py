"""Seeded inputs. Each generator yields blocks of bytes without end."""

import gzip
import io
import itertools
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

VOCABULARY = USERS = 500_000
ROWS = 10_000
ALPHANUMERIC = np.frombuffer(b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz", np.uint8)


def _zipf_lines(rng: np.random.Generator, alphabet: str) -> Iterator[bytes]:
    lengths = np.clip(np.log2(np.arange(VOCABULARY) + 2) * 0.45 + rng.normal(1.5, 1, VOCABULARY), 1, 14).astype(int)
    letters = np.array(list(alphabet))[rng.integers(0, len(alphabet), (VOCABULARY, 14))].view("U14").ravel().tolist()
    words = np.array([word[:length].encode() for word, length in zip(letters, lengths)], dtype=object)
    weights = np.cumsum(1 / np.arange(1, VOCABULARY + 1) ** 1.1)
    while True:
        picks = np.searchsorted(weights, rng.random((ROWS, 12)) * weights[-1])
        yield b"".join(b" ".join(line) + b"\n" for line in words[picks].tolist())


def text(rng: np.random.Generator) -> Iterator[bytes]:
    return _zipf_lines(rng, "abcdefghijklmnopqrstuvwxyz")


def world_text(rng: np.random.Generator) -> Iterator[bytes]:
    return _zipf_lines(rng, "aeiounrstéèüñçøßжизнь水火山川日本語한글")


def records(rng: np.random.Generator) -> Iterator[bytes]:
    """100-byte lines whose first ten bytes are a uniform sort key."""
    while True:
        block = ALPHANUMERIC[rng.integers(0, len(ALPHANUMERIC), (ROWS, 100), dtype=np.uint8)]
        block[:, 99] = ord("\n")
        yield block.tobytes()


def urls(rng: np.random.Generator) -> Iterator[bytes]:
    """Lines that differ only after one of a few long prefixes."""
    while True:
        rows = zip(rng.integers(0, 4, ROWS).tolist(), rng.integers(0, 10**12, ROWS).tolist())
        yield "".join(f"https://cdn{n}.example/assets/images/products/thumbnails/{id}.png\n" for n, id in rows).encode()


def _views(rng: np.random.Generator) -> Iterator[tuple[str, int, str, int]]:
    columns = [rng.integers(0, top, ROWS).tolist() for top in (USERS, 86_400, 5_000, 100_000)]
    return ((f"u{user:07d}", 1_700_000_000 + ts, f"/page/{page}", size) for user, ts, page, size in zip(*columns))


def events(rng: np.random.Generator) -> Iterator[bytes]:
    names = ("user", "ts", "url", "bytes")
    while True:
        yield "".join(json.dumps(dict(zip(names, view))) + "\n" for view in _views(rng)).encode()


def dirty_events(rng: np.random.Generator) -> Iterator[bytes]:
    return (block + b'{"user": "cut sho\n' for block in events(rng))


def table(rng: np.random.Generator) -> Iterator[bytes]:
    while True:
        yield "".join(f'{user},{ts},"{url}, top",{size}\n' for user, ts, url, size in _views(rng)).encode()


def users(rng: np.random.Generator) -> Iterator[bytes]:
    for first in itertools.count(0, ROWS):
        rows = enumerate(rng.integers(0, 200, ROWS).tolist(), first)
        yield "".join(f'{{"user": "u{user:07d}", "country": "c{country}"}}\n' for user, country in rows).encode()


def links(rng: np.random.Generator) -> Iterator[bytes]:
    for first in itertools.count(0, ROWS):
        rows = enumerate(rng.integers(0, first + ROWS, (ROWS, 8)).tolist(), first)
        yield "".join(f"p{page} {' '.join(f'p{link}' for link in row)}\n" for page, row in rows).encode()


_SUFFIXES = {"events": "jsonl", "dirty_events": "jsonl", "users": "jsonl", "table": "csv"}
_DERIVED = {"gzip": "text", "small_files": "text", "parquet": "table"}
_CSV_HEADER = b"user,ts,url,bytes\n"


def make(root: Path, kind: str, megabytes: float) -> Path:
    """The folder of that much data, in eight files, written if it is not there yet."""
    folder = root / f"{kind}-{megabytes:g}"
    if not folder.exists():
        draft = root / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        blocks = globals()[_DERIVED.get(kind, kind)](np.random.default_rng(1))
        for number in range(8):
            _write(draft / str(number), kind, _take(blocks, int(megabytes * 1e6 / 8)))
        draft.rename(folder)
    return folder


def _take(blocks: Iterator[bytes], size: int) -> Iterator[bytes]:
    while size > 0:
        block = next(blocks)
        yield block[: block.find(b"\n", size) + 1 or None]
        size -= len(block)


def _write(stem: Path, kind: str, blocks: Iterator[bytes]) -> None:
    if kind == "gzip":
        stem.with_suffix(".txt.gz").write_bytes(gzip.compress(b"".join(blocks), 6, mtime=0))
    elif kind == "parquet":
        from pyarrow import csv, parquet

        parquet.write_table(csv.read_csv(io.BytesIO(_CSV_HEADER + b"".join(blocks))), stem.with_suffix(".parquet"))
    elif kind == "small_files":  # of a thousand bytes each
        stream = io.BytesIO(b"".join(blocks))
        for number, lines in enumerate(iter(lambda: stream.readlines(970), [])):
            stem.with_name(f"{stem.name}-{number:05}.txt").write_bytes(b"".join(lines))
    else:
        with stem.with_suffix(f".{_SUFFIXES.get(kind, 'txt')}").open("wb") as file:
            file.writelines(itertools.chain([_CSV_HEADER] if kind == "table" else [], blocks))
