import ctypes
import itertools

import numpy as np

from nestjit.backend.intrinsics.indices import ceildiv
from nestjit.backend.intrinsics.words import store_word
from nestjit.backend.kernel import resident_kernel
from nestjit.backend.loader import load_resident_kernel


@resident_kernel
def store_quotient(output, dividend, divisor):
    store_word(output, 0, ceildiv(dividend, divisor))


def test_ceildiv_matches_python_modulo_2_to_the_64():
    call = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_int64)(load_resident_kernel(store_quotient))
    values, output = [-(2**63), -(2**63) + 1, -7, -6, -1, 0, 1, 3, 6, 7, 2**63 - 1], np.zeros(1, np.uint64)
    for dividend, divisor in itertools.product(values, values):
        frame = np.array([dividend, divisor])
        assert call(output.ctypes.data, frame.ctypes.data) == 0
        assert divisor == 0 or output.item() == -(-dividend // divisor) % 2**64
