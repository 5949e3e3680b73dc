"""Splitting a long sequence of launches into kernels, so that an edit of one layer recompiles only its segment."""

from nestjit.ir.index import Symbol
from nestjit.loop_ir import ast
from nestjit.loop_ir.walk import Name, collect_free_names, iter_names

LAUNCH_TYPES = ast.Section, ast.ParallelFor, ast.TemplateInstance
_LAUNCHES_PER_SEGMENT = 12


def split_into_segments(entry: ast.Function) -> list[ast.Body]:
    """Return consecutive parts of the body that share no name but the parameters of `entry`.

    Each part loads the addresses that it needs: those of the constants, and those of the slots that are still live.
    """
    addresses = {name: each for each in entry.body if (name := _match_address_definition(each, entry.parameters))}
    uses = [dict.fromkeys(iter_names(statement)) for statement in entry.body]
    last_uses = {name: index for index, names in enumerate(uses) for name in names}
    segments: list[list[ast.Statement]] = [[]]
    defined_names, launch_count, live_until = set[Name](), 0, -1
    for index, (statement, names) in enumerate(zip(entry.body, uses)):
        if launch_count >= _LAUNCHES_PER_SEGMENT and live_until < index:
            segments.append([])
            defined_names, launch_count = set(), 0
        if isinstance(statement, ast.Let) and statement.target in addresses:
            continue
        for name in names:
            if name not in addresses:
                live_until = max(live_until, -1 if name in entry.parameters else last_uses[name])
            elif name not in defined_names:
                defined_names.add(name)
                if addresses[name] is not statement:
                    segments[-1].append(addresses[name])
        segments[-1].append(statement)
        launch_count += isinstance(statement, LAUNCH_TYPES)
    return list(map(tuple, segments))


def _match_address_definition(statement: ast.Statement, parameters: tuple[Name, ...]) -> Name | None:
    """Return the name that `statement` defines, if repeating it gives the same address while that name is live."""
    match statement:
        case ast.Let(Symbol() as name, ast.AsIndex(ast.Load(access))) if access.buffer == parameters[0]:
            return name if access.offset.constant is not None else None  # The first parameter is the constant table.
        case ast.Allocate(buffer, slot=int()) if all(name in parameters for name in collect_free_names(statement)):
            return buffer
    return None
