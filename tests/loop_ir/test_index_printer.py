from hypothesis import given, settings
from hypothesis import strategies as st

from nestjit.ir.index import Index, Symbol, maximum, minimum
from nestjit.loop_ir.index_printer import format_index

N, M = Symbol("n").index, Symbol("m").index
BINARY_OPERATIONS = [Index.__add__, Index.__sub__, Index.__mul__, minimum, maximum]
DIVISIONS = [Index.__floordiv__, Index.__mod__, Index.ceildiv]


def extend_indices(indices):
    divisors = st.sampled_from([Index.from_value(3), Index.from_value(-4), M, 2 * M, M + 1, M // 2])
    return st.one_of(
        st.builds(
            lambda operation, lhs, rhs: operation(lhs, rhs), st.sampled_from(BINARY_OPERATIONS), indices, indices
        ),
        st.builds(lambda operation, lhs, rhs: operation(lhs, rhs), st.sampled_from(DIVISIONS), indices, divisors),
    )


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.recursive(st.sampled_from([N, M, -N, Index.from_value(5), Index.from_value(-2)]), extend_indices, max_leaves=6),
    st.integers(-20, 20),
)
def test_python_evaluates_the_text_to_the_value_of_the_index(index, n):
    names = {"n": n, "m": 7, "ceildiv": lambda lhs, rhs: -(-lhs // rhs)}
    assert eval(format_index(index), names) == index.substitute({N.atom: n, M.atom: 7}).constant


def test_parentheses_are_minimal():
    assert format_index(M % N.ceildiv(96)) == "m % ceildiv(n, 96)"
    assert format_index((N + 1) // 4 * 3 - M // 2) == "((n + 1) // 4) * 3 - m // 2"
