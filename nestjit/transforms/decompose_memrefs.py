"""Expanding clones, reallocations, atomic updates and conditional deallocations into simpler memref ops."""

from collections.abc import Callable
from functools import partial, reduce

from nestjit.dialects.affine import get_combiner_name
from nestjit.dialects.memory_management import get_atomic_kind
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Operands, Value
from nestjit.ir.types import I1, INDEX, MemRefType, StridedLayout
from nestjit.transforms import build
from nestjit.transforms.rewriter import Rewriter


def _expand_clone(op: Op, rewriter: Rewriter) -> None:
    builder, source, type_ = Builder.create_before(op), op.get_operand("source"), op.result.shaped_type
    sizes = [
        build.materialize_value(builder, build.create_dim(builder, source, dimension))
        for dimension, size in enumerate(type_.shape)
        if size is None
    ]
    # Lowering ignores the symbol operands, and chooses the dynamic strides of a layout itself.
    layout = type_.layout if isinstance(type_, MemRefType) else None
    symbol_count = (
        (layout.offset, *layout.strides).count(None)
        if isinstance(layout, StridedLayout)
        else layout.symbol_count if layout else 0
    )  # fmt: skip
    symbols = [build.create_constant(builder, 0) for _ in range(symbol_count)]
    copy = builder.create_value("memref.alloc", {"dynamic_sizes": sizes, "symbols": symbols}, type_)
    builder.create("memref.copy", {"source": source, "dest": copy})
    rewriter.replace(op, [copy])


def _expand_realloc(op: Op, rewriter: Rewriter) -> None:
    builder, source = Builder.create_before(op), op.get_operand("source")
    result = builder.create_value("memref.alloc", {"dynamic_sizes": op.get_values("dynamic_sizes")}, op.result.type)
    sizes = (build.materialize_value(builder, build.create_dim(builder, memref, 0)) for memref in (source, result))
    size = build.create_scalar_op(builder, "arith.minsi", *sizes)

    def create_prefix(memref: Value) -> Value:
        assert isinstance(memref.type, MemRefType)
        operands: Operands = {"source": memref, "offsets": [0], "sizes": [size], "strides": [1]}
        return builder.create_value("memref.subview", operands, build.infer_subview_type(memref.type, [0], [size], [1]))

    builder.create("memref.copy", {"source": create_prefix(source), "dest": create_prefix(result)})
    builder.create("memref.dealloc", {"source": source})
    rewriter.replace(op, [result])


def _expand_atomic_update(op: Op, rewriter: Rewriter) -> None:
    """This is atomic because a parallel loop runs serially unless its iterations access disjoint elements."""
    builder, memref, indices = Builder.create_before(op), op.get_operand("dest"), op.get_values("indices")
    old_value = builder.create_value("memref.load", {"source": memref, "indices": indices}, op.result.type)
    value, kind = op.get_operand("value"), get_atomic_kind(op)
    if kind != "assign":
        value = build.create_scalar_op(builder, f"arith.{get_combiner_name(kind)}", old_value, value)
    builder.create("memref.store", {"value": value, "dest": memref, "indices": indices})
    rewriter.replace(op, [old_value])


def _expand_conditional_dealloc(op: Op, rewriter: Rewriter) -> None:
    builder, conditions = Builder.create_before(op), op.get_values("conditions")
    create_and, create_or = (partial(build.create_scalar_op, builder, name) for name in ("arith.andi", "arith.ori"))
    pointers, retained_pointers = (
        [builder.create_value("memref.extract_aligned_pointer_as_index", {"source": memref}, INDEX) for memref in group]
        for group in (op.get_values("memrefs"), op.get_values("retained"))
    )
    for memref, pointer, condition in zip(op.get_values("memrefs"), pointers, conditions):
        is_not_retained = [build.create_cmpi(builder, "ne", pointer, retained) for retained in retained_pointers]
        body = Builder(Block(), None, op.location)
        body.create("memref.dealloc", {"source": memref})
        body.create("scf.yield")
        should_free = reduce(create_and, is_not_retained, condition)
        builder.create("scf.if", {"condition": should_free}, regions=[body.block, Block()])

    def create_ownership(retained: Value) -> Value:
        aliases = [build.create_cmpi(builder, "eq", pointer, retained) for pointer in pointers]
        return reduce(create_or, map(create_and, aliases, conditions), build.create_constant(builder, False, I1))

    rewriter.replace(op, list(map(create_ownership, retained_pointers)))


MEMREF_DECOMPOSITIONS: dict[str, Callable[[Op, Rewriter], object]] = {
    "bufferization.clone": _expand_clone,
    "bufferization.dealloc": _expand_conditional_dealloc,
    "bufferization.dealloc_tensor": lambda op, rewriter: rewriter.replace(op, []),
    "memref.atomic_rmw": _expand_atomic_update,
    "memref.realloc": _expand_realloc,
}
