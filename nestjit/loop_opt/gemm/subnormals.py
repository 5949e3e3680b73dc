"""The run-time test that a contraction meets no subnormal value, which the bf16 dot product would flush to zero.

A bf16 value of at least 2^-56 in magnitude is a multiple of 2^-63. So every product of such values or zeros is a
multiple of 2^-126, the smallest normal f32, and so is every sum.
"""

from nestjit.ir.index import ONE, ZERO
from nestjit.ir.types import BF16, F32, I16, I32
from nestjit.loop_ir.ast import (
    Access,
    AllLanes,
    Allocate,
    Body,
    Condition,
    Expr,
    Load,
    Nest,
    Output,
    Statement,
    VectorType,
)
from nestjit.loop_ir.builder import Scope, build_and, build_apply, build_constant, convert_float
from nestjit.loop_ir.walk import substitute_names
from nestjit.loop_opt.dataflow import Dataflow, get_backward_slice
from nestjit.loop_opt.gemm.contraction import Contraction
from nestjit.loop_opt.gemm.packing_reuse import PackingMemoizer

_MIN_BIASED_EXPONENT = 127 - 56


def build_subnormal_test(contraction: Contraction, scope: Scope, reuse: PackingMemoizer) -> tuple[Body, Condition]:
    """Return the nests that scan the factors and initial values, and the condition that none of those is too small."""
    scans, conditions = list[Statement](), []
    for term in contraction.terms:
        for value in (term.lhs, term.rhs, term.output.initial_value or Load(term.output.access)):
            scan, condition = _build_scan(value, contraction.nest, scope)
            # The scan of the rhs runs as rarely as its packing.
            scans += (value is term.rhs and (reuse.prepack_constant(scan) or reuse.memoize_packing(scan))) or scan
            conditions.append(condition)
    return tuple(scans), build_and(conditions)


def _build_scan(value: Expr, nest: Nest, scope: Scope) -> tuple[Body, Condition]:
    used_variables = Dataflow(nest).get_dependent_axes(value)
    axes = {
        axis.induction_variable: scope.create_axis("scan", axis.extent)
        for axis in nest.axes
        if axis.induction_variable in used_variables
    }
    renaming = {variable: axis.induction_variable.index for variable, axis in axes.items()}
    body, value = substitute_names((get_backward_slice(nest.body, value), value), renaming)
    word = I16 if value.type.element_type == BF16 else I32
    bits = build_apply("bitcast", value if word == I16 else convert_float(value, F32), target_type=word)
    # Doubling drops the sign, and the decrement wraps a zero around to the largest key.
    key = build_apply("subi", build_apply("addi", bits, bits), build_constant(word, 1))
    minimum = Access(VectorType(word), scope.create_symbol("minimum"), ZERO)
    scan = Nest(tuple(axes.values()), body, (Output(minimum, key, "minui", initial_value=build_constant(word, -1)),))
    threshold = build_constant(word, (_MIN_BIASED_EXPONENT << word.width - 8) - 1)
    return (Allocate(minimum.buffer, word, (ONE,)), scan), AllLanes(build_apply("cmpi_uge", Load(minimum), threshold))
