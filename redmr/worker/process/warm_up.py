"""What a session's fork server does once, so that no child has to. A single job would lose more time than it gains."""

import gc
import importlib

import msgspec

from redmr.formats import registry
from redmr.formats.pieces import StoredSplit
from redmr.protocol.child import Bundle
from redmr.protocol.plan import Plan
from redmr.protocol.wire import ShuffleFile


def warm_up() -> None:
    for format in (*registry.INPUTS.values(), registry.FRAME):
        if not format.compressed_inside:  # Parquet's library would make every fork slower
            format.reader()
    registry.OUTPUTS[registry.DEFAULT_OUTPUT].writer()  # type: ignore[misc]
    importlib.import_module("redmr.compile.compiled")
    for record in (Plan, Bundle, StoredSplit, ShuffleFile):
        msgspec.msgpack.Decoder(record)  # msgspec keeps what it learns of a type
    gc.freeze()
