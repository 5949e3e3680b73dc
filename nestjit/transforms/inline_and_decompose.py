"""Inlining of calls and decomposition of composite ops, which leaves only ops that the planner and lowering support."""

from collections.abc import Callable

from nestjit.analysis.guards import GUARD
from nestjit.analysis.indices import compute_shape
from nestjit.dialects import Trait, has_trait, lookup_symbol
from nestjit.ir.attributes import SymbolRef
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op
from nestjit.ir.types import I1, TensorType
from nestjit.transforms.complex import expand_complex_ops
from nestjit.transforms.decompose import convert_elementwise_to_generic, decompose_softmax, lower_pack, lower_unpack
from nestjit.transforms.decompose_memrefs import MEMREF_DECOMPOSITIONS
from nestjit.transforms.expand_arith import expand_arith_op
from nestjit.transforms.guards import update_guards
from nestjit.transforms.rewriter import Rewriter
from nestjit.transforms.vector_masks import inline_transfer_mask

_DECOMPOSITIONS: dict[str, Callable[[Op, Rewriter], object]] = {
    "linalg.softmax": decompose_softmax,
    "linalg.pack": lower_pack,
    "linalg.unpack": lower_unpack,
    "vector.mask": inline_transfer_mask,
    **MEMREF_DECOMPOSITIONS,
}
_MAX_INLINED_OP_COUNT = 2000
"""Without a limit, a chain of functions that each call the next twice would grow exponentially."""


def inline_and_decompose(entry: Op) -> list[Op]:
    """Rewrite `entry` and its callees in place. Return the functions that are still called, possibly with `entry`."""
    op_counts: dict[Op, int | None] = {}
    remaining_callees: dict[Op, None] = {}
    rewriter = Rewriter()

    def visit_function(function: Op) -> None:
        op_counts[function] = None
        for op in list(function.walk()):
            if op.name in _DECOMPOSITIONS:
                _DECOMPOSITIONS[op.name](op, rewriter)
            elif _is_select_of_different_shapes(op):
                _convert_select_to_branch(op, rewriter)
            elif has_trait(op, Trait.ELEMENTWISE) and isinstance(op.results[0].type, TensorType):
                convert_elementwise_to_generic(op, rewriter)
            elif op.name == "func.call" and not (callee := get_callee(op)).body.is_empty:
                if callee not in op_counts:
                    visit_function(callee)
                op_count = op_counts[callee]
                if op_count is None or op_count > _MAX_INLINED_OP_COUNT or callee in remaining_callees:
                    remaining_callees[callee] = None
                else:
                    rewriter.replace(op, Builder.create_before(op).inline_block(callee.body, op.operands))
        for op in list(function.walk()):  # The ops on tensors are now in the bodies of generics.
            expand_arith_op(op, rewriter)
        expand_complex_ops(function, rewriter)
        update_guards(function)
        op_counts[function] = sum(op.name != GUARD for op in function.walk())

    visit_function(entry)
    return list(remaining_callees)


def _is_select_of_different_shapes(op: Op) -> bool:
    """Return whether `op` selects, on a scalar condition, between two tensors whose sizes may differ."""
    if op.name != "arith.select" or not isinstance(op.result.type, TensorType):
        return False
    condition, if_true, if_false = op.operands
    return condition.type == I1 and compute_shape(if_true) != compute_shape(if_false)


def _convert_select_to_branch(op: Op, rewriter: Rewriter) -> None:
    condition, *values = op.operands
    blocks = [Block(), Block()]
    for block, value in zip(blocks, values):
        Builder(block, None, op.location).create("scf.yield", {"operands": value})
    rewriter.replace(
        op, Builder.create_before(op).create("scf.if", {"condition": condition}, [op.result.type], {}, blocks)
    )


def get_callee(call: Op) -> Op:
    callee = lookup_symbol(call, call.get_attribute("callee", SymbolRef).name)
    assert callee is not None
    return callee
