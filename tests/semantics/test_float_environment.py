"""The caller's flush-to-zero mode affects neither the interpreter, nor constant folding, nor argument conversion."""

import contextlib
import ctypes
import platform
import sys

import numpy as np
import pytest

import nestjit
from nestjit.semantics.scalars import evaluate_op

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="uses glibc's fenv_t for x86-64"
)

DOUBLE = "func.func @main(%x: T) -> T { %r = arith.addf %x, %x : T  return %r : T }"
SUBNORMALS = np.array([77], np.int32).view(np.float32)


@contextlib.contextmanager
def flush_subnormals():
    """Flush subnormals to zero within the block, and assert that the block preserves that mode."""
    libm, previous = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(previous)
    environment = (ctypes.c_uint32 * 8)(*previous)
    environment[7] |= 0x8040  # MXCSR's flush-to-zero and denormals-are-zero bits.
    libm.fesetenv(environment)
    try:
        yield
        assert (SUBNORMALS + SUBNORMALS).view(np.int32) == 0
    finally:
        libm.fesetenv(previous)


@pytest.mark.parametrize("build_function", [nestjit.interpret, nestjit.jit])
@pytest.mark.parametrize(
    ("type_", "value"),
    [
        ("tensor<1xf32>", SUBNORMALS),
        ("f32", 77 * 2.0**-149),
        ("tensor<1xf32>", [77 * 2.0**-149]),
        ("tensor<2xf32>", [SUBNORMALS[0], 0.0]),
    ],
)
def test_call_preserves_subnormals(build_function, type_, value):
    function = build_function(DOUBLE.replace("T", type_))
    with flush_subnormals():
        results = [function(value) for _ in range(2)]  # The second compiled call may take a fast path.
    assert [np.ravel(result).view(np.int32)[0] for result in results] == [154, 154]


def test_constant_folding_preserves_subnormals():
    [op] = (op for op in nestjit.parse(DOUBLE.replace("T", "tensor<1xf32>")).op.walk() if op.name == "arith.addf")
    with flush_subnormals():
        [result] = evaluate_op(op, [SUBNORMALS, SUBNORMALS])
    assert result.view(np.int32) == 154
