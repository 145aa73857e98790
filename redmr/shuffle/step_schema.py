"""One schema for every table that a step's batch reducer gets, in whichever task.

A map task starts each of its segments with a frame of no rows, which has the types of all that task's pairs.
"""

from typing import Any

import pyarrow as pa

from redmr import settings
from redmr.columns import sparse, tables, types
from redmr.columns.block import Block
from redmr.errors import DataError


class StepSchema:
    def __init__(self) -> None:
        self.schema: Any = None
        self._widest = 0

    def add(self, block: Block) -> None:
        own = tables.to_table(block).schema
        if self.schema is not None and own == self.schema:
            return
        try:
            self.schema = pa.schema(types.common_fields(self.schema or own, own))
        except pa.ArrowException as error:
            raise DataError(
                f"the batch_reducer's columns cannot have one type ({error}); "
                "give all keys one type and all values another, or use a `reducer`"
            ) from None
        self._widest = max(self._widest, len(list(sparse.leaves(own))))
        if len(list(sparse.leaves(self.schema))) > max(settings.MAX_SPARSE_COLUMNS, 2 * self._widest):
            raise DataError(f"the dicts in the column `value` have too many different keys: {sparse.ADVICE}")

    def empty_blocks(self) -> list[Block]:
        return [] if self.schema is None else [Block(*(pa.nulls(0, kind) for kind in self.schema.types))]
