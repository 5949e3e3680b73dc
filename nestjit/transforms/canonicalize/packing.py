"""Simplifying `linalg.pack` and `linalg.unpack`."""

from nestjit.analysis.indices import compute_shape
from nestjit.analysis.packing import PackLayout
from nestjit.dialects import Trait
from nestjit.ir.core import Op
from nestjit.transforms.canonicalize.data_movement import replace_with_fill
from nestjit.transforms.canonicalize.elements import get_fill_value
from nestjit.transforms.constants import get_constant_integer, get_splat_value, replace_with_splat
from nestjit.transforms.rewrite_utils import get_defining_op, replace_with_value, skip_generalizing_cast, try_update_op
from nestjit.transforms.rewriter import PatternSet, Rewriter

PACKING_PATTERNS = PatternSet()


@PACKING_PATTERNS.register("linalg.pack")
def fold_pack_of_fill(op: Op, rewriter: Rewriter) -> bool:
    scalar = get_fill_value(op.get_operand("source"))
    has_equal_padding = all(padding is scalar for padding in op.get_values("padding_value"))
    return has_equal_padding and replace_with_fill(op, scalar, op.get_operand("dest"), rewriter)


@PACKING_PATTERNS.register(*Trait.RELAYOUT.op_names)
def fold_pack_unpack_pair(op: Op, rewriter: Rewriter) -> bool:
    """Fold a pack and an unpack that are inverses, unless `op` adds padding or its result has different sizes."""
    producer = get_defining_op(op.get_operand("source"), "linalg.unpack" if op.name == "linalg.pack" else "linalg.pack")
    if (
        producer is None
        or not op.results
        or op.get_values("padding_value")
        or not PackLayout.from_op(op).is_same_layout(PackLayout.from_op(producer))
    ):
        return False
    source = producer.get_operand("source")
    return compute_shape(source) == compute_shape(op.result) and replace_with_value(op, source, rewriter)


@PACKING_PATTERNS.register(*Trait.RELAYOUT.op_names)
def fold_relayout_of_splat(op: Op, rewriter: Rewriter) -> bool:
    number = get_splat_value(op.get_operand("source"))
    has_equal_padding = all(
        repr(get_splat_value(padding)) == repr(number) for padding in op.get_values("padding_value")
    )
    return bool(op.results) and has_equal_padding and replace_with_splat(op, number, rewriter)


@PACKING_PATTERNS.register(*Trait.RELAYOUT.op_names)
def refine_relayout_types(op: Op, rewriter: Rewriter) -> bool:
    """Fold operand casts into `op`. A tile size becomes static when the packed type's inner size does."""
    source = skip_generalizing_cast(op.get_operand("source"))
    dest = skip_generalizing_cast(op.get_operand("dest"))
    tile_sizes = op.get_mixed_values("inner_tiles")
    packed_type = (dest if op.name == "linalg.pack" else source).shaped_type
    sizes = packed_type.shape[packed_type.rank - len(tile_sizes) :]
    if any(size not in (None, get_constant_integer(tile_size)) for tile_size, size in zip(tile_sizes, sizes)):
        return False
    tile_sizes = tuple(tile_size if size is None else size for tile_size, size in zip(tile_sizes, sizes))
    return try_update_op(op, {"source": source, "dest": dest, "inner_tiles": tile_sizes}, [dest.type] * len(op.results))


@PACKING_PATTERNS.register("linalg.pack")
def drop_unused_padding_value(op: Op, rewriter: Rewriter) -> bool:
    """Drop the padding value if the source fills every tile. A dynamic destination may have tiles of only padding."""
    packing = PackLayout.from_op(op)
    tile_counts = packing.to_unpacked_order(compute_shape(op.get_operand("dest")))
    padded_sizes = [tile_count * packing.get_tile_size(dimension) for dimension, tile_count in enumerate(tile_counts)]
    return padded_sizes == compute_shape(op.get_operand("source")) and try_update_op(op, {"padding_value": []})
