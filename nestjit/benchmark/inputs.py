"""Seeded arguments on which a function runs without an error and, if possible, returns finite results."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nestjit.benchmark.random_inputs import InputDistribution, sample_arguments
from nestjit.benchmark.shapes import Shapes, resolve_shapes
from nestjit.benchmark.subscripts import compute_subscript_limits
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.errors import ArgumentError, ExecutionError, NestjitError
from nestjit.ir.types import ComplexType, FloatType, MemRefType, ShapedType, Type, get_element_type, get_shape
from nestjit.reference.memory import copy_to_layout
from nestjit.semantics.conversion import ConversionError, read_array

__all__ = ["Shapes", "collect_outputs", "copy_arguments", "generate_inputs"]

_MAX_CANDIDATE_SIZES = 8
_WIDEST_RANGE = range(-128, 128)
_MAX_POSITIVE_RANKS = (-1, 1, math.inf)
"""Candidates for `max_positive_rank`. Rank 1 makes vectors such as variances positive, but not weight matrices."""
_MAX_WIDENING_RUNS = 48
_BISECTION_STOP_RATIO = 1.1
"""The ratio of the bounds at which the bisection for the largest valid subscript stops."""


def copy_arguments(function: Op, arguments: Sequence[Array]) -> list[Any]:
    """Return the arguments for one call. Memrefs are copied, so that the call cannot modify `arguments`."""
    return [_copy_argument(array, parameter.type) for parameter, array in zip(function.body.arguments, arguments)]


def _copy_argument(array: Array, type_: Type) -> Any:
    if not isinstance(type_, MemRefType):
        return array if isinstance(type_, ShapedType) else array[()]
    return copy_to_layout(array, type_)


def collect_outputs(function: Op, run: Callable[..., Any], arguments: Sequence[Array]) -> list[Array]:
    """Call `run` on `arguments`, and return its results followed by the final contents of the memref arguments."""
    copies = copy_arguments(function, arguments)
    returned, result_count = run(*copies), len(function.body.terminator.operands)
    if returned is None or not result_count:  # NumPy returns the array that it has updated in place
        results = []
    else:
        results = list(returned) if isinstance(returned, tuple | list if result_count > 1 else tuple) else [returned]
    memrefs = [
        copy for copy, parameter in zip(copies, function.body.arguments) if isinstance(parameter.type, MemRefType)
    ]
    return [_read_output(output) for output in results + memrefs]


def _read_output(output: object) -> Array:
    try:
        return read_array(output)
    except ConversionError as error:
        array = np.asarray(output)
        if array.dtype.kind in "OSU":  # The comparison reports the wrong dtype.
            return array
        raise ArgumentError(f"cannot convert an output to an array: {error}") from None


def generate_inputs(
    function: Op, create_runner: Callable[[], Callable[..., Any]], shapes: Shapes | None, seed: int
) -> tuple[list[Array], list[Array]]:
    """Return seeded arguments for `function`, and the outputs that a callable from `create_runner` computes for them.

    A signature does not show that integers are divisors or masks, or that floats are operands of a logarithm. So the
    value ranges are narrowed until a run succeeds, and then each integer range is widened again as far as possible.
    """
    search = _InputSearch(function, create_runner, resolve_shapes(function, shapes), seed)
    search.narrow_ranges()
    search.widen_ranges()
    return search.best_run.arguments, search.best_run.outputs


class _RunResult(NamedTuple):
    distribution: InputDistribution
    arguments: list[Array]
    outputs: list[Array]
    non_finite_count: int


class _InputSearch:
    def __init__(
        self, function: Op, create_runner: Callable[[], Callable[..., Any]], shapes: list[tuple[int, ...]], seed: int
    ) -> None:
        self._function, self._create_runner, self._shapes, self._seed = function, create_runner, shapes, seed
        self._types = [parameter.type for parameter in function.body.arguments]
        self._integer_array_indices = [
            index
            for index, type_ in enumerate(self._types)
            if isinstance(type_, ShapedType) and get_dtype(type_).kind in "iu"
        ]
        # Values above the signed maximum wrap around, which is correct for a subscript that is read as unsigned.
        self._subscript_limits = {
            index: min(limit, 256 ** get_dtype(self._types[index]).itemsize)
            for index, limit in compute_subscript_limits(function, shapes).items()
        }
        self._best_run: _RunResult | None = None
        self._errors: list[NestjitError] = []
        self._widening_run_count = 0

    @property
    def best_run(self) -> _RunResult:
        if self._best_run is None:
            first_error = self._errors[0]
            hint = "This error occurred on generated inputs; pass inputs= (or --inputs) to override them."
            raise type(first_error)(f"{first_error.message}\n{hint}", first_error.location)
        return self._best_run

    def _run_distribution(self, distribution: InputDistribution) -> _RunResult | None:
        arguments = sample_arguments(self._function, self._shapes, distribution, self._seed)
        try:
            outputs = collect_outputs(self._function, self._create_runner(), arguments)
        except (ArgumentError, ExecutionError) as error:
            self._errors.append(error.with_traceback(None))
            return None
        non_finite_count = sum(output.size - int(np.count_nonzero(np.isfinite(output))) for output in outputs)
        return _RunResult(distribution, arguments, outputs, non_finite_count)

    def narrow_ranges(self) -> None:
        """Select the first distribution with only finite outputs, or else the one with the fewest non-finite ones."""
        is_float = [isinstance(get_element_type(type_), FloatType | ComplexType) for type_ in self._types]
        for ranges, scalar_value, is_fallback in self._generate_integer_candidates():
            for max_positive_rank in _MAX_POSITIVE_RANKS[: None if any(is_float) else 1]:
                if self._best_run and is_fallback and self._best_run.distribution.ranges != ranges:
                    break
                run = self._run_distribution(InputDistribution(ranges, scalar_value, max_positive_rank))
                if run and (self._best_run is None or run.non_finite_count < self._best_run.non_finite_count):
                    self._best_run = run
                if run and not run.non_finite_count:
                    return
            if all(is_float):
                return

    def _generate_integer_candidates(self) -> Iterator[tuple[dict[int, range], int, bool]]:
        """Yield the array ranges, the scalar value, and whether they are a fallback for when every run has failed."""
        static_sizes = {
            size for op in self._function.walk() for result in op.results for size in get_shape(result.type)
        }
        sizes = sorted({size for size in static_sizes.union(*self._shapes) if size and size > 1}, reverse=True)
        # Keep the smallest size, which is the most likely to be in bounds for every dimension.
        sizes = sizes[: _MAX_CANDIDATE_SIZES - 1] + sizes[_MAX_CANDIDATE_SIZES - 1 :][-1:]
        full_subscript_ranges = {index: range(limit) for index, limit in self._subscript_limits.items()}
        yield self._clamp_ranges(_WIDEST_RANGE) | full_subscript_ranges, max(sizes, default=8), False
        yield self._clamp_ranges(range(-8, 8)), min(sizes, default=2), False
        for size in sizes:
            yield self._clamp_ranges(range(size)), size, True
            yield self._clamp_ranges(range(1, size)), size - 1, True
        yield self._clamp_ranges(range(2)), 1, False
        yield self._clamp_ranges(range(1, 2)), 1, True
        yield self._clamp_ranges(range(1)), 0, True

    def _clamp_ranges(self, elements: range) -> dict[int, range]:
        """Return `elements` for each integer array, clamped to its type and to the dimension that it indexes."""
        ranges = {}
        for index in self._integer_array_indices:
            limits = np.iinfo(get_dtype(self._types[index]))
            start, stop = max(elements.start, limits.min), min(elements.stop, limits.max + 1)
            if index in self._subscript_limits:
                start, stop = max(start, 0), min(stop, self._subscript_limits[index])
            ranges[index] = range(start, stop) or range(1)
        return ranges

    def widen_ranges(self) -> None:
        """Widen each integer range separately.

        Otherwise one argument that needs a narrow range narrows all others, and a gather reads only a prefix of its
        source.
        """
        # If ranges were narrowed only to keep results finite, all arguments contribute, so all stay narrow.
        non_subscript_indices = [
            index for index in self._integer_array_indices if self._errors and index not in self._subscript_limits
        ]
        for index, limit in self._subscript_limits.items():
            self._widen_subscript_range(index, limit)
        for index in non_subscript_indices:
            for elements in (_WIDEST_RANGE, range(1, _WIDEST_RANGE.stop)):
                if len(self.best_run.distribution.ranges[index]) < len(elements):
                    self._try_range(index, elements)

    def _widen_subscript_range(self, index: int, limit: int) -> None:
        """Bisect for the largest valid range up to `limit`, because the program may scale or offset a subscript."""
        valid_range = self.best_run.distribution.ranges[index]
        if valid_range.stop >= limit or self._try_range(index, range(valid_range.start, limit)):
            return
        valid_stop, invalid_stop = valid_range.stop, limit
        while invalid_stop > max(valid_stop * _BISECTION_STOP_RATIO, valid_stop + 1):
            midpoint = max(math.isqrt(valid_stop * invalid_stop), valid_stop + 1)
            valid_stop, invalid_stop = (
                (midpoint, invalid_stop)
                if self._try_range(index, range(valid_range.start, midpoint))
                else (valid_stop, midpoint)
            )

    def _try_range(self, index: int, elements: range) -> bool:
        self._widening_run_count += 1
        if self._widening_run_count > _MAX_WIDENING_RUNS:
            return False
        run = self._run_distribution(self.best_run.distribution.replace_range(index, elements))
        if run and run.non_finite_count <= self.best_run.non_finite_count:
            self._best_run = run
        return self._best_run is run
