"""The source of the definitions that an emitted module may need. A module holds only those that it uses."""

import re
from collections.abc import Iterable

DECORATOR = '@numba.njit(error_model="numpy")'

_PYTHON_SOURCE = '''
class CheckError(Exception):
    """Compiled code passes a format string and its values."""

    def __str__(self):
        return self.args[0].format(*self.args[1:])


class ArgumentError(CheckError, ValueError):
    pass


class ExecutionError(CheckError, RuntimeError):
    pass


def check_array(name, array, dtype, shape):
    """A size of None in `shape` is dynamic. An integer array may have either signedness."""
    kinds = {array.dtype.kind, np.dtype(dtype).kind}
    if kinds == {"i", "u"} and array.itemsize == np.dtype(dtype).itemsize and array.dtype.isnative:
        array = array.view(dtype)
    if array.dtype != dtype:
        raise ArgumentError("{} must have dtype {}, got {}", name, np.dtype(dtype), array.dtype)
    if array.ndim != len(shape) or any(size not in (None, actual) for size, actual in zip(shape, array.shape)):
        raise ArgumentError("{} must have shape {}, got {}", name, shape, array.shape)
    return array


def convert_tensor(name, value, dtype, shape):
    """Return a contiguous array of rank 1 or more. Numbers and lists are converted to `dtype`."""
    array = np.asarray(value)
    if not shape or isinstance(value, (list, tuple)):
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        if converted.dtype.kind in "biu":
            kinds = [f"{kind}{converted.itemsize}" for kind in "iu"]
            if not np.any([converted.view(kind) == array for kind in kinds], axis=0).all():
                raise ArgumentError("{} must hold integers that fit in {}, got {}", name, converted.dtype, value)
        array = converted
    return np.ascontiguousarray(check_array(name, array, dtype, shape))


def convert_memref(name, value, dtype, shape):
    """Return a view of rank 1 or more, so that the caller sees the stores."""
    array = check_array(name, np.asarray(value, copy=False), dtype, shape)
    if not array.flags.c_contiguous:
        raise ArgumentError("{} must be C-contiguous", name)
    return np.atleast_1d(array)


def flatten_memref(name, value, dtype, shape, expected_strides):
    """Return a 1-D view of the memory of `value`, the index of its first element there, its shape and its strides."""
    array = check_array(name, np.asarray(value, copy=False), dtype, shape)
    strides = tuple(stride // array.itemsize for stride in array.strides)
    if not array.size:
        return np.empty(0, dtype), 0, array.shape, strides
    dimensions = zip(array.shape, expected_strides, strides)
    if any(size > 1 and expected not in (None, stride) for size, expected, stride in dimensions):
        raise ArgumentError("{} must have strides {}, got {}", name, expected_strides, strides)
    distances = [(size - 1) * stride for size, stride in zip(array.shape, strides)]
    ascending = array[(*(slice(None, None, -1 if stride < 0 else 1) for stride in strides), ...)]
    flat = np.lib.stride_tricks.as_strided(ascending, (1 + sum(map(abs, distances)),), (array.itemsize,))
    return flat, -sum(distance for distance in distances if distance < 0), array.shape, strides


def check_disjoint(names, first, second, may_be_identical):
    first, second = np.asarray(first), np.asarray(second)
    layouts = {(array.ctypes.data, array.shape, array.strides) for array in (first, second)}
    if np.shares_memory(first, second) and not (may_be_identical and len(layouts) == 1):
        raise ArgumentError("{} must not overlap under this schedule", names)


def return_results(out, *results):
    """Return one result or a tuple. Each that has an array in `out` is copied to it."""
    targets = [None] * len(results) if out is None else out if isinstance(out, (tuple, list)) else [out]
    if len(targets) != len(results):
        raise ArgumentError("out must have {} arrays, got {}", len(results), len(targets))
    for target, result in zip(targets, results):
        if target is not None:
            check_array("out", np.asarray(target, copy=False), result.dtype, result.shape)[...] = result
    results = tuple(result if target is None else target for target, result in zip(targets, results))
    return results if len(results) > 1 else results[0]
'''

_COMPILED_SOURCE = '''
def ceildiv(a, b):
    return -(-a // b)


def add_wrapping(a, b):
    """Numba assumes that a sum of int64 values does not overflow."""
    return np.int64(np.uint64(a) + np.uint64(b))


def subtract_wrapping(a, b):
    return np.int64(np.uint64(a) - np.uint64(b))


def divide_toward_zero(a, b):
    return a // b + np.int64(a % b != 0 and (a < 0) != (b < 0))


def remainder_toward_zero(a, b):
    return np.int64(0) if b == -1 else a - divide_toward_zero(a, b) * b


def shift_left(bits, count):
    return np.uint64(bits) << np.uint64(count) if np.uint64(count) < np.uint64(64) else np.uint64(0)


def shift_right(bits, count):
    return np.uint64(bits) >> np.uint64(count) if np.uint64(count) < np.uint64(64) else np.uint64(0)


def count_ones(bits):
    count = 0
    for index in range(64):
        count += np.int64(bits) >> index & 1
    return count


def count_leading_zeros(bits, width):
    count = 0
    while count < width and np.int64(bits) >> (width - 1 - count) & 1 == 0:
        count += 1
    return count


def count_trailing_zeros(bits, width):
    count = 0
    while count < width and np.int64(bits) >> count & 1 == 0:
        count += 1
    return count


def power_integer(base, exponent):
    if exponent < 0 and base != 1 and base != -1:
        return np.int64(0)
    result, factor = np.int64(1), np.int64(base)
    for index in range(64):
        if np.int64(exponent) >> index & 1:
            result *= factor
        factor *= factor
    return result


def multiply_high_unsigned(a, b):
    """Return the high 64 bits of the product."""
    half, mask = np.uint64(32), np.uint64(0xFFFFFFFF)
    x, y = np.uint64(a), np.uint64(b)
    middle = (x >> half) * (y & mask) + ((x & mask) * (y & mask) >> half)
    carry = ((x & mask) * (y >> half) + (middle & mask)) >> half
    return (x >> half) * (y >> half) + (middle >> half) + carry


def multiply_high_signed(a, b):
    return multiply_high_unsigned(a, b) - np.uint64(b if a < 0 else 0) - np.uint64(a if b < 0 else 0)


def saturate_signed(number, width):
    limit = 2.0 ** (width - 1)
    if number >= limit:
        return ~(np.int64(-1) << (width - 1))
    return np.int64(0) if np.isnan(number) else np.int64(max(np.float64(number), -limit))


def saturate_unsigned(number, width):
    if number >= 2.0**width:
        return ~np.uint64(0)
    return np.uint64(number) if number > 0 else np.uint64(0)


def maximum(a, b):
    """NaN propagates, and 0.0 is greater than -0.0."""
    return a if a > b or np.isnan(a) or (a == b and np.signbit(b)) else b


def minimum(a, b):
    """NaN propagates, and -0.0 is less than 0.0."""
    return a if a < b or np.isnan(a) or (a == b and np.signbit(a)) else b


def maximum_number(a, b):
    return b if np.isnan(a) else a if np.isnan(b) else maximum(a, b)


def minimum_number(a, b):
    return b if np.isnan(a) else a if np.isnan(b) else minimum(a, b)


def round_half_away(number):
    truncated = np.trunc(number)
    return truncated + np.copysign(1.0 if abs(number - truncated) >= 0.5 else 0.0, number)


def cube_root(number):
    """One Newton step corrects the error of Numba's np.cbrt."""
    if number == 0 or not np.isfinite(number):
        return np.float64(number)
    root = np.cbrt(np.float64(number))
    return root - (root - number / (root * root)) / 3


def power_float(base, exponent):
    """NumPy computes a power of 0.5 as a square root, which differs for -0.0 and -inf."""
    return abs(base) if exponent == 0.5 and (base == 0 or np.isinf(base)) else np.power(base, exponent)


def power_float_integer(base, exponent):
    """An exponent of more than 53 bits is split into two that a float64 holds exactly."""
    low = 0 if -(2**53) <= exponent <= 2**53 else remainder_toward_zero(np.int64(exponent), 2048)
    magnitude = np.power(abs(np.float64(base)), np.float64(np.int64(exponent) - low))
    magnitude *= np.power(abs(np.float64(base)), np.float64(low))
    return np.copysign(magnitude, np.float64(base)) if exponent & 1 else magnitude


def add_with_error(a, b):
    total = a + b
    b_rounded = total - a
    return total, (a - (total - b_rounded)) + (b - b_rounded)


def add_rounding_to_odd(a, b):
    """A later rounding of this sum to fewer bits is that of the exact sum."""
    total, error = add_with_error(a, b)
    if abs(error) > 0 and np.float64(total).view(np.int64) & 1 == 0:
        return np.nextafter(total, np.copysign(np.inf, error))
    return total


def split_significand(number):
    scaled = number * (2.0**27 + 1)
    high = scaled - (scaled - number)
    return high, number - high


def fma_f32(a, b, c):
    return np.float32(add_rounding_to_odd(np.float64(a) * np.float64(b), np.float64(c)))


def fma_f64(a, b, c):
    """Return a * b + c, rounded once. The operands are scaled so that no intermediate value overflows."""
    if a == 0 or b == 0 or not (np.isfinite(a) and np.isfinite(b)):
        return a * b + c
    if c == 0:
        return a * b
    (x, x_exponent), (y, y_exponent), (z, z_exponent) = math.frexp(a), math.frexp(b), math.frexp(c)
    exponent = x_exponent + y_exponent
    if not np.isfinite(c) or z_exponent - exponent > 110:
        return c
    (x_high, x_low), (y_high, y_low) = split_significand(x), split_significand(y)
    product_error = x_high * y_high - x * y + x_high * y_low + x_low * y_high + x_low * y_low
    total, total_error = add_with_error(math.ldexp(z, max(z_exponent - exponent, -200)), x * y)
    total, error = add_with_error(total, add_rounding_to_odd(total_error, product_error))
    result = np.ldexp(total, exponent)
    excess = total - np.ldexp(result, -exponent)
    if excess * error > 0 and abs(excess) == np.ldexp(1.0, -1075 - exponent):  # A subnormal was rounded twice.
        return result + np.copysign(5e-324, excess)
    return result


def round_downward(number):
    nearest = np.float32(number)
    return np.nextafter(nearest, np.float32(-np.inf)) if nearest > number else nearest


def round_upward(number):
    return -round_downward(-number)


def round_toward_zero(number):
    return round_downward(number) if number > 0 else round_upward(number)


def round_to_nearest_away(number):
    low, high = round_downward(number), round_upward(number)
    return (high if number > 0 else low) if number - low == high - number else np.float32(number)


def pack_complex64(real, imaginary):
    """A complex64 is held as the int64 with the same bits."""
    return np.int64(np.float32(real).view(np.uint32)) | np.int64(np.float32(imaginary).view(np.int32)) << 32
'''

_DEFINITIONS = {
    re.split(r"[ (]", definition)[1]: decorator + definition
    for source, decorator in ((_PYTHON_SOURCE, ""), (_COMPILED_SOURCE, f"{DECORATOR}\n"))
    for definition in source.strip().split("\n\n\n")
}
LIBRARY_NAMES = frozenset(_DEFINITIONS)


def collect_library_definitions(names: Iterable[str]) -> list[str]:
    """Return the definitions of those `names` that the library has, and of all that they use."""
    used_names, worklist = set[str](), set(names) & LIBRARY_NAMES
    while worklist:
        used_names.add(name := worklist.pop())
        worklist |= find_called_names(_DEFINITIONS[name]) - used_names
    return [definition for name, definition in _DEFINITIONS.items() if name in used_names]


def find_called_names(source: str) -> set[str]:
    """Return the library's functions that `source` calls, and its classes that `source` raises or extends."""
    return set(re.findall(r"(?<![\w.])(\w+)(?:\(|, \w+Error\))", source)) & LIBRARY_NAMES
