"""Generators of data movement ops. Each appends an op on `source` and returns its result, or None if it cannot."""

import math

from tests.properties.elementwise_ops import append_binary_op, format_index_cast
from tests.properties.writer import SMALL_BOUND, Size, Writer, get_loop_names, join_commas


def _build_reassociation(group_count, split_axis):
    """Return a reassociation with `group_count` groups, of which only group `split_axis` has two dimensions."""
    return [
        [group, group + 1] if group == split_axis else [group + (group > split_axis)] for group in range(group_count)
    ]


def append_expand(writer: Writer, source):
    if not 1 <= source.rank <= 4:
        return None
    axis = writer.choose_int(0, source.rank - 1)
    inner_size = writer.choose(factor for factor in (2, 3, 4, 1, 8, 16) if source.shape[axis] % factor == 0)
    split_sizes = writer.choose_order(
        [Size(source.shape[axis] // inner_size, source.sizes[axis].is_dynamic), Size(inner_size)]
    )
    sizes = [*source.sizes[:axis], *split_sizes, *source.sizes[axis + 1 :]]
    shape = join_commas(map(writer.emit_size, sizes))
    reassociation = _build_reassociation(source.rank, axis)
    text = f"tensor.expand_shape {source.name} {reassociation} output_shape [{shape}] : {source.type} into $"
    return writer.emit_tensor_op(source, text, sizes=sizes)


def append_collapse(writer: Writer, source):
    if source.rank < 2:
        return None
    axis = writer.choose_int(0, source.rank - 2)
    outer_size, inner_size = source.sizes[axis : axis + 2]
    sizes = [
        *source.sizes[:axis],
        Size(outer_size.value * inner_size.value, outer_size.is_dynamic or inner_size.is_dynamic),
        *source.sizes[axis + 2 :],
    ]
    return writer.emit_tensor_op(
        source,
        f"tensor.collapse_shape {source.name} {_build_reassociation(source.rank - 1, axis)} : {source.type} into $",
        sizes=sizes,
    )


def append_reshape(writer: Writer, source):
    """Append a tensor.reshape to a permutation of the sizes of `source`."""
    if source.rank < 2:
        return None
    sizes, shape_type = writer.choose_order(source.sizes), f"tensor<{source.rank}xindex>"
    shape = writer.emit(f"tensor.from_elements {join_commas(map(writer.emit_size_value, sizes))} : {shape_type}")
    return writer.emit_tensor_op(
        source, f"tensor.reshape {source.name}({shape}) : ({source.type}, {shape_type}) -> $", sizes=sizes
    )


def append_cast(writer: Writer, source):
    sizes = [Size(size, writer.is_one_in(2)) for size in source.shape]
    return writer.emit_tensor_op(source, f"tensor.cast {source.name} : {source.type} to $", sizes=sizes)


def _choose_slice(writer: Writer, source):
    """Return the sizes and the `[offsets] [sizes] [strides]` text of a slice that may be strided or rank-reducing."""
    offsets = [writer.choose_int(0, size // 2) for size in source.shape]
    strides = [writer.choose([1, 1, 2]) for _ in source.shape]
    sizes = [
        writer.create_size(math.ceil((size - offset) / stride))
        for size, offset, stride in zip(source.shape, offsets, strides)
    ]
    is_rank_reducing = writer.is_one_in(3)
    if is_rank_reducing:
        sizes[0] = Size(1)
    offset_operands = [writer.emit_size(writer.create_size(offset)) for offset in offsets]
    return sizes[
        is_rank_reducing:
    ], f"[{join_commas(offset_operands)}] [{join_commas(map(writer.emit_size, sizes))}] {strides}"


def append_extract_slice(writer: Writer, source):
    if 0 in source.shape or source.rank == 0:
        return None
    sizes, slice_spec = _choose_slice(writer, source)
    return writer.emit_tensor_op(
        source, f"tensor.extract_slice {source.name}{slice_spec} : {source.type} to $", sizes=sizes
    )


def append_slice_update(writer: Writer, source):
    """Append an extract_slice, an op on the slice, and an insert_slice of the result."""
    if 0 in source.shape or source.rank == 0:
        return None
    sizes, slice_spec = _choose_slice(writer, source)
    updated_slice = append_binary_op(
        writer,
        writer.emit_tensor_op(
            source, f"tensor.extract_slice {source.name}{slice_spec} : {source.type} to $", sizes=sizes
        ),
    )
    text = f"tensor.insert_slice {updated_slice.name} into {source.name}{slice_spec} : {updated_slice.type} into $"
    return writer.emit_tensor_op(source, text, bound=max(source.bound, updated_slice.bound))


def append_pad(writer: Writer, source):
    """Append a tensor.pad with static or dynamic amounts, and a constant or index-dependent padding value."""
    if source.rank == 0:
        return None
    low, high = ([writer.create_size(writer.choose([0, 1, 0, 2, 3])) for _ in source.shape] for _ in range(2))
    segments_by_axis = list(zip(low, source.sizes, high))
    sizes = [
        Size(sum(size.value for size in segments), any(size.is_dynamic for size in segments))
        for segments in segments_by_axis
    ]
    amounts = f"low[{join_commas(map(writer.emit_size, low))}] high[{join_commas(map(writer.emit_size, high))}]"
    if writer.is_one_in(4):
        statements = [
            *format_index_cast(f"%{writer.choose(get_loop_names(source.rank))}", source.element),
            "tensor.yield %k",
        ]
    else:
        statements = [f"tensor.yield {writer.emit_constant(source.element)}"]
    block_arguments = join_commas(f"%{name}: index" for name in get_loop_names(source.rank))
    body = f"^bb0({block_arguments}): {' '.join(statements)} : {source.element}"
    bound = max(source.bound, SMALL_BOUND, *(2 * size.value for size in sizes))
    return writer.emit_tensor_op(
        source, f"tensor.pad {source.name} {amounts} {{ {body} }} : {source.type} to $", sizes=sizes, bound=bound
    )


def append_concat(writer: Writer, source):
    if source.rank == 0:
        return None
    axis = writer.choose_int(0, source.rank - 1)
    leading_sizes, trailing_sizes = source.sizes[:axis], source.sizes[axis + 1 :]
    lengths = [
        writer.choose([source.sizes[axis], writer.choose_size(leading_sizes + trailing_sizes)])
        for _ in range(writer.choose_int(1, 2))
    ]
    operands = writer.choose_order(
        [
            source,
            *(writer.choose_operand([*leading_sizes, length, *trailing_sizes], source.element) for length in lengths),
        ]
    )
    total_size = Size(
        sum(operand.shape[axis] for operand in operands), any(operand.sizes[axis].is_dynamic for operand in operands)
    )
    names, types = join_commas(operand.name for operand in operands), join_commas(operand.type for operand in operands)
    text = f"tensor.concat dim({axis}) {names} : ({types}) -> $"
    return writer.emit_tensor_op(
        source,
        text,
        sizes=[*leading_sizes, total_size, *trailing_sizes],
        bound=max(operand.bound for operand in operands),
    )


def append_pack(writer: Writer, source):
    """Append a linalg.pack, usually followed by an op on the packed tensor and a linalg.unpack."""
    if not 1 <= source.rank <= 3:
        return None
    tile_sizes = {
        axis: writer.choose([2, 3, 4, 8]) for axis in writer.choose_order(range(source.rank))[: writer.choose_int(1, 2)]
    }
    permutation = writer.choose_order(range(source.rank))
    sizes = [
        Size(math.ceil(source.shape[axis] / tile_sizes.get(axis, 1)), source.sizes[axis].is_dynamic)
        for axis in permutation
    ]
    destination = writer.emit_empty([*sizes, *map(Size, tile_sizes.values())], source.element)
    layout = (
        f"outer_dims_perm = {permutation} inner_dims_pos = {list(tile_sizes)} inner_tiles = {list(tile_sizes.values())}"
    )
    needs_padding = any(source.shape[axis] % tile_size for axis, tile_size in tile_sizes.items()) or writer.is_one_in(2)
    padding = f"padding_value({writer.emit_constant(source.element)} : {source.element})" if needs_padding else ""
    text = f"linalg.pack {source.name} {padding} {layout} into {destination.name} : {source.type} -> $"
    packed = writer.emit_tensor_op(destination, text, bound=max(source.bound, SMALL_BOUND))
    if writer.is_one_in(4):
        return packed
    writer.tensors_in_scope.append(packed)
    packed, destination = append_binary_op(writer, packed), writer.emit_empty(source.sizes, source.element)
    text = f"linalg.unpack {packed.name} {layout} into {destination.name} : {packed.type} -> $"
    return writer.emit_tensor_op(destination, text, bound=packed.bound)


def append_memref_round_trip(writer: Writer, source):
    """Append ops that copy `source` to a memref, update it in place, and convert it back to a tensor."""
    memref_type, rhs = source.type.replace("tensor", "memref"), writer.choose_operand(source.sizes, source.element)
    buffer = writer.emit(f"memref.alloc({writer.emit_dynamic_sizes(source.sizes)}) : {memref_type}")
    addend = writer.emit(f"bufferization.to_buffer {rhs.name} read_only : {rhs.type} to {memref_type}")
    signature = f"({source.type}, {memref_type}) -> ()"
    writer.lines += [
        f"bufferization.materialize_in_destination {source.name} in writable {buffer} : {signature}",
        f"linalg.add ins({buffer}, {addend} : {memref_type}, {memref_type}) outs({buffer} : {memref_type})",
    ]
    text = f"bufferization.to_tensor {buffer} restrict : {memref_type} to $"
    return writer.emit_tensor_op(source, text, bound=source.bound + rhs.bound)
