"""Kernels compute what CPython computes for the same function, through the fast paths and through Numba's passes."""

import ctypes
import itertools
import random
import subprocess
import sys

import numpy as np
import pytest

from nestjit.backend import bytecode, loader, type_inference
from nestjit.backend.intrinsics.words import store_word
from nestjit.backend.kernel import Kernel, KernelKind
from nestjit.backend.library import Optimization
from nestjit.backend.pipeline import translate_kernel

EXTREMES = [-(2**63), -(2**63) + 1, -29, -8, -1, 0, 1, 7, 28, 2**63 - 1]
VARIABLES = ["a", "b", "c", "d"]


def define_function(lines, **namespace):
    exec("def run(output, a, b):\n" + "\n".join(f"    {line}" for line in lines), namespace)
    return namespace["run"]


def compile_lines(lines, optimization=Optimization.BASIC):
    """Return a function of `a` and `b` that returns the four words that `lines` store."""
    kernel = Kernel(define_function(lines, store_word=store_word), KernelKind.EMITTED, optimization)
    object_file = loader.ObjectFile("f", kernel.kind, translate_kernel(kernel, "f").emit_object_file())
    image = loader.KernelImage(loader.MachineCode(("f",), (object_file,)))

    def call_kernel(*arguments):
        output, frame = np.zeros(4, np.int64), np.array(arguments)
        entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_int64)(image.function_addresses[0])
        assert entry(output.ctypes.data, frame.ctypes.data) == 0
        return output.tolist()

    return call_kernel


def interpret_lines(lines, *arguments):
    output = [0] * 4
    define_function(lines, store_word=list.__setitem__)(output, *arguments)
    return [(value + 2**63) % 2**64 - 2**63 for value in output]


@pytest.mark.parametrize("divisor", ["b", "1", "8", "28", "-3"])
def test_division_rounds_down(divisor):
    lines = [f"store_word(output, 0, a // {divisor})", f"store_word(output, 1, a % {divisor})"]
    compiled = compile_lines(lines)
    for a, b in itertools.product(EXTREMES, EXTREMES):
        actual = compiled(a, b)  # A zero divisor must not trap.
        assert b == 0 or actual == interpret_lines(lines, a, b)


@pytest.mark.parametrize(
    "bounds", ["a", "a, b", "a, b, 3", "5", "-2", "3, 3", "1, 9, 4", "1, 10, 4", "7, 2, 3", "a, 9, 2"]
)
def test_a_range_has_the_values_of_python(bounds):
    lines = ["c = 0", f"for i in range({bounds}):", "    c = c * 3 + i + 1", "store_word(output, 0, c)"]
    compiled = compile_lines(lines)
    for arguments in itertools.product([-4, 0, 1, 8], repeat=2):
        assert compiled(*arguments) == interpret_lines(lines, *arguments)


def generate_expression(generator, names, depth=2):
    if depth == 0 or generator.random() < 0.2:
        return generator.choice([*names, str(generator.randint(-3, 300))])
    lhs, rhs = (generate_expression(generator, names, depth - 1) for _ in range(2))
    templates = ["({} + {})", "({} - {})", "({} * {} % 1001)", "min({}, {})", "max({}, {})", "({} // (({} & 7) + 1))"]
    return generator.choice([*templates, "({} // 7 ^ ~{})", "(({} < {}) + 0)", "(-{} >> 1 | {})"]).format(lhs, rhs)


def generate_statements(generator, names, depth, is_in_loop=False):
    for _ in range(generator.randint(1, 3)):
        lhs, rhs = (generate_expression(generator, names) for _ in range(2))
        kind, fresh = generator.randrange(7 if depth else 2), f"v{generator.getrandbits(32)}"
        if kind == 0:
            yield f"{generator.choice(VARIABLES)} = {lhs} % 997"
        elif kind == 1:
            yield f"{fresh} = {lhs}"
            names = [*names, fresh]
        elif kind == 2 and is_in_loop:
            yield from (f"if not ({lhs} <= {rhs}):", f"    {generator.choice(['break', 'continue'])}")
        else:
            headers = [f"if ({lhs} < {rhs}) | (a == 1):", "else:"]
            if kind == 5:
                headers, inner_names = [f"for {fresh} in range({lhs} % 3, {rhs} % 7, 2):"], [*names, fresh]
            elif kind == 6:
                yield f"{fresh} = 0"
                headers, inner_names = [f"while {fresh} < 3:"], [*names, fresh]
            for header in headers:
                yield header
                yield from [f"    {fresh} += 1"] * (kind == 6)
                body = generate_statements(
                    generator, inner_names if kind > 4 else names, depth - 1, is_in_loop or kind > 4
                )
                yield from (f"    {line}" for line in body)


def reject_bytecode(_):
    raise bytecode._UnsupportedBytecode


def reject_types(_):
    raise type_inference._UnsupportedCode


@pytest.mark.parametrize("seed", range(60))
def test_random_control_flow_matches_cpython(seed, monkeypatch):
    if seed % 6 == 0:
        monkeypatch.setattr(bytecode._Translator, "translate", reject_bytecode)
    if seed % 10 == 0:
        monkeypatch.setattr(type_inference._ForwardInference, "run", reject_types)
    stores = [f"store_word(output, {index}, {name})" for index, name in enumerate(VARIABLES)]
    lines = ["c, d = b, 0", *generate_statements(random.Random(seed), VARIABLES, 4), *stores]
    compiled = compile_lines(lines, Optimization.MINIMAL if seed % 2 else Optimization.BASIC)
    for arguments in itertools.product([-29, 0, 1, 12], repeat=2):
        assert compiled(*arguments) == interpret_lines(lines, *arguments), "\n".join(lines)


@pytest.mark.parametrize("line", ["a, b = b, a", "a = a if a > b else b + 1", "a = a or b", "a = (not not a) + b"])
def test_values_that_stay_on_the_stack(line):
    lines = [line, "store_word(output, 0, a)", "store_word(output, 1, b)"]
    compiled = compile_lines(lines)
    for arguments in itertools.product([0, 2, 5], repeat=2):
        assert compiled(*arguments) == interpret_lines(lines, *arguments)


def test_a_loop_invariant_is_computed_before_the_loop():
    lines = ["for i in range(a):", "    store_word(output, i, b // a + i)"]
    kernel = Kernel(define_function(lines, store_word=store_word), KernelKind.EMITTED, Optimization.MINIMAL)
    text = translate_kernel(kernel, "f").emit_llvm_ir()
    assert text.index(" sdiv ") < text.index(" phi ")


def test_a_kernel_links_no_library_so_llvm_can_run_without_its_lock():
    kernel = Kernel(define_function(["store_word(output, 0, a)"], store_word=store_word), KernelKind.EMITTED)
    assert not translate_kernel(kernel, "f")._linked_libraries


def test_a_serial_function_does_not_import_the_overloads_of_numba(tmp_path, monkeypatch):
    monkeypatch.setenv("NESTJIT_CACHE_DIR", str(tmp_path))
    program = """
import sys, nestjit
print(nestjit.jit("func.func @f(%a: i32) -> i32 { return %a : i32 }")(3), "numba.np.linalg" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["3", "False"]
