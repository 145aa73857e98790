"""Waiting for a store that cannot be reached."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

from redmr import settings
from redmr.errors import Unreachable

T = TypeVar("T")


def through_store_outage(action: Callable[[], T]) -> T:
    """Repeat the action until the store answers, or has been unreachable for OUTAGE_PATIENCE."""
    unreachable_since = math.inf
    while True:
        began = time.monotonic()
        try:
            return action()
        except Unreachable:
            now = time.monotonic()
            # If the action ran this long before failing, the store had come back, and this is a new outage.
            unreachable_since = now if now - began > settings.OUTAGE_PATIENCE / 2 else min(unreachable_since, now)
            if now - unreachable_since > settings.OUTAGE_PATIENCE:
                raise
            time.sleep(settings.OUTAGE_BACKOFF)
