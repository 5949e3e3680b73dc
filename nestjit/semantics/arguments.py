"""Conversion between Python values and the arguments and results of a function or an extern."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array
from nestjit.ir.errors import ArgumentError, ExecutionError, Location, NestjitError, OverlapError
from nestjit.ir.types import ShapedType, TensorType, Type
from nestjit.semantics.conversion import ConversionError, convert_value
from nestjit.semantics.disjoint_arguments import get_disjoint_pairs
from nestjit.semantics.layouts import may_overlap

type Externs = Mapping[str, Callable[..., Any]]
"""The implementation of each declared function and unregistered op, by name."""


def describe_argument(function: Op, index: int) -> str:
    name = function.body.arguments[index].name
    return f"argument {index}{f' (%{name})' if name else ''} of @{function.attributes['sym_name']}"


def convert_arguments(function: Op, args: Sequence[object]) -> list[Array]:
    """Return an array of the exact dtype, in native byte order, for each argument of the `func.func` `function`.

    A scalar has rank 0. A tensor may be the caller's own memory, with any strides and alignment. A memref is a
    writable, aligned view of the caller's memory that has the strides of its layout.
    """
    parameters = function.body.arguments
    if len(args) != len(parameters):
        types = ", ".join(str(parameter.type) for parameter in parameters)
        expected = f"{len(parameters)} argument{'' if len(parameters) == 1 else 's'}"
        name = function.attributes["sym_name"]
        raise ArgumentError(f"@{name} takes {expected} ({types}), but was given {len(args)}", function.location)
    arrays = []
    for index, (arg, parameter) in enumerate(zip(args, parameters)):
        try:
            arrays.append(convert_value(arg, parameter.type))
        except (ConversionError, MemoryError) as error:
            subject = describe_argument(function, index)
            raise _create_error(error, subject, parameter.type, function.location) from None
    _check_disjoint(function, arrays)
    return arrays


def _check_disjoint(function: Op, arrays: Sequence[Array]) -> None:
    """Raise `OverlapError` if two memref arguments overlap that a rewrite has recorded on `function` as disjoint."""
    for first, second in get_disjoint_pairs(function):
        if may_overlap(arrays[first], arrays[second]):
            message = f"{describe_argument(function, first)} overlaps argument {second}"
            raise OverlapError(f"{message}, but a rewrite requires them to be disjoint; pass a copy", function.location)


def convert_results(types: Sequence[Type], arrays: Sequence[Array]) -> Any:
    """Return None, one value or a tuple, for zero, one or more `arrays`. A scalar becomes a NumPy scalar."""
    values = tuple(array if isinstance(type_, ShapedType) else array[()] for type_, array in zip(types, arrays))
    return values if len(values) > 1 else values[0] if values else None


def call_extern(
    name: str,
    function: Callable[..., Any],
    operand_types: Sequence[Type],
    operands: Sequence[Array],
    result_types: Sequence[Type],
) -> list[Array]:
    """Call the extern `function` and check its results. Tensors are copied, so it may keep or mutate them."""
    args = [
        convert_results([type_], [_copy_if_tensor(operand, type_)]) for type_, operand in zip(operand_types, operands)
    ]
    return_value = function(*args)
    if not result_types:
        return []
    results = [return_value] if len(result_types) == 1 else return_value
    if not isinstance(results, tuple | list) or len(results) != len(result_types):
        actual = f"{len(results)}" if isinstance(results, tuple | list) else f"a {type(results).__name__}"
        raise ArgumentError(f"the extern {name!r} must return a tuple of {len(result_types)}, but returned {actual}")
    arrays = []
    for index, (result, type_) in enumerate(zip(results, result_types)):
        try:
            arrays.append(_copy_if_tensor(convert_value(result, type_), type_))
        except (ConversionError, MemoryError) as error:
            raise _create_error(error, f"result {index} of the extern {name!r}", type_) from None
    return arrays


def _copy_if_tensor(array: Array, type_: Type) -> Array:
    try:
        return np.array(array, order="C") if isinstance(type_, TensorType) else array
    except MemoryError:
        raise ExecutionError(f"cannot allocate {array.nbytes:,} bytes for an extern's copy of a {type_}") from None


def _create_error(cause: Exception, subject: str, type_: Type, location: Location | None = None) -> NestjitError:
    """Return the diagnostic for a failed conversion of the value that `subject` describes."""
    if isinstance(cause, MemoryError):
        return ExecutionError(f"cannot allocate memory to convert {subject} to {type_}", location)
    return ArgumentError(f"{subject} is {type_}, but {cause}", location)
