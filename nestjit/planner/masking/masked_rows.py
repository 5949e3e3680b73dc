"""A softmax's test for fully masked rows, `all(x == -inf)`, rewritten to compare its row maxima with -inf."""

import math

from nestjit.analysis.element_sources import find_element_source
from nestjit.dialects.scalar import get_constant_value, get_predicate
from nestjit.ir.affine import AffineMap
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.planner.decisions import format_op
from nestjit.planner.op_cost import OpCostModel
from nestjit.transforms import build
from nestjit.transforms.cse import eliminate_dead_code
from nestjit.transforms.rewriter import Rewriter


def reuse_row_maxima(function: Op, remarks: list[str]) -> None:
    matches = [(op, maxima) for op in function.walk() if (maxima := _find_row_maxima(op))]
    for op, maxima in matches:
        identity = AffineMap.create_identity(maxima.result.shaped_type.rank)

        def build_body(body: Builder, elements: list[Value]) -> list[Value]:
            return [
                build.create_cmpf(body, "oeq", elements[0], build.create_constant(body, -math.inf, elements[0].type))
            ]

        iterators, inits = [False] * len(identity.results), op.get_values("outputs")
        test = build.create_generic(
            Builder.create_before(op), maxima.results, inits, [identity] * 2, iterators, build_body
        )
        remarks.append(f"replaced {format_op(op)} by a comparison of the maxima of {format_op(maxima)} with -inf")
        Rewriter().replace(op, test.results)
    if matches:
        eliminate_dead_code(function, Rewriter())


def _find_row_maxima(op: Op) -> Op | None:
    """If `op` is `all(x == -inf)`, return an earlier op that computes the maxima of `x` along the same loops."""
    conjunction = _match_reduction(op, "arith.andi")
    if conjunction is None or _get_initial_value(conjunction) not in (1, -1):
        return None
    source = _match_infinity_test(conjunction.view.inputs[0])
    for user in source.users if source else ():
        maxima = _match_reduction(user, "arith.maximumf")
        is_aligned = maxima and maxima.view.inputs[0] is source and maxima.view.maps == conjunction.view.maps
        if maxima and is_aligned and _get_initial_value(maxima) == -math.inf and user.result.dominates(op):
            return user
    return None


def _match_reduction(op: Op, combiner_name: str) -> OpCostModel | None:
    """Match a structured op whose body only combines its single input into its single result."""
    if not op.regions or len(op.operands) != 2 or (model := OpCostModel.from_tensor_op(op)) is None:
        return None
    combiner = model.view.find_combiner(0) if len(model.view.inputs) == 1 else None
    is_plain = combiner and combiner.name == combiner_name and set(combiner.operands) == set(model.view.body.arguments)
    return model if is_plain and all(map_.positions is not None for map_ in model.view.maps) else None


def _get_initial_value(reduction: OpCostModel) -> float | None:
    return get_constant_value(find_element_source(reduction.view.outputs[0]))


def _match_infinity_test(mask: Value) -> Value | None:
    """Return `x` if `mask` is the elementwise `x == -inf`."""
    model = OpCostModel.from_tensor_op(mask.producer)
    if model is None or len(model.view.inputs) != 1 or not model.is_elementwise or len(set(model.view.maps)) > 1:
        return None
    comparison = model.view.body.terminator.operands[mask.position].producer
    if comparison is None or comparison.name != "arith.cmpf" or get_predicate(comparison) != "oeq":
        return None
    element, constant = comparison.operands
    if element.producer is not None and element.producer.name == "arith.extf":
        element = element.producer.operands[0]
    is_match = element is model.view.body.arguments[0] and get_constant_value(constant) == -math.inf
    return model.view.inputs[0] if is_match else None
