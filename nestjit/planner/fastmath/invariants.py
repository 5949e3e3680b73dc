"""Scalar expressions that are invariant along some loops of a structured op, and their hoisting into a smaller op."""

import math
from dataclasses import dataclass

from nestjit.ir.affine import AffineMap, Dim
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import FloatType
from nestjit.planner.constants import is_constant_expression
from nestjit.planner.op_cost import OpCostModel
from nestjit.transforms import build

_MIN_REUSE_COUNT = 4


@dataclass(frozen=True)
class InvariantExpression:
    """The backward slice of some values in the body of a structured op."""

    ops: list[Op]
    """In program order."""
    input_indices: list[int]
    loops: list[int]
    """The loops along which the values vary."""
    is_constant: bool


def find_invariant_expression(model: OpCostModel, *values: Value) -> InvariantExpression | None:
    """Return the slice of `values`, if it is pure floating-point arithmetic that several iterations repeat."""
    view, worklist, visited = model.view, list(values), set(values)
    ops, input_indices, captured_values = set[Op](), list[int](), list[Value]()
    for value in worklist:
        if value.block is not view.body:
            captured_values.append(value)
        elif (op := value.producer) is None:
            if value.position >= len(view.inputs):
                return None
            input_indices.append(value.position)
        elif op.name.startswith(("arith.", "math.")) and isinstance(value.type, FloatType):
            ops.add(op)
            worklist += [operand for operand in dict.fromkeys(op.operands) if operand not in visited]
            visited.update(op.operands)
        else:
            return None
    subscripts = [expr for index in input_indices for expr in view.maps[index].results]
    loops = sorted({expr.position for expr in subscripts if isinstance(expr, Dim)})
    reuse_count = math.prod(extent for loop, extent in enumerate(model.extents) if loop not in loops)
    if reuse_count < _MIN_REUSE_COUNT or not all(isinstance(expr, Dim | int) for expr in subscripts):
        return None
    sources = [*captured_values, *(view.inputs[index] for index in input_indices)]
    return InvariantExpression(
        [op for op in view.body if op in ops], input_indices, loops, all(map(is_constant_expression, sources))
    )


def hoist_invariants(model: OpCostModel, *values: Value) -> None:
    """Compute the invariant `values` before the `linalg.generic` of `model`. This invalidates `model`."""
    op, view, expression = model.op, model.view, find_invariant_expression(model, *values)
    assert expression is not None
    if not expression.ops:
        return
    builder, loops = Builder.create_before(op), expression.loops

    def clone_expression(body_builder: Builder, elements: list[Value]) -> list[Value]:
        mapping = {view.body.arguments[index]: element for index, element in zip(expression.input_indices, elements)}
        for scalar_op in expression.ops:
            body_builder.insert(scalar_op.clone(mapping))
        return [mapping.get(value, value) for value in values]

    if not expression.input_indices:
        for value, replacement in zip(values, clone_expression(builder, [])):
            value.replace_uses(replacement, op.contains)
        return
    inputs = [view.inputs[index] for index in expression.input_indices]
    maps = [
        AffineMap(
            len(loops),
            0,
            tuple(
                Dim(loops.index(expr.position)) if isinstance(expr, Dim) else expr for expr in view.maps[index].results
            ),
        )
        for index in expression.input_indices
    ]
    size_sources = {
        expr: (source, dimension) for source, map_ in zip(inputs, maps) for dimension, expr in enumerate(map_.results)
    }
    sizes = [build.create_dim(builder, *size_sources[Dim(loop)]) for loop in range(len(loops))]
    inits = [build.create_empty(builder, sizes, value.type) for value in values]
    maps += [AffineMap.create_identity(len(loops))] * len(values)
    hoisted = build.create_generic(builder, inputs, inits, maps, [False] * len(loops), clone_expression)
    arguments = [Value(value.type, view.body) for value in values]
    view.body.arguments[len(view.inputs) : len(view.inputs)] = arguments
    op.attributes["indexing_maps"] = (
        *view.input_maps,
        *[AffineMap.create_projection(view.loop_count, loops)] * len(values),
        *view.output_maps,
    )
    op.set_operands(inputs=[*view.inputs, *hoisted.results])
    for value, argument in zip(values, arguments):
        value.replace_uses(argument, op.contains)
