"""The built-in externs: `vector.print`, and the functions of libmlir_runner_utils and libmlir_c_runner_utils."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.errors import ExecutionError, Location, UnsupportedError
from nestjit.ir.types import BF16, F16, F32, F64, FunctionType, MemRefType, ShapedType, Type, get_shape
from nestjit.semantics.arguments import Externs
from nestjit.semantics.printing import (
    Descriptor,
    format_complex,
    format_float,
    format_memref_data,
    format_printed_value,
)
from nestjit.semantics.runner_names import DESCRIPTOR_SUFFIX, DESCRIPTOR_UTILITY, PRINT_PREFIX
from nestjit.semantics.runner_random import create_generator, delete_generator, draw_integer, shuffle_indices
from nestjit.support.program_output import write_diagnostic, write_output

_MAX_REPORTED_MISMATCHES = 10
_RELATIVE_TOLERANCES = {"F32": 1e-6, "F64": 1e-12}
_ELEMENT_DTYPES: dict[str, Any] = {
    "I8": np.uint8, "I16": np.int16, "I32": np.int32, "I64": np.int64, "Ind": np.uint64, "F16": get_dtype(F16),
    "BF16": get_dtype(BF16), "F32": np.float32, "F64": np.float64, "C32": np.complex64, "C64": np.complex128,
}  # fmt: skip


def _sort_prefix(count: int, array: Array) -> None:
    if not 0 <= count <= len(array):
        raise ExecutionError(f"cannot sort {count} elements of a memref of size {len(array)}")
    array[:count].sort()


def _print_vector_memref(array: Array) -> None:
    """Print a row-major memref of `vector<4x4xf32>`, which is passed with the vector's dimensions appended."""
    texts = np.empty(array.shape[:2], object)
    for index in np.ndindex(texts.shape):
        *rows, last_row = (f"({', '.join(map(format_float, row))})" for row in array[index].tolist())
        texts[index] = f"({',   '.join(rows)},  {last_row})"
    memref = Descriptor(array[..., 0, 0], 0, [array.shape[1], 1])
    write_output(f"Memref {memref} data = \n{format_memref_data(texts, str)}\n")


_FIXED_UTILITIES: dict[str, tuple[str, Callable[..., Any]]] = {
    "printI64": ("(i64) -> ()", lambda number: write_output(str(int(np.asarray(number).astype(np.int64))))),
    "printU64": ("(i64) -> ()", lambda number: write_output(str(int(number) % 2**64))),
    **{
        f"print{str(type_).upper()}": (f"({type_}) -> ()", lambda number: write_output(format_float(float(number))))
        for type_ in (F16, BF16, F32, F64)
    },
    "printOpen": ("() -> ()", partial(write_output, "( ")),
    "printClose": ("() -> ()", partial(write_output, " )")),
    "printComma": ("() -> ()", partial(write_output, ", ")),
    "printNewline": ("() -> ()", partial(write_output, "\n")),
    "printMemrefVector4x4xf32": ("(memref<?x?x?x?xf32>) -> ()", _print_vector_memref),
    "printFlops": ("(f64) -> ()", lambda flops: write_diagnostic(f"{flops / 1e9:f} GFLOPS\n")),
    "rtclock": ("() -> f64", time.time),
    "nanoTime": ("() -> i64", time.time_ns),
    "rtsrand": ("(i64) -> i64", create_generator),
    "rtrand": ("(i64, i64) -> i64", draw_integer),
    "rtdrand": ("(i64) -> ()", delete_generator),
    "shuffle": ("(memref<?xi64>, i64) -> ()", shuffle_indices),
    **{f"stdSort{name.upper()}": (f"(i64, memref<?x{name}>) -> ()", _sort_prefix) for name in ("i64", "f32", "f64")},
}
"""The signature and the implementation of each utility that has one signature."""


def _format_c_type(type_: Type) -> str:
    if isinstance(type_, MemRefType):
        return f"memref<{'?x' * type_.rank}{_format_c_type(type_.element)}>"
    return "i64" if str(type_) in ("index", "si64", "ui64") else str(type_)


def _format_c_signature(type_: FunctionType) -> str:
    inputs, results = (", ".join(map(_format_c_type, types)) for types in (type_.inputs, type_.results))
    return f"({inputs}) -> {results or '()'}"


def resolve_extern(
    name: str, type_: FunctionType, externs: Externs, location: Location | None
) -> Callable[..., Any] | None:
    """Return the callable for the extern `name`: the one in `externs`, or else the built-in one, or else None."""
    if name in externs:
        return externs[name]
    if name.startswith(PRINT_PREFIX):
        return partial(_print_value, type_.inputs, name.removeprefix(PRINT_PREFIX))
    operand_count = sum(isinstance(input_type, ShapedType) for input_type in type_.inputs)
    if (name := name.removesuffix(DESCRIPTOR_SUFFIX)) in externs:
        return lambda *operands: externs[name](*operands[:operand_count])
    if match := DESCRIPTOR_UTILITY.fullmatch(name):
        is_comparison = match["action"].startswith("verify")
        expected = f"{1 + is_comparison} memref(s) of {match['element']} elements"
        if _has_memref_signature(type_, is_comparison, match["element"]):
            utility = _verify_memrefs if is_comparison else partial(_print_memref, match["action"])
            return lambda *operands: utility(match["element"], *_iter_descriptors(operands, match["element"]))
    elif name in _FIXED_UTILITIES:
        expected, utility = _FIXED_UTILITIES[name]
        if expected == _format_c_signature(type_):
            return utility
    else:
        return None
    raise UnsupportedError(f"the runner utility @{name} expects {expected}, but is called as {type_}", location)


def is_builtin_extern(name: str) -> bool:
    is_utility = name in _FIXED_UTILITIES or DESCRIPTOR_UTILITY.fullmatch(name.removesuffix(DESCRIPTOR_SUFFIX))
    return bool(is_utility) or name.startswith(PRINT_PREFIX)


def _print_value(types: Sequence[Type], suffix: str, *operands: Any) -> None:
    write_output("".join(map(format_printed_value, operands, types)) + suffix)


# Memrefs


def _has_memref_signature(type_: FunctionType, is_comparison: bool, element: str) -> bool:
    operand_count, item_size = 1 + is_comparison, np.dtype(_ELEMENT_DTYPES[element]).itemsize
    shaped_types, other_types = type_.inputs[:operand_count], type_.inputs[operand_count:]
    return (
        sum(isinstance(each, ShapedType) and get_dtype(each).itemsize == item_size for each in shaped_types)
        == operand_count
        and len(other_types) in (0, sum(1 + len(get_shape(each)) for each in shaped_types))
        and len(type_.results) == is_comparison
    )


def _iter_descriptors(operands: Sequence[Any], element: str) -> Iterator[Descriptor]:
    """A tensor is passed without a layout, and is described as a row-major memref."""
    layouts = [int(operand) for operand in operands if not isinstance(operand, np.ndarray)]
    for array in (operand for operand in operands if isinstance(operand, np.ndarray)):
        row_major_layout = [0, *(math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim))]
        (offset, *strides), layouts = layouts[: 1 + array.ndim] or row_major_layout, layouts[1 + array.ndim :]
        yield Descriptor(array.view(_ELEMENT_DTYPES[element]), offset, strides)


def _format_element(element: str, value: Any) -> str:
    """Return what C++'s `operator<<` prints, which is a character for an 8-bit integer."""
    if element == "I8":
        return chr(value)
    if element.startswith("C"):
        return format_complex(value)
    return str(value) if element.startswith("I") else format_float(float(value))


def _print_memref(action: str, element: str, memref: Descriptor) -> None:
    header = f"{'Memref' if action.endswith('d') else 'Unranked Memref'} {memref}"
    if action.endswith("Shape"):
        write_output(f"{header}\n")
    else:
        write_output(f"{header} data = \n{format_memref_data(memref.array, partial(_format_element, element))}\n")


def _verify_memrefs(element: str, actual: Descriptor, expected: Descriptor) -> int:
    """Return the number of elements that differ, or -1 if the layouts do."""
    if (actual.array.shape, *actual[1:]) != (expected.array.shape, *expected[1:]):
        write_diagnostic(f"{actual}{expected}")
        return -1
    lhs, rhs = actual.array, expected.array
    if element in _RELATIVE_TOLERANCES:
        with np.errstate(all="ignore"):
            is_equal = np.isfinite(rhs) & (abs(lhs - rhs) <= _RELATIVE_TOLERANCES[element] * abs(rhs))
    else:
        is_equal = lhs == rhs
    mismatches = np.argwhere(~is_equal)
    for index in map(tuple, mismatches[:_MAX_REPORTED_MISMATCHES].tolist()):
        values = " != ".join(_format_element(element, array[index].item()) for array in (lhs, rhs))
        write_diagnostic(f"{values} offset = {actual.offset + int(math.sumprod(index, actual.strides))}\n")
    return len(mismatches)
