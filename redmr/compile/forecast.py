"""What would keep a function from columns, as far as its source alone shows. The data may hold further obstacles."""

import ast

from redmr import task
from redmr.compile.obstacle import Obstacle, no_column_form
from redmr.compile.operations import pure
from redmr.compile.source import UNKNOWN, Definition, Definitions, walk
from redmr.compile.statements import Statements

_PART_OF_ANOTHER = (ast.Yield, ast.YieldFrom)


def first_obstacle(
    definition: Definition, helpers: Definitions, seen: frozenset[Definition] = frozenset()
) -> Obstacle | None:
    nodes = [node for node in walk(definition.body) if isinstance(node, ast.stmt | ast.expr)]
    for node in sorted(nodes, key=lambda node: (node.lineno, node.col_offset)):
        helper = helpers.of(definition.resolve(node.func)) if isinstance(node, ast.Call) else None
        if helper and helper not in seen:
            found = first_obstacle(helper, helpers, seen | {helper})
        else:
            found = None if helper or _has_column_form(definition, node) else no_column_form(node)
        if isinstance(node, ast.Name) and node.id in definition.reassigned - definition.locals:
            found = Obstacle(f"`{node.id}` may change, or have no value")
        if found:
            return found.at(node, definition.code.co_filename)
    return None


def _has_column_form(definition: Definition, node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return isinstance(node, _PART_OF_ANOTHER) or hasattr(Statements, f"_{type(node).__name__}")
    if (callee := definition.resolve(node.func)) is not UNKNOWN:
        return callee is task.count or callee is task.lookup or callee is isinstance or bool(pure.name_of(callee))
    return isinstance(node.func, ast.Attribute) and node.func.attr in pure.METHODS
