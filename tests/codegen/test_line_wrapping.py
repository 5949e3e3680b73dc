import ast

import pytest

import nestjit
from nestjit.codegen.line_wrapping import MAX_LINE_WIDTH, wrap_lines
from tests.compiling import EXAMPLES

LONG_SUM = " + ".join(f"index_{number} * {number}" for number in range(30))
LONG_CONDITION = " & ".join(f"({number} <= size_{number})" for number in range(30))


def assert_wraps(source):
    wrapped = wrap_lines(source)
    assert ast.dump(ast.parse(wrapped)) == ast.dump(ast.parse(source))
    assert max(map(len, wrapped.splitlines())) <= MAX_LINE_WIDTH


@pytest.mark.parametrize(
    "source",
    [
        f"offset = {LONG_SUM}",
        f"offset = -({LONG_SUM}) // (2 * ({LONG_SUM}))",
        f"if {LONG_CONDITION}:\n    pass",
        f"if not ({LONG_CONDITION}):\n    pass",
        f"for i in range(0, min({LONG_SUM}, 3)):\n    pass",
        f"store(addf(load(f32, a, {LONG_SUM}), b), f32, c, 0, condition={LONG_SUM} == 0)",
    ],
    ids=["sum", "division", "condition", "negation", "range", "keyword"],
)
def test_wrapping_preserves_the_syntax_tree(source):
    assert_wraps(source)


@pytest.mark.parametrize("path", sorted(EXAMPLES.rglob("*.mlir")), ids=lambda path: path.stem)
def test_the_kernels_of_the_examples_fit_the_line_width(path):
    assert_wraps(nestjit.jit(path, schedule="auto").artifact.source)


def test_emitted_source_uses_prange_ceildiv_and_keyword_masks():
    source = nestjit.jit("example:linear_relu", schedule="auto").source
    assert (
        all(text in source for text in ("numba.prange(", "ceildiv(x_size_0, ", "active_lanes=")) and "-(-" not in source
    )
