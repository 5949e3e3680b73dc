"""Generic traversals of the loop-nest AST, driven by the nodes' dataclass fields."""

from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter
from typing import Any, get_args

from nestjit.ir.index import Index, IndexLike, Symbol
from nestjit.loop_ir import ast
from nestjit.loop_ir.ast import Body, Expr, Statement, Variable

Name = Symbol | Variable

_STATEMENT_TYPES = frozenset(get_args(Statement.__value__))
_LEAF_TYPES = (ast.VectorType, ast.Variable, ast.ErrorSpec, ast.Origin)
_CHILD_FIELDS: dict[type, tuple[str, ...]] = {
    node_type: tuple(
        name for name in node_type.__dataclass_fields__ if name not in ("type", "location", "origin", "error")
    )
    for node_type in vars(ast).values()
    if hasattr(node_type, "__dataclass_fields__")
    and node_type.__module__ == ast.__name__
    and node_type not in _LEAF_TYPES
}
_CHILD_FIELDS[ast.Shuffle], _CHILD_FIELDS[ast.TemplateInstance] = ("operands",), ("arguments",)
_BODY_FIELDS: dict[type, tuple[str, ...]] = {
    ast.For: ("body",),
    ast.ParallelFor: ("thread_prologue", "body"),
    ast.While: ("condition_body", "body"),
    ast.If: ("then_body", "else_body"),
    ast.Once: ("body",),
    ast.Section: ("body",),
    ast.Nest: ("body",),
}


_GET_REVERSED_CHILDREN: dict[type, Callable[[Any], Any]] = {
    node_type: attrgetter(*names[::-1]) if len(names) > 1 else lambda node, name=names[0]: (getattr(node, name),)
    for node_type, names in _CHILD_FIELDS.items()
    if names
} | {tuple: reversed, list: reversed}
_DEFINED_NAME_FIELDS: dict[type, str] = {
    ast.Let: "target",
    ast.Assign: "target",
    ast.For: "induction_variable",
    ast.Axis: "induction_variable",
    ast.Allocate: "buffer",
    ast.Output: "accumulator",
}


def walk(node: object) -> list[object]:
    """Return every node in `node`, which may be a tuple or a list of nodes, in pre-order."""
    # the API subclasses `Program`
    nodes, worklist = [], [node.functions if isinstance(node, ast.Program) else node]
    while worklist:
        if (current := worklist.pop()) is not None:
            if get_children := _GET_REVERSED_CHILDREN.get(type(current)):
                worklist += get_children(current)
            if get_children is not reversed:
                nodes.append(current)
    return nodes


def find_nodes[Node](node: object, node_type: type[Node]) -> list[Node]:
    is_statement_search = node_type in _STATEMENT_TYPES and (type(node) in _STATEMENT_TYPES or _is_body(node))
    body: Any = (node,) if type(node) in _STATEMENT_TYPES else node
    descendants = walk_statements(body) if is_statement_search else walk(node)
    return [descendant for descendant in descendants if isinstance(descendant, node_type)]


def _is_body(node: object) -> bool:
    return isinstance(node, tuple | list) and _STATEMENT_TYPES.issuperset(map(type, node))


def rewrite_nodes[Node](node: Node, transform: Callable[[Any], Any]) -> Node:
    """Apply `transform` to every node in `node`, in post-order."""
    if isinstance(node, tuple):
        return tuple([rewrite_nodes(item, transform) for item in node]) if node else node  # type: ignore[return-value]
    changed_fields = {}
    for name in _CHILD_FIELDS.get(type(node), ()):
        if (child := rewrite_nodes(old_child := getattr(node, name), transform)) is not old_child:
            changed_fields[name] = child
    rewritten: Node = transform(_replace_fields(node, changed_fields) if changed_fields else node)
    return rewritten


def get_bodies(statement: Statement) -> list[Body]:
    return [getattr(statement, name) for name in _BODY_FIELDS.get(type(statement), ())]


def map_bodies(statement: Statement, transform: Callable[[Body], Body]) -> Statement:
    if (names := _BODY_FIELDS.get(type(statement))) is None:
        return statement
    return _replace_fields(statement, {name: transform(getattr(statement, name)) for name in names})


def _replace_fields[Node](node: Node, fields: dict[str, Any]) -> Node:
    """Like `dataclasses.replace`, which takes three times as long."""
    return type(node)(**vars(node) | fields)


def walk_statements(body: Body) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for name in _BODY_FIELDS.get(type(statement), ()):
            yield from walk_statements(getattr(statement, name))


def substitute_names[Node](
    node: Node, indices: Mapping[Symbol, IndexLike], values: Mapping[Variable, Expr] | None = None
) -> Node:
    def substitute_node(descendant: object) -> object:
        if isinstance(descendant, Index):
            return descendant.substitute(indices)
        return values.get(descendant, descendant) if values and isinstance(descendant, Variable) else descendant

    return rewrite_nodes(node, substitute_node)


def iter_names(node: object) -> Iterator[Name]:
    """Yield each occurrence of a name in `node`, including definitions."""
    return iter(_list_names(walk(node)))


def _list_names(nodes: list[Any]) -> list[Name]:
    names: list[Name] = []
    for node in nodes:
        if (node_type := type(node)) is Index:
            names += symbols if len(symbols := node.symbols) < 2 else sorted(symbols)
        elif node_type is Symbol or node_type is Variable:
            names.append(node)
    return names


def collect_definitions(node: object) -> set[Name]:
    return _collect_defined_names(walk(node))


def _collect_defined_names(nodes: list[object]) -> set[Name]:
    fields = _DEFINED_NAME_FIELDS
    return {name for node in nodes if type(node) in fields and (name := getattr(node, fields[type(node)]))}


def collect_free_names(node: object) -> list[Name]:
    """Return the names that `node` uses but does not define, in order of first use."""
    defined_names = _collect_defined_names(nodes := walk(node))
    return [name for name in dict.fromkeys(_list_names(nodes)) if name not in defined_names]
