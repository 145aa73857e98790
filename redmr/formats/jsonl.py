"""JSON Lines."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from redmr import settings
from redmr.columns import sparse
from redmr.columns.block import Block
from redmr.columns.convert import to_column
from redmr.columns.tables import ordinary
from redmr.errors import DataError
from redmr.formats import cells, lines, text
from redmr.formats.pieces import Batch, Piece, Records
from redmr.formats.protocols import InputOptions, OutputOptions, PartWriter
from redmr.formats.streams import block_encoding

_HEAD = 16 * 2**10  # the bytes of a block from which its schema is guessed
_EMPTY_CELLS = 2**21  # a block whose table would have more is halved

_decode = msgspec.json.Decoder().decode


def records(piece: Piece, options: InputOptions) -> Iterator[Records]:
    return _parsed(text.records(piece, options))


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


def tables(piece: Piece, options: InputOptions) -> Iterator[Batch]:
    for offset, block in lines.line_blocks(piece, options, lines.TABLE_BLOCK):
        yield from _batches(piece, options, offset, block)


def _batches(piece: Piece, options: InputOptions, offset: int, block: bytes) -> Iterator[Batch]:
    """Each field name costs a cell in every row, so the names are counted before Arrow parses a block."""
    utf8 = text.as_utf8(piece, options, offset, block)
    schema = _schema_of_head(utf8)
    table = None if schema is None else _arrow_table(utf8, schema)
    if table is None:
        rows = _rows(piece, text.decoded(offset, block, block_encoding(options)))
        empty = sparse.empty_cells(rows)
        if empty > _EMPTY_CELLS and len(rows) > 1:
            del rows
            middle = block.rfind(b"\n", 0, len(block) // 2) + 1 or block.index(b"\n") + 1
            yield from _batches(piece, options, offset, block[:middle])
            yield from _batches(piece, options, offset + middle, block[middle:])
            return
        if empty > settings.MAX_EMPTY_CELLS:
            raise DataError(
                f"{piece.file.url} at byte {offset}: this line's objects have too many different keys to be a "
                "table's columns; use a `mapper` in place of the `batch_mapper`"
            )
        if (table := _arrow_table(utf8)) is None:
            names = dict.fromkeys(name for row in rows for name in row)
            table = pa.table({name: ordinary(to_column([row.get(name) for row in rows]), name) for name in names})
    yield Batch(table, f"byte {offset}", len(block))


def _schema_of_head(block: bytes) -> Any:
    """The schema of the first lines, or None if the whole block would need too many cells with it."""
    head = block[: block.find(b"\n", _HEAD) + 1 or None]
    with suppress(ValueError, RecursionError):
        if sparse.empty_cells(list(map(json.loads, filter(bytes.strip, head.splitlines())))) <= _EMPTY_CELLS:
            schema = getattr(_arrow_table(head), "schema", None)
            if len(list(sparse.leaves(schema or ()))) * block.count(b"{") <= settings.MAX_EMPTY_CELLS:
                return schema
    return None


def _arrow_table(block: bytes, schema: Any = None) -> Any:
    """None where Arrow fails, or might read what Python would not, or the lines do not fit the schema."""
    import pyarrow.json

    def parse(schema: Any) -> Any:
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block))
        parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="infer" if schema is None else "error")
        return pyarrow.json.read_json(pa.BufferReader(block), reading, parsing)

    with suppress(pa.ArrowException):
        table = parse(schema)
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
    """False if a float is so large that it may be a rounded integer."""
    if column.type.num_fields:
        return all(map(_exact, column.flatten() if pa.types.is_struct(column.type) else [column.flatten()]))
    return not pa.types.is_floating(column.type) or (pc.max(pc.abs(column)).as_py() or 0) < 2**53


def _times_as_text(kind: Any) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_times_as_text(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_times_as_text(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _rows(piece: Piece, decoded: Iterator[Records]) -> list[dict[str, Any]]:
    rows = []
    for found in _parsed(decoded):
        for offset, row in zip(found.keys, found.values):
            if found.problem or not isinstance(row, dict):
                problem = found.problem or "a batch_mapper needs a JSON object on each line"
                raise DataError(f"{piece.file.url} at byte {offset}: {problem}")
            rows.append(row)
    return rows


def _line_cells(block: Block) -> list[Any]:
    return [b'{"key":', cells.json_cells(block.keys), b',"value":', cells.json_cells(block.values), b"}"]


def open_part(file: BinaryIO, options: OutputOptions) -> PartWriter:
    return text.LineWriter(file, (lambda block: [cells.json_cells(block.values)]) if options.records else _line_cells)


def read_rows(part: Piece) -> Iterator[Any]:
    return map(_parse_line, text.written_lines(part))


def row_text(row: Any) -> bytes:
    return cells.to_json(row) + b"\n"


def read_back(part: Piece) -> Iterator[tuple[Any, Any]]:
    return ((row["key"], row["value"]) for row in read_rows(part))
