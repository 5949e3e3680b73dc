"""Finding the slice that a tensor is later copied to, so that its producer can write that slice directly.

MLIR calls this empty tensor elimination. Here it also applies to the operands of `tensor.pad` and `tensor.concat`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from nestjit.analysis.indices import get_tied_destination
from nestjit.analysis.liveness import Liveness
from nestjit.analysis.strided_views import SliceSpec, StridedView
from nestjit.analysis.tensor_views import MAX_LOOKAHEAD, filter_tensors
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.shaped import get_reassociation
from nestjit.ir.attributes import as_integer
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index, product

PAD_CONCAT_OPS = ("tensor.pad", "tensor.concat")
_INVERTIBLE_RESHAPES = Trait.RESHAPE.op_names | Trait.CAST_LIKE.op_names
_MAX_PADDING = 2**47
"""No addressable array has more elements, and sums of such paddings cannot overflow."""


@dataclass(frozen=True)
class Placement:
    """A result that becomes `operand` of `consumer` through destination-style updates and `reshapes`."""

    consumer: Op
    """A slice insertion, a pad or a concatenation."""
    operand: Value
    reshapes: tuple[Op, ...]

    def compute_padded_layout(self, sizes: Sequence[Index]) -> tuple[tuple[Index, ...], SliceSpec] | None:
        """Return the shape of a pad or concat `consumer`, and the slice of `operand`, for a result of shape `sizes`.

        Return None unless the padding, or every other input of the concat, has static sizes.
        """
        operand_sizes = _get_static_sizes(self.operand) if self.reshapes else sizes
        paddings = [
            (low, high)
            for low, high in self._compute_paddings()
            if isinstance(low, int) and isinstance(high, int) and 0 <= min(low, high) <= max(low, high) <= _MAX_PADDING
        ]
        if not len(paddings) == len(operand_sizes) == self.operand.shaped_type.rank:
            return None
        shape = tuple(low + size + high for (low, high), size in zip(paddings, operand_sizes))
        return shape, SliceSpec.create_unit_strided([Index.from_value(low) for low, _ in paddings], operand_sizes)

    def _compute_paddings(self) -> list[tuple[object, object]]:
        if self.consumer.name == "tensor.pad":
            return list(zip(self.consumer.get_mixed_values("low"), self.consumer.get_mixed_values("high")))
        axis, inputs = as_integer(self.consumer.attributes["dim"]), self.consumer.get_values("inputs")
        lengths, position = [value.shaped_type.shape[axis] for value in inputs], inputs.index(self.operand)
        side_lengths = lengths[:position], lengths[position + 1 :]
        low, high = (None if None in side else sum(filter(None, side)) for side in side_lengths)
        return [(low, high) if dimension == axis else (0, 0) for dimension in range(self.operand.shaped_type.rank)]

    def invert_reshapes[View: StridedView](self, view: View, sizes: Sequence[Index]) -> View | None:
        """Return the view of shape `sizes` that `reshapes` turn into `view`, or None if no strided view does."""
        for reshape in reversed(self.reshapes):
            source = reshape.get_operand("source")
            source_sizes = sizes if reshape is self.reshapes[0] else _get_static_sizes(source)
            if len(source_sizes) != source.shaped_type.rank:
                return None
            if reshape.name == "tensor.cast":
                continue
            groups = get_reassociation(reshape)
            if reshape.name == "tensor.expand_shape":
                inverted = view.collapse(groups, source_sizes)
                restored = inverted.expand(groups, view.sizes)
            else:
                inverted = view.expand(groups, source_sizes)
                restored = inverted.collapse(groups, view.sizes)
            if product(source_sizes) != product(view.sizes) or not restored.is_same_as(view):
                return None
            view = inverted
        return view


def find_placement(op: Op, result: Value, liveness: Liveness) -> Placement | None:
    """Return the op that copies `result` into a larger tensor whenever `op` executes, or None."""
    reshapes: list[Op] = []
    value = result
    for _ in range(MAX_LOOKAHEAD):
        # The last reader comes first, because an earlier one cannot update the value in place.
        readers = [reader for reader in reversed(liveness.get_readers(value)) if _is_in_same_block(reader, op)]
        for reader in readers:
            is_inserted = has_trait(reader, Trait.INSERT_SLICE) and reader.get_operand("source") is value
            if is_inserted or reader.name in PAD_CONCAT_OPS:
                return Placement(reader, value, tuple(reshapes))
        candidates = (candidate for reader in readers for candidate in filter_tensors(reader.results))
        if updated := next((candidate for candidate in candidates if get_tied_destination(candidate) is value), None):
            value = updated
        elif len(readers) == 1 and readers[0].name in _INVERTIBLE_RESHAPES:
            reshapes.append(readers[0])
            value = readers[0].result
        else:
            break
    return None


def _is_in_same_block(reader: Op, op: Op) -> bool:
    anchor = reader.parent_op if reader.name == "tensor.parallel_insert_slice" else reader
    return anchor is not None and anchor.block is op.block


def _get_static_sizes(value: Value) -> list[Index]:
    return [Index.from_value(size) for size in value.shaped_type.shape if size is not None]


def compute_concat_slices(op: Op, input_sizes: Sequence[Sequence[Index]]) -> list[SliceSpec]:
    """Return the slice of the result of a `tensor.concat` that each input occupies."""
    axis, start, specs = as_integer(op.attributes["dim"]), Index.from_value(0), []
    for sizes in input_sizes:
        specs.append(
            SliceSpec.create_unit_strided([start * (dimension == axis) for dimension in range(len(sizes))], sizes)
        )
        start += sizes[axis]
    return specs


def compute_border_slices(
    lows: Sequence[Index], sizes: Sequence[Index], highs: Sequence[Index], padded_sizes: Sequence[Index]
) -> list[SliceSpec]:
    """Return disjoint slices that cover the padding around a source of shape `sizes`: up to two for each dimension."""
    zeros = [Index.from_value(0)] * len(sizes)
    return [
        SliceSpec.create_unit_strided(
            [*lows[:axis], start, *zeros[axis + 1 :]], [*sizes[:axis], width, *padded_sizes[axis + 1 :]]
        )
        for axis, (low, size, high) in enumerate(zip(lows, sizes, highs))
        for start, width in ((zeros[axis], low), (low + size, high))
        if width != 0
    ]
