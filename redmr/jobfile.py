"""Reading a job's keys, from YAML or from Python, into dataclasses that declare them."""

import dataclasses
import difflib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from redmr.errors import JobError, brief

T = TypeVar("T")
Place = tuple[str | int, ...]


class WrongKey(JobError):
    """A fault at a place in the job, which a job file can turn into a line number."""

    def __init__(self, problem: str, *place: str | int) -> None:
        self.problem, self.place = problem, place
        where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
        super().__init__(f"{where}: {problem}" if where else problem)


@dataclass(frozen=True)
class Kind:
    """What a key accepts: how to read it, and its JSON Schema."""

    read: Callable[[Any], Any]
    schema: dict[str, Any]

    def at(self, place: str | int, value: Any) -> Any:
        try:
            return self.read(value)
        except WrongKey as error:
            raise WrongKey(error.problem, place, *error.place) from None
        except ValueError as error:
            raise WrongKey(str(error), place) from None


def key(kind: Kind, meaning: str, default: Any = None) -> Any:
    metadata = {"kind": kind, "meaning": meaning, "default": default}
    return dataclasses.field(default_factory=lambda: default, metadata=metadata)


def declared(cls: Any) -> dict[str, Mapping[str, Any]]:
    return {field.name: field.metadata for field in dataclasses.fields(cls) if field.metadata}


def suggestion(word: object, choices: Iterable[str]) -> str:
    choices = list(choices)
    nearest = difflib.get_close_matches(str(word).lower(), choices, n=1)
    return f"did you mean `{nearest[0]}`?" if nearest else f"choose from {', '.join(choices)}"


def read_keys(keys: Mapping[str, Mapping[str, Any]], mapping: Any) -> dict[str, Any]:
    if not isinstance(mapping, Mapping):
        raise ValueError(f"expected keys and values, not {brief(mapping)}")
    for name in mapping:
        if name not in keys:
            raise WrongKey(f"unknown key; {suggestion(name, keys)}", name)
    return {name: keys[name]["kind"].at(name, value) for name, value in mapping.items() if value is not None}


def object_schema(keys: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    properties = {name: {"description": entry["meaning"], **entry["kind"].schema} for name, entry in keys.items()}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def section(cls: type[T], shorthand: str | None = None) -> Kind:
    """A mapping of a dataclass's keys or, with `shorthand`, the value of that key alone."""

    def read(value: Any) -> T:
        if shorthand and not isinstance(value, Mapping):
            value = {shorthand: value}
        return cls(**read_keys(declared(cls), value or {}))

    schema = object_schema(declared(cls))
    return Kind(read, {"anyOf": [{"type": "string" if shorthand else "null"}, schema]})


def several(kind: Kind) -> Kind:
    """A list, or one item alone."""

    def read(value: Any) -> tuple[Any, ...]:
        if isinstance(value, list | tuple):
            return tuple(kind.at(index, item) for index, item in enumerate(value))
        return (kind.read(value),)

    return Kind(read, {"anyOf": [kind.schema, {"type": "array", "items": kind.schema}]})


def named(kind: Kind) -> Kind:
    def read(value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise ValueError(f"expected names and values, not {brief(value)}")
        return {name: kind.at(name, item) for name, item in value.items()}

    return Kind(read, {"type": "object", "additionalProperties": kind.schema})


def load(path: Path, build: Callable[[dict[str, Any]], T]) -> T:
    """Build something from a YAML file's keys, and name the line of any that is wrong."""
    lines: dict[Place, int] = {}
    try:
        return build(_parse(path, lines))
    except WrongKey as error:
        places = (error.place[:length] for length in range(len(error.place), 0, -1))
        line = next((f", line {lines[place]}" for place in places if place in lines), "")
        raise JobError(f"{path}{line}: {error}") from None


def _parse(path: Path, lines: dict[Place, int]) -> dict[str, Any]:
    import yaml

    def convert(node: yaml.Node, place: Place) -> Any:
        if node.tag.endswith(":seq") and isinstance(node, yaml.SequenceNode):
            lines.update({(*place, index): item.start_mark.line + 1 for index, item in enumerate(node.value)})
            return [convert(item, (*place, index)) for index, item in enumerate(node.value)]
        if node.tag.endswith(":map") and isinstance(node, yaml.MappingNode):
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
        typed = place[:1] == ("params",) or node.tag.endswith(":null") or not isinstance(node, yaml.ScalarNode)
        return loader.construct_object(node, deep=True) if typed else node.value

    try:
        loader = yaml.SafeLoader(path.read_bytes())
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise JobError(f"{path}: expected keys such as `input: data/` and `output: out/`, one on each line")
        return dict(convert(root, ()))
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
