"""The table of traced functions, and the conversion and promotion of their operands."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nestjit.frontends.numpy import tensors
from nestjit.frontends.numpy.array import Traceable, TracedArray
from nestjit.frontends.numpy.elements import DType
from nestjit.frontends.numpy.locations import raise_unsupported
from nestjit.frontends.numpy.symbolic import Symbolic, collect_leaves, get_example, is_number
from nestjit.frontends.numpy.tensors import Tensor

IMPLEMENTATIONS: dict[object, Callable[..., Any]] = {}
"""By NumPy function, or by the name of a ufunc method or of a SciPy function. `dispatch.py` handles `out`."""


def implements[Function: Callable[..., Any]](*functions: object) -> Callable[[Function], Function]:
    def register(implementation: Function) -> Function:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def has_traced_value(value: Any) -> bool:
    return any(isinstance(leaf, Traceable | Symbolic) for leaf in collect_leaves(value))


def as_array(value: Any) -> TracedArray:
    if isinstance(value, TracedArray):
        return value
    if is_number(value):
        return TracedArray.from_tensor(tensors.create_scalar(value, np.asarray(get_example(value)).dtype))
    if has_traced_value(value):
        return as_array(np.stack([as_array(item) for item in value]))
    return TracedArray.from_constant(np.array(value))


def as_tensor(value: Any, dtype: DType | None = None) -> Tensor:
    """Return the elements of `value`, cast to `dtype` if that is given."""
    if dtype is not None and is_number(value):
        return tensors.create_scalar(value, dtype)
    tensor = as_array(value).read()
    return tensors.convert_dtype(tensor, dtype or tensor.dtype)


def move_axes(value: Any, source: Any, destination: Any) -> Any:
    array: Any = as_array(value)
    return np.moveaxis(array, source, destination)


def select_axis(value: Any, axis: Any) -> tuple[TracedArray, int]:
    """Return the array and the normalized `axis`. As in NumPy, None and a rank of 0 select the flattened array."""
    array = as_array(value)
    array = array.ravel() if axis is None or array.ndim == 0 else array
    return array, normalize_axis_index(0 if axis is None else operator.index(axis), array.ndim)


def get_promotion_type(value: Any) -> Any:
    """Return the dtype of `value`, or `int` or `float` for a Python number, which adopts the other operands' width."""
    example = value.example if isinstance(value, Symbolic) else value
    if type(example) in (int, float, complex):
        return type(example)
    if isinstance(value, TracedArray) and value.is_weak and value.dtype.kind != "b":
        return type(value.dtype.type(0).item())
    return np.asarray(example).dtype if is_number(value) else as_array(value).dtype


@implements(np.result_type)
def promote_types(*values: Any) -> DType:
    """Like `np.result_type`, it also takes dtypes."""

    def get_operand(value: Any) -> Any:
        if isinstance(value, np.dtype | type | str):
            return value
        type_ = get_promotion_type(value)
        return type_(0) if isinstance(type_, type) else type_

    return np.result_type(*map(get_operand, values))


def check_cast(source: DType, target: DType, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(f"Cannot cast array data from {source!r} to {target!r} according to the rule {casting!r}")


def require_real(dtype: DType) -> None:
    if dtype.kind == "c":
        raise_unsupported(f"cannot trace an ordering of arrays of dtype {dtype}")


def require_traced(array: Any) -> TracedArray:
    if not isinstance(array, TracedArray):
        raise_unsupported(f"cannot write traced values to this {type(array).__name__}; create it with np.zeros here")
    return array


def assign_elements(target: TracedArray, value: Any, where: Any = True) -> None:
    """Cast and broadcast `value`, and write it to the elements of `target` at which `where` is true."""
    tensor = as_tensor(value, target.dtype)
    if isinstance(value, TracedArray) and value.storage is target.storage and tensor is target.read():
        return  # As in the assignment that ends `x[1:] += 1`.
    while tensor.ndim > target.ndim and tensor.shape[0] == 1:
        tensor = tensors.reshape(tensor, tensor.shape[1:])
    tensor = tensors.broadcast(tensor, target.shape)
    if where is not True:
        condition = tensors.broadcast(as_tensor(where), target.shape)
        [tensor] = tensors.map_elements(lambda c, new, old: c.select(new, old), condition, tensor, target.read())
    target.write(tensor)
