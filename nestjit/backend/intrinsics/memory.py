"""Intrinsics that load and store vectors. None of them accesses memory outside the vector's active elements."""

from llvmlite import ir

from nestjit.backend import compat
from nestjit.backend.intrinsics.definition import (
    POINTER,
    WORD,
    CodegenContext,
    Rows,
    as_word,
    define_intrinsic,
)
from nestjit.backend.intrinsics.values import broadcast_rows
from nestjit.backend.intrinsics.vector_access import Integer, VectorAccess
from nestjit.backend.intrinsics.vector_value import (
    VectorValue,
    call_pure_function,
    concatenate_vectors,
    get_llvm_type,
)
from nestjit.ir.types import F32, I1, I8, I32, I64
from nestjit.loop_ir.ast import GATHER_WINDOW_BYTES, VectorType
from nestjit.target.model import CACHE_LINE_BYTES


@define_intrinsic(lambda vector_type, *_: vector_type)
def load(context: CodegenContext, vector_type: VectorType, buffer: Integer, offset: Integer, **layout: Integer) -> Rows:
    """Load a vector. `layout` may specify the strides, masks and row wrap that `ast.Access` describes."""
    return from_storage_type(VectorAccess.create(context, vector_type, buffer, offset, **layout).load(), vector_type)


@define_intrinsic(lambda vector_type, *_: vector_type)
def gather(
    context: CodegenContext,
    vector_type: VectorType,
    buffer: Integer,
    offset: Integer,
    offset_table: Integer,
    table_index: Integer,
    **layout: Integer,
) -> Rows:
    """Load the elements at `offset + offset_table[table_index + lane]`. Scalar loads beat x86's gather instructions."""
    access = VectorAccess.create(context, vector_type, buffer, offset, **layout)
    table = VectorAccess.create(context, VectorType(I64), offset_table, table_index)
    lane_offsets = [table.load_lanes(0, lane, 1).value for lane in range(vector_type.lane_count)]
    rows = [access.load_elements(row, lane_offsets) for row in range(vector_type.row_count)]
    return from_storage_type(rows, vector_type)


@define_intrinsic(lambda vector_type, *_: vector_type)
def gather_windows(
    context: CodegenContext,
    vector_type: VectorType,
    buffer: Integer,
    offset: Integer,
    start_table: Integer,
    table_index: Integer,
    lane_table: Integer,
    **layout: Integer,
) -> Rows:
    """Gather 32-bit or 64-bit elements by permuting contiguous windows, as `ast.Gather` describes."""
    access = VectorAccess.create(context, vector_type, buffer, offset, **layout)
    starts = VectorAccess.create(context, VectorType(I64), start_table, table_index)
    lanes = VectorAccess.create(context, VectorType(I32), lane_table, table_index)
    window_size = GATHER_WINDOW_BYTES // vector_type.element_bytes
    groups = [
        (starts.load_lanes(0, lane, 1).value, lanes.load_lanes(0, lane, window_size))
        for lane in range(0, vector_type.lane_count, window_size)
    ]
    return [
        concatenate_vectors(
            [_permute_window(access.load_lanes(row, start, window_size), indices) for start, indices in groups]
        ).shuffle(None, range(vector_type.lane_count))
        for row in range(vector_type.row_count)
    ]


def _permute_window(window: VectorValue, indices: VectorValue) -> VectorValue:
    """Return the lanes of the 32-byte `window` at the run-time i32 `indices`."""
    builder = window.builder
    if "avx2" not in window.features:
        permuted = window.value
        for lane in map(as_word, range(window.lane_count)):
            element = builder.extract_element(window.value, builder.extract_element(indices.value, lane))
            permuted = builder.insert_element(permuted, element, lane)
        return window.with_value(permuted)
    if window.type.width == 64:  # Each element is a pair of 32-bit lanes.
        indices = (indices * 2).shuffle(indices * 2 + 1, [0, 4, 1, 5, 2, 6, 3, 7])
    name, lane_type = ("permps", F32) if window.is_float else ("permd", I32)
    words = builder.bitcast(window.value, get_llvm_type(lane_type, indices.lane_count))
    permuted = call_pure_function(builder, f"llvm.x86.avx2.{name}", words.type, [words, indices.value])
    return window.with_value(builder.bitcast(permuted, window.value.type))


@define_intrinsic(lambda *_: None)
def store(
    context: CodegenContext, value: Rows, vector_type: VectorType, buffer: Integer, offset: Integer, **layout: Integer
) -> None:
    VectorAccess.create(context, vector_type, buffer, offset, **layout).store(to_storage_type(value, vector_type))


@define_intrinsic(lambda *_: None)
def store_nontemporal(
    context: CodegenContext, value: Rows, vector_type: VectorType, buffer: Integer, offset: Integer, condition: ir.Value
) -> None:
    """Store a vector of whole cache lines, non-temporally if `condition` is true and the address is line-aligned."""
    builder, access, rows = (
        context.builder,
        VectorAccess.create(context, vector_type, buffer, offset),
        to_storage_type(value, vector_type),
    )
    is_aligned = compat.is_null(
        builder, builder.and_(builder.ptrtoint(access.start, WORD), as_word(CACHE_LINE_BYTES - 1))
    )
    with builder.if_else(builder.and_(condition, is_aligned)) as (nontemporal_branch, regular_branch):
        with nontemporal_branch:
            hint = builder.module.add_metadata([ir.IntType(32)(1)])
            builder.store(rows[0].value, access.start, CACHE_LINE_BYTES, f", !nontemporal {hint.get_reference()}")
            # This barrier stops LLVM from merging the two branches, which would drop the metadata.
            builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        with regular_branch:
            access.store(rows)


@define_intrinsic(lambda *_: None)
def prefetch(
    context: CodegenContext, vector_type: VectorType, buffer: Integer, offset: Integer, **layout: Integer
) -> None:
    access, i32 = VectorAccess.create(context, vector_type, buffer, offset, **layout), ir.IntType(32)
    function_type = ir.FunctionType(ir.VoidType(), [POINTER, i32, i32, i32])
    function = compat.get_or_insert_function(context.builder.module, function_type, "llvm.prefetch.p0")
    for row in range(vector_type.row_count):
        for lane in range(0, vector_type.lane_count, CACHE_LINE_BYTES // vector_type.element_bytes):
            # read access, L2 locality, data cache
            context.builder.call(function, [access.get_pointer(row, lane), i32(0), i32(2), i32(1)])


@define_intrinsic(lambda: None)
def compiler_barrier(context: CodegenContext) -> None:
    context.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)


def from_storage_type(rows: Rows, vector_type: VectorType) -> Rows:
    return [row.compare("ne", 0) for row in rows] if vector_type.element_type == I1 else rows


def to_storage_type(value: Rows, vector_type: VectorType) -> Rows:
    return broadcast_rows(
        [row.cast("zext", I8) for row in value] if vector_type.element_type == I1 else value,
        vector_type.row_count,
        vector_type.lane_count,
    )
