"""Helpers that rewrite a program and compare its results with those of the original."""

import numpy as np

import nestjit
from nestjit.api.module import Module
from nestjit.dialects import verify
from nestjit.transforms.rewriter import Rewriter


def find_ops(module, name):
    return [op for op in module.op.walk() if op.name == name]


def apply_rewrite(module, rewrite):
    """Return a clone of `module` after `rewrite(clone, rewriter)`, verified and round-tripped through the parser."""
    clone = Module(module.op.clone())
    rewrite(clone, Rewriter())
    verify(clone.op)
    return nestjit.parse(str(clone), allow_unregistered=True)


def interpret_main(module, arguments, externs=None):
    """Interpret `main` on copies of `arguments`. Return its results, followed by the final array arguments."""
    copies = [argument.copy() if isinstance(argument, np.ndarray) else argument for argument in arguments]
    results = nestjit.interpret(module, "main", externs=externs)(*copies)
    results = [] if results is None else list(results) if isinstance(results, tuple) else [results]
    return results + [argument for argument in copies if isinstance(argument, np.ndarray)]


def assert_same_results(before, after, *arguments):
    for expected, actual in zip(interpret_main(before, arguments), interpret_main(after, arguments), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
        np.testing.assert_array_equal(np.signbit(np.nan_to_num(actual)), np.signbit(np.nan_to_num(expected)))


def trace_visits(module, *arguments):
    """Return the operands of each `"test.visit"` in execution order, and the results of `main`.

    Each `"test.visit"` returns a hash of its operands.
    """
    trace = []

    def record_visit(*operands):
        trace.append([np.asarray(operand).tolist() for operand in operands])
        return np.int64(sum((index + 3) * int(np.sum(operand)) for index, operand in enumerate(operands)) % 1009)

    return trace, [
        np.asarray(result).tolist() for result in interpret_main(module, arguments, {"test.visit": record_visit})
    ]


def create_random_array(*shape, dtype=np.int64):
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(dtype)
