"""Calling a compiled function from the user's own `numba.njit` function.

Contiguous, disjoint arrays of the exact dtypes go straight to the machine code. Any other call takes the GIL and goes
through Python, which converts the arguments or raises the error.
"""

import keyword
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from nestjit.compiler.artifact import Artifact
from nestjit.ir.dtypes import get_dtype
from nestjit.ir.types import MemRefType, ScalarType, ShapedType, Type, get_shape
from nestjit.runtime.executable import Executable
from nestjit.runtime.native_entry import NO_WORKSPACE, NativeEntry

_CALLBACKS: list[Callable[..., Any]] = []
"""Numba pickles what an `objmode` block refers to, so the block holds an index. Numba never unloads a caller."""

_PYTHON_PATH = """
def call(args, out):
    with numba.objmode({annotation}):
        results = run_callback({callback_index}, args, out)
    return {results}
"""
_NATIVE_PATH = """
def call(args, out):
    {statements}
    if {condition}:
        frame = np.array((0, 0, {words}), np.int64)
        frame[0] = np.int64(frame.ctypes.data) + 8
        if enter(table_address, frame.ctypes.data) == 0:
            return {results}
        if frame[1] != {no_workspace}:
            raise_failure((frame[1], {arrays}), None)  # This use keeps the arrays alive during the call.
    return call_python(args, out)
"""


def run_callback(index: int, args: Sequence[Any], out: object) -> Any:
    return _CALLBACKS[index](args, out)


def _define_function(source: str, **namespace: object) -> Any:
    scope = {"__name__": __name__, "np": np, "numba": numba, "run_callback": run_callback, **namespace}
    exec(source, scope)
    return scope["call"]


def _define_python_path(callback: Callable[..., Any], result_type: Any, results: str = "results") -> Any:
    """Return a function of `(args, out)` that calls `callback` with the GIL. `result_type` None drops its result."""
    if callback not in _CALLBACKS:
        _CALLBACKS.append(callback)
    annotation = "" if result_type is None else "results=result_type"
    source = _PYTHON_PATH.format(annotation=annotation, callback_index=_CALLBACKS.index(callback), results=results)
    return _define_function(source, result_type=result_type)


def _get_numba_type(type_: Type) -> Any:
    element = numba.from_dtype(get_dtype(type_))
    return element if isinstance(type_, ScalarType) else numba.types.Array(element, len(get_shape(type_)), "C")


def _is_native_argument(actual: Any, type_: Type, is_written: bool) -> bool:
    """Return whether a value of the Numba type `actual` needs no conversion or check that only Python makes."""
    if isinstance(type_, ScalarType):
        return bool(numba.types.unliteral(actual) == _get_numba_type(type_))
    if not isinstance(type_, ShapedType) or (isinstance(type_, MemRefType) and type_.layout is not None):
        return False
    if not isinstance(actual, numba.types.Array) or not actual.aligned or (is_written and not actual.mutable):
        return False
    return bool((actual.dtype, actual.ndim) == (numba.from_dtype(get_dtype(type_)), type_.rank))


class NumbaCaller:
    """A `numba.njit` function that takes the arguments of `function`, and `out`."""

    def __init__(self, function: Callable[..., Any], artifact: Artifact, executable: Executable) -> None:
        self._function, self._type, self._abi = function, artifact.signature.type, artifact.abi
        self._entry = NativeEntry(executable)

        def select_path(args: Any, out: Any) -> None:
            """Only its overload is ever called."""

        overload(select_path, strict=False)(lambda args, out: self._select_path(args, out))
        names = [
            name if name and name.isidentifier() and name[0] != "_" and not keyword.iskeyword(name) else f"_arg{index}"
            for index, name in enumerate(artifact.signature.argument_names)
        ]
        arguments = "".join(f"{name}, " for name in names)
        out_parameter, out_argument = ("", None) if "out" in names else ("out=None", "out")
        source = f"def call({arguments}{out_parameter}): return _select(({arguments}), {out_argument})"
        self._wrapper = numba.njit(_define_function(source, _select=select_path))
        _CALLBACKS.append(self._call_function)  # This keeps the wrapper alive, to which its type has a weak reference.

    def get_numba_type(self) -> Any:
        return numba.typeof(self._wrapper)

    def _call_function(self, args: Sequence[Any], out: object) -> Any:
        return self._function(*args) if out is None else self._function(*args, out=out)

    def _raise_failure(self, args: Sequence[Any], _: object) -> None:
        self._entry.raise_failure(args[0])

    def _select_path(self, argument_types: Sequence[Any], out_type: Any) -> Any:
        inputs, results, abi = self._type.inputs, self._type.results, self._abi
        has_out = not isinstance(out_type, numba.types.NoneType | numba.types.Omitted)
        if has_out or not results:
            call_python = _define_python_path(self._call_function, None, "out")
        else:
            types = [_get_numba_type(type_) for type_ in results]
            call_python = _define_python_path(self._call_function, numba.types.Tuple(types) if types[1:] else types[0])
        is_native = not (abi.externs or abi.donated_arguments or None in abi.result_shapes) and all(
            _is_native_argument(actual, type_, isinstance(type_, MemRefType))
            for actual, type_ in zip(argument_types, inputs)
        )
        if has_out:
            is_array = len(results) == 1 and isinstance(results[0], ShapedType)
            is_native = is_native and is_array and _is_native_argument(out_type, results[0], is_written=True)
        if not is_native:
            return call_python
        return _define_function(
            self._format_native_path(has_out),
            call_python=numba.njit(call_python),
            raise_failure=numba.njit(_define_python_path(self._raise_failure, None, "None")),
            enter=self._entry.function,
            table_address=self._entry.table_address,
            **{f"dtype{index}": get_dtype(type_) for index, type_ in enumerate((*inputs, *results))},
        )

    def _format_native_path(self, has_out: bool) -> str:
        """Array `a{i}` is an argument or, after those, a result. A scalar is in an array of one element."""
        inputs, results = self._type.inputs, self._type.results
        statements, conditions, words, returned = ["pass"], ["True"], list[str](), list[str]()
        for index, type_ in enumerate(inputs):
            words.append(f"a{index}.ctypes.data")
            if isinstance(type_, ScalarType):
                statements.append(f"a{index} = np.full(1, args[{index}], dtype{index})")
                continue
            statements.append(f"a{index} = args[{index}]")
            sizes = {f"a{index}.shape[{axis}]": size for axis, size in enumerate(get_shape(type_))}
            words += [text for text, size in sizes.items() if size is None]
            conditions += [f"a{index}.flags.c_contiguous", *(f"{k} == {v}" for k, v in sizes.items() if v is not None)]
        for index, (type_, shape) in enumerate(zip(results, self._abi.result_shapes), len(inputs)):
            extents = (size if isinstance(size, int) else "a{}.shape[{}]".format(*size) for size in shape or ())
            shape_text = f"({''.join(f'{extent}, ' for extent in extents)})"
            statements.append(f"a{index} = {'out' if has_out else f'np.empty({shape_text}, dtype{index})'}")
            conditions += ["out.flags.c_contiguous", f"out.shape == {shape_text}"] * has_out
            words.append(f"a{index}.ctypes.data")
            returned.append(f"a{index}[()]" if isinstance(type_, ScalarType) else f"a{index}")
        is_written = [*(isinstance(type_, MemRefType) for type_ in inputs), *[True] * has_out]
        for first, second in combinations(range(len(is_written)), 2):
            if is_written[first] or is_written[second]:
                ends_before = "a{0}.ctypes.data + np.uintp(a{0}.nbytes) <= a{1}.ctypes.data"
                conditions.append(f"({ends_before.format(first, second)} or {ends_before.format(second, first)})")
        return _NATIVE_PATH.format(
            statements="\n    ".join(statements),
            condition=" and ".join(conditions),
            words=", ".join(f"np.int64({word})" for word in words),
            results=", ".join(returned) or None,
            no_workspace=NO_WORKSPACE,
            arrays=", ".join(f"a{index}" for index in range(len(inputs) + len(results))),
        )
