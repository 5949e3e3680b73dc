import numpy as np
import pytest

import nestjit

TEMPLATE = """
!t = tensor<?x?xf64>
func.func @main(%stage: index, %cosines: tensor<?xf64>, %sines: tensor<?xf64>, %real: !t, %imaginary: !t) -> (!t, !t) {{
  %r:2 = iree_linalg_ext.fft ins({}) outs(%real, %imaginary : !t, !t) : !t, !t
  return %r#0, %r#1 : !t, !t
}}"""


@pytest.mark.parametrize(
    ("backend", "inputs"),
    [
        (nestjit.interpret, "%stage : index"),
        (nestjit.jit, "%stage, %cosines, %sines : index, tensor<?xf64>, tensor<?xf64>"),
    ],
)
def test_stages_compute_the_fft_of_a_bit_reversed_signal(backend, inputs):
    function, signal = backend(TEMPLATE.format(inputs)), np.random.default_rng(0).random((3, 8, 2)) @ [1, 1j]
    parts = [np.ascontiguousarray(part[:, [0, 4, 2, 6, 1, 5, 3, 7]]) for part in (signal.real, signal.imag)]
    for stage in 1, 2, 3:
        angles = -2 * np.pi * np.arange(2 ** (stage - 1)) / 2**stage
        parts = function(stage, np.cos(angles), np.sin(angles), *parts)
    np.testing.assert_allclose(parts[0] + 1j * parts[1], np.fft.fft(signal))
    with pytest.raises(nestjit.ExecutionError, match="out of bounds"):
        function(4, np.ones(8), np.ones(8), *parts)
