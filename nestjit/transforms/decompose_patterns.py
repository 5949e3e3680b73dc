"""Patterns that decompose a pad, or a pack or unpack of a single block, into simpler tensor ops."""

from nestjit.analysis.hyperrectangles import Interval, create_full_region
from nestjit.analysis.indices import compute_shape, expand_index
from nestjit.analysis.packing import PackLayout
from nestjit.dialects import Trait, has_trait, is_speculatable
from nestjit.ir.core import Op, Value
from nestjit.transforms import build
from nestjit.transforms.decompose import create_transpose
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.named_ops import build_fill, build_high_pad
from nestjit.transforms.rewriter import PatternSet, Rewriter

DECOMPOSE_PAD_PATTERNS = PatternSet()
DECOMPOSE_RELAYOUT_PATTERNS = PatternSet()


def get_padding_value(pad: Op) -> Value | None:
    """Return the value that `pad` yields if it is a constant or is defined outside, and its body has no other op."""
    [value] = pad.body.terminator.operands
    is_constant = value.producer is not None and has_trait(value.producer, Trait.CONSTANT_LIKE)
    has_other_ops = any(not has_trait(op, Trait.CONSTANT_LIKE) for op in pad.body.without_terminator())
    return value if (is_constant or not pad.defines(value)) and not has_other_ops else None


def hoist_padding_value(pad: Op) -> Value | None:
    """Return the result of `get_padding_value`, moved before `pad` if it is a constant in the body."""
    value = get_padding_value(pad)
    if value is not None and value.producer is not None and pad.defines(value):
        pad.block.insert(value.producer, pad)
    return value


def decompose_pad(op: Op, rewriter: Rewriter, use_fill: bool = True) -> bool:
    """Rewrite a pad as an insertion of its source into a `linalg.fill` or a `tensor.generate`.

    The body of a `tensor.generate` also runs on the interior, so it must be speculatable.
    """
    value = hoist_padding_value(op)
    if value is None and not all(map(is_speculatable, op.body.without_terminator())):
        return False
    insertion_point, source, type_ = InsertionPoint(op), op.get_operand("source"), op.result.shaped_type
    sizes, builder = compute_shape(op.result), insertion_point.builder
    if value is not None and use_fill:
        padding = build_fill(builder, value, insertion_point.create_empty(sizes, type_.element))
    else:
        dynamic_sizes = [
            insertion_point.materialize_value(size) for size, extent in zip(sizes, type_.shape) if extent is None
        ]
        padding = builder.create(
            "tensor.generate", {"dynamic_sizes": dynamic_sizes}, [type_], regions=[op.body.clone({})]
        ).result
    region = tuple(map(Interval, map(expand_index, op.get_mixed_values("low")), compute_shape(source)))
    rewriter.replace(
        op, [build.create_cast(builder, insertion_point.create_insert_slice(source, padding, region), type_)]
    )
    return True


DECOMPOSE_PAD_PATTERNS.register("tensor.pad")(decompose_pad)


def _match_single_block(packed: Value, layout: PackLayout) -> list[int] | None:
    """Return the outer dimensions of `packed` that count blocks, or None unless they all have size 1."""
    dimensions = [
        position for position, dimension in enumerate(layout.outer_permutation) if dimension in layout.tile_sizes
    ]
    return dimensions if all(packed.shaped_type.shape[position] == 1 for position in dimensions) else None


def _get_block_order(layout: PackLayout) -> list[int]:
    """Return the unpacked dimension of each dimension of a single block."""
    return [
        *(dimension for dimension in layout.outer_permutation if dimension not in layout.tile_sizes),
        *layout.tile_sizes,
    ]


def _transpose_tensor(insertion_point: InsertionPoint, source: Value, permutation: list[int]) -> Value:
    sizes = compute_shape(source)
    dest = insertion_point.create_empty([sizes[dimension] for dimension in permutation], source.shaped_type.element)
    return create_transpose(insertion_point, source, dest, permutation).result


@DECOMPOSE_RELAYOUT_PATTERNS.register("linalg.pack")
def decompose_single_block_pack(op: Op, rewriter: Rewriter) -> bool:
    layout, source, dest = PackLayout.from_op(op), op.get_operand("source"), op.get_operand("dest")
    if not op.results or (block_dimensions := _match_single_block(dest, layout)) is None:
        return False
    insertion_point, packed_sizes = InsertionPoint(op), compute_shape(dest)
    if op.get_values("padding_value"):
        sizes = [layout.tile_sizes.get(dimension, size) for dimension, size in enumerate(compute_shape(source))]
        source = build_high_pad(insertion_point, source, sizes, op.get_operand("padding_value")).result
    block = _transpose_tensor(insertion_point, source, _get_block_order(layout))
    shape = [size.constant for position, size in enumerate(packed_sizes) if position not in block_dimensions]
    block = build.create_cast(insertion_point.builder, block, block.shaped_type.with_shape(shape))
    rewriter.replace(op, [insertion_point.create_insert_slice(block, dest, create_full_region(packed_sizes))])
    return True


@DECOMPOSE_RELAYOUT_PATTERNS.register("linalg.unpack")
def decompose_single_block_unpack(op: Op, rewriter: Rewriter) -> bool:
    layout, source, dest = PackLayout.from_op(op), op.get_operand("source"), op.get_operand("dest")
    if not op.results or (block_dimensions := _match_single_block(source, layout)) is None:
        return False
    insertion_point, order = InsertionPoint(op), _get_block_order(layout)
    block = insertion_point.create_slice(source, create_full_region(compute_shape(source)), block_dimensions)
    transposed = _transpose_tensor(insertion_point, block, list(map(order.index, range(layout.rank))))
    region = create_full_region(compute_shape(dest))
    unpadded = insertion_point.create_slice(transposed, region)
    rewriter.replace(op, [insertion_point.create_insert_slice(unpadded, dest, region)])
    return True
