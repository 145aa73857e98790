import hashlib
import zlib

import numpy as np

from redmr import task

SHINGLE = 3  # words
BANDS, ROWS = 16, 8  # documents that share 90% of their shingles nearly always share a band, and at 30% nearly never
FACTORS, OFFSETS = np.random.default_rng(0).integers(2**64, size=(2, BANDS * ROWS, 1), dtype=np.uint64)


def quality(id, doc):
    words = doc["text"].split()
    if len(words) < 20:
        task.count("too short")
    elif len(set(words)) < 0.3 * len(words):
        task.count("repetitive")
    else:
        yield id, doc


def by_digest(id, doc):
    yield hashlib.sha256(" ".join(doc["text"].lower().split()).encode()).digest(), doc


def first(digest, docs):
    doc = next(docs)
    task.count("exact copies", sum(1 for _ in docs))
    yield doc["id"], doc


def by_band(id, doc):
    """MinHash: for each of many hash functions, the least hash of any shingle."""
    words = doc["text"].lower().split()
    shingles = (" ".join(words[start : start + SHINGLE]) for start in range(len(words) - SHINGLE + 1))
    hashes = np.array([zlib.crc32(shingle.encode()) for shingle in shingles], np.uint64)
    signature = (FACTORS * hashes + OFFSETS).min(axis=1)
    for band, rows in enumerate(signature.reshape(BANDS, ROWS)):
        yield (band, rows.tobytes()), id


def all_but_first(band, ids):
    original, *copies = sorted(ids)
    for id in copies:
        yield id, original


def unless_copied(id, copies, docs):
    if copies:
        task.count("near copies")
    else:
        for doc in docs:
            yield id, doc
