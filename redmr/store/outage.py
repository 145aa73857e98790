"""Waiting for a store that is away."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

from redmr import settings
from redmr.errors import Unreachable

T = TypeVar("T")


def through_store_outage(action: Callable[[], T]) -> T:
    """Sit out an outage of the store."""
    away_since = math.inf
    while True:
        began = time.monotonic()
        try:
            return action()
        except Unreachable:
            now = time.monotonic()
            # An action that got on for this long before it failed has met a new outage.
            away_since = now if now - began > settings.OUTAGE_PATIENCE / 2 else min(away_since, now)
            if now - away_since > settings.OUTAGE_PATIENCE:
                raise
            time.sleep(settings.OUTAGE_BACKOFF)
