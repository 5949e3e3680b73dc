"""Payload programs for the tiling and fusion tests, and assertions that compare a rewrite with the original."""

import numpy as np
import pytest

import nestjit
from nestjit.api.module import Module
from nestjit.transforms.rewriter import Rewriter
from tests.transforms.rewriting import apply_rewrite, assert_same_results, create_random_array, find_ops

DEFAULT_DYNAMIC_SIZE = 7


def build_function(parameters, body, results):
    """Parse a function `@main` that returns `%r` if `results` is one type, and `%r0`, `%r1`, ... if it is a list."""
    types = [results] if isinstance(results, str) else results
    names = ["%r"] if isinstance(results, str) else [f"%r{position}" for position in range(len(types))]
    return_operands = f"{', '.join(names)} : {', '.join(types)}" if types else ""
    return nestjit.parse(
        f"func.func @main({parameters}) -> ({', '.join(types)}) {{\n{body}\nreturn {return_operands}\n}}"
    )


def format_generic(loops, inputs, outputs, body):
    """Format a `linalg.generic` on i64. `loops` is like "i j:reduction"; an operand is (name, type, subscripts)."""
    names = ", ".join(loop.partition(":")[0] for loop in loops.split())
    iterator_types = ", ".join(f'"{loop.partition(":")[2] or "parallel"}"' for loop in loops.split())
    maps = ", ".join(f"affine_map<({names}) -> ({subscripts})>" for _, _, subscripts in inputs + outputs)
    ins, outs = (
        f"{', '.join(operand[0] for operand in group)} : {', '.join(operand[1] for operand in group)}"
        for group in (inputs, outputs)
    )
    block_arguments = ", ".join(f"%x{position}: i64" for position in range(len(inputs + outputs)))
    results = f" -> ({', '.join(operand[1] for operand in outputs)})" if not outputs[0][1].startswith("memref") else ""
    return (
        f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterator_types}]}} ins({ins}) outs({outs})"
        f" {{\n^bb0({block_arguments}):\n{body}\n}}{results}"
    )


def build_matmul(m=7, n=5, k=6, kind="tensor"):
    lhs_type, rhs_type, output_type = (f"{kind}<{rows}x{columns}xi64>" for rows, columns in [(m, k), (k, n), (m, n)])
    op = f"linalg.matmul ins(%a, %b : {lhs_type}, {rhs_type}) outs(%c : {output_type})"
    return build_function(
        f"%a: {lhs_type}, %b: {rhs_type}, %c: {output_type}",
        *((f"%r = {op} -> {output_type}", output_type) if kind == "tensor" else (op, [])),
    )


def create_arguments(module, dynamic_size=DEFAULT_DYNAMIC_SIZE):
    """Return distinct random arguments for `main`, with `dynamic_size` for every `?` and every index parameter."""
    arguments = []
    for position, parameter in enumerate(module.function("main").body.arguments):
        if str(parameter.type) == "index":
            arguments.append(dynamic_size)
            continue
        shape = [dynamic_size if size is None else size for size in parameter.type.shape]
        dtype = np.float64 if str(parameter.type.element) == "f64" else np.int64
        arguments.append(create_random_array(position + 1, *shape, dtype=dtype)[-1, ...].copy())
    return arguments


def find_last_op(module, name):
    return find_ops(module, name)[-1]


def is_in_loop(op):
    return any(ancestor.name in ("scf.for", "scf.forall") for ancestor in op.iter_ancestors())


def rewrite_and_compare(module, rewrite, dynamic_sizes=(DEFAULT_DYNAMIC_SIZE,)):
    """Return `module` after `rewrite`, asserting that its results are unchanged for each of `emit_dynamic_sizes`."""
    after = apply_rewrite(module, rewrite)
    for size in dynamic_sizes:
        assert_same_results(module, after, *create_arguments(module, size))
    return after


def assert_rewrite_fails(module, rewrite, reason):
    clone = Module(module.op.clone())
    with pytest.raises(nestjit.TransformError, match=reason):
        rewrite(clone, Rewriter())
    assert str(clone) == str(module)
