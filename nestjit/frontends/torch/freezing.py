"""Compiling a graph with its parameters and buffers as constants, so that weights are packed once."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from torch import Tensor

type GraphFunction = Callable[..., Any]


class FrozenGraph:
    """Has a function for each set of tensors at `frozen_indices`, since Dynamo reuses a graph for equal modules.

    Tensors that are updated in place after they were frozen are ordinary arguments from then on.
    """

    def __init__(
        self, compile_graph: Callable[[Mapping[int, Tensor]], GraphFunction], frozen_indices: Sequence[int]
    ) -> None:
        self._compile_graph, self._frozen_indices = compile_graph, frozen_indices
        self._entries: dict[tuple[int, ...], tuple[list[int], GraphFunction, list[weakref.ref[Any]]]] = {}

    def __call__(self, *args: Any) -> Any:
        tensors = [args[index] for index in self._frozen_indices]
        key = tuple([tensor.data_ptr() for tensor in tensors])
        versions = [0 if tensor.is_inference() else tensor._version for tensor in tensors]
        if key not in self._entries:
            # An address identifies a storage only while that storage lives.
            references = [weakref.ref(x.untyped_storage(), lambda _: self._entries.pop(key, None)) for x in tensors]
            self._entries[key] = versions, self._compile_graph(dict(zip(self._frozen_indices, tensors))), references
        frozen_versions, function, _ = self._entries[key]
        return (function if versions == frozen_versions else self._unfrozen_function)(*args)

    @cached_property
    def _unfrozen_function(self) -> GraphFunction:
        return self._compile_graph({})
