"""Random NumPy programs give NumPy's dtypes, values and updated arguments, with static and symbolic sizes."""

import random

import numpy as np
import pytest

import nestjit
from tests.frontends.numpy.checking import assert_matches_numpy, create_array, interpret_traced

DTYPES = ["?", "u1", "i2", "i4", "i8", "f4", "f8", "f8"]
SHAPES = ["(n, m)", "(n, m)", "(m, n)", "(m,)", "(n, 1)", "(2, n, m)", "()"]
# Each is exact on small dyadic numbers, so a comparison or a cast cannot amplify a rounding error.
EXPRESSIONS = """
A + B; A - B; A * B; A / 4; A // B; A % B; A > B; A == B; A & B; ~A; -A; abs(A); A + K; K * A; A // K; A >> 1; A < K
np.maximum(A, B); np.where(A > 0, B, K); np.clip(A, 0, B); np.sign(A); np.floor(A); A.astype(D); A.copy()
A.sum(X); A.sum(X, keepdims=True); A.max(X); A.min(); A.any(X); A.argmax(X); A.cumsum(X); np.sort(A, X); A[B > 0].sum()
A @ B; A @ B.T; np.tensordot(A, B, (0, 0)); np.multiply.outer(A, B); np.einsum("i...,i...->...", A, B)
A.T; A.ravel(); A.reshape(-1, 2); A.reshape(A.shape[::-1]); A[None]; np.moveaxis(A, 0, -1); np.flip(A, X)
A[S]; A[S]; A[S, S]; A[..., S]; A[-1]; A[:, 0]; A[[1, -1]]; A[..., B.astype(int) % 2]; np.triu(A); np.zeros_like(A)
np.concatenate([A, B], X); np.stack([A, B], X); np.pad(A, (1, 2)); np.roll(A, 2, X); np.diff(A, axis=X)
np.repeat(A, 2, X)
"""
UPDATES = """
A += B; A *= K; A[S] = B; A[S] = K; A[S] += A[S]; A[1:-1] = A[2:] + A[:-2]; A[..., 0] = B; A[A > B] = K; A[[0, -1]] = B
np.minimum(A, B, out=A); A[...] = B; A[B > 0] += 1
"""
CHOICES = {
    "K": ["2", "-3", "0.5", "True", "np.int16(3)"],
    "X": ["0", "-1", "1"],
    "S": ["1:", ":-1", "::2", "::-1", "1:-1", "-2::-2", ":2"],
    "D": ["bool", "np.int32", "np.int64", "np.float32", "np.float64"],
}
SIZES = [(4, 6), (6, 10), (14, 4)]


def create_arguments(specifications, n, m):
    return [
        create_array(eval(shape, {"n": n, "m": m}), dtype, seed) for seed, (shape, dtype) in enumerate(specifications)
    ]


def define_function(lines, names):
    namespace = {"np": np, "__name__": "program"}
    exec("\n    ".join(["def function(a, b, c):", *lines, f"return {', '.join(names)},"]), namespace)
    return namespace["function"]


def is_valid(function, specifications):
    """Return whether NumPy runs `function` at every size, with results that are small enough to be exact."""
    try:
        with np.errstate(divide="ignore", invalid="raise", over="raise"):
            results = [result for sizes in SIZES for result in function(*create_arguments(specifications, *sizes))]
    except ArithmeticError, IndexError, TypeError, ValueError:
        return False
    return all(
        0 < result.size < 5000
        and (np.abs(result.astype(float)) * 64 % 1 == 0).all()
        and (np.abs(result.astype(float)) < 2**12).all()
        for result in results
    )


def generate_program(seed):
    rng, lines, names = random.Random(seed), [], ["a", "b", "c"]
    specifications = [(rng.choice(SHAPES[:3] if name == "a" else SHAPES), rng.choice(DTYPES)) for name in names]
    while len(lines) < 8:
        is_update = rng.random() < 0.4
        template = rng.choice((UPDATES if is_update else EXPRESSIONS).strip().replace("\n", "; ").split("; "))
        operands = {"A": rng.choice(names[-4:]), "B": rng.choice(names)}
        text = "".join(operands.get(c) or rng.choice(CHOICES.get(c, [c])) for c in template)
        line, new_names = (text, names) if is_update else (f"t{len(lines)} = {text}", [*names, f"t{len(lines)}"])
        if is_valid(define_function([*lines, line], new_names), specifications):
            lines, names = [*lines, line], new_names
    print(specifications, *lines, sep="\n")
    return define_function(lines, rng.sample(names, 3) + names[-1:]), specifications


@pytest.mark.parametrize("seed", range(30))
def test_interpreted_program_matches_numpy(seed):
    function, specifications = generate_program(seed)
    traced = interpret_traced(function)
    for sizes in SIZES:
        assert_matches_numpy(traced, *create_arguments(specifications, *sizes))


@pytest.mark.parametrize("seed", range(1000, 1002))
def test_compiled_program_matches_numpy(seed):
    function, specifications = generate_program(seed)
    traced = nestjit.jit(function)
    for sizes in SIZES:
        assert_matches_numpy(traced, *create_arguments(specifications, *sizes))
