"""JSON Lines."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from redmr.errors import DataError
from redmr.formats import cells, lines, text
from redmr.formats.pieces import Batch, Piece, Records, block_encoding
from redmr.job import Input
from redmr.shuffle.columns import Block, to_column
from redmr.shuffle.tables import ordinary

EXTENSION = "jsonl"

_decode = msgspec.json.Decoder().decode


def records(piece: Piece, source: Input) -> Iterator[Records]:
    return _parsed(text.records(piece, source))


def _parsed(decoded: Iterator[Records]) -> Iterator[Records]:
    for found in decoded:
        yield from [found] if found.problem else _parse(found)


def _parse(found: Records) -> Iterator[Records]:
    try:
        values = list(map(_decode, found.values))
    except (msgspec.DecodeError, RecursionError):
        yield from _parse_each(found)
    else:
        yield Records(found.keys, values, found.size, originals=found.values)


def _parse_each(found: Records) -> Iterator[Records]:
    offsets: list[int] = []
    values: list[Any] = []
    originals: list[str] = []
    for offset, line in zip(found.keys, found.values):
        if not line or line.isspace():
            continue
        try:
            values.append(_parse_line(line))
            offsets.append(offset)
            originals.append(line)
        except (ValueError, RecursionError) as error:
            yield Records(offsets, values, originals=originals)
            offsets, values, originals = [], [], []
            cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            problem = f"this line is not JSON ({cause}); JSON Lines has one whole value on each line"
            yield Records([offset], [line], problem=problem)
    yield Records(offsets, values, found.size, originals=originals)


def _parse_line(line: str) -> Any:
    try:
        return _decode(line)
    except msgspec.DecodeError:  # Python's own also reads the NaN and the lone surrogates that it writes
        return json.loads(line.removeprefix("\ufeff"))


def tables(piece: Piece, source: Input) -> Iterator[Batch]:
    for offset, block in lines.line_blocks(piece, source, lines.TABLE_BLOCK):
        table = _arrow_table(text.as_utf8(piece, source, offset, block))
        if table is None:
            table = _python_table(piece, text.decoded(offset, block, block_encoding(source)))
        yield Batch(table, f"byte {offset}", len(block))


def _arrow_table(block: bytes) -> Any:
    """None where Arrow fails, or might read what Python would not."""
    import pyarrow.json

    def parse(schema: Any = None) -> Any:
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block))
        return pyarrow.json.read_json(pa.BufferReader(block), reading, pyarrow.json.ParseOptions(schema))

    with suppress(pa.ArrowException):
        table = parse()
        # Arrow takes text that looks like a time for one, and rounds an integer that is past int64 or among floats.
        if (as_text := pa.schema(_times_as_text(pa.struct(table.schema)))) != table.schema:
            table = parse(as_text)
        # Arrow also takes two objects on one line, or one across two.
        if all(_exact(chunk) for column in table.columns for chunk in column.chunks) and (
            len(table) == np.count_nonzero(np.frombuffer(block, np.uint8) == 10)
            or len(table) == len(list(filter(bytes.strip, block.split(b"\n"))))
        ):
            return table
    return None


def _exact(column: Any) -> bool:
    if column.type.num_fields:
        return all(map(_exact, column.flatten() if pa.types.is_struct(column.type) else [column.flatten()]))
    return not pa.types.is_floating(column.type) or (pc.max(pc.abs(column)).as_py() or 0) < 2**53


def _times_as_text(kind: Any) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_times_as_text(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_times_as_text(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _python_table(piece: Piece, decoded: Iterator[Records]) -> Any:
    rows = []
    for found in _parsed(decoded):
        for offset, row in zip(found.keys, found.values):
            if found.problem or not isinstance(row, dict):
                problem = found.problem or "a batch_mapper needs a JSON object on each line"
                raise DataError(f"{piece.file.url} at byte {offset}: {problem}")
            rows.append(row)
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: ordinary(to_column([row.get(name) for row in rows]), name) for name in names})


class Writer(text.Writer):
    def cells(self, block: Block) -> list[Any]:
        return [b'{"key":', cells.json_cells(block.keys), b',"value":', cells.json_cells(block.values), b"}"]


def read_back(piece: Piece) -> Iterator[tuple[Any, Any]]:
    return ((row["key"], row["value"]) for row in map(_parse_line, text.written_lines(piece)))
