"""The handlers of the linalg ops that are not structured ops: pack, unpack and softmax."""

from dataclasses import dataclass

import numpy as np

from nestjit.ir.attributes import as_integer, as_integers
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.reference.frame import FaultError, Frame, Results, SizeMismatchError, register_op_handler, require_shape
from nestjit.reference.reductions import reduce_pairwise
from nestjit.semantics.accumulation import get_accumulator_type
from nestjit.semantics.scalars import KERNELS


@dataclass(frozen=True)
class _PackLayout:
    """The steps of packing: pad to `padded_shape`, reshape to `expanded_shape`, and transpose by `permutation`."""

    padded_shape: list[int]
    expanded_shape: list[int]
    permutation: list[int]


def _compute_pack_layout(op: Op, frame: Frame, unpacked: Array, packed: Array) -> _PackLayout:
    tile_sizes = dict(zip(as_integers(op.attributes["inner_dims_pos"]), frame.get_integer_operands(op, "inner_tiles")))
    if any(tile_size <= 0 for tile_size in tile_sizes.values()):
        raise FaultError(f"tile sizes must be positive, got {list(tile_sizes.values())}")
    outer_permutation = as_integers(op.attributes.get("outer_dims_perm", ())) or range(unpacked.ndim)
    require_shape(packed, [*[None] * unpacked.ndim, *tile_sizes.values()], "the packed operand")
    tile_counts = [packed.shape[axis] for axis in np.argsort(outer_permutation)]
    padded_shape = [tile_count * tile_sizes.get(axis, 1) for axis, tile_count in enumerate(tile_counts)]
    if any(size > padded_size for size, padded_size in zip(unpacked.shape, padded_shape)):
        raise SizeMismatchError(f"packed shape {packed.shape} is too small for unpacked shape {unpacked.shape}")
    expanded_shape: list[int] = []
    outer_axes = []
    for axis, tile_count in enumerate(tile_counts):
        outer_axes.append(len(expanded_shape))
        expanded_shape += [tile_count, tile_sizes[axis]] if axis in tile_sizes else [tile_count]
    permutation = [*(outer_axes[axis] for axis in outer_permutation), *(outer_axes[axis] + 1 for axis in tile_sizes)]
    return _PackLayout(padded_shape, expanded_shape, permutation)


@register_op_handler("linalg.pack")
def _run_pack(op: Op, frame: Frame) -> Results:
    source, dest = frame.get_operand(op, "source"), frame.get_writable_operand(op, op.get_operand("dest"))
    layout = _compute_pack_layout(op, frame, source, dest)
    if tuple(layout.padded_shape) != source.shape:
        if not op.get_values("padding_value"):
            raise SizeMismatchError(
                f"padding shape {source.shape} to {tuple(layout.padded_shape)} requires a padding_value"
            )
        padded_source = np.full(layout.padded_shape, frame.get_operand(op, "padding_value"))
        padded_source[*map(slice, source.shape)] = source
        source = padded_source
    dest[...] = source.reshape(layout.expanded_shape).transpose(layout.permutation)
    return [dest]


@register_op_handler("linalg.unpack")
def _run_unpack(op: Op, frame: Frame) -> Results:
    source, dest = frame.get_operand(op, "source"), frame.get_writable_operand(op, op.get_operand("dest"))
    layout = _compute_pack_layout(op, frame, dest, source)
    dest[...] = source.transpose(np.argsort(layout.permutation)).reshape(layout.padded_shape)[*map(slice, dest.shape)]
    return [dest]


@register_op_handler("linalg.softmax")
def _run_softmax(op: Op, frame: Frame) -> Results:
    source, dest = frame.get_operand(op, "inputs"), frame.get_writable_operand(op, op.get_operand("outputs"))
    require_shape(source, dest.shape, "the input")
    if source.size:
        axes = [as_integer(op.attributes["dimension"])]
        exponentials = KERNELS["math.exp"](
            source - reduce_pairwise(KERNELS["arith.maxnumf"], source, source.shape, axes)
        )
        accumulator_type = get_accumulator_type("addf", op.get_operand("inputs").shaped_type.element)
        exponentials = exponentials.astype(get_dtype(accumulator_type))
        dest[...] = exponentials / reduce_pairwise(KERNELS["arith.addf"], exponentials, source.shape, axes)
    return [dest]
