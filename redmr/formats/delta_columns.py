"""Arrow's types as Delta's, and whether a run's columns fit a table's."""

from typing import Any

import pyarrow as pa

from redmr.errors import DataError

Field = dict[str, Any]  # as in a table's schema

_PLAIN = {
    **{"bool": "boolean", "float": "float", "double": "double", "date32[day]": "date"},
    **{"int8": "byte", "int16": "short", "int32": "integer", "int64": "long"},
    # The types in which Spark reads Parquet's unsigned numbers. Polars cannot read a uint64 as its decimal.
    **{"uint8": "short", "uint16": "integer", "uint32": "long"},
    **dict.fromkeys(("string", "large_string", "string_view"), "string"),
    **dict.fromkeys(("binary", "large_binary", "binary_view"), "binary"),
}


def field(name: str, kind: Any, column: str | None = None) -> Field:
    return {"name": name, "type": _type(kind, column or name), "nullable": True, "metadata": {}}


def refuse_alike(names: list[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if seen.setdefault(name.lower(), name) != name:
            raise DataError(f"Delta takes `{seen[name.lower()]}` and `{name}` for one column; rename one")


def _type(kind: Any, column: str) -> Any:
    types = pa.types
    if str(kind) in _PLAIN:
        return _PLAIN[str(kind)]
    if types.is_dictionary(kind):
        return _type(kind.value_type, column)
    if types.is_fixed_size_binary(kind):
        return "binary"
    if types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= 38:
        return f"decimal({kind.precision},{kind.scale})"
    if types.is_timestamp(kind) and kind.unit != "ns":
        return "timestamp" if kind.tz else "timestamp_ntz"
    if types.is_map(kind):
        keys, values = _type(kind.key_type, column), _type(kind.item_type, column)
        return {"type": "map", "keyType": keys, "valueType": values, "valueContainsNull": True}
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return {"type": "array", "elementType": _type(kind.value_type, column), "containsNull": True}
    if types.is_struct(kind):
        refuse_alike(kind.names)
        return {"type": "struct", "fields": [field(each.name, each.type, column) for each in kind]}
    held = "only None or empty values, and so has no type" if types.is_null(kind) else f"{kind}, which Delta lacks"
    example = ", such as timestamp[us]" if types.is_timestamp(kind) else ""
    example += ", such as int64 or decimal(20,0)" if types.is_uint64(kind) else ""
    raise DataError(f"the column `{column}` holds {held}; give it a type in the output's `schema`{example}")


def misfit(own: list[Field], table: list[Field]) -> str | None:
    """Why files with the first columns cannot join a table with the second. A column that they lack reads as null."""
    types = {each["name"]: _shown(each["type"]) for each in table}
    for each in own:
        name, kind = each["name"], _shown(each["type"])
        if name not in types:
            return f"it has no column `{name}`, only {', '.join(types)}"
        if kind != types[name]:
            return f"its column `{name}` is {types[name]}, and this run's is {kind}"
    return None


def _shown(kind: Any, nullable: bool = True) -> str:
    if isinstance(kind, str):
        text = kind
    elif kind["type"] == "array":
        text = f"array<{_shown(kind['elementType'], kind['containsNull'])}>"
    elif kind["type"] == "map":
        text = f"map<{_shown(kind['keyType'])}, {_shown(kind['valueType'], kind['valueContainsNull'])}>"
    else:
        inside = (f"{each['name']}: {_shown(each['type'], each['nullable'])}" for each in kind["fields"])
        text = f"struct<{', '.join(inside)}>"
    return text if nullable else f"{text} not null"
