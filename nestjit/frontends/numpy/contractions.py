"""Sums of products: matrix multiplication, `einsum` and convolution."""

import itertools
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from nestjit.dialects.linalg.named import create_named_op
from nestjit.frontends.numpy import tensors, views
from nestjit.frontends.numpy.array import TracedArray
from nestjit.frontends.numpy.elements import DType, Element
from nestjit.frontends.numpy.graph import get_graph
from nestjit.frontends.numpy.operands import IMPLEMENTATIONS, as_array, as_tensor, implements, move_axes
from nestjit.frontends.numpy.symbolic import Size, get_example
from nestjit.frontends.numpy.tensors import Tensor
from nestjit.ir.builder import Builder

type Labels = Sequence[Hashable]
"""A label for each dimension. Dimensions with the same label share a loop."""

_NAMED_OPS: dict[object, str] = {((0, 2), (2, 1)): "linalg.matmul", ((0, 1, 3), (0, 3, 2)): "linalg.batch_matmul"}


class _Factor(NamedTuple):
    tensor: Tensor
    labels: Labels


def _contract(factors: Sequence[_Factor], output: Labels, sizes: dict[Hashable, Size], dtype: DType) -> Tensor:
    loops = list(dict.fromkeys([*output, *(label for factor in factors for label in factor.labels)]))
    loop_sizes = tuple(sizes[label] for label in loops)
    inputs = [(tensor, [loops.index(label) for label in labels]) for tensor, labels in factors]
    name = _NAMED_OPS.get(tuple(tuple(subscripts) for _, subscripts in inputs))
    if name and len(output) + 1 == len(loops) and dtype.kind != "b" and all(t.dtype == dtype for t, _ in factors):
        zeros = tensors.create_splat(loop_sizes[:-1], dtype.type(0))
        op = create_named_op(get_graph().builder, name, [tensor.value for tensor, _ in factors], [zeros.value])
        return Tensor(op.result, zeros.shape, dtype)

    def compute_element(_: Builder, *elements: Element) -> Element:
        product = reduce(Element.__mul__, (element.astype(dtype) for element in elements[: len(factors)]))
        return elements[-1] + product if len(elements) > len(factors) else product

    initial_values = [dtype.type(0)] * (len(loops) > len(output))
    return tensors.create_generic(loop_sizes, inputs, compute_element, range(len(output)), initial_values)[0]


def _sum_products(
    values: Sequence[Any], labels: Sequence[Labels], output: Labels, dtype: Any = None, *, can_broadcast: bool = False
) -> TracedArray:
    """Contract `values` in pairs, smallest result first. Summed dimensions broadcast only if `can_broadcast`."""
    operands, sizes = [as_tensor(value) for value in values], dict[Hashable, Size]()
    dtype = np.dtype(dtype or np.result_type(*(operand.dtype for operand in operands)))
    for operand, operand_labels in zip(operands, labels):
        for label, size in zip(operand_labels, operand.shape, strict=True):
            other = sizes.setdefault(label, size)
            if size != other and not ((can_broadcast or label in output) and 1 in (size, other)):
                shapes = " and ".join(repr(each.shape) for each in operands)
                raise ValueError(f"shapes {shapes} are not aligned: size {other!r} is different from {size!r}")
            sizes[label] = size if other == 1 else other
    factors, names = [], list(sizes)
    for operand, operand_labels in zip(operands, labels):
        tensor, kept = tensors.align_operand(operand, tuple(sizes.values()), list(map(names.index, operand_labels)))
        factors.append(_Factor(tensor, [names[position] for position in kept]))

    def get_live_labels(pair: tuple[int, int]) -> list[Hashable]:
        others = {label for index, factor in enumerate(factors) if index not in pair for label in factor.labels}
        candidates = dict.fromkeys(label for index in pair for label in factors[index].labels)
        return [label for label in candidates if label in others or label in output]

    while len(factors) > 2:
        pairs = itertools.combinations(range(len(factors)), 2)
        pair = min(
            pairs, key=lambda pair: np.prod([get_example(sizes[label]) for label in get_live_labels(pair)], dtype=float)
        )
        live_labels = get_live_labels(pair)
        product = _Factor(_contract([factors[index] for index in pair], live_labels, sizes, dtype), live_labels)
        factors = [*(factor for index, factor in enumerate(factors) if index not in pair), product]
    return TracedArray.from_tensor(_contract(factors, output, sizes, dtype))


def _multiply_batches(cores: tuple[str, str], x1: Any, x2: Any, /, *, dtype: Any = None) -> TracedArray:
    """`cores` labels the last dimensions of each operand, where "k" is summed. The other dimensions broadcast."""
    arrays = as_array(x1), as_array(x2)
    batch_ranks = [array.ndim - len(core) for array, core in zip(arrays, cores)]
    if min(batch_ranks) < 0:
        raise ValueError(f"operands of shapes {arrays[0].shape} and {arrays[1].shape} do not have enough dimensions")
    labels = [[*range(-rank, 0), *core] for rank, core in zip(batch_ranks, cores)]
    return _sum_products(arrays, labels, [*range(-max(batch_ranks), 0), *"".join(cores).replace("k", "")], dtype)


IMPLEMENTATIONS[np.matvec] = partial(_multiply_batches, ("ik", "k"))


def _conjugate(value: Any) -> Any:
    array = as_array(value)
    return np.conjugate(array) if array.dtype.kind == "c" else array


@implements(np.vecmat)
def _multiply_vector_by_matrix(x1: Any, x2: Any, /, *, dtype: Any = None) -> TracedArray:
    return _multiply_batches(("k", "kj"), _conjugate(x1), x2, dtype=dtype)


@implements(np.matmul)
def _multiply_matrices(x1: Any, x2: Any, /, *, dtype: Any = None) -> TracedArray:
    lhs, rhs = as_array(x1), as_array(x2)
    return _multiply_batches(("ik" if lhs.ndim > 1 else "k", "kj" if rhs.ndim > 1 else "k"), lhs, rhs, dtype=dtype)


@implements(np.vecdot)
def _multiply_vectors(x1: Any, x2: Any, /, *, axis: int = -1, dtype: Any = None) -> TracedArray:
    return _multiply_batches(("k", "k"), *(move_axes(x, axis, -1) for x in (_conjugate(x1), x2)), dtype=dtype)


@implements(np.tensordot)
def _contract_axes(a: Any, b: Any, axes: Any = 2) -> TracedArray:
    arrays = as_array(a), as_array(b)
    axis_lists = axes if isinstance(axes, Sequence) else (range(-axes, 0), range(axes))
    summed = [normalize_axis_tuple(each, array.ndim) for each, array in zip(axis_lists, arrays, strict=True)]
    if len(summed[0]) != len(summed[1]):
        raise ValueError("shape-mismatch for sum")
    labels = [
        [summed[side].index(axis) if axis in summed[side] else (side, axis) for axis in range(array.ndim)]
        for side, array in enumerate(arrays)
    ]
    result = _sum_products(arrays, labels, [label for each in labels for label in each if isinstance(label, tuple)])
    result.is_scalar = False
    return result


@implements(np.dot)
def _compute_dot(a: Any, b: Any) -> Any:
    lhs, rhs = as_array(a), as_array(b)
    return _contract_axes(lhs, rhs, (-1, max(rhs.ndim - 2, 0)) if lhs.ndim and rhs.ndim else 0)[()]


@implements(np.inner)
def _compute_inner(a: Any, b: Any, /) -> Any:
    lhs, rhs = as_array(a), as_array(b)
    return _contract_axes(lhs, rhs, (-1, -1) if lhs.ndim and rhs.ndim else 0)[()]


@implements(np.vdot)
def _compute_flat_dot(a: Any, b: Any, /) -> Any:
    return _compute_dot(_conjugate(a).ravel(), as_array(b).ravel())


@implements(np.einsum)
def _compute_einsum(subscripts: Any, *operands: Any, dtype: Any = None, optimize: Any = False) -> TracedArray:
    if not isinstance(subscripts, str):
        terms = [_format_term(term) for term in operands[::2]]
        output = "" if len(operands) % 2 else f"->{_format_term(operands[-1])}"
        subscripts, operands = ",".join(terms) + output, (subscripts, *operands[1:-1:2])
    arrays = [as_array(operand) for operand in operands]
    output_rank = np.einsum(
        subscripts, *(np.zeros((1,) * array.ndim) for array in arrays)
    ).ndim  # It checks the syntax.
    inputs, arrow, output = "".join(subscripts.split()).partition("->")
    if not arrow:
        counts = Counter(filter(str.isalpha, inputs))
        output = "..." + "".join(sorted(label for label, count in counts.items() if count == 1))
    labels = [_expand_ellipsis(term, array.ndim) for term, array in zip(inputs.split(","), arrays)]
    for array, array_labels in zip(arrays, labels):
        if any(size != array.shape[array_labels.index(label)] for size, label in zip(array.shape, array_labels)):
            raise ValueError(f"dimensions of an operand of shape {array.shape} that share a subscript do not match")
    output_labels = _expand_ellipsis(output, output_rank)
    if len(arrays) == 1 and output_labels and set(output_labels) == set(labels[0]):
        return _view_subscripts(arrays[0], labels[0], output_labels)
    return _sum_products(arrays, labels, output_labels, dtype, can_broadcast=True)


def _format_term(labels: Sequence[Any]) -> str:
    letters = string.ascii_uppercase + string.ascii_lowercase
    return "".join("..." if label is Ellipsis else letters[label] for label in labels)


def _view_subscripts(array: TracedArray, labels: list[Hashable], output: Labels) -> TracedArray:
    """An `einsum` that sums nothing returns a writable view, and ignores `dtype`."""
    for label in output:
        while len(axes := [axis for axis, each in enumerate(labels) if each == label][:2]) == 2:
            array = move_axes(array, axes, (-2, -1))
            array = array.add_view(views.create_diagonal_view(array.shape, is_writable=True))
            labels = [*(each for axis, each in enumerate(labels) if axis not in axes), label]
    return as_array(array.transpose([labels.index(label) for label in output]))


def _expand_ellipsis(term: str, rank: int) -> list[Hashable]:
    before, _, after = term.partition("...")
    return [*before, *range(len(before + after) - rank, 0), *after]


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    signal, kernel = as_array(a), as_array(v)
    if signal.ndim != 1 or kernel.ndim != 1 or signal.size == 0 or kernel.size == 0:
        raise ValueError(f"expected non-empty arrays of rank 1, got shapes {signal.shape} and {kernel.shape}")
    if kernel.size > signal.size:
        return _conjugate(_correlate(kernel, signal, mode))[::-1]
    width = kernel.size
    paddings = {"valid": (0, 0), "same": (width // 2, width - width // 2 - 1), "full": (width - 1, width - 1)}
    if mode not in paddings:
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    return _compute_dot(sliding_window_view(np.pad(signal, paddings[mode]), width), _conjugate(kernel))


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    signal, kernel = np.atleast_1d(as_array(a), as_array(v))
    signal, kernel = (kernel, signal) if kernel.size > signal.size else (signal, kernel)
    return _correlate(signal, _conjugate(kernel)[::-1], mode)
