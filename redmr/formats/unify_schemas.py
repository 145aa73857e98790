"""Making the parts of an output share one schema. Each task inferred its own, from the rows that it saw."""

import secrets

from msgspec.structs import replace

from redmr.formats import parts, pieces, tabular
from redmr.formats.compression import compression_of
from redmr.formats.registry import output_format_of
from redmr.formats.schemas import conformed, unify
from redmr.protocol.wire import Written


def unify_parts(files: list[tuple[str, Written]], compression: str | None) -> list[tuple[str, Written]]:
    """The same parts, with any that lack a column or have a narrower type written again."""
    format = output_format_of(files[0][1].name)
    assert format.table_writer
    writer = format.table_writer()
    examples = {written.schema: url for url, written in files if written.records}
    schemas = {digest: writer.read_tables(pieces.whole(url, format.name))[0] for digest, url in examples.items()}
    any_has_values = any(not digest.startswith(tabular.VALUELESS) for digest in schemas)
    schema = unify(
        each.remove(1) if any_has_values and digest.startswith(tabular.VALUELESS) else each
        for digest, each in schemas.items()
    )

    def rewrite(url: str, written: Written) -> tuple[str, Written]:
        folder, _, name = url.rpartition("/")
        target = f"{folder}/{secrets.token_hex(4)}-{name}"
        tables = conformed(writer.read_tables(pieces.whole(url, format.name))[1], schema)
        with parts.creating(target, compression_of(url)) as (stream, counted):
            writer.write_tables(stream, schema, tables, compression)
        return target, replace(written, bytes=counted.size)

    return [file if schemas.get(file[1].schema) == schema else rewrite(*file) for file in files]
