"""Background threads, and logging what fails on them."""

import logging
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from redmr.errors import RedmrError, redact

T = TypeVar("T")
R = TypeVar("R")

_WARN_AGAIN_AFTER = 60.0
_warned: dict[str, float] = {}  # message: when


def warn(message: str) -> None:
    """Log a warning, but the same one only once a minute, as what fails in the background is tried again and again."""
    now = time.monotonic()
    for old, when in _warned.copy().items():
        if now - when > _WARN_AGAIN_AFTER:
            _warned.pop(old, None)
    if _warned.setdefault(message, now) is now:
        logging.getLogger("redmr").warning("%s", redact(message))


@contextmanager
def logged(what: str, *kinds: type[Exception]) -> Iterator[None]:
    """`suppress`, with a warning that starts with `what`."""
    try:
        yield
    except kinds as error:
        is_bug = Exception in kinds and not isinstance(error, RedmrError | OSError)
        warn(f"{what}: {traceback.format_exc().rstrip() if is_bug else error}")


def start(action: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    return thread


@contextmanager
def every(seconds: float, action: Callable[[], object]) -> Iterator[None]:
    """Repeat an action in the background for as long as the block lasts, even if it raises."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            with logged("a background step failed, and will be tried again", Exception):
                action()

    thread = start(repeat)
    try:
        yield
    finally:
        done.set()
        thread.join()


def ahead(function: Callable[[T], R], items: Iterable[T], width: int) -> Iterator[R]:
    """`map`, with up to `width` calls under way, and so with no more results than that in memory."""
    if width <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(width) as pool:
        calls: deque[Future[R]] = deque()
        for item in items:
            calls.append(pool.submit(function, item))
            if len(calls) >= width:
                yield calls.popleft().result()
        while calls:
            yield calls.popleft().result()
