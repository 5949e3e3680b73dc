"""The index algebra and its proofs, against plain integers."""

import itertools
import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from nestjit.ir.bounds import Bounds
from nestjit.ir.index import Index, Symbol, maximum, minimum

N, I, J = Symbol("n"), Symbol("i"), Symbol("j")  # noqa: E741
POINTS = [{"n": n, "i": i, "j": j} for n in range(12) for i in range(0, n, 4) for j in range(-3, 3)]
BINARY = [(operator.add,) * 2, (operator.sub,) * 2, (operator.mul,) * 2, (minimum, min), (maximum, max)]
DIVISIONS = [(operator.floordiv,) * 2, (operator.mod,) * 2, (Index.ceildiv, lambda a, b: -(-a // b))]


def create_leaf(value):
    if isinstance(value, int):
        return Index.from_value(value), [value] * len(POINTS)
    return value.index, [point[value.text] for point in POINTS]


def apply_operation(operation, lhs, rhs):
    return operation[0](lhs[0], rhs[0]), list(map(operation[1], lhs[1], rhs[1]))


DIVISORS = st.one_of(st.integers(1, 8), st.just(N), st.just(-3)).map(create_leaf)
EXPRESSIONS = st.recursive(
    st.one_of(st.integers(-9, 9), st.sampled_from([N, I, J])).map(create_leaf),
    lambda inner: (
        st.builds(apply_operation, st.sampled_from(BINARY), inner, inner)
        | st.builds(apply_operation, st.sampled_from(DIVISIONS), inner, DIVISORS)
    ),
    max_leaves=7,
)


def create_bounds():
    bounds = Bounds()
    bounds.declare_symbol(N, 0)
    bounds.declare_induction_variable(I, Index.from_value(0), N.index, Index.from_value(4))
    bounds.declare_symbol(J, -3, 2)
    return bounds


def evaluate_at_points(index):
    code = compile(index.text, "index", "eval")
    return [eval(code, {}, point) for point in POINTS]


@settings(derandomize=True, max_examples=600, deadline=None)
@given(EXPRESSIONS)
def test_the_normal_form_and_every_proof_hold_at_every_point(expression):
    (index, expected), bounds = expression, create_bounds()
    assert evaluate_at_points(index) == evaluate_at_points(bounds.simplify(index)) == expected
    assert not bounds.can_prove_le(min(expected) + 1, index)
    assert (largest := bounds.compute_upper_bound(index)) is None or largest >= max(expected)
    assert all(value % (bounds.compute_known_factor(index) or 2**64) == 0 for value in expected)
    point = POINTS[-1]
    assert index.substitute({symbol: point[symbol.text] for symbol in (N, I, J)}) == expected[-1]


def test_what_tiling_needs_is_proved():
    bounds, size = create_bounds(), minimum(4, N.index - I.index)
    assert all(
        itertools.starmap(bounds.can_prove_le, [(1, size), (I.index + size, N.index), (I.index // 4 * 4, N.index)])
    )
    assert bounds.compute_upper_bound(size) == 4
    assert bounds.simplify(I.index % 4) == 0
    assert (I.index * N.index + J.index) // N.index == I.index + J.index // N.index
