"""A region: consecutive operators of a graph that become one compiled function."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from nestjit.frontends.torch.layouts import Layout
from nestjit.ir.core import Op
from nestjit.ir.errors import ExecutionError
from nestjit.semantics.torch_tensors import is_borrowed

type Compiler = Callable[[Op, tuple[int, ...]], Callable[..., Any]]
"""Compiles a module, given the indices of its donated arguments."""


class RegionExecutionError(ExecutionError, RuntimeError):
    """A failed check, such as an index out of bounds. Other back ends raise `RuntimeError` for these."""


class CompiledRegion:
    """Takes tensors and then scalars, and returns a tuple of tensors.

    The function's last results are the new values of the arguments `updated_indices`, which are stored in place.
    """

    __name__ = "compiled_region"

    def __init__(
        self,
        function: Callable[..., Any],
        argument_layouts: Sequence[Layout],
        scalar_dtypes: Sequence[np.dtype[Any]],
        result_layouts: Sequence[Layout],
        updated_indices: Sequence[int],
    ) -> None:
        self.function = function
        self._argument_converters: list[Callable[[Any], Any]] = [layout.convert_to_array for layout in argument_layouts]
        self._argument_converters += [partial(np.array, dtype=dtype) for dtype in scalar_dtypes]
        self._result_converters = [layout.convert_to_tensor for layout in result_layouts]
        self._updated_indices = updated_indices

    def __call__(self, *args: Any) -> list[Tensor]:
        arrays = [convert(arg) for convert, arg in zip(self._argument_converters, args)]
        try:
            results = self.function(*arrays)
        except ExecutionError as error:
            raise RegionExecutionError(error.message, error.location) from None
        if type(results) is not tuple:
            results = (results,)
        if self._updated_indices:
            results = self._store_updates(arrays, results)
        return [convert(result) for convert, result in zip(self._result_converters, results)]

    def _store_updates(self, arrays: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        """Any result may be in the memory of any donated argument, so those in another's are copied first."""
        targets = [None] * len(self._result_converters) + [arrays[index] for index in self._updated_indices]
        results = [
            result.copy() if result is not target and is_borrowed(result) else result
            for result, target in zip(results, targets)
        ]
        for result, target in zip(results, targets):
            if target is not None and result is not target:
                np.copyto(target, result)
        return results
