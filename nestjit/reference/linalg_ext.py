"""The handlers of scan, scatter, sort and topk. Each reads all of its inputs before it writes an output."""

from collections.abc import Callable, Sequence

import numpy as np

from nestjit.dialects import Trait
from nestjit.dialects.linalg_ext.operands import (
    ScatterOperands,
    find_float_ordering,
    find_scan_combiner,
    format_size_mismatch,
    get_dimension,
    get_operands,
    get_scan_accumulator_type,
    get_sorted_operands,
    iter_equal_dimensions,
)
from nestjit.dialects.scalar import get_predicate
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.types import ScalarType
from nestjit.reference.frame import Frame, Results, SizeMismatchError, register_op_handler
from nestjit.reference.lanes import is_vectorizable_op
from nestjit.reference.memory import check_subscript
from nestjit.semantics.floats import round_to_nearest
from nestjit.semantics.integers import as_signed
from nestjit.semantics.scalars import KERNELS

type _Precedes = Callable[[Sequence[Array], Sequence[Array]], Array]
"""Returns the lanes in which the first record, with one array for each operand, strictly precedes the second."""

_SIGNS_BY_RELATION = {"lt": (-1,), "le": (-1, 0), "gt": (1,), "ge": (0, 1)}


@register_op_handler("tm_tensor.yield", "iree_linalg_ext.yield")
def _run_yield(op: Op, frame: Frame) -> Results:
    return frame.share_operands(op, "operands")


def _check_sizes(op: Op, frame: Frame) -> None:
    operands = [frame.values[value] for value in get_operands(op)]
    for pair in iter_equal_dimensions(op):
        size, expected = (operands[position].shape[dimension] for position, dimension in pair)
        if size != expected:
            raise SizeMismatchError(format_size_mismatch(*pair).format(size, expected))


def _write_outputs(op: Op, frame: Frame, arrays: Sequence[Array]) -> Results:
    if op.results:
        return [np.array(array, order="C") for array in arrays]
    for output, array in zip(op.get_values("outputs"), [np.array(array) for array in arrays]):
        frame.get_writable_operand(op, output)[...] = array
    return []


def _is_vectorizable(op: Op) -> bool:
    return all(is_vectorizable_op(nested_op, [op.body.terminator.name]) for nested_op in op.body.walk())


def _map_lanes(op: Op, frame: Frame, run: Callable[[Sequence[Array]], Array], arguments: Sequence[Array]) -> Array:
    """Apply `run`, which runs the body of `op`, to each lane of the equally shaped `arguments`."""
    result = np.empty(arguments[0].shape, get_dtype(op.body.terminator.operands[0].type))
    if result.size and frame.program.memoize(_is_vectorizable, op):
        result[...] = run(arguments)
    else:
        for lane in np.ndindex(result.shape):
            result[lane] = run([argument[lane] for argument in arguments])
    return result


def _run_body(op: Op, frame: Frame, *arguments: Array) -> Array:
    return _map_lanes(op, frame, lambda lanes: frame.run_block(op.body, lanes)[0], arguments)


@register_op_handler(*Trait.SCAN.op_names)
def _run_scan(op: Op, frame: Frame) -> Results:
    _check_sizes(op, frame)
    source, _, accumulator = (frame.values[value] for value in get_operands(op))
    terms, combiner = np.moveaxis(source, get_dimension(op), 0), find_scan_combiner(op)
    if not op.attributes["inclusive"]:
        terms = np.concatenate([accumulator[np.newaxis], terms])[:-1]
    element = op.body.arguments[0].type
    assert isinstance(element, ScalarType)
    prefixes = terms.astype(get_dtype(get_scan_accumulator_type(combiner, element)), order="C")
    if combiner in ("addf", "mulf"):
        ufunc = np.add if combiner == "addf" else np.multiply
        prefixes = round_to_nearest(ufunc.accumulate(prefixes, 0), source.dtype)
    elif combiner:
        for distance in (1 << step for step in range(max(len(prefixes) - 1, 0).bit_length())):
            prefixes[distance:] = KERNELS[f"arith.{combiner}"](prefixes[:-distance], prefixes[distance:])
    else:
        for index in range(1, len(prefixes)):
            prefixes[index : index + 1] = _run_body(op, frame, prefixes[index - 1 : index], prefixes[index : index + 1])
    # As in torch-mlir and IREE, only an execution of the body updates the accumulator.
    last_prefix = prefixes[-1, ...] if len(prefixes) > 1 else accumulator
    return _write_outputs(op, frame, [np.moveaxis(prefixes, 0, get_dimension(op)), last_prefix])


@register_op_handler(*Trait.SCATTER.op_names)
def _run_scatter(op: Op, frame: Frame) -> Results:
    _check_sizes(op, frame)
    scatter = ScatterOperands.from_op(op)
    updates, indices = frame.values[scatter.updates], as_signed(frame.values[scatter.indices])
    result = np.array(frame.values[scatter.dest], order="C")
    batch_shape, window_shape = updates.shape[: scatter.batch_rank], updates.shape[scatter.batch_rank :]
    is_active = np.ones(batch_shape, bool) if scatter.mask is None else frame.values[scatter.mask] != 0
    index_vectors = indices.reshape(*batch_shape, len(scatter.dimension_map))[is_active].astype(np.int64)
    updates = updates[is_active]
    subscripts = np.zeros((result.ndim, *updates.shape), np.int64)
    for dimension, size in zip(scatter.window_dimensions, window_shape):
        subscripts[dimension] += np.arange(size).reshape(size, *[1] * (result.ndim - 1 - dimension))
    for dimension, starts in zip(scatter.dimension_map, index_vectors.T):
        subscripts[dimension] += starts.reshape(-1, *[1] * len(window_shape))
    checked_subscripts = check_subscript(result, list(subscripts.reshape(result.ndim, updates.size)))
    positions = np.zeros(updates.size, np.int64)
    for subscript, size in zip(checked_subscripts, result.shape):
        positions = positions * size + subscript
    elements, updates = result.reshape(-1), updates.reshape(-1)
    for selected in _group_by_occurrence(positions):
        elements[positions[selected]] = _run_body(op, frame, updates[selected], elements[positions[selected]])
    return _write_outputs(op, frame, [result])


def _group_by_occurrence(positions: Array) -> list[Array]:
    """Return the indices of the first occurrence of each position, then those of the second, and so on."""
    order = np.argsort(positions, kind="stable")
    occurrences = np.arange(len(order)) - np.searchsorted(positions[order], positions[order])
    return np.split(order[np.argsort(occurrences, kind="stable")], np.cumsum(np.bincount(occurrences))[:-1])


def _run_comparator(op: Op, frame: Frame, arguments: Sequence[Array]) -> Array:
    if (comparison := find_float_ordering(op)) is None:
        return np.asarray(frame.run_block(op.body, arguments)[0])
    # Stop before the comparison, whose operands are then still live.
    frame.run_block(op.body, arguments, frozenset(later for later in op.body if not later.is_before(comparison)))
    lhs, rhs = (np.asarray(frame.values[value], np.float64) for value in comparison.operands)
    sign = (lhs > rhs) * 1 - (lhs < rhs) + np.isnan(lhs) - np.isnan(rhs)
    return np.isin(sign, _SIGNS_BY_RELATION[get_predicate(comparison)[1:]])


def _compare_records(op: Op, frame: Frame, lhs: Sequence[Array], rhs: Sequence[Array]) -> Array:
    arguments = [array for pair in zip(lhs, rhs) for array in pair]
    return _map_lanes(op, frame, lambda lanes: _run_comparator(op, frame, lanes), arguments)


def _sort_stably(arrays: Sequence[Array], dimension: int, precedes: _Precedes) -> list[Array]:
    """Return `arrays` sorted along `dimension`, by a bitonic network on records that end in their original position."""
    rows = [np.moveaxis(array, dimension, -1) for array in arrays]
    size = rows[0].shape[-1]
    order, positions = np.array(np.broadcast_to(np.arange(size), rows[0].shape)), np.arange(size)
    for stage in range(max(size - 1, 0).bit_length()):
        for mask in [(2 << stage) - 1, *(1 << step for step in reversed(range(stage)))]:
            low = np.flatnonzero((positions < positions ^ mask) & (positions ^ mask < size))
            first, second = order[..., low], order[..., low ^ mask]
            lhs, rhs = ([np.take_along_axis(row, side, -1) for row in rows] for side in (first, second))
            is_before, is_after = precedes(lhs, rhs), precedes(rhs, lhs)
            should_swap = np.where(is_before == is_after, second < first, is_after)
            order[..., low], order[..., low ^ mask] = np.where(should_swap, [second, first], [first, second])
    return [np.moveaxis(np.take_along_axis(row, order, -1), -1, dimension) for row in rows]


@register_op_handler(*Trait.SORT.op_names)
def _run_sort(op: Op, frame: Frame) -> Results:
    _check_sizes(op, frame)
    sources = [frame.values[value] for value in get_sorted_operands(op)]
    results = _sort_stably(sources, get_dimension(op), lambda lhs, rhs: _compare_records(op, frame, lhs, rhs))
    return _write_outputs(op, frame, results)


@register_op_handler(*Trait.TOP_K.op_names)
def _run_topk(op: Op, frame: Frame) -> Results:
    _check_sizes(op, frame)
    inputs, outputs, dimension = frame.get_operands(op, "inputs"), frame.get_operands(op, "outputs"), get_dimension(op)
    if len(inputs) == 1:
        positions: Array = np.indices(inputs[0].shape, sparse=True)[dimension]
        inputs.append(np.broadcast_to(positions.astype(outputs[1].dtype), inputs[0].shape))

    def precedes(lhs: Sequence[Array], rhs: Sequence[Array]) -> Array:
        is_before, is_after = (_compare_records(op, frame, [a[0]], [b[0]]) for a, b in ((lhs, rhs), (rhs, lhs)))
        return np.where(is_before == is_after, lhs[1] < rhs[1], is_before)

    candidates = [np.concatenate(pair, dimension) for pair in zip(outputs, inputs)]
    selected = np.arange(outputs[0].shape[dimension])
    results = [np.take(array, selected, dimension) for array in _sort_stably(candidates, dimension, precedes)]
    return _write_outputs(op, frame, results)
