"""The producers whose elements a scan, scatter, sort or top-k can compute where it reads them, without a buffer."""

from collections.abc import Callable
from dataclasses import dataclass

from nestjit.dialects import Trait, has_trait, is_pure
from nestjit.dialects.linalg_ext.operands import INLINED_ATTRIBUTE, ScatterOperands, get_sorted_operands
from nestjit.dialects.shaped import get_reassociation
from nestjit.dialects.structured import StructuredOp, as_structured_op
from nestjit.ir.affine import Dim
from nestjit.ir.attributes import as_integer
from nestjit.ir.core import Op, Value
from nestjit.ir.types import ScalarType, TensorType

_MAX_READ_COUNT = 8
"""The maximum number of times that an element is recomputed for one read of the consumer."""


@dataclass(frozen=True)
class Reads:
    """How the consumer reads a tensor, through the producers that are inlined after it."""

    constant_dimensions: frozenset[int] = frozenset()
    """The dimensions whose subscripts are always constants."""
    is_broadcast: bool = False
    count: int = 1

    def merge(self, other: Reads) -> Reads:
        dimensions = self.constant_dimensions & other.constant_dimensions
        return Reads(dimensions, self.is_broadcast or other.is_broadcast, self.count + other.count)


type _OperandReads = list[tuple[Value, Reads]]


def get_sources(consumer: Op) -> tuple[Value, ...]:
    """Return the operands that `consumer` only reads."""
    return get_sorted_operands(consumer) if has_trait(consumer, Trait.SORT) else consumer.get_values("inputs")


def find_inlinable_producers(consumer: Op, should_inline: Callable[[Op, Reads], bool]) -> list[Op]:
    """Return the producers of `consumer` in its block that have no other use, in program order."""
    pending: dict[Value, Reads] = {}
    inlined_ops: list[Op] = []
    inlined_uses: dict[Value, list[Op]] = {}

    def add_reads(user: Op, operand_reads: _OperandReads) -> None:
        for value, reads in operand_reads:
            if isinstance(value.type, TensorType) and value.producer and value.block is consumer.block:
                pending[value] = pending[value].merge(reads) if value in pending else reads
                inlined_uses.setdefault(value, []).append(user)

    add_reads(consumer, _get_consumer_reads(consumer))
    op = consumer.previous
    while op is not None and pending:
        result_reads = {result: pending.pop(result) for result in op.results if result in pending}
        has_only_inlined_uses = bool(result_reads) and all(
            inlined_uses.get(result, []).count(user) == user.operands.count(result) > 0
            for result in op.results
            for user in result.users
        )
        if has_only_inlined_uses and all(should_inline(op, reads) for reads in result_reads.values()):
            operand_reads = [_get_operand_reads(result, reads) for result, reads in result_reads.items()]
            if None not in operand_reads and sum(reads.count for reads in result_reads.values()) <= _MAX_READ_COUNT:
                inlined_ops.append(op)
                add_reads(op, _merge_by_position([reads or [] for reads in operand_reads]))
        op = op.previous
    return inlined_ops[::-1]


def _merge_by_position(reads_per_result: list[_OperandReads]) -> _OperandReads:
    merged, *others = reads_per_result
    for other in others:
        merged = [(value, reads.merge(other_reads)) for (value, reads), (_, other_reads) in zip(merged, other)]
    return merged


def _get_consumer_reads(consumer: Op) -> _OperandReads:
    reads = [(value, Reads()) for value in get_sources(consumer)]
    if has_trait(consumer, Trait.SCATTER) and (scatter := ScatterOperands.from_op(consumer)).has_depth_dimension:
        reads[1] = scatter.indices, Reads(frozenset([scatter.batch_rank]))
    return reads


def _get_operand_reads(result: Value, reads: Reads) -> _OperandReads | None:
    """Return how the reads of `result` read the operands of its producer, or None if that cannot be inlined."""
    op = result.producer
    assert op is not None
    if (view := as_structured_op(op)) is not None:
        return _get_structured_reads(view, result.position, reads)
    if has_trait(op, Trait.RESHAPE):
        pairs = [(outer, group[0]) for outer, group in enumerate(get_reassociation(op)) if len(group) == 1]
        dimensions = frozenset(
            source_dimension
            for source_dimension, dimension in (
                pair[:: 1 if has_trait(op, Trait.EXPAND_SHAPE) else -1] for pair in pairs
            )
            if dimension in reads.constant_dimensions
        )
        return [(op.get_operand("source"), Reads(dimensions, reads.is_broadcast, reads.count))]
    if op.name in ("tensor.concat", "tensor.insert_slice") and find_piece_dimension(op) in reads.constant_dimensions:
        return [(value, reads) for value in op.get_values("inputs") + op.get_values("source") + op.get_values("dest")]
    return None


def _get_structured_reads(view: StructuredOp, output: int, reads: Reads) -> _OperandReads | None:
    output_map = view.output_maps[output]
    loops = [result.position if isinstance(result, Dim) else None for result in output_map.results]
    is_elementwise = (
        sorted(loop for loop in loops if loop is not None) == list(range(view.loop_count))
        and all(size == 1 for loop, size in zip(loops, view.outputs[output].shaped_type.shape) if loop is None)
        and all(isinstance(result, Dim) or result == 0 for map_ in view.maps for result in map_.results)
        and not any(argument.is_used for argument in view.body.arguments[len(view.inputs) :])
    )
    is_scalar_code = all(isinstance(result.type, ScalarType) for op in view.body.walk() for result in op.results)
    if not (is_elementwise and is_scalar_code and is_pure(view.op)):
        return None
    constant_loops = {loops[dimension] for dimension in reads.constant_dimensions}
    operand_reads = []
    for value, map_ in zip(view.inputs, view.input_maps):
        dimensions = frozenset(
            dimension
            for dimension, result in enumerate(map_.results)
            if not isinstance(result, Dim) or result.position in constant_loops
        )
        is_broadcast = reads.is_broadcast or len(map_.used_dims) < view.loop_count
        operand_reads.append((value, Reads(dimensions, is_broadcast, reads.count)))
    return operand_reads


def find_piece_dimension(op: Op) -> int | None:
    """Return the one dimension along which the concat or insert_slice `op` joins pieces at static offsets, or None."""
    if op.name == "tensor.concat":
        dimension = as_integer(op.attributes["dim"])
        return dimension if all(value.shaped_type.shape[dimension] for value in op.get_values("inputs")) else None
    source, dest = op.get_operand("source").shaped_type, op.get_operand("dest").shaped_type
    offsets, strides = op.get_mixed_values("offsets"), op.get_mixed_values("strides")
    is_column_range = (
        source.is_static
        and dest.is_static
        and source.rank == dest.rank > 0
        and source.shape[:-1] == dest.shape[:-1]
        and set(offsets[:-1]) <= {0}
        and isinstance(offsets[-1], int)
        and set(strides) == {1}
    )
    return dest.rank - 1 if is_column_range else None


def get_inlined_producers(consumer: Op) -> list[Op]:
    """Return the marked ops that directly precede `consumer`, provided that all of them can be inlined.

    No op may lie in between, since it could overwrite a buffer that they read.
    """
    marked_ops, op = set[Op](), consumer.previous
    while op is not None and INLINED_ATTRIBUTE in op.attributes and not has_trait(op, Trait.LINALG_EXT):
        marked_ops.add(op)
        op = op.previous
    producers = find_inlinable_producers(consumer, lambda producer, _: producer in marked_ops) if marked_ops else []
    return producers if len(producers) == len(marked_ops) else []


def is_inlined(op: Op) -> bool:
    consumer: Op | None = op
    while consumer is not None and INLINED_ATTRIBUTE in consumer.attributes:
        consumer = consumer.next
    if consumer is None or consumer is op or not has_trait(consumer, Trait.LINALG_EXT):
        return False
    return op in get_inlined_producers(consumer)
