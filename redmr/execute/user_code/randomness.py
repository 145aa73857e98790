"""Each task's own random numbers.

A generator that was pickled with the job, or seeded as a module was imported, starts alike in every process. Tasks
would then repeat each other's numbers, and which did would depend on the workers. So each task seeds such a generator
again, from its first state and the task's id.
"""

import hashlib
import random
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

Reseed = Callable[[bytes], object]


class Generators:
    """Make one before the job's code is loaded, and give it the objects that the job holds afterwards."""

    def __init__(self) -> None:
        self._global_state = random.getstate()
        self._found: list[tuple[Reseed, bytes]] = []

    def find(self, objects: Iterable[Any]) -> None:
        if random.getstate() != self._global_state:
            self._found.append((random.seed, random.randbytes(16)))
        numpy = sys.modules.get("numpy.random")
        kinds = {random.Random, *((numpy.Generator, numpy.RandomState) if numpy else ())}
        found = {id(each): each for each in objects if type(each) in kinds}
        if numpy and numpy.get_bit_generator().seed_seq is None:  # as numpy.random.seed leaves it
            self._found.append((partial(_seed_legacy, numpy), numpy.bytes(16)))
        for each in found.values():
            if type(each) is random.Random:
                self._found.append((each.seed, each.randbytes(16)))
            else:
                self._found.append((partial(_seed_legacy if hasattr(each, "seed") else _seed, each), each.bytes(16)))

    def seed_for(self, task_id: str) -> None:
        for reseed, origin in self._found:
            reseed(hashlib.blake2b(origin + task_id.encode(), digest_size=16).digest())


def _seed_legacy(generator: Any, seed: bytes) -> None:
    generator.seed(list(seed))


def _seed(generator: Any, seed: bytes) -> None:
    generator.bit_generator.state = type(generator.bit_generator)(list(seed)).state


def after_fork() -> None:
    """Python seeds its global generator again in a forked child, and NumPy does not."""
    if numpy := sys.modules.get("numpy.random"):
        numpy.set_bit_generator(numpy.MT19937())
