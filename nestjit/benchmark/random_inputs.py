"""Sampling random arguments from a distribution."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.errors import ExecutionError
from nestjit.ir.types import ShapedType
from nestjit.reference.frame import FaultError
from nestjit.reference.memory import check_allocation_shape


@dataclass(frozen=True)
class InputDistribution:
    ranges: Mapping[int, range]
    """The value range of each integer array, by argument index."""
    scalar_value: int
    """The value of each integer scalar that `shapes` does not specify."""
    max_positive_rank: float
    """Float arrays up to this rank are positive. Those of higher rank have both signs."""

    def replace_range(self, index: int, elements: range) -> InputDistribution:
        return replace(self, ranges={**self.ranges, index: elements})


def sample_arguments(
    function: Op, shapes: Sequence[tuple[int, ...]], distribution: InputDistribution, seed: int
) -> list[Array]:
    """Sample each argument from its own random stream, so that changing one range does not affect the others."""
    arguments = []
    for index, (parameter, shape) in enumerate(zip(function.body.arguments, shapes)):
        dtype, rng = get_dtype(parameter.type), np.random.default_rng([seed, index])
        try:
            if index in distribution.ranges:
                values = _sample_integers(distribution.ranges[index], check_allocation_shape(shape), rng)
            elif not isinstance(parameter.type, ShapedType) and (shape or dtype.kind in "iu"):
                values = np.array(shape[0] if shape else distribution.scalar_value)
            elif dtype.kind == "b":
                values = rng.random(check_allocation_shape(shape)) < 0.5
            else:
                values = _sample_floats(
                    len(shape) <= distribution.max_positive_rank, check_allocation_shape(shape), rng
                )
                if dtype.kind == "c":
                    values = values + 1j * _sample_floats(False, shape, rng)
            arguments.append(np.asarray(values).astype(dtype, copy=False))
        except FaultError, MemoryError:
            raise ExecutionError(f"cannot allocate an argument of shape {shape}") from None
    return arguments


def _sample_integers(elements: range, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Sample without replacement if `elements` is large enough, because a parallel scatter needs unique subscripts."""
    return np.asarray(elements.start + rng.choice(len(elements), shape, replace=math.prod(shape) > len(elements)))


def _sample_floats(is_positive: bool, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    fan_in = min(filter(None, shape[-2:]), default=1) if len(shape) > 1 else 1
    # Keep dot products near 1 through a chain of layers, which would otherwise amplify rounding errors.
    scale = min(1, 2 / math.sqrt(fan_in))
    return rng.uniform((0.1 if is_positive else -1) * scale, scale, shape)
