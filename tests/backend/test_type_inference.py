import pytest

from nestjit.api.jit import jit
from nestjit.backend import type_inference
from nestjit.backend.kernel import sort_callees_first
from nestjit.backend.pipeline import translate_kernel
from nestjit.compiler.driver import define_kernels
from nestjit.runtime.parallel_loops import launch_parallel_loop


def collect_kernels():
    emitted = define_kernels(jit("example:softmax", schedule="as-written").artifact)
    return sort_callees_first([*emitted, *launch_parallel_loop.callees])


def test_the_forward_pass_generates_the_same_code_as_the_solver(monkeypatch):
    def reject_code(_):
        raise type_inference._UnsupportedCode

    def emit_all():
        texts = (translate_kernel(kernel, "f").emit_assembly() for kernel in collect_kernels())
        return [text[: text.index(".Lfunc_end")].partition("f:")[2] for text in texts]

    with monkeypatch.context() as patch:
        solver = type_inference.compat.typed_passes.BaseTypeInference
        patch.setattr(solver, "run_pass", lambda *_: pytest.fail("the solver was used"))
        expected = emit_all()
    monkeypatch.setattr(type_inference._ForwardInference, "run", reject_code)
    assert all(expected) and emit_all() == expected
