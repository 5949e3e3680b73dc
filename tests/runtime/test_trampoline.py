import subprocess
import sys

FIRST_CALLS_AT_ONCE = """
import gc, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import nestjit
from nestjit.runtime import trampoline

barrier, load_kernel = threading.Barrier(2), trampoline.load_resident_kernel
trampoline.load_resident_kernel = lambda kernel: (barrier.wait(60), load_kernel(kernel))[1]
text = "func.func @main(%a: tensor<3xf32>) -> tensor<3xf32> { return %a : tensor<3xf32> }"
with ThreadPoolExecutor(2) as pool:
    functions = list(pool.map(lambda compiled: compiled.compile(), [nestjit.jit(text), nestjit.jit(text)]))
gc.collect()
print([function(np.ones(3, "f")).sum().item() for function in functions])
"""


def test_two_threads_compile_the_first_functions_of_a_process():
    """Python's development mode overwrites freed memory, so a builtin whose definition is gone would crash."""
    ran = subprocess.run([sys.executable, "-X", "dev", "-c", FIRST_CALLS_AT_ONCE], capture_output=True, text=True)
    assert ran.stdout == "[3.0, 3.0]\n", ran.stderr
