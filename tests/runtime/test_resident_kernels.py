"""In an empty cache, another process compiles the kernels that every network needs."""

import os
import subprocess
import sys

import pytest

import nestjit
from nestjit.backend.kernel import KernelKind, sort_callees_first
from nestjit.compiler.driver import define_kernels
from nestjit.runtime.resident_kernels import launch_with_prange
from nestjit.target.host import get_host_target

PROGRAM = """
import sys
import numpy as np
import nestjit
from benchmarks.scaling import create_elementwise_chain
from nestjit.backend import loader, precompilation

kinds, translate_kernel = set(), loader.translate_kernel
loader.translate_kernel = lambda kernel, symbol: kinds.add(kernel.kind.name) or translate_kernel(kernel, symbol)
sys.executable = sys.argv[1]
source, values = create_elementwise_chain(300)[0], np.linspace(-1, 1, 100_000, dtype=np.float32)
assert np.array_equal(nestjit.jit(source, schedule="unfused")(values), nestjit.interpret(source)(values))
assert not precompilation.is_precompiling()
print("LAUNCHER" in kinds)
"""


def test_an_emitted_launcher_shares_the_precompiled_code():
    kernels = sort_callees_first(define_kernels(nestjit.jit("example:softmax").artifact))
    assert {each.symbol for each in kernels if each.kind is KernelKind.LAUNCHER} == {launch_with_prange.symbol}


@pytest.mark.skipif(get_host_target().core_count == 1, reason="no core is idle")
@pytest.mark.parametrize(
    ("executable", "is_compiled_here"), [(sys.executable, False), ("false", True), ("/missing", True)]
)
def test_a_network_compiles_the_launcher_only_if_the_other_process_fails(tmp_path, executable, is_compiled_here):
    environment = os.environ | {"NESTJIT_CACHE_DIR": str(tmp_path)}
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM, executable], cwd=root, env=environment, capture_output=True, text=True
    )
    assert (process.stdout.strip(), process.stderr) == (str(is_compiled_here), "")
