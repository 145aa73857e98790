"""How many rows of a Parquet row group can be decoded at once. Its stated size is that of the encoded values."""

from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from redmr.shuffle.sizes import CELL, row_sizes

_WORST_CASE = 32 * 2**20  # of one read, should every value be its column's longest
_SMALLEST_ROW = 32
_FIRST_ROWS = 64


def rows_per_read(stream: BinaryIO, metadata: Any, number: int, size: int) -> int:
    group = metadata.row_group(number)
    chunks = list(map(group.column, range(group.num_columns)))
    usual = worst = 1
    longest = _longest_values(stream, metadata, number, chunks)
    for index, chunk in enumerate(chunks):
        width = metadata.schema.column(index).length if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY" else CELL
        repeats = chunk.num_values - group.num_rows  # in lists, where a run of equal items takes no room
        usual += max(chunk.total_uncompressed_size, repeats * width)
        worst += chunk.num_values * longest.get(index, width)
    count = min(size * group.num_rows // usual, _WORST_CASE * group.num_rows // worst, size // _SMALLEST_ROW)
    return max(int(count), 1)


def _longest_values(stream: BinaryIO, metadata: Any, number: int, chunks: list[Any]) -> dict[int, int]:
    """For each column of strings that stores a repeat only once: its dictionary's longest, or its first rows'."""
    strings = {index: set(chunk.encodings) for index, chunk in enumerate(chunks) if chunk.physical_type == "BYTE_ARRAY"}
    prefixed = [index for index, encodings in strings.items() if "DELTA_BYTE_ARRAY" in encodings]
    indexed = [index for index, encodings in strings.items() if encodings & {"RLE_DICTIONARY", "PLAIN_DICTIONARY"}]
    if not (prefixed or indexed):
        return {}
    file = pq.ParquetFile(stream, metadata=metadata, read_dictionary=indexed, buffer_size=2**16, pre_buffer=False)
    longest = {}
    for index in {*prefixed, *indexed}:
        if (statistics := chunks[index].statistics) and statistics.num_values == 0:
            continue
        for batch in file.reader.iter_batches(_FIRST_ROWS, [number], [index], use_threads=False):
            if len(values := _innermost(batch.column(0))):  # empty lists show no dictionary
                longest[index] = int(np.max(row_sizes(values)))
                break
    return longest


def _innermost(column: Any) -> Any:
    if isinstance(column.type, pa.BaseExtensionType):
        return _innermost(column.storage)
    if pa.types.is_dictionary(column.type):
        return column.dictionary
    if column.type.num_fields:
        return _innermost(column.field(0) if pa.types.is_struct(column.type) else column.values)
    return column
