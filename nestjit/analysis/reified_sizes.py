"""Sizes expressed in terms of the earliest values that determine them, so that using one keeps no tensor alive."""

from nestjit.analysis.indices import (
    compute_result_size,
    evaluate_index_op,
    find_shape_source,
    get_size_symbol,
    get_value_symbol,
)
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.scalar import get_constant_value
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import as_integer
from nestjit.ir.core import Mixed, Op, Value
from nestjit.ir.index import ZERO, Index
from nestjit.ir.types import ShapedType

_RING_OPS = ("arith.addi", "arith.subi", "arith.muli", "index.add", "index.sub", "index.mul")
"""The ops for which unbounded integer arithmetic agrees with 64-bit arithmetic modulo 2^64."""
_SHAPE_PRESERVING_OPS = ("bufferization.to_tensor", "bufferization.to_buffer", "memref.assume_alignment")
_MAXIMUM_DEPTH = 48
_MAXIMUM_TEXT_LENGTH = 2_000
_MAXIMUM_COEFFICIENT = 2**40


def is_elementwise(op: Op) -> bool:
    """Return whether `op` is an arith or math op whose shaped operands must all have the shape of its results."""
    return has_trait(op, Trait.ELEMENTWISE) and any(isinstance(value.type, ShapedType) for value in op.operands[:1])


class SizeReifier:
    """Unlike `expand_index` and `compute_size` it memoizes, so queries in program order expand chains of any length."""

    def __init__(self) -> None:
        self._cache: dict[tuple[Value, int | None], Index] = {}
        self._depth = 0

    def reify_sizes(self, value: Value) -> list[Index]:
        return [self.reify(value, dimension) for dimension in range(value.shaped_type.rank)]

    def reify(self, value: Mixed, dimension: int | None = None) -> Index:
        """Return the index `value`, or the size of the shaped `value` along `dimension`, as a polynomial."""
        if isinstance(value, int):
            return Index.from_value(value)
        constant = get_constant_value(value) if dimension is None else value.shaped_type.shape[dimension]
        if constant is not None:
            return Index.from_value(int(constant))
        if (value, dimension) not in self._cache:
            symbol = get_value_symbol(value) if dimension is None else get_size_symbol(value, dimension)
            if self._depth >= _MAXIMUM_DEPTH:
                return symbol.index
            self._depth += 1
            index = self._compute_index(value) if dimension is None else self._compute_size(value, dimension)
            self._depth -= 1
            self._cache[value, dimension] = index if index is not None and _is_small(index) else symbol.index
        return self._cache[value, dimension]

    def _compute_index(self, value: Value) -> Index | None:
        op = value.producer
        if op is not None and has_trait(op, Trait.SHAPED_DIM):
            source, dimension = op.get_operand("source"), self.reify(op.get_operand("index")).constant
            return self.reify(source, dimension) if dimension in range(source.shaped_type.rank) else None
        results = evaluate_index_op(op, self.reify) if op is not None and op.name in _RING_OPS else None
        return results[0] if results else None

    def _compute_size(self, value: Value, dimension: int) -> Index | None:
        if (shape_source := find_shape_source(value)) is not None:
            return self.reify(shape_source, dimension)
        if (op := value.producer) is None:
            return None
        if op.name in _SHAPE_PRESERVING_OPS or op.get_values("copy") or is_elementwise(op):
            return self.reify(op.operands[0], dimension)
        if op.name == "memref.transpose":
            positions = op.get_attribute("permutation", AffineMap).positions
            return self.reify(op.get_operand("source"), positions[dimension]) if positions else None
        if op.name == "tensor.concat":
            sizes = [self.reify(operand, dimension) for operand in op.get_values("inputs")]
            return sum(sizes, ZERO) if dimension == as_integer(op.attributes["dim"]) else sizes[0]
        return compute_result_size(value, dimension, self.reify, self.reify)


def _is_small(index: Index) -> bool:
    has_small_coefficients = all(abs(coefficient) <= _MAXIMUM_COEFFICIENT for coefficient in index.terms.values())
    return has_small_coefficients and len(index.text) <= _MAXIMUM_TEXT_LENGTH
