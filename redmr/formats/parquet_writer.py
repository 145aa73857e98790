"""Writing Parquet."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from redmr.formats.protocols import OutputOptions

_ROW_GROUP = 32 * 2**20  # in memory; a later job splits the file no finer than this
_DICTIONARY = 2**17  # a column with more different values is written plainly; Arrow's 1 MiB is slow to give up


def write_tables(file: BinaryIO, schema: Any, tables: Iterator[Any], options: OutputOptions) -> None:
    group_size = min(_ROW_GROUP, options.file_size // 2) if options.file_size else _ROW_GROUP
    codec = options.compression or "snappy"
    with pq.ParquetWriter(file, schema, compression=codec, dictionary_pagesize_limit=_DICTIONARY) as writer:
        held, size = [], 0
        for table in tables:
            held.append(table)
            if (size := size + table.nbytes) >= group_size:
                writer.write_table(pa.concat_tables(held))
                held, size = [], 0
        if held:
            writer.write_table(pa.concat_tables(held))
