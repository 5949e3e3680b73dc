"""Decomposition of `tm_tensor.attention` into structured ops."""

import math
import sys
from collections.abc import Callable, Sequence

from nestjit.analysis.indices import compute_shape
from nestjit.dialects.linalg_ext.operands import get_operands
from nestjit.ir.affine import AffineMap, Dim
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import F32, F64, I1, I64, FloatType
from nestjit.transforms import build
from nestjit.transforms.expressions import Expression
from nestjit.transforms.named_ops import build_fill
from nestjit.transforms.rewriter import Rewriter

_LOWEST_FINITE_VALUES = {F32: -(2.0**128 - 2.0**104), F64: -sys.float_info.max}

type _Operand = tuple[Value, str]
"""A tensor and its subscripts after the batch dimensions: m for a query, n for a key, and d or e for a feature."""


def decompose_attention(op: Op) -> None:
    """Replace `op` by softmax(query @ key.T / sqrt(d) + mask) @ value. As in PyTorch, a fully masked row gives 0."""
    query, key, value, *masks, output = get_operands(op)
    builder, (*batch_sizes, query_count, depth) = Builder.create_before(op), compute_shape(query)
    sizes = {"m": query_count, "n": compute_shape(key)[-2], "e": compute_shape(value)[-1]}
    element, output_element = F64 if query.shaped_type.element == F64 else F32, output.shaped_type.element
    assert isinstance(output_element, FloatType)

    def create_init(letters: str, initial_value: float | None = None) -> _Operand:
        init = build.create_empty(builder, [*batch_sizes, *map(sizes.__getitem__, letters)], element)
        if initial_value is not None:
            init = build_fill(builder, build.create_constant(builder, initial_value, element), init)
        return init, letters

    def create_generic(inputs: Sequence[_Operand], init: _Operand, compute: Callable[..., Expression]) -> _Operand:
        batch_loops = list(range(len(batch_sizes)))
        loops = list(dict.fromkeys([*batch_loops, *init[1], *"".join(letters for _, letters in inputs)]))
        maps = [
            AffineMap(
                len(loops), 0,
                tuple(
                    0 if is_mask and size == 1 else Dim(loops.index(loop))
                    for loop, size in zip([*batch_loops, *letters], tensor.shaped_type.shape)
                ),
            )
            for tensor, letters in (*inputs, init)
            for is_mask in [tensor in masks and letters == "mn"]
        ]  # fmt: skip

        def build_body(body_builder: Builder, arguments: list[Value]) -> list[Value]:
            *terms, accumulator = (Expression(body_builder, argument) for argument in arguments)
            return [
                compute(*(term if term.element == I1 else term.convert(element) for term in terms), accumulator).value
            ]

        is_reduction = [loop not in (*batch_loops, *init[1]) for loop in loops]
        tensors = [tensor for tensor, _ in inputs]
        return build.create_generic(builder, tensors, [init[0]], maps, is_reduction, build_body).result, init[1]

    depth_integer = build.create_scalar_op(
        builder, "arith.index_cast", build.materialize_value(builder, depth), type_=I64
    )
    scale = (1 / Expression(builder, depth_integer).apply("arith.sitofp", element=element).apply("math.sqrt")).value

    def scale_and_mask(product: Expression, *others: Expression) -> Expression:
        score = product * Expression(product.builder, scale)
        for mask in others[:-1]:
            score = score.replace_where(~mask, -math.inf) if mask.element == I1 else score + mask
        return score

    def normalize(weighted_sum: Expression, total: Expression, _: Expression) -> Expression:
        return (weighted_sum / total).replace_where(total.equals(0), 0).convert(output_element)

    products = create_generic([(query, "md"), (key, "nd")], create_init("mn", 0), lambda a, b, total: total + a * b)
    scores = create_generic([products, *((mask, "mn") for mask in masks)], create_init("mn"), scale_and_mask)
    # A finite maximum makes the weights of a fully masked row 0, and not NaN.
    maxima = create_init("m", _LOWEST_FINITE_VALUES[element])
    maxima = create_generic([scores], maxima, lambda score, old: old.apply("arith.maximumf", score))
    weights = create_generic([scores, maxima], create_init("mn"), lambda score, top, _: (score - top).apply("math.exp"))
    totals = create_generic([weights], create_init("m", 0), lambda weight, total: total + weight)
    sums = create_generic([weights, (value, "ne")], create_init("me", 0), lambda a, b, total: total + a * b)
    Rewriter().replace(op, [create_generic([sums, totals], (output, "me"), normalize)[0]])
