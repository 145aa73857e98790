"""A job's steps as a graph for the terminal. A step is a dot, with a line down to each step that reads it."""

from redmr.job.graph import Edge, Node
from redmr.job.model import Job

# By whether the line goes on below, and has a line on its left and on its right.
_JUNCTIONS = {(True, False, True): "├", (True, True, False): "┤", (True, True, True): "┼"}
_JUNCTIONS |= {(False, False, True): "└", (False, True, False): "┘", (False, True, True): "┴"}


def draw(job: Job) -> list[str]:
    """A line for each of `job.nodes`."""
    names = {node.number: node.name or f"step {node.number}" for node in job.nodes}
    pictures = _pictures(job.nodes)
    width, name_width = max(map(len, pictures)), max(map(len, names.values()))
    return [
        f"{picture:<{width}}  {names[node.number]:<{name_width}}  {_described(job, node, names)}"
        for node, picture in zip(job.nodes, pictures)
    ]


def _pictures(nodes: tuple[Node, ...]) -> list[str]:
    last_reader = {needed: node.number for node in nodes for needed in node.needs}
    lanes: list[int | None] = []  # the step whose line runs down each column
    pictures = []
    for node in nodes:
        read = [lane for lane, step in enumerate(lanes) if step in node.needs]
        ending = [lane for lane in read if last_reader[lanes[lane] or 0] == node.number]
        own = ending[0] if ending else [*lanes, None].index(None)
        lanes += [None] * (own + 1 - len(lanes))
        left, right = min([own, *read]), max([own, *read])
        picture = ""
        for lane, step in enumerate(lanes):
            if lane in read and lane != own:
                picture += _JUNCTIONS[lane not in ending, lane > left, lane < right]
            else:
                picture += "●" if lane == own else "│" if step is not None else "─" if left < lane < right else " "
            picture += "─" if left <= lane < right else " "
        pictures.append(picture.rstrip())
        lanes = [None if lane in ending else step for lane, step in enumerate(lanes)]
        lanes[own] = node.number if node.number in last_reader else None
    return pictures


def _described(job: Job, node: Node, names: dict[int, str]) -> str:
    def source(edge: Edge) -> str:
        if edge.step is not None:
            return names[edge.step]
        path = job.input[edge.entry or 0].path
        return path if isinstance(path, str) else "data in memory"

    sides = [
        ", ".join(source(edge) for edge in node.edges if edge.side == side) for side in range(len(node.sides) or 1)
    ]
    words = [f"{'joins' if node.sides else 'reads'} {' with '.join(sides)}"]
    words += [f"looks up {', '.join(name for name, _ in node.lookups)}"] if node.lookups else []
    targets = [job.output.path or "the result"] if node.number == len(job.steps) - 1 else []
    targets += [f"_outputs/{node.name}"] if node.name in job.outputs else []
    return "; ".join(words) + (f" → {', '.join(targets)}" if targets else "")
