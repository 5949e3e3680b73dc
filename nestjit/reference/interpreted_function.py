"""The interpreter as a callable on Python values."""

from collections.abc import Sequence
from typing import Any

from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array
from nestjit.ir.types import FunctionType
from nestjit.reference.interpreter import Interpreter
from nestjit.semantics.arguments import Externs, convert_arguments, convert_results
from nestjit.semantics.keywords import KeywordBinder, OutputArrays
from nestjit.support.text import escape_control_characters


class InterpretedFunction:
    """A `func.func` that is interpreted with NumPy. It takes and returns the same values as a compiled function."""

    def __init__(
        self, function: Op, externs: Externs | None = None, global_arrays: dict[str, Array] | None = None
    ) -> None:
        """Functions that are given the same `global_arrays` share their globals."""
        self._function = function
        self._type = function.get_attribute("function_type", FunctionType)
        self._interpreter = Interpreter(function, externs or {}, {} if global_arrays is None else global_arrays)

    def __repr__(self) -> str:
        return escape_control_characters(f"<interpreted @{self._function.attributes['sym_name']}: {self._type}>")

    def __call__(self, /, *args: object, **keywords: object) -> Any:
        return KeywordBinder(self._function).call(self._run, args, keywords) if keywords else self._run(args, ())

    def _run(self, args: Sequence[object], _out: OutputArrays) -> Any:
        return convert_results(self._type.results, self._interpreter(convert_arguments(self._function, args)))
