"""The contract with each private name of Numba, llvmlite, NumPy and CPython that `nestjit.backend.compat` exposes."""

import _thread
import ast
import ctypes
import dis
import inspect
import operator
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from llvmlite import binding

import nestjit
from nestjit.backend import compat
from nestjit.backend.library import create_target_machine
from nestjit.target.host import get_llvm_target

PRIVATE_MODULES = ("numba.core", "numba.np", "numba.parfors", "llvmlite.binding.ffi")


def read_word(address, index):
    return ctypes.c_int64.from_address(address + 8 * index).value


def list_imported_modules(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def test_no_other_module_imports_a_private_module():
    paths = Path(nestjit.__file__).parent.rglob("*.py")
    importers = {
        path.name for path in paths for name in list_imported_modules(path) if name.startswith(PRIVATE_MODULES)
    }
    assert importers == {"compat.py"}


@pytest.mark.parametrize(
    ("method", "parameters"),
    [
        (compat.Lower.lower_normal_function, "self fndesc"),
        (compat.Lower.init, "self"),
        (compat.Lower.lower_function_body, "self"),
        (compat.Lower.lower_block, "self block"),
        (compat.Lower.lower_inst, "self inst"),
        (compat.Lower.lower_assign, "self ty inst"),
        (compat.Lower.lower_expr, "self resty expr"),
        (compat.Lower.loadvar, "self name"),
        (compat.Lower.storevar, "self value name argidx"),
        (compat.ParforLower.lower_normal_function, "self fndesc"),
        (compat.Lower.lower, "self"),
        (compat.Lower.setup_function, "self fndesc"),
        (compat.CompilerBase.compile_extra, "self func"),
        (compat.CompilerBase._compile_bytecode, "self"),
        (compat.typed_passes.BaseTypeInference.run_pass, "self state"),
        (compat.CompilerBase.define_pipelines, "self"),
        (compat.LowerResult, "fndesc call_helper cfunc env"),
    ],
    ids=lambda value: getattr(value, "__qualname__", ""),
)
def test_overridden_and_called_methods_have_the_expected_parameters(method, parameters):
    assert list(inspect.signature(method).parameters) == parameters.split()


def test_the_opcode_tables_agree_with_the_disassembler():
    instructions = {each.opname: each for each in dis.get_instructions("x = None; x //= 2")}
    assert compat.BINARY_OPERATOR_SYMBOLS[instructions["BINARY_OP"].arg] == "//="
    assert compat.COMMON_CONSTANTS[instructions["LOAD_COMMON_CONSTANT"].arg] is None


def test_the_host_target_is_that_of_numba():
    assert get_llvm_target() == compat.cpu_target.target_context.codegen().magic_tuple()


def test_numba_engine_resolves_the_runtime_library_and_the_thread_count():
    compat.start_threading_layer()
    compat.initialize_runtime_library()
    assert compat.is_threading_layer_started()
    assert compat.get_numba_engine().get_function_address("NRT_incref")
    assert ctypes.CFUNCTYPE(ctypes.c_int)(binding.address_of_symbol("get_num_threads"))() == numba.get_num_threads()


def test_a_disposed_pass_manager_is_not_freed_again():
    manager = binding.create_new_module_pass_manager()
    compat.dispose_pass_manager(manager)
    assert manager.closed


def test_llvm_runs_while_another_thread_holds_the_lock_of_llvmlite():
    machine, manager = create_target_machine(), binding.create_new_module_pass_manager()
    module = binding.parse_assembly("define void @f() { ret void }", binding.create_context())
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options())
    with ThreadPoolExecutor(1) as executor, compat.ffi.lib._lock:
        executor.submit(compat.run_passes_unlocked, manager, module, builder).result(timeout=60)
    assert compat.emit_object_unlocked(machine, module) == machine.emit_object(module)


def test_instrumentation_settings_are_restored(monkeypatch):
    monkeypatch.setattr(numba.config, "DEBUGINFO_DEFAULT", 1)
    with compat.disable_instrumentation():
        assert numba.config.DEBUGINFO_DEFAULT == 0
    assert numba.config.DEBUGINFO_DEFAULT == 1


def test_the_layouts_of_tuples_and_arrays():
    array = np.zeros((3, 10), np.float32)[:, ::2]
    arguments = (None, array)
    assert read_word(id(arguments), compat.TUPLE_SIZE) == 2
    assert read_word(id(arguments), compat.TUPLE_ITEMS + 1) == id(array)
    assert read_word(id(array), compat.OBJECT_TYPE) == id(np.ndarray)
    assert read_word(id(array), compat.ARRAY_DATA) == array.ctypes.data
    assert read_word(id(array), compat.ARRAY_RANK) % 2**32 == 2
    assert read_word(id(array), compat.ARRAY_FLAGS) % 2**32 == array.flags.num
    assert read_word(id(array), compat.ARRAY_DTYPE) == id(array.dtype)
    assert read_word(read_word(id(array), compat.ARRAY_SHAPE), 1) == 5
    assert read_word(read_word(id(array), compat.ARRAY_STRIDES), 1) == 8


def test_the_kind_word_distinguishes_dtypes():
    dtypes = [np.dtype(name) for name in ("?", "i1", "u1", "i2", "f2", "bfloat16", "<f4", ">f4", "i4", "f8", "i8")]
    assert len({read_word(id(dtype), compat.DTYPE_KIND) for dtype in dtypes}) == len(dtypes)


def test_a_pending_signal_sets_the_bit_in_the_eval_breaker():
    thread_state = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyThreadState_Get", ctypes.pythonapi))()
    eval_breaker = ctypes.c_size_t.from_address(thread_state + compat.EVAL_BREAKER_BYTE_OFFSET)
    previous_handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        # `map` makes the three calls from C, so that no bytecode runs to handle the signal in between.
        read_flags = eval_breaker.__getattribute__
        callees = [read_flags, _thread.interrupt_main, read_flags]
        before, _, after = map(operator.call, callees, ["value", signal.SIGINT, "value"])
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert (before & compat.SIGNALS_PENDING_BIT, after & compat.SIGNALS_PENDING_BIT) == (0, compat.SIGNALS_PENDING_BIT)
