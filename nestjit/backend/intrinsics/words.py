"""Intrinsics on 64-bit words in memory: plain and atomic accesses, indirect calls, and returning a failure status."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from llvmlite import ir

from nestjit.backend import compat
from nestjit.backend.intrinsics.definition import POINTER, WORD, CodegenContext, Intrinsic, as_word, define_intrinsic
from nestjit.backend.ir_builder import KernelBuilder

STATUS = ir.IntType(32)
"""The result type of a kernel's entry point. Zero is success."""


def _get_word_pointer(context: CodegenContext, address: Any, index: Any) -> ir.Value:
    return context.builder.gep(context.builder.inttoptr(as_word(address), POINTER), [as_word(index)], source_etype=WORD)


def _get_typed_word_pointer(context: CodegenContext, address: Any, index: Any) -> ir.Value:
    """llvmlite's atomic instructions do not accept an opaque pointer."""
    builder = context.builder
    return builder.inttoptr(builder.ptrtoint(_get_word_pointer(context, address, index), WORD), WORD.as_pointer())


@define_intrinsic(lambda *_: int)
def load_word(context: CodegenContext, address: Any, index: Any) -> ir.Value:
    return context.builder.load(_get_word_pointer(context, address, index), typ=WORD)


@define_intrinsic(lambda *_: None)
def store_word(context: CodegenContext, address: Any, index: Any, value: Any) -> None:
    context.builder.store(as_word(value), _get_word_pointer(context, address, index))


@define_intrinsic(lambda *_: int)
def atomic_load(context: CodegenContext, address: Any, index: Any, ordering: str = "acquire") -> ir.Value:
    return context.builder.load_atomic(_get_typed_word_pointer(context, address, index), ordering, 8)


@define_intrinsic(lambda *_: int)
def atomic_add(context: CodegenContext, address: Any, index: Any, increment: Any) -> ir.Value:
    """Return the previous value."""
    pointer = _get_typed_word_pointer(context, address, index)
    return context.builder.atomic_rmw("add", pointer, as_word(increment), "acq_rel")


@define_intrinsic(lambda *_: int)
def atomic_exchange(context: CodegenContext, address: Any, index: Any, value: Any) -> ir.Value:
    pointer = _get_typed_word_pointer(context, address, index)
    return context.builder.atomic_rmw("xchg", pointer, as_word(value), "seq_cst")


@define_intrinsic(lambda *_: bool)
def compare_and_swap(context: CodegenContext, address: Any, index: Any, expected: Any, value: Any) -> ir.Value:
    """Return whether the word was `expected`, and so was replaced."""
    pointer = _get_typed_word_pointer(context, address, index)
    outcome = context.builder.cmpxchg(pointer, as_word(expected), as_word(value), "seq_cst")
    return context.builder.extract_value(outcome, 1)


@define_intrinsic(lambda *_: int)
def call_indirect(context: CodegenContext, address: Any, *arguments: Any) -> ir.Value:
    """Call the kernel entry point at `address`, and return its status."""
    builder = context.builder
    function = builder.inttoptr(as_word(address), ir.FunctionType(STATUS, [WORD] * len(arguments)).as_pointer())
    return builder.sext(builder.call(function, [as_word(argument) for argument in arguments]), WORD)


def call_c_function(context: CodegenContext, symbol: str, *arguments: Any, result_type: ir.Type = WORD) -> ir.Value:
    """Emit a call of a C function whose parameters are all pointers or integers."""
    type_ = ir.FunctionType(result_type, [WORD] * len(arguments))
    function = compat.get_or_insert_function(context.builder.module, type_, symbol)
    return context.builder.call(function, [as_word(argument) for argument in arguments])


def declare_c_function(symbol: str, result_type: ir.IntType = WORD) -> Intrinsic:
    """Return an intrinsic that calls the C function `symbol`."""

    def build_call(context: CodegenContext, *arguments: Any) -> ir.Value:
        return context.builder.sext(call_c_function(context, symbol, *arguments, result_type=result_type), WORD)

    return Intrinsic(symbol, lambda *_: int, build_call)


def compute_frame_offsets(types: Iterable[ir.Type]) -> list[int]:
    """Return the first word of a scalar of each of `types` in a frame, and then its size. Only an i128 takes two."""
    return list(itertools.accumulate((2 if type_ == ir.IntType(128) else 1 for type_ in types), initial=0))


def create_frame(context: CodegenContext, scalars: Sequence[Any]) -> ir.Value:
    """Store `scalars` on the stack, each at the start of a word, and return their address."""
    builder = context.builder
    values = [scalar[0].value if isinstance(scalar, list) else as_word(scalar) for scalar in scalars]
    *offsets, word_count = compute_frame_offsets(value.type for value in values)
    with builder.goto_entry_block():
        frame = builder.alloca(WORD, word_count + 1)
    for offset, value in zip(offsets, values):
        builder.store(value, builder.gep(frame, [WORD(offset)], source_etype=WORD), align=8)
    return builder.ptrtoint(frame, WORD)


def return_failure(context: CodegenContext) -> None:
    context.builder.branch(context.failure_block)


@define_intrinsic(lambda *_: None)
def fail_if_nonzero(context: CodegenContext, status: Any) -> None:
    """Return from the kernel with a failure status, as `raise` would, unless `status` is zero."""
    builder, status = context.builder, as_word(status)
    next_block = builder.append_basic_block()
    branch = builder.cbranch(builder.icmp_signed("!=", status, status.type(0)), context.failure_block, next_block)
    branch.set_weights([1, 99])
    builder.position_at_end(next_block)


def call_helper(context: CodegenContext, build_body: Callable[..., None], *arguments: Any) -> None:
    """Emit a call of `build_body(context, *words)` as a function, which is inlined unless the kernel is cold."""
    builder, name = context.builder, build_body.__name__
    if (function := builder.module.globals.get(name)) is None:
        function = ir.Function(builder.module, ir.FunctionType(STATUS, [WORD] * len(arguments)), name)
        function.linkage = "internal"
        function.attributes.add("noinline" if context.is_cold else "alwaysinline")
        body_context = replace(context, builder=KernelBuilder(function.append_basic_block()))
        build_body(body_context, *function.args)
        body_context.builder.ret(STATUS(0))
    fail_if_nonzero.build(context, builder.call(function, list(map(as_word, arguments))))
