"""Tunable parameters of a `Schedule`, whose values `tune` selects."""

from collections.abc import Callable, Iterable
from typing import Any

from nestjit.ir.errors import ArgumentError


class Knob[Value]:
    """A placeholder for an argument of a step, or for one size in a list. Its value is `start` until it is tuned.

    `tune` tries `choices`, or by default any size or factor, any permutation of a list, or both booleans.
    All occurrences of one knob have the same value.
    """

    def __init__(self, start: Value, choices: Iterable[Value] | None = None, *, name: str | None = None) -> None:
        if choices is None and not isinstance(start, int | list | tuple):
            raise ArgumentError(f"a Knob with start={start!r} needs choices, since start is not an int, bool or list")
        self.start, self.name = freeze_argument(start), name
        self.choices = None if choices is None else tuple(dict.fromkeys([self.start, *map(freeze_argument, choices)]))

    def __repr__(self) -> str:
        return f"Knob({self.start!r}{'' if self.choices is None else f', {list(self.choices)!r}'})"


def freeze_argument(argument: Any) -> Any:
    """Return `argument` with lists and arrays converted to tuples, so that mutating them cannot change a schedule."""
    is_sequence = isinstance(argument, list | tuple | range) or getattr(argument, "ndim", 0) > 0
    return tuple(map(freeze_argument, argument)) if is_sequence else argument


def substitute_knobs(argument: Any, get_value: Callable[[Knob[Any]], Any]) -> Any:
    """Return `argument` with each knob in it replaced by `get_value(knob)`."""
    if isinstance(argument, Knob):
        return get_value(argument)
    return (
        tuple(substitute_knobs(element, get_value) for element in argument) if isinstance(argument, tuple) else argument
    )
