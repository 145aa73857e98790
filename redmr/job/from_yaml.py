"""Reading a job file. YAML that could be read in two ways, or would expand without limit, is refused."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import yaml

from redmr.errors import JobError
from redmr.job.declare import Place, WrongKey

T = TypeVar("T")

_NODE_SIZE = 10  # what a value counts for, beside its characters
_MAX_ALIASED = 1_000_000  # characters that aliases may add: up to 100,000 values
# PyYAML follows YAML 1.1. These are the spellings, by the type that it gives them, that people and YAML 1.2 read
# otherwise: yes and no, leading zeros, base 60, base 2, underscores that do not group thousands, and 1e3.
_ODD_NUMBER = r"[-+]?(0[\d_b].*|.*:.*|(?!0x|\d{1,3}(_\d{3})+(\.|$))[^.]*_.*)"
_AMBIGUOUS = {
    "bool": r"(?i)yes|no|on|off",
    "int": _ODD_NUMBER,
    "float": _ODD_NUMBER,
    "str": r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d{1,2}|[-+]\.\d+",
}


def load(path: Path, build: Callable[[dict[str, Any]], T]) -> T:
    """Build something from a YAML file's keys, and name the line of any that is wrong."""
    lines: dict[Place, int] = {}
    try:
        return build(_read_file(path, lines))
    except WrongKey as error:
        places = (error.place[:length] for length in range(len(error.place), 0, -1))
        line = next((f", line {lines[place]}" for place in places if place in lines), "")
        raise JobError(f"{path}{line}: {error}") from None


def read_param(text: str) -> Any:
    """One value, read as it would be under `params`. Raises ValueError."""
    try:
        loader = yaml.SafeLoader(text)
        return (root := loader.get_single_node()) and _read(loader, root, ("params",), {})
    except WrongKey as error:
        raise ValueError(error.problem) from None
    except (yaml.YAMLError, TypeError, RecursionError):
        raise ValueError("not valid YAML") from None


def _read_file(path: Path, lines: dict[Place, int]) -> dict[str, Any]:
    try:
        loader = yaml.SafeLoader(path.read_bytes())
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise JobError(f"{path}: expected keys such as `input: data/` and `output: out/`, one on each line")
        return dict(_read(loader, root, (), lines))
    except OSError as error:
        raise JobError(f"cannot read the job file {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        hint += "; put quotes around a glob that starts with *" if "alias" in str(error.context) else ""
        hint += "; it has no-break spaces, as text from a web page does" if b"\xc2\xa0" in path.read_bytes() else ""
        raise JobError(f"{path}{line}: not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        hint = "; save it as UTF-8" if isinstance(error, yaml.reader.ReaderError) else ""
        raise JobError(f"{path}: not valid YAML: {str(error).splitlines()[0]}{hint}") from None


def _read(loader: yaml.SafeLoader, root: yaml.Node, start: Place, lines: dict[Place, int]) -> Any:
    def convert(node: yaml.Node, place: Place) -> Any:
        if _type(node) == "seq" and isinstance(node, yaml.SequenceNode):
            lines.update({(*place, index): item.start_mark.line + 1 for index, item in enumerate(node.value)})
            return [convert(item, (*place, index)) for index, item in enumerate(node.value)]
        if _type(node) == "map" and isinstance(node, yaml.MappingNode):
            seen: set[str | int] = set()
            for name, _ in node.value:
                here = (*place, str(name.value))
                earlier, lines[here] = lines.get(here), name.start_mark.line + 1
                if here[-1] in seen:
                    raise WrongKey(f"repeated key, first given on line {earlier}", *here)
                seen.add(here[-1])
            loader.flatten_mapping(node)
            return {convert(name, place): convert(item, (*place, str(name.value))) for name, item in node.value}
        # Outside `params` each key reads its own text, so a folder called 2024-01 or `no` stays as typed.
        is_param = place[:1] == ("params",)
        if isinstance(node, yaml.ScalarNode) and _type(node) != "null" and (not is_param or _type(node) == "value"):
            return node.value
        try:
            if is_param:
                _refuse_ambiguous(loader, node, place)
            return loader.construct_object(node, deep=True)
        except ValueError as error:  # such as the date 2024-13-01
            raise WrongKey(f"{error}; put quotes around it if it is text", *place) from None

    _refuse_runaway_aliases(root)
    return convert(root, start)


def _type(node: yaml.Node) -> str:
    return str(node.tag.rpartition(":")[2])


def _children(node: yaml.Node) -> Iterator[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        yield from (part for pair in node.value for part in pair)
    elif isinstance(node, yaml.SequenceNode):
        yield from node.value


def _refuse_ambiguous(loader: yaml.SafeLoader, node: yaml.Node, place: Place) -> None:
    for child in _children(node):
        _refuse_ambiguous(loader, child, place)
    pattern = _AMBIGUOUS.get(_type(node))
    if pattern and isinstance(node, yaml.ScalarNode) and not node.style and re.fullmatch(pattern, node.value):
        value = float(node.value) if _type(node) == "str" else loader.construct_object(node)
        spelling = yaml.safe_dump(value).splitlines()[0]
        meaning = "the flag" if isinstance(value, bool) else "the number"
        advice = f'write `"{node.value}"` for the text, or `{spelling}` for {meaning}'
        raise WrongKey(f"{node.value} is ambiguous in YAML; {advice}", *place)


def _refuse_runaway_aliases(root: yaml.Node) -> None:
    """Measures what the aliases would expand to, in one visit to each node."""
    sizes: dict[yaml.Node, int] = {}
    added = 0

    def measure(node: yaml.Node) -> int:
        nonlocal added
        if node in sizes:
            added += sizes[node]
            if added > _MAX_ALIASED:
                raise WrongKey(
                    f"the aliases (*name) of the value on line {node.start_mark.line + 1} and others expand to more "
                    f"than {_MAX_ALIASED:,} characters; keep large data in a side file, under `files`"
                )
        else:
            sizes[node] = _MAX_ALIASED + 1  # while it is being measured, an alias of it is endless
            own = len(node.value) if isinstance(node, yaml.ScalarNode) else 0
            sizes[node] = _NODE_SIZE + own + sum(map(measure, _children(node)))
        return sizes[node]

    measure(root)
