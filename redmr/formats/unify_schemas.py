"""Making CSV or Parquet parts share one schema. Each task inferred its own, from its own rows."""

import secrets

from msgspec.structs import replace

from redmr import formats
from redmr.formats import parts, pieces, tabular
from redmr.protocol.wire import Written


def agree(files: list[tuple[str, Written]], compression: str | None) -> list[tuple[str, Written]]:
    """The same parts, with any that lack a column or have a narrower type written again."""
    format = formats.format_of(files[0][1].name)
    module = formats.module(format)
    examples = {written.schema: url for url, written in files if written.records}
    schemas = {digest: module.read_tables(pieces.whole(url, format))[0] for digest, url in examples.items()}
    valued = any(not digest.startswith(tabular.VALUELESS) for digest in schemas)
    schema = tabular.unify(
        each.remove(1) if valued and digest.startswith(tabular.VALUELESS) else each for digest, each in schemas.items()
    )

    def rewrite(url: str, written: Written) -> tuple[str, Written]:
        folder, _, name = url.rpartition("/")
        target = f"{folder}/{secrets.token_hex(4)}-{name}"
        tables = tabular.conformed(module.read_tables(pieces.whole(url, format))[1], schema)
        with parts.creating(target, formats.compression_of(url)) as (stream, counted):
            module.write_tables(stream, schema, tables, compression)
        return target, replace(written, bytes=counted.size)

    return [file if schemas.get(file[1].schema) == schema else rewrite(*file) for file in files]
