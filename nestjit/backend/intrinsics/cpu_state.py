"""Intrinsics on the state of the CPU: the floating-point control register, and the spin-wait hint."""

from typing import Any

from llvmlite import ir

from nestjit.backend import compat
from nestjit.backend.intrinsics.definition import WORD, CodegenContext, define_intrinsic
from nestjit.target.host import get_cpu_features

_INT32 = ir.IntType(32)
_DEFAULT_MXCSR, _MXCSR_EXCEPTION_FLAGS = 0x1F80, 0x3F


def _call_llvm_intrinsic(context: CodegenContext, name: str, result_type: ir.Type, *arguments: ir.Value) -> ir.Value:
    type_ = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return context.builder.call(compat.get_or_insert_function(context.builder.module, type_, name), arguments)


@define_intrinsic(lambda: None)
def spin_pause(context: CodegenContext) -> None:
    if "sse2" in get_cpu_features():
        _call_llvm_intrinsic(context, "llvm.x86.sse2.pause", ir.VoidType())
    elif "neon" in get_cpu_features():
        _call_llvm_intrinsic(context, "llvm.aarch64.hint", ir.VoidType(), _INT32(1))


@define_intrinsic(lambda: int)
def reset_float_mode(context: CodegenContext) -> ir.Value:
    """Select IEEE 754's defaults on this thread: round to nearest, with subnormals.

    Return the previous mode for `restore_float_mode`, as the bits in which it differs from the default.
    """
    builder = context.builder
    if "sse2" in get_cpu_features():
        register = compat.alloca_once(builder, _INT32)
        _call_llvm_intrinsic(context, "llvm.x86.sse.stmxcsr", ir.VoidType(), register)
        control_bits = builder.and_(builder.load(register), _INT32(~_MXCSR_EXCEPTION_FLAGS))
        mode = builder.zext(builder.xor(control_bits, _INT32(_DEFAULT_MXCSR)), WORD)
    elif "neon" in get_cpu_features():
        mode = _call_llvm_intrinsic(context, "llvm.aarch64.get.fpcr", WORD)
    else:
        return WORD(0)
    with compat.if_unlikely(builder, compat.is_not_null(builder, mode)):
        _set_float_mode(context, WORD(0))
    return mode


@define_intrinsic(lambda _: None)
def restore_float_mode(context: CodegenContext, mode: Any) -> None:
    with compat.if_unlikely(context.builder, compat.is_not_null(context.builder, mode)):
        _set_float_mode(context, mode)


def _set_float_mode(context: CodegenContext, mode: ir.Value) -> None:
    builder = context.builder
    if "sse2" in get_cpu_features():
        register = compat.alloca_once_value(builder, builder.xor(builder.trunc(mode, _INT32), _INT32(_DEFAULT_MXCSR)))
        _call_llvm_intrinsic(context, "llvm.x86.sse.ldmxcsr", ir.VoidType(), register)
    elif "neon" in get_cpu_features():
        _call_llvm_intrinsic(context, "llvm.aarch64.set.fpcr", ir.VoidType(), mode)
