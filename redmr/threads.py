"""The three ways in which redmr uses threads."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def start(action: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    return thread


@contextmanager
def every(seconds: float, action: Callable[[], object]) -> Iterator[None]:
    """Repeat an action in the background for as long as the block lasts."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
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
