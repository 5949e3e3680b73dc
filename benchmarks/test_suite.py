"""Time each program of the suite on each engine, after checking its result against NumPy.

The engines' thread pools interfere, so for reported timings run one engine per process, as `report.py` does.
"""

import time

import numpy as np

from benchmarks.engines import ENGINES, prepare_numpy_call
from benchmarks.programs import Program


def test_program(benchmark, program: Program, engine):
    arrays = program.generate_inputs()
    with np.errstate(over="ignore"):
        expected = prepare_numpy_call(program, arrays)()
    start_time = time.perf_counter()
    call = ENGINES[engine](program, arrays)
    result = np.asarray(call())
    first_call_seconds = time.perf_counter() - start_time
    np.testing.assert_allclose(result, expected, rtol=0, atol=program.tolerance * np.abs(expected).max())
    time.sleep(0.25)  # wait for the BLAS threads of the NumPy reference to stop spinning
    benchmark.group = program.name
    benchmark.extra_info.update(
        engine=engine, first_call_seconds=first_call_seconds, bytes=sum(array.nbytes for array in [*arrays, result])
    )
    benchmark(call)
