"""Outlining an op into a new function."""

import itertools
from typing import NamedTuple

from nestjit.dialects import Trait, has_trait, is_terminator, lookup_symbol
from nestjit.ir.attributes import Attribute, SymbolRef
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op
from nestjit.ir.types import FunctionType, MemRefType
from nestjit.transforms.rewriter import Rewriter, fail_match


class OutlinedOp(NamedTuple):
    function: Op
    call: Op


def outline_op(op: Op, name: str, rewriter: Rewriter) -> OutlinedOp:
    """Move `op` to a private function, and call that. A numeric suffix is added to `name` if it is taken."""
    caller = _check_legality(op)
    used_values = list(dict.fromkeys(op.operands + op.get_captured_values()))
    constants = [
        value.producer for value in used_values if value.producer and has_trait(value.producer, Trait.CONSTANT_LIKE)
    ]
    operands = [value for value in used_values if value.producer not in constants]
    body = Block(value.type for value in operands)
    result_types = tuple(result.type for result in op.results)
    candidate_names = itertools.chain([name], (f"{name}_{suffix}" for suffix in itertools.count()))
    unique_name = next(candidate for candidate in candidate_names if lookup_symbol(op, candidate) is None)
    attributes: dict[str, Attribute] = {
        "sym_name": unique_name,
        "sym_visibility": "private",
        "function_type": FunctionType(tuple(value.type for value in operands), result_types),
    }
    function = Builder(caller.block, caller, op.location).create("func.func", None, (), attributes, [body])
    call = Builder.create_before(op).create(
        "func.call", {"operands": operands}, result_types, {"callee": SymbolRef(unique_name)}
    )
    for result, call_result in zip(op.results, call.results):
        result.replace_uses(call_result)

    builder, mapping = Builder(body, None, op.location), dict(zip(operands, body.arguments))
    for constant in constants:
        builder.insert(constant.clone(mapping))
    for nested_op in builder.insert(op).walk():
        nested_op.remap_operands(mapping)
    builder.create("func.return", {"operands": op.results})
    rewriter.erase_if_dead(*constants)
    return OutlinedOp(function, call)


def _check_legality(op: Op) -> Op:
    """Raise `TransformError` unless `op` has the same meaning in another function. Return the function around it."""
    caller = next((ancestor for ancestor in op.iter_ancestors() if ancestor.name == "func.func"), None)
    if caller is None:
        fail_match(op, "it is not inside a function")
    if is_terminator(op) or op.name in ("linalg.index", "tensor.parallel_insert_slice"):
        fail_match(op, "its meaning depends on the op around it")
    returns_memref = any(isinstance(result.type, MemRefType) for result in op.results)
    if returns_memref and any(nested_op.name == "memref.alloca" for nested_op in op.walk()):
        fail_match(op, "a result may be a memref.alloca, which would not outlive the call")
    return caller
