"""Decomposition of composite ops into structured ops, pads and reshapes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nestjit.analysis.hyperrectangles import create_full_region
from nestjit.analysis.indices import compute_shape
from nestjit.analysis.packing import PackLayout
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import as_integer
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index
from nestjit.ir.types import FloatType, TensorType, Type, get_element_type
from nestjit.semantics.accumulation import get_accumulator_type
from nestjit.transforms import build
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.named_ops import build_copy, build_fill, build_high_pad, build_transpose, get_output_value
from nestjit.transforms.rewriter import Rewriter, fail_match


class LoweredPack(NamedTuple):
    pad: Op | None
    expand: Op | None
    transpose: Op | None


class LoweredUnpack(NamedTuple):
    empty: Op | None
    transpose: Op | None
    collapse: Op | None
    slice: Op | None
    copy: Op | None = None


def decompose_softmax(op: Op, rewriter: Rewriter) -> Op:
    """Decompose `op` into a maximum, an exponential, a sum and a division, and return the division.

    A sum of f16 or bf16 accumulates in f32, because f16 would overflow on a long row.
    """
    source, dest = op.get_operand("inputs"), op.get_operand("outputs")
    scalar_type = source.shaped_type.element
    sizes = compute_shape(source)
    if not isinstance(scalar_type, FloatType) or dest.shaped_type.element != scalar_type:
        fail_match(op, f"expected an input and an output of one float element type, got {source.type} and {dest.type}")
    insertion_point = InsertionPoint(op)
    axis = as_integer(op.attributes["dimension"])
    rank = len(sizes)
    builder = insertion_point.builder
    parallel_dims = [loop for loop in range(rank) if loop != axis]
    identity_map = AffineMap.create_identity(rank)
    reduced_map = AffineMap.create_projection(rank, parallel_dims)
    on_tensors = isinstance(dest.type, TensorType)

    def extend_float(body_builder: Builder, value: Value, type_: Type) -> Value:
        return value if value.type == type_ else build.create_scalar_op(body_builder, "arith.extf", value, type_=type_)

    def reduce_rows(values: Value, combiner: str, identity: float) -> Value:
        type_ = get_accumulator_type(combiner, scalar_type)
        storage = _allocate_temporary(insertion_point, [sizes[loop] for loop in parallel_dims], type_, on_tensors)
        init = build_fill(builder, build.create_constant(builder, identity, type_), storage)
        is_reduction = [loop == axis for loop in range(rank)]

        def build_combiner(body_builder: Builder, elements: list[Value]) -> list[Value]:
            return [
                build.create_scalar_op(
                    body_builder, combiner, extend_float(body_builder, elements[0], type_), elements[1]
                )
            ]

        return get_output_value(
            build.create_generic(builder, [values], [init], [identity_map, reduced_map], is_reduction, build_combiner)
        )

    def build_shifted_exp(body_builder: Builder, elements: list[Value]) -> list[Value]:
        return [
            build.create_scalar_op(
                body_builder, "math.exp", build.create_scalar_op(body_builder, "arith.subf", *elements[:2])
            )
        ]

    def build_division(body_builder: Builder, elements: list[Value]) -> list[Value]:
        value = build.create_scalar_op(
            body_builder, "arith.divf", extend_float(body_builder, elements[0], elements[1].type), elements[1]
        )
        return [
            value
            if value.type == scalar_type
            else build.create_scalar_op(body_builder, "arith.truncf", value, type_=scalar_type)
        ]

    maps = [identity_map, reduced_map, identity_map]
    no_reductions = [False] * rank
    row_max = reduce_rows(source, "arith.maxnumf", -math.inf)
    temporary = insertion_point.create_empty(sizes, scalar_type) if on_tensors else dest
    exponentials = get_output_value(
        build.create_generic(builder, [source, row_max], [temporary], maps, no_reductions, build_shifted_exp)
    )
    row_sum = reduce_rows(exponentials, "arith.addf", 0.0)
    division = build.create_generic(builder, [exponentials, row_sum], [dest], maps, no_reductions, build_division)
    if not on_tensors:
        for memref in (row_max, row_sum):
            builder.create("memref.dealloc", {"source": memref})
    rewriter.replace(op, division)
    return division


def _allocate_temporary(
    insertion_point: InsertionPoint, sizes: Sequence[Index], scalar_type: Type, on_tensors: bool
) -> Value:
    if on_tensors:
        return insertion_point.create_empty(sizes, scalar_type)
    return build.create_alloc(insertion_point.builder, insertion_point.materialize_indices(sizes), scalar_type)


def lower_pack(op: Op, rewriter: Rewriter, *, insert_single_block: bool = False) -> LoweredPack:
    """Lower `op` to pad, expand_shape and transpose.

    With `insert_single_block`, a pack that only pads is lowered to pad and insert_slice.
    """
    insertion_point = InsertionPoint(op)
    packing = PackLayout.from_op(op)
    source, dest = op.get_operand("source"), op.get_operand("dest")
    groups = packing.get_packed_dimensions()
    packed_sizes = _get_packed_sizes(dest, packing)
    pad_op = None
    if op.get_values("padding_value"):
        sizes = [packed_sizes[group[0]] * packing.get_tile_size(dimension) for dimension, group in enumerate(groups)]
        pad_op = build_high_pad(insertion_point, source, sizes, op.get_operand("padding_value"))
        source = pad_op.result
    if insert_single_block and _is_single_block(dest, packing):
        source = build.create_cast(
            insertion_point.builder, source, dest.shaped_type.with_shape(dest.shaped_type.shape[packing.rank :])
        )
        rewriter.replace(op, [insertion_point.create_insert_slice(source, dest, create_full_region(packed_sizes))])
        return LoweredPack(pad_op, None, None)
    order = [dimension for group in groups for dimension in group]
    if packing.tile_sizes:
        source = insertion_point.create_expand_shape(
            source, [packed_sizes[dimension] for dimension in order], list(map(len, groups))
        )
    expand_op = source.producer if packing.tile_sizes else None
    transpose_op = create_transpose(
        insertion_point, source, dest, [order.index(dimension) for dimension in range(len(order))]
    )
    rewriter.replace(op, transpose_op)
    return LoweredPack(pad_op, expand_op, transpose_op)


def lower_unpack(
    op: Op, rewriter: Rewriter, *, extract_single_block: bool = False, copy_to_dest: bool = False
) -> LoweredUnpack:
    """Lower `op` to transpose, collapse_shape and extract_slice.

    With `extract_single_block`, an unpack that only removes padding is lowered to extract_slice.
    """
    insertion_point = InsertionPoint(op)
    packing = PackLayout.from_op(op)
    source, dest = op.get_operand("source"), op.get_operand("dest")
    if extract_single_block and _is_single_block(source, packing):
        bounds = create_full_region([*compute_shape(source)[: packing.rank], *compute_shape(dest)])
        extracted = insertion_point.create_slice(source, bounds, dropped_dims=range(packing.rank))
        rewriter.replace(op, [build.create_cast(insertion_point.builder, extracted, dest.type)])
        return LoweredUnpack(None, None, None, extracted.producer)
    groups = packing.get_packed_dimensions()
    packed_sizes = _get_packed_sizes(source, packing)
    order = [dimension for group in groups for dimension in group]
    temporary = insertion_point.create_empty(
        [packed_sizes[dimension] for dimension in order], source.shaped_type.element
    )
    transpose_op = create_transpose(insertion_point, source, temporary, order)
    collapsed = (
        insertion_point.create_collapse_shape(transpose_op.result, list(map(len, groups)))
        if packing.tile_sizes
        else transpose_op.result
    )
    extracted = insertion_point.create_slice(collapsed, create_full_region(compute_shape(dest)))
    result = build.create_cast(insertion_point.builder, extracted, dest.type)
    copy_op = build_copy(insertion_point.builder, result, dest) if copy_to_dest else None
    rewriter.replace(op, copy_op or [result])
    return LoweredUnpack(
        temporary.producer,
        transpose_op,
        collapsed.producer if packing.tile_sizes else None,
        extracted.producer,
        copy_op,
    )


def _get_packed_sizes(packed: Value, packing: PackLayout) -> list[Index]:
    sizes = compute_shape(packed)
    outer_sizes, inner_sizes = sizes[: packing.rank], sizes[packing.rank :]
    return outer_sizes + [
        tile_size if size.constant is None else size
        for size, tile_size in zip(inner_sizes, packing.tile_sizes.values())
    ]


def _is_single_block(packed: Value, packing: PackLayout) -> bool:
    type_ = packed.shaped_type
    is_in_order = list(packing.tile_sizes) == list(range(packing.rank))
    return is_in_order and type_.is_static and all(size == 1 for size in type_.shape[: packing.rank])


def create_transpose(insertion_point: InsertionPoint, source: Value, dest: Value, permutation: Sequence[int]) -> Op:
    """Transpose `source` into `dest`, with a cast, since both types must have the same static sizes."""
    shape = [dest.shaped_type.shape[permutation.index(dimension)] for dimension in range(len(permutation))]
    cast_source = build.create_cast(insertion_point.builder, source, source.shaped_type.with_shape(shape))
    return build_transpose(insertion_point.builder, cast_source, dest, permutation)


def convert_elementwise_to_generic(op: Op, rewriter: Rewriter) -> Op:
    """Convert an arith or math op on tensors to a `linalg.generic` whose body is the same op on scalars."""
    insertion_point = InsertionPoint(op)
    inputs = op.get_values("operands")
    tensors = [value for value in inputs if isinstance(value.type, TensorType)]
    sizes = [
        size if static_size is None else Index.from_value(static_size)
        for size, static_size in zip(compute_shape(tensors[0]), op.results[0].shaped_type.shape)
    ]
    outputs = [
        build.create_cast(
            insertion_point.builder, insertion_point.create_empty(sizes, get_element_type(result.type)), result.type
        )
        for result in op.results
    ]

    def build_scalar_op(body_builder: Builder, elements: list[Value]) -> list[Value]:
        element_by_tensor = dict(zip(tensors, elements))
        operands = {"operands": [element_by_tensor.get(value, value) for value in inputs]}
        types = [get_element_type(result.type) for result in op.results]
        return body_builder.create(op.name, operands, types, op.attributes).results

    maps = [AffineMap.create_identity(len(sizes))] * (len(tensors) + len(outputs))
    generic = build.create_generic(
        insertion_point.builder, tensors, outputs, maps, [False] * len(sizes), build_scalar_op
    )
    rewriter.replace(op, generic)
    return generic
