"""No change to what a function reads gives a stale result, and few changes cause a compilation."""

import dataclasses
import functools
import types
from typing import NamedTuple

import numpy as np
import pytest

from tests.frontends.numpy.checking import assert_matches_numpy, create_array, interpret_traced

SCALE, WEIGHTS, OPTIONS, TAPS = 2.0, np.ones(4), {"axis": 0}, [1.0, 2.0]
X = create_array((3, 4))


def apply_scale(x):
    return x * SCALE


class Base:
    bias = 1.0

    def apply(self, x):
        return x + SCALE


class Layer(Base):
    def __init__(self):
        self.weights, self.state = np.ones(4), np.zeros(4)

    @property
    def gain(self):
        return SCALE

    def apply(self, x):
        return super().apply(x)

    def __call__(self, x):
        return x * self.weights * self.gain + Base.bias

    def update(self, x):
        self.weights -= x[0]
        self.state = self.state + x[1]
        return self.state * 2


LAYER = Layer()


def import_and_scale(x):
    from tests.frontends.numpy import checking

    return x * getattr(checking, "FACTOR", 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: apply_scale(x) @ WEIGHTS,
        lambda x: x.sum(**OPTIONS),
        lambda x: sum(tap * x for tap in TAPS) * np.array(TAPS).sum(),
        lambda x: x[:, WEIGHTS > 0] if WEIGHTS[1] else x,
        lambda x: x * np.linalg.det(np.diag(WEIGHTS)),
        lambda x: LAYER(x),
        LAYER.apply,
        lambda x: Layer().apply(x),
        functools.partial(lambda x, weights: x * weights, weights=WEIGHTS),
        lambda x, weights=WEIGHTS: x * weights,
        import_and_scale,
    ],
)
def test_changed_state_is_seen(function, monkeypatch):
    traced, original_weights = interpret_traced(function), WEIGHTS
    changes = [
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "SCALE", 3.0),
        lambda: monkeypatch.setitem(globals(), "SCALE", np.float32(-1)),
        lambda: original_weights.__setitem__(1, 0),
        lambda: monkeypatch.setitem(globals(), "WEIGHTS", np.arange(4)),
        lambda: monkeypatch.setitem(globals(), "apply_scale", np.abs),
        lambda: monkeypatch.setitem(OPTIONS, "axis", 1),
        lambda: monkeypatch.setitem(OPTIONS, "keepdims", True),
        lambda: TAPS.append(5.0),
        lambda: monkeypatch.setattr(LAYER, "weights", np.arange(4.0)),
        lambda: monkeypatch.setattr(Base, "bias", 7),
        lambda: monkeypatch.setattr("tests.frontends.numpy.checking.FACTOR", 9, raising=False),
    ]
    for change in changes:
        change()
        assert_matches_numpy(traced, X)
    original_weights[1] = 1
    TAPS.pop()


def test_numbers_that_keep_changing_compile_twice():
    rate = 0.0
    function = interpret_traced(lambda x, step, *, decay: x[step:] * (1 - rate) ** step + decay)
    for step in range(1, 9):
        rate = step / 10
        assert_matches_numpy(function, create_array(20 + 3 * step), step, decay=np.float32(step))
    assert len(function.compiled_functions) == 2


def test_branch_on_a_number_or_a_size_is_guarded():
    function = interpret_traced(lambda x, y, a: x + y if a > 0 and len(x) % 2 else -x / a)
    for sizes, a in [
        ((3, 3), 1.0),
        ((5, 5), 2.0),
        ((7, 1), 3.0),
        ((4, 4), 3.0),
        ((1, 9), 1.0),
        ((5, 5), -0.0),
        ((0, 0), 1.0),
    ]:
        assert_matches_numpy(function, *map(create_array, sizes), a)
    with pytest.raises(ValueError, match="could not be broadcast"):
        function(np.ones(5), np.ones(7), 1.0)


def test_attributes_are_updated_in_each_call():
    traced_layer, layer, update = Layer(), Layer(), interpret_traced(Layer.update)
    for _ in range(3):
        np.testing.assert_array_equal(update(traced_layer, X), layer.update(X))
        np.testing.assert_equal(vars(traced_layer), vars(layer))
    assert len(update.compiled_functions) == 1


def test_nonlocal_variables_are_updated_in_each_call():
    count, total = 0, np.zeros(4)

    @interpret_traced
    def accumulate(x):
        nonlocal count, total
        count, total = count + 1, total + x
        return total / count

    assert [accumulate(np.full(4, value))[0] for value in (1.0, 3.0, 5.0, 7.0)] == [1, 2, 3, 4]
    assert (count, total[0]) == (4, 16)


class Pair(NamedTuple):
    first: object
    second: object


@dataclasses.dataclass(frozen=True)
class Summary:
    mean: object
    name: str


def test_containers_are_arguments_and_results():
    function = interpret_traced(lambda tree, pair: Pair({k: v + pair.second for k, v in tree.items()}, [pair.first.T]))
    assert_matches_numpy(function, {"a": X, "b": X[0]}, Pair(X * 2, 1))
    assert_matches_numpy(interpret_traced(lambda rows: np.asarray(rows) * 2), create_array((5, 6)).tolist())
    summary = interpret_traced(lambda config: Summary(config.x.mean(), "x"))(types.SimpleNamespace(x=X))
    assert summary == Summary(X.mean(), "x")


def test_views_of_an_argument_share_its_memory():
    x = X.copy()
    same, view = interpret_traced(lambda x: (np.add(x, 1, out=x), x[1:, ::-1].T))(x)
    assert same is x
    assert np.shares_memory(view, x)
    np.testing.assert_array_equal(view, X[1:, ::-1].T + 1)


@pytest.mark.parametrize("select", [lambda x: (x[0], x[1]), lambda x: (x, x), lambda x: (x[:, 1:], x[:, :-1])])
def test_written_argument_may_overlap_another(select):
    def add_twice(target, source):
        target += source
        target += source

    traced, actual, expected = interpret_traced(add_twice), X.copy(), X.copy()
    traced(*(array.copy() for array in select(actual)))
    traced(*select(actual))
    add_twice(*select(expected))
    np.testing.assert_array_equal(actual, expected)


def test_reshape_copies_only_where_numpy_does():
    def write_flattened(x):
        x.reshape(-1)[0] = 99

    traced = interpret_traced(write_flattened)
    for x in (X.copy(), np.asfortranarray(X)):
        assert_matches_numpy(traced, x)


def test_attribute_that_is_reset_is_read_again():
    def consume_gain(x, state):
        scaled, state.gain = x * state.gain, 1.0
        return scaled * state.gain

    function, state = interpret_traced(consume_gain), types.SimpleNamespace()
    for state.gain in (2.0, 3.0, 4.0):
        expected = X * state.gain
        np.testing.assert_array_equal(function(X, state), expected)
        assert state.gain == 1
