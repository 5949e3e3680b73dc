import pytest

from nestjit.analysis.contraction import ContractionDims, match_contraction, match_multiply_accumulate


def test_loops_are_classified_by_the_factors_that_depend_on_them():
    dims = match_contraction(dict.fromkeys("bhwnx", 2), lhs_loops="bwhk", rhs_loops="bkn")
    assert dims == ContractionDims(rows=("h", "w"), columns=("n",), broadcasts=("x",))
    assert dims.swap_factors() == ContractionDims(rows=("n",), columns=("h", "w"), broadcasts=("x",))


@pytest.mark.parametrize(
    ("extents", "lhs_loops", "rhs_loops"),
    [({"m": 99}, "mk", "k"), ({"n": 99}, "k", "kn"), ({"b": 99}, "bk", "bk"), ({"m": 4, "n": 99}, "mk", "kn")],
    ids=["matvec", "vecmat", "batched dot product", "too few rows"],
)
def test_a_product_without_rhs_reuse_or_columns_is_not_a_contraction(extents, lhs_loops, rhs_loops):
    assert match_contraction(extents, lhs_loops, rhs_loops) is None


@pytest.mark.parametrize(("combiner", "expected"), [("addf", ("a", "b")), ("addi", None), ("mulf", None), (None, None)])
def test_the_combiner_must_be_the_addition_that_matches_the_product(combiner, expected):
    def get_operands(term, operation):
        return term[1:] if term[0] == operation else None

    assert match_multiply_accumulate(combiner, [("load",), ("mulf", "a", "b")], get_operands) == expected
