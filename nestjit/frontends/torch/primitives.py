"""The graph that rewrite rules build. Its nodes are *primitives*: the ATen operators that torch-mlir lowers correctly.

A primitive has operands of one dtype and no Python scalars as data, so torch-mlir never applies its own type promotion.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from nestjit.ir.dtypes import Array
from nestjit.semantics.torch_tensors import get_numpy_dtypes

type Size = int | torch.SymInt

SYMBOLIC_TYPES = (torch.SymInt, torch.SymFloat, torch.SymBool)
NUMPY_DTYPES = get_numpy_dtypes()
_serials = itertools.count()


class UnsupportedOperatorError(Exception):
    """An operator has no correct rewrite into primitives for its operands."""


@dataclass(frozen=True, eq=False)
class Argument:
    """The source of a tensor that the caller passes."""

    key: Any
    """The FX node of a tensor, or the symbolic scalar that is passed as a rank-0 tensor."""


@dataclass(frozen=True, eq=False)
class Constant:
    array: Array


@dataclass(frozen=True, eq=False)
class Primitive:
    operator: torch._ops.OpOverload
    operands: tuple[Any, ...]
    result_index: int | None = None
    """For an operator that returns values and indices, which of the two this is."""


@dataclass(frozen=True, eq=False)
class ComplexParts:
    real: TracedTensor
    imag: TracedTensor


type Definition = Argument | Constant | Primitive | ComplexParts | None
"""None defines a tensor without elements."""


class TracedTensor(torch.Tensor):  # type: ignore[misc]
    """A tensor that holds its definition instead of data. Its strides are row-major, whatever eager mode's are."""

    definition: Definition
    serial: int
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operator: Any, *_: Any, **__: Any) -> Any:
        raise UnsupportedOperatorError(f"{operator} was called outside the rewrite mode")

    def __repr__(self) -> str:
        return f"TracedTensor({list(self.shape)}, {self.dtype})"


def is_equal(lhs: Size, rhs: Size) -> bool:
    """Return whether two sizes are equal for every input, without adding a guard."""
    return bool(statically_known_true(lhs == rhs))


def is_same_shape(lhs: Sequence[Size], rhs: Sequence[Size]) -> bool:
    return len(lhs) == len(rhs) and all(map(is_equal, lhs, rhs))


def simplify_size(size: Size) -> Size:
    """Return `size` as an `int` if it is constant. Broadcasting and empty tensors depend on a static 0 or 1."""
    if isinstance(size, int):
        return size
    if (constant := size.node.maybe_as_int()) is not None:
        return constant
    return next((value for value in (0, 1) if is_equal(size, value)), size)


def is_empty(shape: Iterable[Size]) -> bool:
    return any(is_equal(size, 0) for size in shape)


def create_tensor(definition: Definition, shape: Iterable[Size], dtype: torch.dtype) -> TracedTensor:
    if dtype not in NUMPY_DTYPES:
        raise UnsupportedOperatorError(f"{dtype} is not supported")
    sizes = [simplify_size(size) for size in shape]
    strides = torch._prims_common.make_contiguous_strides_for(sizes)
    tensor: TracedTensor = torch.Tensor._make_wrapper_subclass(TracedTensor, sizes, strides, 0, dtype=dtype)
    tensor.definition, tensor.serial = None if is_empty(sizes) else definition, next(_serials)
    return tensor


def get_tensor_operands(operands: Iterable[Any]) -> list[TracedTensor]:
    items = (item for operand in operands for item in (operand if isinstance(operand, list) else [operand]))
    return [item for item in items if isinstance(item, TracedTensor)]


def create_primitive(
    operator: torch._ops.OpOverload,
    *operands: Any,
    shape: Iterable[Size] | None = None,
    dtype: torch.dtype | None = None,
    result_index: int | None = None,
) -> TracedTensor:
    """Return the result of `operator`. `shape` and `dtype` default to those of the first tensor operand."""
    tensors = get_tensor_operands(operands)
    result = create_tensor(
        Primitive(operator, operands, result_index),
        tensors[0].shape if shape is None else shape,
        dtype or tensors[0].dtype,
    )
    if result.definition is not None:
        if any(tensor.definition is None for tensor in tensors):
            raise UnsupportedOperatorError("an operand has no elements")
        if result.dtype.is_complex or any(tensor.dtype.is_complex for tensor in tensors):
            raise UnsupportedOperatorError("complex operands are not supported")
    return result


def create_constant(array: Array) -> TracedTensor:
    dtype = getattr(torch, array.dtype.name)
    if dtype.is_complex:
        return create_complex(create_constant(array.real), create_constant(array.imag))
    return create_tensor(Constant(array), array.shape, dtype)


def create_complex(real: TracedTensor, imag: TracedTensor) -> TracedTensor:
    return create_tensor(ComplexParts(real, imag), real.shape, real.dtype.to_complex())


def match_primitive(tensor: TracedTensor, operator: torch._ops.OpOverload) -> tuple[Any, ...]:
    """Return the operands of `tensor` if it is a result of `operator`, and else an empty tuple."""
    definition = tensor.definition
    return definition.operands if isinstance(definition, Primitive) and definition.operator is operator else ()


def get_scalar_constant(tensor: TracedTensor) -> Any:
    """Return the Python value of a rank-0 constant, or None."""
    return tensor.definition.array.item() if isinstance(tensor.definition, Constant) and not tensor.ndim else None


def broadcast_shapes(*shapes: Sequence[Size]) -> list[Size]:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return [next((size for size in column if not is_equal(size, 1)), 1) for column in columns][::-1]


def normalize_dimension(dimension: int, rank: int) -> int:
    return dimension % max(rank, 1)


def replace_size(shape: Sequence[Size], dimension: int, size: Size) -> list[Size]:
    return [*shape[:dimension], size, *shape[dimension + 1 :]]
