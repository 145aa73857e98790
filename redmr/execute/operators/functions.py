"""Checking and calling the job's own Python functions."""

import dis
import inspect
from collections.abc import Generator, Iterable, Iterator, Sized
from functools import lru_cache
from itertools import pairwise
from types import CodeType, GeneratorType
from typing import Any

from redmr.columns import tables
from redmr.errors import DataError, Misuse, brief
from redmr.execute import faults
from redmr.execute.collector import Sink
from redmr.system import effects

ARGUMENTS = {"mapper": "key, value", "combiner": "key, values", "reducer": "key, values"}
ARGUMENTS |= {"partitioner": "key, reducers", "batch_mapper": "table", "batch_reducer": "table"}


def check_function(key: str, function: Any, arguments: tuple[str, ...] = ()) -> None:
    """`key` is the job's key that names it, such as `mapper`. It decides the `arguments`, if none are given."""
    if not callable(function):
        raise DataError(f"{key}: {function!r} is not a function")
    if inspect.isfunction(function) and key in ARGUMENTS:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise DataError(f"{key}: `{function.__name__}` is async; it must be a plain function")
        names = arguments or ARGUMENTS[key].split(", ")
        try:
            inspect.signature(function, follow_wrapped=False).bind(*names)
        except TypeError:
            hint = (
                f"; a function of one table is a batch_{key}" if key in ("mapper", "reducer") and not arguments else ""
            )
            takes = f"{function.__name__}{inspect.signature(function)}"
            raise DataError(f"{key}: `{takes}` must take ({', '.join(names)}){hint}") from None


def call_batch(function: Any, role: str, table: Any, place: str, sink: Sink, gives_rows: bool) -> None:
    try:
        with effects.current.job_code():
            returned = function(table)
    except Exception as error:
        if isinstance(error, KeyError):
            error.add_note(f"it was given a table, and its columns are {faults.listed(table.column_names)}")
        error.add_note(f"in the {role}, on {place}")
        raise
    if returned is not None and len(block := (tables.rows_to_block if gives_rows else tables.to_block)(returned, role)):
        sink(block)


def yielding(function: Any) -> Any:
    """The function, made to always give an iterable of pairs. It may yield them, return them, or return None."""
    code = getattr(getattr(function, "func", function), "__code__", None)
    if inspect.isgeneratorfunction(function) and code and not _may_return_value(code):
        return function
    checked_code = None  # of the last generator that was found to return nothing

    def call(key: Any, value: Any) -> Iterable[Any]:
        nonlocal checked_code
        try:
            pairs = function(key, value)
        except StopIteration as error:  # it would be taken for the end of the input
            raise RuntimeError("the function raised StopIteration") from error
        if type(pairs) is GeneratorType:
            if pairs.gi_code is not checked_code:
                if _may_return_value(pairs.gi_code):
                    return _refusing_returned_pairs(pairs)
                checked_code = pairs.gi_code
            return pairs
        if pairs is None:
            return ()
        bare = isinstance(pairs, tuple) and len(pairs) == 2
        if bare or isinstance(pairs, str | bytes | dict) or not hasattr(pairs, "__iter__"):
            raise Misuse(f"expected (key, value) pairs but {brief(pairs)} was returned; write `yield key, value`")
        return pairs  # type: ignore[no-any-return]

    return call


@lru_cache
def _may_return_value(code: CodeType) -> bool:
    """False only if every `return` is plainly of None."""
    for before, step in pairwise(dis.get_instructions(code)):
        if step.opname == "RETURN_CONST" and step.argval is not None:
            return True
        if step.opname == "RETURN_VALUE" and (
            step.is_jump_target or before.opname != "LOAD_CONST" or before.argval is not None
        ):
            return True
    return False


def _refusing_returned_pairs(pairs: Generator[Any, None, Any]) -> Iterator[Any]:
    returned = yield from pairs
    if returned is None or isinstance(returned, str | bytes) or not isinstance(returned, Iterable):
        return
    if not isinstance(returned, Sized) or len(returned):
        raise Misuse(
            f"a function that yields also returned {brief(returned)}, which Python drops; "
            "write `yield key, value` or `yield from pairs`, and then a bare `return`"
        )
