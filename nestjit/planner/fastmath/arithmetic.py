"""Reassociation in the bodies of structured ops: reciprocals of invariant divisors, and affine chains on constants."""

from nestjit.dialects.structured import IN_ORDER_ATTRIBUTE
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.errors import TransformError
from nestjit.ir.types import F32, F64, TensorType
from nestjit.planner.decisions import format_op
from nestjit.planner.fastmath.invariants import find_invariant_expression, hoist_invariants
from nestjit.planner.op_cost import OpCostModel
from nestjit.transforms.build import create_constant, create_scalar_op
from nestjit.transforms.cse import eliminate_dead_code
from nestjit.transforms.elementwise.fusion import fuse_elementwise
from nestjit.transforms.generalize import generalize_named_op
from nestjit.transforms.rewriter import Rewriter

_FLOAT_TYPES = (F32, F64)
"""Narrower types have too little range and precision for these rewrites."""

type _AffineChain = list[tuple[Op, Value]]
"""Ops that each add, subtract or multiply by a constant, with that constant. Each is the only user of the previous."""


def simplify_arithmetic(function: Op, remarks: list[str]) -> None:
    for op in _collect_candidates(function):
        if count := _replace_divisions(op):
            divisions = "a division" if count == 1 else f"{count} divisions"
            remarks.append(f"replaced {divisions} in {format_op(op)} by multiplication with a hoisted reciprocal")
    for op in _collect_candidates(function):
        _merge_affine_producer(op)
    for op in _collect_candidates(function):
        while count := _fold_affine_chain(op):
            remarks.append(f"folded {count} operations with constants in {format_op(op)} into one")
    eliminate_dead_code(function, Rewriter())


def _collect_candidates(function: Op) -> list[Op]:
    """Return the generics on tensors that may be reassociated. Named elementwise ops are generalized if they may be."""
    candidates = []
    for op in list(function.walk()):
        model = OpCostModel.from_tensor_op(op)
        if model is None or IN_ORDER_ATTRIBUTE in op.attributes:
            continue
        if op.name == "linalg.generic" or any(
            _is_invariant_division(model, scalar_op) or _match_affine_step(model, scalar_op) for scalar_op in op.body
        ):
            candidates.append(generalize_named_op(op, Rewriter()))
    return candidates


def _get_model(op: Op) -> OpCostModel:
    model = OpCostModel.from_tensor_op(op)
    assert model is not None, op
    return model


def _is_invariant_division(model: OpCostModel, scalar_op: Op) -> bool:
    if scalar_op.name != "arith.divf" or scalar_op.result.type not in _FLOAT_TYPES:
        return False
    return find_invariant_expression(model, scalar_op.operands[1]) is not None


def _replace_divisions(op: Op) -> int:
    """Multiply by the reciprocal of each invariant divisor, and return the number of divisions replaced."""
    count = 0
    for division in op.body:
        if _is_invariant_division(_get_model(op), division):
            builder, (dividend, divisor) = Builder.create_before(division), division.operands
            reciprocal = create_scalar_op(builder, "arith.divf", create_constant(builder, 1, divisor.type), divisor)
            division.result.replace_uses(create_scalar_op(builder, "arith.mulf", dividend, reciprocal))
            division.erase()
            hoist_invariants(_get_model(op), reciprocal)
            count += 1
    if count:
        eliminate_dead_code(op, Rewriter())
    return count


def _match_affine_step(model: OpCostModel, scalar_op: Op) -> tuple[Value, Value] | None:
    """Return the variable and the constant operand of `x + c`, `x - c` or `x * c`, where `c` is broadcast."""
    if scalar_op.name not in ("arith.addf", "arith.subf", "arith.mulf") or scalar_op.result.type not in _FLOAT_TYPES:
        return None
    if not model.is_elementwise:
        return None
    lhs, rhs = scalar_op.operands
    for variable, constant in [(lhs, rhs)] if scalar_op.name == "arith.subf" else [(lhs, rhs), (rhs, lhs)]:
        expression = find_invariant_expression(model, constant)
        if expression and expression.is_constant and not find_invariant_expression(model, variable):
            return variable, constant
    return None


def _merge_affine_producer(op: Op) -> None:
    """Fuse a producer into `op` if both only apply affine steps, so that one body has the whole chain."""
    model = _get_model(op)
    if not _has_only_affine_steps(model):
        return
    for value, map_ in zip(model.view.inputs, model.view.maps):
        producer = OpCostModel.from_tensor_op(value.producer)
        if not (producer and isinstance(value.type, TensorType) and map_.is_permutation and value.users == [op]):
            continue
        if producer.op.block is op.block and _has_only_affine_steps(producer):
            try:
                fuse_elementwise(producer.op, op, Rewriter())
            except TransformError:
                continue
            return


def _has_only_affine_steps(model: OpCostModel) -> bool:
    scalar_ops = [op for op in model.view.body.without_terminator() if op.name != "arith.constant"]
    return len(model.op.results) == 1 and bool(scalar_ops) and all(_match_affine_step(model, op) for op in scalar_ops)


def _find_affine_chain(model: OpCostModel) -> tuple[Value, _AffineChain] | None:
    """Return the input and the steps of the longest chain whose combined constants are still broadcast."""
    chains: dict[Value, tuple[Value, _AffineChain]] = {}
    for scalar_op in model.view.body:
        if step := _match_affine_step(model, scalar_op):
            variable, constant = step
            root, chain = chains.get(variable, (variable, []))
            constants = [constant, *(earlier_constant for _, earlier_constant in chain)]
            if variable.users != [scalar_op] or not find_invariant_expression(model, *constants):
                root, chain = variable, []
            chains[scalar_op.result] = root, [*chain, (scalar_op, constant)]
    longest = max(chains.values(), key=lambda entry: len(entry[1]), default=None)
    return longest if longest and len(longest[1]) > 1 else None


def _fold_affine_chain(op: Op) -> int:
    """Replace one chain in the body of `op` by `x * scale + shift`, and return its length, or 0 if there is none."""
    if (match := _find_affine_chain(_get_model(op))) is None:
        return 0
    root, chain = match
    last_op = chain[-1][0]
    builder = Builder.create_before(last_op)
    scale: Value | None = None
    shift: Value | None = None
    for step, constant in chain:
        if step.name == "arith.mulf":
            scale = create_scalar_op(builder, step.name, scale, constant) if scale else constant
        if shift:
            shift = create_scalar_op(builder, step.name, shift, constant)
        elif step.name != "arith.mulf":
            shift = constant if step.name == "arith.addf" else create_scalar_op(builder, "arith.negf", constant)
    coefficients = [value for value in (scale, shift) if value]
    name = "math.fma" if scale and shift else "arith.mulf" if scale else "arith.addf"
    last_op.result.replace_uses(create_scalar_op(builder, name, root, *coefficients))
    for step, _ in reversed(chain):
        step.erase()
    hoist_invariants(_get_model(op), *dict.fromkeys(coefficients))
    eliminate_dead_code(op, Rewriter())
    return len(chain)
