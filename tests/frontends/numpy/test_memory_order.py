"""Whether a reshape is a view depends on the memory order of its operand."""

import numpy as np
import pytest

import nestjit

PRODUCERS = {
    "columns": lambda x: 3 * x[:, np.arange(2) * 2],
    "concatenate": lambda x: np.concatenate([x.T, x.T]),
    "sort": lambda x: np.sort(x.T),
}


@pytest.mark.parametrize("produce", PRODUCERS.values(), ids=PRODUCERS)
def test_a_write_after_an_ambiguous_reshape_is_rejected(produce):
    def clear_prefix(x, prepare):
        array = prepare(produce(x))
        array.reshape(-1)[:2] = 0
        return array

    x = np.arange(1.0, 13).reshape(3, 4)
    with pytest.raises(nestjit.UnsupportedError, match=r"call \.copy\(\) before the reshape"):
        nestjit.trace(lambda x: clear_prefix(x, lambda array: array), x)
    module = nestjit.trace(lambda x: clear_prefix(x, lambda array: array.copy()), x)
    np.testing.assert_array_equal(nestjit.interpret(module)(x), clear_prefix(x, lambda array: array.copy()))
