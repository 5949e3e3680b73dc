"""Loop unswitching, and hoisting of common index subexpressions."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from nestjit.ir.index import Atom, Extremum, Index, Symbol
from nestjit.loop_ir.ast import Assign, Body, For, If, Let, Load, ParallelFor, Section, Statement
from nestjit.loop_ir.builder import Scope
from nestjit.loop_ir.walk import collect_definitions, find_nodes, get_bodies, iter_names, map_bodies, rewrite_nodes


def unswitch_loops(body: Body) -> Body:
    """Hoist a loop-invariant `If` that guards a whole loop body, so that the loop never runs empty iterations."""
    unswitched = list[Statement]()
    for statement in body:
        statement = map_bodies(statement, unswitch_loops)
        if isinstance(statement, For) and statement.body and isinstance(guard := statement.body[-1], If):
            guard_nodes = (statement.body[:-1], guard.condition)
            loop_variant_names = collect_definitions(guard.then_body) | {statement.induction_variable}
            is_hoistable = (
                all(isinstance(node, Let) for node in guard_nodes[0])
                and not guard.else_body
                and not find_nodes(guard_nodes, Load)
            )
            if is_hoistable and loop_variant_names.isdisjoint(iter_names(guard_nodes)):
                unswitched += [*guard_nodes[0], If(guard.condition, (replace(statement, body=guard.then_body),))]
                continue
        unswitched.append(statement)
    return tuple(unswitched)


def hoist_common_indices(body: Body, scope: Scope) -> Body:
    """Compute each repeated division, minimum and maximum once, in the outermost possible scope."""
    atom_counts = Counter(_list_compound_atoms(body))
    mutable_names = {assignment.target for assignment in find_nodes(body, Assign)}
    common_atoms = {atom for atom, count in atom_counts.items() if count > 1 and mutable_names.isdisjoint(atom.symbols)}

    def rewrite_body(statements: Body, atom_symbols: dict[Atom, Symbol]) -> Body:
        atom_symbols, new_body = dict(atom_symbols), list[Statement]()
        for statement in statements:
            # Do not hoist out of a potential kernel: identical kernels could then differ and be compiled twice.
            if isinstance(statement, ParallelFor) or (isinstance(statement, Section) and statements is body):
                new_body.append(map_bodies(statement, partial(rewrite_body, atom_symbols={})))
                continue
            atoms = dict.fromkeys(_list_compound_atoms(statement))
            if not atoms:
                new_body.append(statement)
                continue
            new_atoms = [atom for atom in atoms if atom in common_atoms and atom not in atom_symbols]
            local_names = collect_definitions(statement) if new_atoms else set()
            for atom in (atom for atom in new_atoms if local_names.isdisjoint(atom.symbols)):
                symbol = scope.create_symbol("bound" if isinstance(atom, Extremum) else "division")
                new_body.append(Let(symbol, _replace_atoms(atom.index, atom_symbols)))
                atom_symbols[atom] = symbol
            new_body.append(
                _replace_in_statement(statement, atom_symbols, partial(rewrite_body, atom_symbols=atom_symbols))
            )
        return tuple(new_body)

    return rewrite_body(body, {}) if common_atoms else body


def _list_compound_atoms(node: object) -> list[Atom]:
    return [atom for index in find_nodes(node, Index) for atom in _iter_compound_atoms(index)]


def _iter_compound_atoms(index: Index) -> Iterator[Atom]:
    """Yield the divisions, minima and maxima in `index`, in post-order."""
    for atom in sorted({atom for monomial in index.terms for atom in monomial if type(atom) is not Symbol}):
        yield from (nested_atom for operand in atom.operands for nested_atom in _iter_compound_atoms(operand))
        yield atom


def _replace_in_statement(
    statement: Statement, atom_symbols: dict[Atom, Symbol], rewrite_body: Callable[[Body], Body]
) -> Statement:
    nested_bodies = iter(get_bodies(statement))
    header = map_bodies(statement, lambda _: ())
    new_header = (
        rewrite_nodes(header, lambda node: _replace_atoms(node, atom_symbols) if isinstance(node, Index) else node)
        if atom_symbols
        else header
    )
    return map_bodies(new_header, lambda _: rewrite_body(next(nested_bodies)))


def _replace_atoms(index: Index, atom_symbols: dict[Atom, Symbol]) -> Index:
    def replace_atom(atom: Atom) -> Index:
        return (
            atom_symbols[atom].index
            if atom in atom_symbols
            else atom.with_operands([_replace_atoms(operand, atom_symbols) for operand in atom.operands])
        )

    return index.map_atoms(replace_atom) if any(atom.operands for atom in index.atoms) else index
