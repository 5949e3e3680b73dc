"""The random number utilities of mlir-runner. They draw what `std::mt19937` and libstdc++'s algorithms draw."""

import itertools

import numpy as np

from nestjit.ir.dtypes import Array
from nestjit.ir.errors import ExecutionError

_WORD_RANGE = 2**32
_generators: dict[int, np.random.RandomState] = {}
_handles = itertools.count(1)


def create_generator(seed: int) -> int:
    handle = next(_handles)
    _generators[handle] = np.random.RandomState(int(seed) % _WORD_RANGE)
    return handle


def delete_generator(handle: int) -> None:
    _generators.pop(int(handle), None)


def _draw_word(handle: int) -> int:
    if int(handle) not in _generators:
        raise ExecutionError(f"{handle} is not a generator that rtsrand created, or rtdrand has deleted it")
    return int(_generators[int(handle)].randint(_WORD_RANGE, dtype=np.uint32))


def _draw_below(handle: int, limit: int) -> int:
    """Return a uniform integer in `range(limit)`, by Lemire's method, or from several words if one is too few."""
    while True:
        if limit > _WORD_RANGE:
            number = _WORD_RANGE * _draw_below(handle, (limit - 1) // _WORD_RANGE + 1) + _draw_word(handle)
            if number < limit:
                return number
        else:
            number, remainder = divmod(_draw_word(handle) * limit, _WORD_RANGE)
            if remainder >= _WORD_RANGE % limit:
                return number


def draw_integer(handle: int, maximum: int) -> np.int64:
    """Return a number from 0 to the unsigned `maximum`, inclusive."""
    return np.uint64(_draw_below(handle, int(maximum) % 2**64 + 1)).astype(np.int64)


def shuffle_indices(array: Array, handle: int) -> None:
    """Fill `array` with a permutation of its indices. One draw gives two swaps while their ranges fit in a word."""
    size, positions = len(array), [0]
    while (index := len(positions)) < size:
        if size * size < _WORD_RANGE and (size - index) % 2 == 0:
            positions += divmod(_draw_below(handle, (index + 1) * (index + 2)), index + 2)
        else:
            positions.append(_draw_below(handle, index + 1))
    permutation = list(range(size))
    for index, position in zip(range(size), positions):
        permutation[index], permutation[position] = permutation[position], permutation[index]
    array[:] = permutation
