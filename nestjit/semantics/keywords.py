"""The keyword arguments of a call: arguments by their MLIR names, and `out`."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.errors import ArgumentError
from nestjit.ir.types import FunctionType
from nestjit.semantics.conversion import ConversionError, convert_output
from nestjit.semantics.layouts import may_overlap

type OutputArrays = Sequence[Array | None]
"""For each result, the caller's array that receives it, or None. It is empty for a call without `out`."""


class KeywordBinder:
    """Binds the keyword arguments of calls to the `func.func` `function`."""

    def __init__(self, function: Op) -> None:
        self._name, self._location = function.attributes["sym_name"], function.location
        self._argument_names = [argument.name for argument in function.body.arguments]
        self._result_types = function.get_attribute("function_type", FunctionType).results

    def call(
        self,
        run: Callable[[Sequence[object], OutputArrays], Any],
        args: Sequence[object],
        keywords: Mapping[str, object],
    ) -> Any:
        """Return `run(arguments, output_arrays)`, which may store any result in its array rather than in a new one."""
        args, out = self._bind_arguments(args, keywords)
        if out is None:
            return run(args, ())
        arrays = self._convert_outputs(out)
        return self._store_results(run(args, arrays), arrays, out)

    def _bind_arguments(
        self, args: Sequence[object], keywords: Mapping[str, object]
    ) -> tuple[Sequence[object], object]:
        """Return the arguments in order, and the value of `out`. An unbound argument `%out` takes that keyword."""
        if len(args) == len(self._argument_names) and len(keywords) == 1 and "out" in keywords:
            return args, keywords["out"]
        names = self._argument_names[len(args) :]
        for keyword in keywords:
            if keyword not in names and keyword != "out":
                known_names = ", ".join(filter(None, self._argument_names)) or "none"
                raise self._create_error(
                    f"was given two values for %{keyword}"
                    if keyword in self._argument_names
                    else f"has no argument named {keyword!r}; its names are: {known_names}"
                )
        for index, name in enumerate(names, len(args)):
            if name not in keywords:
                raise self._create_error(f"was given no value for argument {index}{f' (%{name})' if name else ''}")
        return (*args, *(keywords[name] for name in names if name)), None if "out" in names else keywords.get("out")

    def _convert_outputs(self, out: object) -> OutputArrays:
        """Return a writable view of each array in `out`, which is one array or has an entry for each result."""
        values = out if isinstance(out, tuple) else (out,)
        if len(values) != len(self._result_types):
            count = len(self._result_types)
            raise self._create_error(f"has {count} result{'s' * (count != 1)}, but out has {len(values)}")
        arrays = [None if value is None else self._convert_output(index, value) for index, value in enumerate(values)]
        if len(arrays) > 1:
            for (first_index, first), (second_index, second) in combinations(enumerate(arrays), 2):
                if first is not None and second is not None and may_overlap(first, second):
                    raise self._create_error(f"cannot write out[{first_index}] and out[{second_index}], which overlap")
        return arrays

    @cached_property
    def _result_dtypes(self) -> list[np.dtype[Any]]:
        return [get_dtype(type_) for type_ in self._result_types]

    def _convert_output(self, index: int, value: object) -> Array:
        if type(value) is np.ndarray and value.dtype is self._result_dtypes[index] and value.flags.writeable:
            return value
        try:
            return convert_output(value, self._result_types[index])
        except ConversionError as error:
            raise self._create_error(f"cannot write result {index} to out: {error}") from None

    def _store_results(self, results: Any, arrays: OutputArrays, out: object) -> Any:
        """Copy each of `results` that is not yet in its array, and return the objects of `out` in their place."""
        if len(arrays) == 1:
            if results is arrays[0] is out:
                return out
            results = (results,)
        copies = [
            (index, array, result)
            for index, (array, result) in enumerate(zip(arrays, results or ()))
            if array is not None and array is not result
        ]
        for index, array, result in copies:
            if array.shape != result.shape:
                raise self._create_error(f"has result {index} of shape {result.shape}, but out has shape {array.shape}")
        results = list(results or ())
        # A result in a donated argument may be in the memory of another result's array.
        for index, result in enumerate(results):
            if any(other != index and np.may_share_memory(array, result) for other, array, _ in copies):
                results[index] = result.copy()
        for index, array, _ in copies:
            np.copyto(array, results[index])
        targets = out if isinstance(out, tuple) else (out,)
        values = tuple(result if target is None else target for result, target in zip(results, targets))
        return values if len(values) > 1 else values[0] if values else None

    def _create_error(self, predicate: str) -> ArgumentError:
        return ArgumentError(f"@{self._name} {predicate}", self._location)
