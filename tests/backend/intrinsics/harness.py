"""Compiles a primitive into a loop over arrays, using llvmlite without Numba."""

import ctypes
from dataclasses import dataclass

import numpy as np
from llvmlite import binding, ir

from nestjit.backend.intrinsics.arithmetic import PRIMITIVES
from nestjit.backend.intrinsics.vector_value import VectorValue, get_llvm_type
from nestjit.backend.ir_builder import KernelBuilder
from nestjit.ir.dtypes import get_dtype
from nestjit.ir.types import BF16, F16, F32, F64, I1, I8, I16, I32, I64

binding.initialize_all_targets()
binding.initialize_all_asmprinters()

INTEGER_TYPES = (I1, I8, I16, I32, I64)
FLOAT_TYPES = (F16, BF16, F32, F64)
TYPES_BY_DTYPE = {get_dtype(type_): type_ for type_ in INTEGER_TYPES + FLOAT_TYPES}


@dataclass(frozen=True)
class Cpu:
    triple: str
    name: str
    features: frozenset[str]

    def create_target_machine(self):
        features = ",".join(f"+{feature}" for feature in sorted(self.features))
        return binding.Target.from_triple(self.triple).create_target_machine(self.name, features, opt=3, jit=True)


_HOST_FEATURES = frozenset(name for name, enabled in binding.get_host_cpu_features().items() if enabled)
HOST = Cpu(binding.get_process_triple(), "generic", _HOST_FEATURES)
BASELINE = Cpu(binding.get_process_triple(), "generic", frozenset())

CONFIGURATIONS = ((HOST, 16), (HOST, 1), (BASELINE, 3))
"""The (CPU, lane count) pairs under which each primitive is tested."""


def build_loop(operation, types, lane_count, cpu):
    """Return the module of `loop(length, result, *operands)`, and the result type. i1 is stored as i8."""
    module = ir.Module()
    module.triple = cpu.triple
    word = ir.IntType(64)
    function = ir.Function(
        module, ir.FunctionType(ir.VoidType(), [word] + [ir.PointerType()] * (len(types) + 1)), "loop"
    )
    length, output, *inputs = function.args
    entry_block, body_block = function.append_basic_block(), function.append_basic_block()
    builder = KernelBuilder(entry_block)
    builder.branch(body_block)
    builder.position_at_end(body_block)
    index = builder.phi(word)

    def get_address(array, type_):
        return builder.gep(array, [index], source_etype=get_llvm_type(type_, 1))

    def load_operand(array, type_):
        stored = I8 if type_ == I1 else type_
        value = builder.load(get_address(array, stored), typ=get_llvm_type(stored, lane_count), align=1)
        return VectorValue(builder, value, stored, lane_count, cpu.features).cast("trunc", type_)

    result = operation(*map(load_operand, inputs, types))
    stored = result.cast("zext", I8) if result.type == I1 else result
    builder.store(stored.value, get_address(output, stored.type), align=1)
    next_index = builder.add(index, word(lane_count))
    index.add_incoming(word(0), entry_block)
    index.add_incoming(next_index, builder.block)
    exit_block = function.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", next_index, length), body_block, exit_block)
    ir.IRBuilder(exit_block).ret_void()
    return module, result.type


def optimize_module(module, target_machine):
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    options = binding.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.loop_unrolling = options.loop_interleaving = False
    passes = binding.create_pass_builder(target_machine, options)
    passes.getModulePassManager().run(parsed, passes)
    return parsed


def emit_assembly(operation, types, lane_count, cpu):
    target_machine = cpu.create_target_machine()
    return target_machine.emit_assembly(
        optimize_module(build_loop(operation, types, lane_count, cpu)[0], target_machine)
    )


def compile_loop(operation, types, lane_count, cpu):
    """Return a function that applies `operation` elementwise to arrays of equal length."""
    module, result_type = build_loop(operation, types, lane_count, cpu)
    target_machine = cpu.create_target_machine()
    engine = binding.create_mcjit_compiler(optimize_module(module, target_machine), target_machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (len(types) + 1))

    def run_loop(*operands):
        length = len(operands[0])
        padded = [np.concatenate([operand, np.zeros(lane_count, operand.dtype)]) for operand in operands]
        result = np.empty(length + lane_count, get_dtype(result_type))
        signature(engine.get_function_address("loop"))(length, *(array.ctypes.data for array in (result, *padded)))
        return result[:length]

    return run_loop


def get_primitive(name, target_type=None):
    """Return the primitive `name`, with `target_type` bound if it is a conversion."""
    return PRIMITIVES[name] if target_type is None else lambda x: PRIMITIVES[name](x, target_type)


def run_primitive(operation, *operands, cpu=HOST, count=8):
    return compile_loop(operation, [TYPES_BY_DTYPE[operand.dtype] for operand in operands], count, cpu)(*operands)


def assert_results_equal(operation, operands, expected):
    """Assert that `operation` yields the bits of `expected` in every configuration. All NaNs compare equal."""
    for cpu, lane_count in CONFIGURATIONS:
        actual = run_primitive(operation, *operands, cpu=cpu, count=lane_count)
        assert actual.dtype == expected.dtype
        mismatches = np.flatnonzero(~is_bitwise_equal(actual, expected))[:5]
        assert not mismatches.size, (
            f"{lane_count} lanes: expected {expected[mismatches]}, got {actual[mismatches]} "
            f"for operands {[operand[mismatches] for operand in operands]}"
        )


def is_bitwise_equal(actual, expected):
    bits_dtype = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        return (actual.view(bits_dtype) == expected.view(bits_dtype)) | (np.isnan(actual) & np.isnan(expected))
