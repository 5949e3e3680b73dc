"""Calling a function that has unranked parameters: it is specialized for the ranks of each call's arguments."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nestjit.analysis.functions import has_unranked_arguments
from nestjit.ir.core import Op
from nestjit.ir.types import ShapedType, UnrankedType
from nestjit.transforms.legalize import legalize_function
from nestjit.transforms.legalize.ranked_ops import create_ranked_type


class RankDispatcher:
    """`create_variant` receives the legalized copy of `function` for one combination of ranks."""

    def __init__(self, function: Op, create_variant: Callable[[Op], Callable[..., Any]]) -> None:
        assert has_unranked_arguments(function)
        self._function, self._create_variant = function, create_variant
        self._variants: dict[tuple[tuple[int, ShapedType], ...], Callable[..., Any]] = {}

    def __call__(self, /, *args: object, **keywords: object) -> Any:
        types = self._infer_types(args, keywords)
        if (key := tuple(types.items())) not in self._variants:
            self._variants.setdefault(key, self._create_variant(legalize_function(self._function, types)))
        return self._variants[key](*args, **keywords)

    def _infer_types(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[int, ShapedType]:
        """An argument that is missing or has no rank keeps its default type, whose conversion reports the error."""
        types = {}
        for index, parameter in enumerate(self._function.regions[0].entry.arguments):
            argument = args[index] if index < len(args) else keywords.get(parameter.name or "")
            if isinstance(parameter.type, UnrankedType) and argument is not None:
                try:
                    rank = np.ndim(argument)
                except ValueError:
                    continue
                is_contiguous = isinstance(argument, np.ndarray) and argument.flags.c_contiguous
                types[index] = create_ranked_type(parameter.type, rank, is_strided=not is_contiguous)
        return types
