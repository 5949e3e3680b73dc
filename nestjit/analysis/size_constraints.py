"""What each op requires of its dynamic sizes, in the order in which the interpreter checks it."""

from collections.abc import Iterable, Iterator, Sequence

from nestjit.analysis.guards import Predicate, SizeConstraint
from nestjit.analysis.indices import compute_bounds, compute_result_size, expand_index, get_explicit_sizes
from nestjit.analysis.packing import PackLayout
from nestjit.analysis.reified_sizes import SizeReifier, is_elementwise
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.linalg_ext.operands import format_size_mismatch, get_operands, iter_equal_dimensions
from nestjit.dialects.shaped import get_reassociation
from nestjit.dialects.slices import get_dropped_dims
from nestjit.dialects.structured import StructuredOp, as_structured_op
from nestjit.ir.affine import Dim
from nestjit.ir.attributes import as_integer, as_integers
from nestjit.ir.core import Op, Value
from nestjit.ir.index import ONE, ZERO, Division, Index, Symbol, product
from nestjit.ir.types import INDEX, ShapedType

type Constraints = Iterator[SizeConstraint]

_COPY_OPS = ("memref.copy", "bufferization.materialize_in_destination")
_CAST_OPS = (
    "tensor.cast", "memref.cast", "tensor.bitcast", "shape.to_extent_tensor", "bufferization.to_tensor",
    "bufferization.to_buffer",
)  # fmt: skip
_NEGATIVE_SIZE_MESSAGE = "expected a non-negative size, got {}"


def get_size_constraints(op: Op, reifier: SizeReifier) -> Constraints:
    if (view := as_structured_op(op)) is not None:
        if any(isinstance(value.type, ShapedType) and not value.type.is_static for value in view.operands):
            yield from _constrain_structured(view, reifier)
    elif is_elementwise(op):
        expected_sizes, *other_sizes = (reifier.reify_sizes(value) for value in (*op.operands, *op.results))
        for position, sizes in enumerate(other_sizes, start=1):
            subject = f"operand {position}" if position < len(op.operands) else "the result"
            yield from _require_same_sizes(sizes, expected_sizes, subject, "operand 0")
    elif has_trait(op, Trait.DYNAMIC_SIZES):
        yield from _require_at_least(map(reifier.reify, op.get_values("dynamic_sizes")), ZERO, _NEGATIVE_SIZE_MESSAGE)
    elif has_trait(op, Trait.EXTRACT_SLICE) or has_trait(op, Trait.INSERT_SLICE):
        yield from _constrain_slice(op, reifier)
    elif op.name in (*_COPY_OPS, "linalg.softmax"):
        source, dest = ("source", "dest") if op.name in _COPY_OPS else ("inputs", "outputs")
        yield from _require_same_sizes(
            reifier.reify_sizes(op.get_operand(source)), reifier.reify_sizes(op.get_operand(dest))
        )
    elif op.name in _CAST_OPS:
        yield from _require_result_type(op, reifier.reify_sizes(op.get_operand("source")))
    elif has_trait(op, Trait.RESHAPE):
        yield from _constrain_reassociation(op, reifier)
    elif op.name == "tensor.pad":
        amounts = map(reifier.reify, op.get_mixed_values("low") + op.get_mixed_values("high"))
        yield from _require_at_least(amounts, ZERO, "expected non-negative padding, got {}")
        yield from _require_result_type(op, _compute_result_sizes(op, reifier))
    elif op.name == "tensor.concat":
        yield from _constrain_concat(op, reifier)
    elif has_trait(op, Trait.RELAYOUT):
        yield from _constrain_packing(op, reifier)
    elif has_trait(op, Trait.LINALG_EXT):
        for pair in iter_equal_dimensions(op):
            size, expected = (reifier.reify(get_operands(op)[position], dimension) for position, dimension in pair)
            yield from _require_equal(size, expected, format_size_mismatch(*pair))


def is_proved(constraint: SizeConstraint) -> bool:
    """Return whether `constraint` holds for all values of its symbols."""
    symbols = {symbol for index in constraint.indices for symbol in index.symbols}
    values = {
        symbol: symbol.definition
        for symbol in symbols
        if isinstance(symbol.definition, Value) and symbol.definition.type == INDEX
    }
    definitions = {symbol: expand_index(value) for symbol, value in values.items()}
    indices = [index.substitute(definitions) for index in constraint.indices]
    at_most = compute_bounds(indices).can_prove_le
    match constraint.predicate:
        case Predicate.EQUAL:
            return indices[0] == indices[1]
        case Predicate.AT_MOST:
            return at_most(indices[0], indices[1])
        case Predicate.AT_LEAST:
            return at_most(indices[1], indices[0])
        case Predicate.IN_RANGE:
            return at_most(0, indices[0]) and at_most(indices[0] + 1, indices[1])
        case Predicate.SLICE_IN_BOUNDS:
            return all(
                at_most(0, offset) and at_most(0, size) and at_most(0, stride)
                and at_most(offset + (size - 1) * stride + 1, source_size)
                for offset, size, stride, source_size in zip(*split_slice_indices(indices))
            )  # fmt: skip


def split_slice_indices(indices: Sequence[Index]) -> list[tuple[Index, ...]]:
    """Return the offsets, sizes, strides and source sizes of a `SLICE_IN_BOUNDS` constraint."""
    rank = len(indices) // 4
    return [tuple(indices[group * rank : (group + 1) * rank]) for group in range(4)]


def _require_equal(size: Index, expected: Index, message: str) -> Constraints:
    if size != expected:
        yield SizeConstraint(Predicate.EQUAL, (size, expected), message)


def _require_at_least(sizes: Iterable[Index], minimum: Index, message: str) -> Constraints:
    return (SizeConstraint(Predicate.AT_LEAST, (size, minimum), message) for size in sizes)


def _require_same_sizes(
    sizes: Sequence[Index],
    expected: Sequence[Index],
    subject: str = "the source",
    expected_name: str = "the destination",
) -> Constraints:
    for dimension, pair in enumerate(zip(sizes, expected)):
        message = f"dimension {dimension} of {subject} has size {{}}, but {expected_name} requires size {{}}"
        yield from _require_equal(*pair, message)


def _require_result_type(op: Op, sizes: Sequence[Index | None]) -> Constraints:
    for dimension, (size, static_size) in enumerate(zip(sizes, op.result.shaped_type.shape)):
        if size is not None and static_size is not None:
            message = f"dimension {dimension} has size {{}}, but the result type requires size {{}}"
            yield from _require_equal(size, Index.from_value(static_size), message)


def _compute_result_sizes(op: Op, reifier: SizeReifier) -> list[Index | None]:
    dimensions = range(op.result.shaped_type.rank)
    return [compute_result_size(op.result, dimension, reifier.reify, reifier.reify) for dimension in dimensions]


def _constrain_structured(view: StructuredOp, reifier: SizeReifier) -> Constraints:
    loop_sizes: dict[int, tuple[Index, str]] = {}
    for position, (operand, map_) in enumerate(zip(view.operands, view.maps)):
        for dimension, result in enumerate(map_.results):
            if isinstance(result, Dim):
                size, name = reifier.reify(operand, dimension), f"dimension {dimension} of operand {position}"
                expected, expected_name = loop_sizes.setdefault(result.position, (size, name))
                yield from _require_equal(size, expected, f"{name} has size {{}}, but {expected_name} has size {{}}")

    trip_counts = [loop_sizes[loop][0] for loop in range(view.loop_count)]
    loops = [Symbol(f"d{loop}") for loop in range(view.loop_count)]
    for position, (operand, map_) in enumerate(zip(view.operands, view.maps)):
        for dimension, (result, subscript) in enumerate(zip(map_.results, map_.apply([loop.index for loop in loops]))):
            if isinstance(result, Dim):
                continue
            size = reifier.reify(operand, dimension)
            message = f"the loops reach index {{}} in dimension {dimension} of operand {position}, whose size is {{}}"
            # Two opposite corners of the iteration space, which are the extremes of a monotonic subscript.
            is_decreasing = [(stride := subscript.get_stride(loop)) is not None and stride.offset < 0 for loop in loops]
            for is_upper in (False, True):
                loop_properties = zip(loops, trip_counts, is_decreasing)
                corner = {
                    loop: trip_count - 1 if is_upper != decreases else ZERO
                    for loop, trip_count, decreases in loop_properties
                }
                yield SizeConstraint(Predicate.IN_RANGE, (subscript.substitute(corner), size, *trip_counts), message)
            # `loop mod period` is largest at the end of the first period, if the trip count includes a full period.
            for atom in sorted(subscript.atoms):
                if isinstance(atom, Division) and atom.kind == "mod" and (loop := atom.dividend.atom) in corner:
                    assert isinstance(loop, Symbol)
                    period_count = trip_counts[loops.index(loop)] // atom.divisor
                    maximum_subscript = subscript.substitute(corner | {loop: atom.divisor - 1})
                    yield SizeConstraint(
                        Predicate.IN_RANGE, (maximum_subscript, size, period_count, *trip_counts), message
                    )


def _constrain_slice(op: Op, reifier: SizeReifier) -> Constraints:
    offsets, sizes, strides = (
        list(map(reifier.reify, op.get_mixed_values(name))) for name in ("offsets", "sizes", "strides")
    )
    source_sizes = reifier.reify_sizes(op.get_operand("dest" if has_trait(op, Trait.INSERT_SLICE) else "source"))
    yield SizeConstraint(Predicate.SLICE_IN_BOUNDS, (*offsets, *sizes, *strides, *source_sizes))
    if has_trait(op, Trait.INSERT_SLICE):
        source = op.get_operand("source")
        dropped_dimensions = get_dropped_dims(op.get_mixed_values("sizes"), source.shaped_type.shape)
        rank_reduced_sizes = [size for dimension, size in enumerate(sizes) if dimension not in dropped_dimensions]
        yield from _require_same_sizes(reifier.reify_sizes(source), rank_reduced_sizes)


def _constrain_reassociation(op: Op, reifier: SizeReifier) -> Constraints:
    source_sizes, groups = reifier.reify_sizes(op.get_operand("source")), get_reassociation(op)
    if has_trait(op, Trait.EXPAND_SHAPE):
        sizes = list(map(reifier.reify, get_explicit_sizes(op.result) or ()))
        yield from _require_at_least(sizes, ZERO, _NEGATIVE_SIZE_MESSAGE)
        for dimension, (size, group) in enumerate(zip(source_sizes, groups)):
            message = f"dimension {dimension} has size {{}}, but the product of its expanded sizes is {{}}"
            yield from _require_equal(size, product(sizes[expanded_dimension] for expanded_dimension in group), message)
    elif not groups:
        yield from _require_equal(
            product(source_sizes), ONE, "the source has {} elements, but the rank-0 result has {}"
        )
    yield from _require_result_type(op, _compute_result_sizes(op, reifier))


def _constrain_concat(op: Op, reifier: SizeReifier) -> Constraints:
    axis = as_integer(op.attributes["dim"])
    expected_sizes, *other_sizes = map(reifier.reify_sizes, op.get_values("inputs"))
    result_sizes = list(expected_sizes)
    for sizes in other_sizes:
        result_sizes[axis] += sizes[axis]
        for dimension, pair in enumerate(zip(sizes, expected_sizes)):
            if dimension != axis:
                yield from _require_equal(*pair, f"the inputs have sizes {{}} and {{}} in dimension {dimension}")
    yield from _require_result_type(op, result_sizes)


def _constrain_packing(op: Op, reifier: SizeReifier) -> Constraints:
    is_pack, packing = op.name == "linalg.pack", PackLayout.from_op(op)
    groups = ("source", "dest") if is_pack else ("dest", "source")
    unpacked_sizes, packed_sizes = (reifier.reify_sizes(op.get_operand(group)) for group in groups)
    tile_sizes = dict(
        zip(as_integers(op.attributes["inner_dims_pos"]), map(reifier.reify, op.get_mixed_values("inner_tiles")))
    )
    yield from _require_at_least(tile_sizes.values(), ONE, "expected a positive tile size, got {}")
    for dimension, tile_size in enumerate(tile_sizes.values(), start=packing.rank):
        message = f"dimension {dimension} of the packed operand has size {{}}, but the tile size is {{}}"
        yield from _require_equal(packed_sizes[dimension], tile_size, message)
    predicate = Predicate.EQUAL if is_pack and not op.get_values("padding_value") else Predicate.AT_MOST
    for dimension, (size, tile_count) in enumerate(zip(unpacked_sizes, packing.to_unpacked_order(packed_sizes))):
        message = f"dimension {dimension} of the unpacked operand has size {{}}, but its tiles have {{}} elements"
        yield SizeConstraint(predicate, (size, tile_count * tile_sizes.get(dimension, ONE)), message)
