"""The one-dimensional transforms of Winograd's F(2, 3) and F(4, 3), as scalar ops with shared subexpressions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from nestjit.ir.builder import Builder
from nestjit.ir.core import Value
from nestjit.transforms.build import create_constant, create_scalar_op

FILTER_SIZE = 3


@dataclass(frozen=True)
class ScalarBuilder:
    builder: Builder

    def add(self, lhs: Value, rhs: Value) -> Value:
        return create_scalar_op(self.builder, "arith.addf", lhs, rhs)

    def subtract(self, lhs: Value, rhs: Value) -> Value:
        return create_scalar_op(self.builder, "arith.subf", lhs, rhs)

    def scale(self, factor: float, value: Value) -> Value:
        return create_scalar_op(self.builder, "arith.mulf", self._create_factor(factor, value), value)

    def add_scaled(self, addend: Value, factor: float, value: Value) -> Value:
        return create_scalar_op(self.builder, "math.fma", self._create_factor(factor, value), value, addend)

    def _create_factor(self, factor: float, value: Value) -> Value:
        return create_constant(self.builder, float(np.float32(factor)), value.type)


type Transform = Callable[[ScalarBuilder, Sequence[Value]], list[Value]]


@dataclass(frozen=True)
class WinogradAlgorithm:
    """`tile_size` outputs are `transform_output(transform_input(window) * transform_filter(taps))`."""

    tile_size: int
    transform_input: Transform
    transform_filter: Transform
    transform_output: Transform

    @property
    def window_size(self) -> int:
        return self.tile_size + FILTER_SIZE - 1

    def __str__(self) -> str:
        return f"F({self.tile_size}x{self.tile_size}, {FILTER_SIZE}x{FILTER_SIZE})"


def _transform_input_2(ops: ScalarBuilder, window: Sequence[Value]) -> list[Value]:
    d0, d1, d2, d3 = window
    return [ops.subtract(d0, d2), ops.add(d1, d2), ops.subtract(d2, d1), ops.subtract(d3, d1)]


def _transform_filter_2(ops: ScalarBuilder, taps: Sequence[Value]) -> list[Value]:
    g0, g1, g2 = taps
    even = ops.scale(0.5, ops.add(g0, g2))
    return [g0, ops.add_scaled(even, 0.5, g1), ops.add_scaled(even, -0.5, g1), g2]


def _transform_output_2(ops: ScalarBuilder, products: Sequence[Value]) -> list[Value]:
    m0, m1, m2, m3 = products
    return [ops.add(m0, ops.add(m1, m2)), ops.add(ops.subtract(m1, m2), m3)]


def _transform_input_4(ops: ScalarBuilder, window: Sequence[Value]) -> list[Value]:
    """The interpolation points are 0, 1, -1, 2, -2 and infinity."""
    d0, d1, d2, d3, d4, d5 = window
    even_1, odd_1 = ops.add_scaled(d4, -4, d2), ops.add_scaled(d3, -4, d1)
    even_2, odd_2 = ops.subtract(d4, d2), ops.subtract(d3, d1)
    return [
        ops.add_scaled(even_2, 4, ops.subtract(d0, d2)),
        ops.add(even_1, odd_1),
        ops.subtract(even_1, odd_1),
        ops.add_scaled(even_2, 2, odd_2),
        ops.add_scaled(even_2, -2, odd_2),
        ops.add_scaled(ops.subtract(d5, d3), -4, odd_2),
    ]


def _transform_filter_4(ops: ScalarBuilder, taps: Sequence[Value]) -> list[Value]:
    g0, g1, g2 = taps
    even_1, even_2 = ops.scale(-1 / 6, ops.add(g0, g2)), ops.scale(1 / 24, ops.add_scaled(g0, 4, g2))
    return [
        ops.scale(1 / 4, g0),
        ops.add_scaled(even_1, -1 / 6, g1),
        ops.add_scaled(even_1, 1 / 6, g1),
        ops.add_scaled(even_2, 1 / 12, g1),
        ops.add_scaled(even_2, -1 / 12, g1),
        g2,
    ]


def _transform_output_4(ops: ScalarBuilder, products: Sequence[Value]) -> list[Value]:
    m0, m1, m2, m3, m4, m5 = products
    even_1, odd_1, even_2, odd_2 = ops.add(m1, m2), ops.subtract(m1, m2), ops.add(m3, m4), ops.subtract(m3, m4)
    return [
        ops.add(m0, ops.add(even_1, even_2)),
        ops.add_scaled(odd_1, 2, odd_2),
        ops.add_scaled(even_1, 4, even_2),
        ops.add(ops.add_scaled(odd_1, 8, odd_2), m5),
    ]


ALGORITHMS = (
    WinogradAlgorithm(2, _transform_input_2, _transform_filter_2, _transform_output_2),
    WinogradAlgorithm(4, _transform_input_4, _transform_filter_4, _transform_output_4),
)


def apply_separably(builder: Builder, transform: Transform, elements: Sequence[Value]) -> list[Value]:
    """Apply `transform` to the rows and then the columns of a square matrix. Both matrices are in row-major order."""
    ops = ScalarBuilder(builder)
    rows = [transform(ops, row) for row in batched(elements, math.isqrt(len(elements)), strict=True)]
    columns = [transform(ops, column) for column in zip(*rows)]
    return [element for row in zip(*columns) for element in row]
