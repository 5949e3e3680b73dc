"""Decomposition of `iree_linalg_ext.fft` into a `linalg.generic` that computes one half of a butterfly."""

import math

from nestjit.ir.affine import AffineMap
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import F64, I64, FloatType
from nestjit.transforms import build
from nestjit.transforms.expressions import Expression
from nestjit.transforms.linalg_ext import create_empty_like
from nestjit.transforms.rewriter import Rewriter


def decompose_fft(op: Op) -> None:
    (stage, *twiddles), parts = op.get_values("inputs"), op.get_values("outputs")
    builder, rank, element = Builder.create_before(op), parts[0].shaped_type.rank, parts[0].shaped_type.element
    assert isinstance(element, FloatType)
    stage_number = Expression(builder, stage)
    distance = stage_number.materialize(1).apply("arith.shli", stage_number - 1).value

    def build_body(body_builder: Builder, _: list[Value]) -> list[Value]:
        def extract(tensor: Value, *indices: Value) -> Expression:
            operands = {"source": [tensor], "indices": indices}
            return Expression(body_builder, body_builder.create_value("tensor.extract", operands, element))

        def convert_index(index: Expression) -> Expression:
            return index.apply("arith.index_cast", element=I64).apply("arith.sitofp", element=F64)

        *row, last = (build.create_linalg_index(body_builder, loop) for loop in range(rank))
        position, half = Expression(body_builder, last), Expression(body_builder, distance)
        odd_position, twiddle_position = position | half, position & (half - 1)
        if twiddles:
            cosine, sine = (extract(tensor, twiddle_position.value) for tensor in twiddles)
        else:
            angle = convert_index(twiddle_position) * -math.pi / convert_index(half)
            cosine, sine = (angle.apply(name).convert(element) for name in ("math.cos", "math.sin"))
        real, imaginary = (extract(part, *row, odd_position.value) for part in parts)
        products = real * cosine - imaginary * sine, real * sine + imaginary * cosine
        evens = (extract(part, *row, (odd_position - half).value) for part in parts)
        is_odd = position.equals(odd_position)
        return [(even + product).replace_where(is_odd, even - product).value for even, product in zip(evens, products)]

    outputs, maps = [create_empty_like(builder, part) for part in parts], [AffineMap.create_identity(rank)] * 2
    Rewriter().replace(op, build.create_generic(builder, [], outputs, maps, [False] * rank, build_body))
