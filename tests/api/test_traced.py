"""`jit`, `trace`, `compare` and `tune` of a Python function."""

import pickle
import time

import numpy as np
import pytest

import nestjit
from tests.frontends.numpy.checking import assert_matches_numpy, create_array

BIAS = np.arange(8.0)


@nestjit.jit
def normalize(x, epsilon=0.5):
    """Divide each row by its root mean square."""
    squares = (x * x).mean(-1, keepdims=True)
    return x / np.sqrt(squares + epsilon)


class Model:
    weights = create_array((8, 3))

    @nestjit.jit(schedule="unfused", threads=1)
    def predict(self, x):
        return normalize(x) @ self.weights


def test_decorated_function_keeps_its_metadata_and_reports_python_lines():
    x, line = create_array((4, 8)), normalize.py_func.__code__.co_firstlineno + 3
    assert_matches_numpy(normalize, x)
    assert (normalize.__name__, normalize.__doc__) == ("normalize", "Divide each row by its root mean square.")
    assert f"np.mean (line {line})" in normalize.explain()
    assert {row.line for row in normalize.profile(x).rows} == {line, line + 1}
    assert pickle.loads(pickle.dumps(normalize)) is normalize


def test_method_inlines_another_compiled_function():
    x = create_array((4, 8))
    np.testing.assert_allclose(Model().predict(x), normalize.py_func(x) @ Model.weights)
    assert "under unfused" in Model.predict.explain()


def test_out_receives_the_result_even_if_it_is_an_argument():
    x, out, function = create_array((4, 4)), np.empty((4, 4)), nestjit.jit(lambda x: x.T + 1)
    expected = x.T + 1
    assert function(x, out=out) is out
    assert function(x, out=x) is x
    np.testing.assert_array_equal([x, out], [expected] * 2)
    with pytest.raises(nestjit.ArgumentError, match=r"out must have shape \(4, 4\) and dtype float64"):
        function(x, out=np.empty(4))


def test_donated_argument_holds_the_result():
    x = create_array(8)
    assert nestjit.jit(lambda x: -x, donate_argnums=0)(x) is x
    np.testing.assert_array_equal(x, -create_array(8))


def test_module_takes_the_arrays_and_returns_the_updated_arguments():
    def update(x, scale, pair):
        x += BIAS
        return x.sum() * scale * pair[1]

    x = create_array(8)
    module = nestjit.parse(str(nestjit.trace(update, x, 2, (x, np.float32(1)))))
    result, updated = nestjit.interpret(module)(x, x, np.float32(3))
    np.testing.assert_array_equal(updated, x + BIAS)
    assert result == 6 * updated.sum()


def test_compare_and_tune_trace_for_their_inputs():
    inputs = [create_array((4, 8)), 0.25]
    report = nestjit.compare(normalize, inputs=inputs, variants=["auto"], seconds=0)
    assert [variant.matches for variant in report.variants] == [True]
    tuned = nestjit.tune(normalize.py_func, inputs=inputs, seconds=0)
    assert_matches_numpy(nestjit.jit(normalize, schedule=tuned.schedule), *inputs)
    with pytest.raises(nestjit.ArgumentError, match="needs inputs="):
        nestjit.compare(normalize)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "cannot be used in a Python condition"),
        (lambda x: x[: x.argmax()], "as a size, an axis, a slice bound"),
        (lambda x: np.linalg.svd(x[None]), "cannot trace np.linalg.svd"),
        (lambda x: np.spacing(x), "cannot trace the ufunc spacing"),
        (lambda x: np.pad(x, 1, "mean", stat_length=2), "this call of np.pad"),
        (lambda x: x[x > 0].cumsum(), r"the shape of x\[mask\] depends on the elements"),
        (lambda x: np.nonzero(x), "as does that of np.nonzero"),
        (lambda x: x[x > 0], r"the shape of x\[mask\] depends on the elements"),
        (lambda x: np.unique(x), "shape that depends on the elements"),
        (lambda x: x.tolist(), "cannot trace ndarray.tolist"),
        (lambda x: x + np.random.rand(), "numpy.random.*change between calls"),
        (lambda x: x + time.time(), "cannot trace time"),
        (lambda x: x.astype(object), "dtype object"),
    ],
)
def test_untraceable_code_raises_at_its_line(function, message):
    with pytest.raises(nestjit.UnsupportedError, match=message) as error:
        nestjit.jit(function)(create_array(8))
    location = error.value.location
    assert (location.file_name, location.line) == (__file__, function.__code__.co_firstlineno)
    assert "lambda x" in location.line_excerpt


@pytest.mark.parametrize("index", [3, -4])
def test_index_out_of_bounds_raises_at_its_line(index):
    function = nestjit.jit(lambda table, indices: table[indices])
    with pytest.raises(nestjit.ExecutionError, match="out of bounds") as error:
        function(create_array(3), np.array([0, index]))
    assert "table[indices]" in error.value.location.line_excerpt
