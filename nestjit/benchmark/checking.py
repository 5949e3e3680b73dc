"""Checking a variant's outputs against the interpreter's."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nestjit.ir.dtypes import Array
from nestjit.semantics.floats import get_float_limits

type GetPerturbedOutput = Callable[[int], Array | None]
"""Return the expected output with the given index, for inputs that are perturbed by its tolerance, or None."""


@dataclass(frozen=True)
class Agreement:
    bit_exact: bool
    """Whether all elements are bitwise equal, ignoring the sign and payload of NaNs."""
    max_error: float
    """The largest absolute difference. It is infinite where only one side is finite, or the types differ."""
    difference: str | None
    """A description of the first mismatch, or None if every output is within its tolerance."""

    def __str__(self) -> str:
        return self.difference or (
            "bit-exact" if self.bit_exact else f"within tolerance, max error {self.max_error:.2g}"
        )


def compare_outputs(
    actual: Sequence[Array],
    expected: Sequence[Array],
    tolerance: float | Sequence[float],
    get_perturbed_output: GetPerturbedOutput = lambda _: None,
) -> Agreement:
    """Compare `actual` with `expected`. `tolerance` is relative: one value for all outputs, or one per output."""
    if len(actual) != len(expected):
        return Agreement(False, math.inf, f"expected {len(expected)} outputs, got {len(actual)}")
    tolerances = tolerance if isinstance(tolerance, Sequence) else [tolerance] * len(expected)
    agreements = [
        _check_output(index, *arguments, get_perturbed_output)
        for index, arguments in enumerate(zip(actual, expected, tolerances, strict=True))
    ]
    return Agreement(
        all(result.bit_exact for result in agreements),
        max((result.max_error for result in agreements), default=0.0),
        next((result.difference for result in agreements if result.difference), None),
    )


@np.errstate(all="ignore")
def _check_output(
    index: int, actual: Array, expected: Array, tolerance: float, get_perturbed_output: GetPerturbedOutput
) -> Agreement:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        type_mismatch = (
            f"expected {expected.dtype} of shape {expected.shape}, got {actual.dtype} of shape {actual.shape}"
        )
        return Agreement(False, math.inf, f"output {index}: {type_mismatch}")
    shape, actual, expected = expected.shape, actual.reshape(-1), expected.reshape(-1)
    unequal_indices = np.flatnonzero(_find_unequal_bits(actual, expected))
    if not unequal_indices.size:
        return Agreement(True, 0.0, None)
    errors = _compute_errors(actual[unequal_indices], expected[unequal_indices])
    mismatch_indices = unequal_indices
    if expected.dtype.kind not in "biu":
        exceeds_tolerance = np.isinf(errors) | (errors > tolerance * np.abs(_widen(expected[unequal_indices])))
        mismatch_indices = unequal_indices[exceeds_tolerance]
        if mismatch_indices.size:
            mismatch_indices = _exclude_cancellation(
                mismatch_indices, errors[exceeds_tolerance], expected, tolerance, lambda: get_perturbed_output(index)
            )
    difference = None
    if mismatch_indices.size:
        first_index = mismatch_indices[0]
        difference = (
            f"output {index} differs in {mismatch_indices.size} of {expected.size} elements; "
            f"at index {list(map(int, np.unravel_index(first_index, shape)))}, "
            f"expected {expected[first_index]!s}, got {actual[first_index]!s}"
        )
    return Agreement(False, float(errors.max()), difference)


def _find_unequal_bits(actual: Array, expected: Array) -> Array:
    """Return a mask of the elements that differ. All NaNs are equal."""
    if expected.dtype.kind == "c":
        return _find_unequal_bits(actual.real, expected.real) | _find_unequal_bits(actual.imag, expected.imag)
    bits_dtype = f"u{expected.itemsize}"
    return np.asarray((actual.view(bits_dtype) != expected.view(bits_dtype)) & ~(np.isnan(actual) & np.isnan(expected)))


def _widen(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _compute_errors(actual: Array, expected: Array) -> Array:
    if expected.dtype.kind == "c":
        return np.asarray(
            np.hypot(_compute_errors(actual.real, expected.real), _compute_errors(actual.imag, expected.imag))
        )
    errors: Array = np.abs(_widen(actual) - _widen(expected))
    errors[np.isnan(errors)] = np.inf
    errors[~_find_unequal_bits(actual, expected)] = 0
    return errors


def _exclude_cancellation(
    indices: Array, errors: Array, expected: Array, tolerance: float, get_perturbed_output: Callable[[], Array | None]
) -> Array:
    """Return the subset of `indices` whose `errors` are too large even for the result of a cancellation.

    The cancelling terms are assumed to have the median magnitude of `expected`. The mean is only an upper bound,
    because a few outliers would mask every error in the other elements. Repeated values, such as a mask's, count once.
    """
    magnitudes = np.abs(_widen(expected[np.isfinite(expected)]))
    distinct_magnitudes = np.unique(magnitudes[magnitudes > 0])
    if not distinct_magnitudes.size:
        return indices
    median = max(
        distinct_magnitudes[(distinct_magnitudes.size - 1) // 2],
        float(get_float_limits(expected.dtype).smallest_normal),
    )
    maximum_error = tolerance * (magnitudes / magnitudes.size).sum()
    is_mismatch = np.isinf(errors) | (errors > min(tolerance * median, maximum_error))
    # Where most elements cancel, as in Q @ Q.T, the median is rounding noise. Their sensitivity gives the scale.
    if is_mismatch.any() and errors.max() <= maximum_error and (perturbed := get_perturbed_output()) is not None:
        mismatch_indices = indices[is_mismatch]
        deviations = np.abs(_widen(perturbed.reshape(-1)[mismatch_indices]) - _widen(expected[mismatch_indices]))
        is_mismatch &= ~(errors <= np.median(np.nan_to_num(deviations, posinf=0)))
    return indices[is_mismatch]
