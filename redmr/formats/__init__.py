"""Splitting, reading and writing. A format is a module, imported when it is first needed.

An input format has `records` and `tables`, and `cut` if it can be split. An output format has a `Writer`, and
`read_back` for its own files.
"""

import importlib
from types import ModuleType
from typing import Any

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}
_BY_EXTENSION = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".parquet": "parquet", ".pairs": "pairs"}
_BUILT_IN = ("text", "tsv", "jsonl", "csv", "parquet", "files", "pairs")


def name_of(format: Any) -> str:
    return str(format) if format in _BUILT_IN else "custom"


def module(format: Any) -> ModuleType:
    return importlib.import_module(f"redmr.formats.{name_of(format)}".replace(".files", ".whole_files"))


def _extension(name: str) -> str:
    return name[name.rfind(".") :].lower()


def compression_of(url: str) -> str | None:
    return COMPRESSIONS.get(_extension(url))


def format_of(url: str) -> str:
    bare = url.rpartition(".")[0] if compression_of(url) else url
    return _BY_EXTENSION.get(_extension(bare), "text")
