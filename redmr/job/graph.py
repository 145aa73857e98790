"""Which step reads what: a job's `input`, `join` and `lookups` keys, checked and numbered."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from redmr.job.declare import Place, WrongKey, suggestion

if TYPE_CHECKING:
    from redmr.job.model import Input, Step


@dataclass(frozen=True)
class Edge:
    """One item of what a step maps."""

    step: int | None = None  # whose pairs it is; None for files
    entry: int | None = None  # for files, its number in the job's `input`; for a step with a mapper, in `step_inputs`
    side: int = 0


@dataclass(frozen=True)
class Node:
    """A step, or the reading of a lookup's files, which runs as a step that is numbered after the job's own."""

    number: int
    name: str
    edges: tuple[Edge, ...]
    sides: tuple[str, ...] = ()  # of a join
    lookups: tuple[tuple[str, int], ...] = ()  # each name, and the node that gives its pairs

    @property
    def inputs(self) -> list[int]:
        """The numbers of the job's inputs that it reads."""
        return [edge.entry for edge in self.edges if edge.step is None and edge.entry is not None]

    @property
    def needs(self) -> list[int]:
        """The nodes that it reads, as often as it does."""
        return [edge.step for edge in self.edges if edge.step is not None] + [node for _, node in self.lookups]


class Graph:
    """Making one raises WrongKey if the steps do not fit together."""

    def __init__(self, input: Sequence["Input"], steps: Sequence["Step"], outputs: Collection[str]) -> None:
        self.inputs: list[Input] = []  # the files of every step, in the order of the nodes
        self.step_inputs: list[Input] = []
        self.nodes: list[Node] = []  # each after those that it needs
        self._steps, self._numbers, self._next = steps, _numbers_by_name(steps), len(steps)
        if input and (steps[0].input or steps[0].join):
            raise WrongKey("nothing reads it, as the first step has an `input` or a `join` of its own", "input")
        if not (input or steps[0].input or steps[0].join):
            raise WrongKey("`input` is missing: give a file, a folder or a glob")
        for number, step in enumerate(steps):
            self._add(number, step, input)
        read = {number for node in self.nodes for number in node.needs}
        for number, step in enumerate(steps[:-1]):
            if number not in read and step.name not in outputs:
                name = step.name or "NAME"
                problem = (
                    f"nothing reads {f'the step `{name}`' if step.name else 'this step, which has no `name`'}; "
                    f"give a later step `{{step: {name}}}`, publish it with `outputs: {{{name}: jsonl}}`, or remove it"
                )
                raise WrongKey(problem, "steps", number)

    def _add(self, number: int, step: "Step", jobs_input: Sequence["Input"]) -> None:
        place: Place = ("steps", number) if len(self._steps) > 1 else ()
        lookups = tuple(
            (name, self._lookup(name, self._edges(items, number, *place, "lookups", name)))
            for name, items in step.lookups.items()
        )
        if step.join:
            edges = tuple(
                replace(edge, side=side)
                for side, (name, items) in enumerate(step.join.items())
                for edge in self._edges(items, number, *place, "join", name)
            )
        elif step.input:
            edges = self._edges(step.input, number, *place, "input")
        else:
            edges = (Edge(step=number - 1),) if number else self._edges(jobs_input, number, "input")
        self.nodes.append(node := Node(number, step.name or "", edges, tuple(map(str, step.join)), lookups))
        if step.split_size and not node.inputs:
            problem = "only a step that reads files is split by size; this one has a map task for each file before it"
            raise WrongKey(problem, *place, "split_size")

    def _lookup(self, name: str, edges: tuple[Edge, ...]) -> int:
        if len(edges) == 1 and edges[0].step is not None and edges[0].entry is None:
            return edges[0].step
        self.nodes.append(Node(self._next, f"lookup {name}", edges))
        self._next += 1
        return self._next - 1

    def _edges(self, items: Sequence["Input"], reader: int, *place: str | int) -> tuple[Edge, ...]:
        if not items:
            raise WrongKey("is empty: give a file, a folder, a glob or `{step: NAME}`", *place)
        edges = []
        for item in items:
            if not item.step:
                edges.append(Edge(entry=len(self.inputs)))
                self.inputs.append(item)
            elif item.mapper or item.batch_mapper:
                edges.append(Edge(self._earlier(item.step, reader, place), len(self.step_inputs)))
                self.step_inputs.append(item)
            else:
                edges.append(Edge(self._earlier(item.step, reader, place)))
        return tuple(edges)

    def _earlier(self, name: str, reader: int, place: Place) -> int:
        if (number := self._numbers.get(name)) is None:
            hint = suggestion(name, self._numbers) if self._numbers else "give that step a `name`"
            raise WrongKey(f"there is no step `{name}`; {hint}", *place)
        if number < reader:
            return number
        if path := self._path(number, reader, set()):
            names = [f"`{self._steps[each].name or f'steps[{each}]'}`" for each in (reader, *path)]
            raise WrongKey(f"the steps form a cycle: {names[0]} reads {', which reads '.join(names[1:])}", *place)
        raise WrongKey(f"`{name}` is a later step; move it above the steps that read it", *place)

    def _path(self, start: int, end: int, seen: set[int]) -> list[int]:
        """Steps that each read the next, or none if `start` does not need `end`."""
        if start == end:
            return [end]
        seen.add(start)
        paths = (self._path(each, end, seen) for each in self._read_by(start) if each not in seen)
        return next(([start, *path] for path in paths if path), [])

    def _read_by(self, number: int) -> Iterator[int]:
        step = self._steps[number]
        if number and not (step.input or step.join):
            yield number - 1
        for items in (step.input, *step.join.values(), *step.lookups.values()):
            yield from (self._numbers[item.step] for item in items if item.step in self._numbers)


def _numbers_by_name(steps: Sequence["Step"]) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for number, step in enumerate(steps):
        if step.name and numbers.setdefault(step.name, number) != number:
            raise WrongKey(f"an earlier step is named `{step.name}` too", "steps", number, "name")
    return numbers


def is_chain(nodes: Sequence[Node]) -> bool:
    """Whether each step just takes the pairs of the one before."""
    is_plain = not any(node.sides or node.lookups for node in nodes)
    return is_plain and all(node.edges == (Edge(step=node.number - 1),) for node in nodes[1:])
