"""Validating the numeric options of `compare`, `sweep` and `tune`."""

import math
import numbers

from nestjit.ir.errors import ArgumentError


def check_number(option: str, value: object) -> None:
    """Raise `ArgumentError` unless `value` is a finite, non-negative number."""
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
        raise ArgumentError(f"{option} must be a finite non-negative number, got {value!r}")


def check_integer(option: str, value: object, minimum: int) -> None:
    if not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ArgumentError(f"{option} must be an integer >= {minimum}, got {value!r}")
