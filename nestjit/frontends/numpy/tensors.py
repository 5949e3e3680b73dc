"""Immutable tensors with symbolic shapes, and the linalg and tensor ops on them."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from nestjit.analysis.indices import get_value_symbol
from nestjit.frontends.numpy.elements import INT64, DType, Element, extract_element, get_scalar_type
from nestjit.frontends.numpy.graph import get_graph
from nestjit.frontends.numpy.symbolic import Shape, Size, Symbolic, get_example, get_index
from nestjit.ir.affine import AffineExpr, AffineMap, Dim
from nestjit.ir.attributes import IntegerAttr
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Mixed, Operands, Value
from nestjit.ir.dtypes import Array
from nestjit.ir.types import INDEX, IntegerType, TensorType
from nestjit.transforms import build
from nestjit.transforms.constants import create_constant_from_array
from nestjit.transforms.named_ops import build_fill


@dataclass(frozen=True, eq=False)
class Tensor:
    value: Value
    """Its type has a dynamic size wherever `shape` has a symbolic one."""
    shape: Shape
    dtype: DType
    splat: Any = None
    """The NumPy scalar that every element equals, if that is known."""
    reshape_source: Tensor | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)


type Subscripts = Sequence[int | AffineExpr]
"""For each dimension of an operand, the position of its loop, or an expression in the loops."""
type Body = Callable[..., Element | Sequence[Element]]
"""Takes a `Builder`, the elements of the inputs, and the accumulators. Returns the elements of the results."""


def get_tensor_type(shape: Shape, dtype: DType) -> TensorType:
    return TensorType(tuple(None if isinstance(size, Symbolic) else size for size in shape), get_scalar_type(dtype))


def get_interface_type(shape: Shape, dtype: DType) -> TensorType:
    """Return the type of an argument or a result, which keeps the signedness of `dtype`."""
    type_ = get_tensor_type(shape, dtype)
    return TensorType(type_.shape, IntegerType(8 * dtype.itemsize, "u")) if dtype.kind == "u" else type_


def create_bitcast(value: Value, type_: TensorType) -> Value:
    return (
        value if value.type == type_ else get_graph().builder.create_value("tensor.bitcast", {"source": value}, type_)
    )


def add_input(expression: str, shape: Shape, dtype: DType, name: str | None = None) -> Tensor:
    """Return a new argument, for which each call passes the host `expression`."""
    argument = get_graph().add_argument(expression, get_interface_type(shape, dtype), name)
    return Tensor(create_bitcast(argument, get_tensor_type(shape, dtype)), shape, dtype)


def create_scalar(number: Any, dtype: DType) -> Tensor:
    """Return a tensor of rank 0. Like NumPy, it raises if a Python integer is out of the range of `dtype`."""
    graph = get_graph()
    with np.errstate(all="ignore"):
        example = np.array(get_example(number), dtype)
    if not isinstance(number, Symbolic):
        return graph.memoize((dtype, example.tobytes()), lambda: create_splat((), example[()]))
    variable = graph.assign_variable(f"np.array({number.expression}, {graph.bind_constant(dtype)})")
    return graph.memoize(variable, lambda: add_input(variable, (), dtype, "scalar"))


def materialize_size(size: Size) -> Mixed:
    graph, index = get_graph(), get_index(size)
    for symbol in sorted(index.symbols - graph.symbol_values.keys()):
        argument = create_scalar(Symbolic(symbol.text, 0), INT64)
        value = extract_element(graph.builder, argument.value, INT64, []).to_index()
        graph.symbol_values[symbol] = get_value_symbol(value).index
    return graph.memoize(index, lambda: build.materialize_index(graph.builder, index.substitute(graph.symbol_values)))


def materialize_sizes(sizes: Iterable[Size]) -> list[Mixed]:
    return [materialize_size(size) for size in sizes]


def create_size_element(builder: Builder, size: Size) -> Element:
    mixed = materialize_size(size)
    return (
        Element.from_index(builder, mixed)
        if isinstance(mixed, Value)
        else Element.create_constant(builder, mixed, INT64)
    )


def create_loop_index(builder: Builder, loop: int) -> Element:
    return Element.from_index(builder, build.create_linalg_index(builder, loop))


def create_empty(shape: Shape, dtype: DType) -> Value:
    return build.create_empty(get_graph().builder, materialize_sizes(shape), get_scalar_type(dtype))


def create_splat(shape: Shape, scalar: Any) -> Tensor:
    builder = get_graph().builder
    element = Element.create_constant(builder, scalar, scalar.dtype)
    return Tensor(build_fill(builder, element.value, create_empty(shape, scalar.dtype)), shape, scalar.dtype, scalar)


def create_constant(array: Array) -> Tensor:
    dtype = array.dtype.newbyteorder("=")
    type_, array = get_tensor_type(array.shape, dtype), array.astype(dtype, copy=False)
    parts = (array.real, array.imag) if dtype.kind == "c" else (array,)
    if not array.size or all(
        (bits == bits.flat[0]).all() for bits in (part.view(f"u{part.itemsize}") for part in parts)
    ):
        return create_splat(array.shape, array.flat[0] if array.size else dtype.type(0))
    return Tensor(create_constant_from_array(get_graph().builder, array, type_), array.shape, dtype)


def cast_shape(tensor: Tensor, shape: Shape) -> Tensor:
    """Return `tensor` with the equal `shape`, in which other sizes may be symbolic."""
    value = build.create_cast(get_graph().builder, tensor.value, get_tensor_type(shape, tensor.dtype))
    return replace(tensor, value=value, shape=shape)


def create_generic(
    sizes: Shape,
    inputs: Sequence[tuple[Tensor, Subscripts]],
    body: Body,
    output_loops: Sequence[int] | None = None,
    initial_values: Sequence[Any] = (),
) -> list[Tensor]:
    """Create a `linalg.generic` whose loops have `sizes`. Loops that are not in `output_loops` are reductions.

    Each of the NumPy scalars `initial_values` starts an accumulator.
    """
    graph, block = get_graph(), Block()
    builder = Builder(block, None, graph.builder.location)
    loops = range(len(sizes)) if output_loops is None else output_loops
    shape, operands, maps, elements = tuple(sizes[loop] for loop in loops), [], [], []

    def add_block_argument(dtype: DType) -> Element:
        return Element(builder, block.add_argument(get_scalar_type(dtype)), dtype)

    for tensor, subscripts in inputs:
        if tensor.splat is not None and all(loop in loops for loop in subscripts):
            elements.append(Element.create_constant(builder, tensor.splat, tensor.dtype))
        else:
            operands.append(tensor.value)
            maps.append(AffineMap(len(sizes), 0, tuple(Dim(s) if isinstance(s, int) else s for s in subscripts)))
            elements.append(add_block_argument(tensor.dtype))
    yielded = body(builder, *elements, *(add_block_argument(scalar.dtype) for scalar in initial_values))
    results = [yielded] if isinstance(yielded, Element) else yielded
    builder.create("linalg.yield", {"operands": [result.value for result in results]})
    outputs = [create_splat(shape, scalar).value for scalar in initial_values] or [
        create_empty(shape, add_block_argument(result.dtype).dtype) for result in results
    ]
    maps += [AffineMap.create_projection(len(sizes), loops)] * len(outputs)
    is_reduction = [loop not in loops for loop in range(len(sizes))]
    op = build.create_generic(graph.builder, operands, outputs, maps, is_reduction, block)
    return [Tensor(value, shape, result.dtype) for value, result in zip(op.results, results)]


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size == 1:
                continue
            if result[axis] != 1 and result[axis] != size:
                raise ValueError(f"operands could not be broadcast together with shapes {' '.join(map(repr, shapes))}")
            if result[axis] == 1 or not isinstance(size, Symbolic):
                result[axis] = size
    return tuple(result)


def align_operand(tensor: Tensor, sizes: Shape, loops: Sequence[int] | None = None) -> tuple[Tensor, list[int]]:
    """Return `tensor` without the dimensions that are broadcast, and its loops, which default to the last ones."""
    loops = range(len(sizes) - tensor.ndim, len(sizes)) if loops is None else loops
    kept = [(size, loop) for size, loop in zip(tensor.shape, loops) if size != 1 or sizes[loop] == 1]
    return reshape(tensor, tuple(size for size, _ in kept)), [loop for _, loop in kept]


def map_elements(function: Callable[..., Any], *tensors: Tensor, shape: Shape | None = None) -> list[Tensor]:
    """Apply `function` to the elements of `tensors`, which are broadcast to `shape` or to each other."""
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors)) if shape is None else shape
    return create_generic(shape, [align_operand(tensor, shape) for tensor in tensors], lambda _, *xs: function(*xs))


def convert_dtype(tensor: Tensor, dtype: DType) -> Tensor:
    return tensor if tensor.dtype == dtype else map_elements(lambda x: x.astype(dtype), tensor)[0]


def check_broadcast(source: Shape, shape: Shape) -> None:
    if len(source) > len(shape) or any(size != 1 and size != other for size, other in zip(source[::-1], shape[::-1])):
        raise ValueError(f"could not broadcast input array from shape {source} into shape {shape}")


def broadcast(tensor: Tensor, shape: Shape) -> Tensor:
    check_broadcast(tensor.shape, shape)
    if tensor.splat is not None:
        return create_splat(shape, tensor.splat)
    if tensor.ndim == len(shape) and tensor.shape == shape:
        return cast_shape(tensor, shape)
    return map_elements(lambda x: x, tensor, shape=shape)[0]


def transpose(tensor: Tensor, permutation: Sequence[int]) -> Tensor:
    if list(permutation) == sorted(permutation):
        return tensor
    sizes = tuple(tensor.shape[axis] for axis in permutation)
    return create_generic(sizes, [(tensor, invert_permutation(permutation))], lambda _, x: x)[0]


def invert_permutation(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


def reshape(tensor: Tensor, shape: Shape) -> Tensor:
    """Collapse and then expand the smallest groups of dimensions that have equal products in both shapes."""
    if list(map(get_index, shape)) == list(map(get_index, tensor.shape)):
        return tensor
    if tensor.reshape_source is not None:
        return reshape(tensor.reshape_source, shape)
    if tensor.splat is not None or math.prod(shape) == 0:
        return create_splat(shape, tensor.dtype.type(0) if tensor.splat is None else tensor.splat)
    builder, value, type_ = get_graph().builder, tensor.value, get_tensor_type(shape, tensor.dtype)
    source_groups, result_groups = _group_dimensions(tensor.shape, shape)
    if not source_groups:
        value = build.create_cast(builder, value, get_tensor_type((1,) * tensor.ndim, tensor.dtype))
        type_ = get_tensor_type((1,) * len(shape), tensor.dtype)
    if len(source_groups) < tensor.ndim:
        collapsed_type = build.infer_collapsed_type(value.shaped_type, source_groups)
        attributes = build.build_reassociation_attribute(source_groups)
        value = builder.create_value("tensor.collapse_shape", {"source": value}, collapsed_type, attributes)
    if len(result_groups) < len(shape):
        source = build.create_cast(builder, value, build.infer_collapsed_type(type_, result_groups))
        sizes = materialize_sizes(shape if source_groups else (1,) * len(shape))
        attributes = build.build_reassociation_attribute(result_groups)
        value = builder.create_value(
            "tensor.expand_shape", {"source": source, "output_shape": sizes}, type_, attributes
        )
    return cast_shape(Tensor(value, shape, tensor.dtype, reshape_source=tensor), shape)


def _group_dimensions(source: Shape, result: Shape) -> tuple[list[range], list[range]]:
    if not source or not result:
        return [], []
    source_products, result_products = (
        list(accumulate(map(get_index, shape), operator.mul)) for shape in (source, result)
    )
    excluded = (1, source_products[-1], result_products[-1])
    shared = [
        product for product in dict.fromkeys(source_products) if product in result_products and product not in excluded
    ]
    source_groups, result_groups = (
        [range(*bounds) for bounds in pairwise([0, *(products.index(each) + 1 for each in shared), len(products)])]
        for products in (source_products, result_products)
    )
    return source_groups, result_groups


def extract_slice(tensor: Tensor, offsets: Shape, sizes: Shape, strides: Shape) -> Tensor:
    if tensor.splat is not None or any(size == 0 for size in sizes):
        return create_splat(sizes, tensor.dtype.type(0) if tensor.splat is None else tensor.splat)
    operands = materialize_sizes(offsets), materialize_sizes(sizes), materialize_sizes(strides)
    return Tensor(build.create_extract_slice(get_graph().builder, tensor.value, *operands), sizes, tensor.dtype)


def insert_slice(source: Tensor, destination: Tensor, offsets: Shape, strides: Shape) -> Tensor:
    if any(size == 0 for size in source.shape):
        return destination
    operands = map(materialize_sizes, (offsets, source.shape, strides))
    value = build.create_insert_slice(get_graph().builder, source.value, destination.value, *operands)
    return Tensor(value, destination.shape, destination.dtype)


def concatenate(tensors: Sequence[Tensor], axis: int) -> Tensor:
    """The sizes of `tensors` must be equal in the other dimensions."""
    first, *others = [tensor for tensor in tensors if tensor.shape[axis] != 0] or tensors[:1]
    if not others:
        return first
    values = [cast_shape(each, replace_size(first.shape, axis, each.shape[axis])).value for each in (first, *others)]
    sizes = [tensor.shape[axis] for tensor in (first, *others)]
    shape = replace_size(first.shape, axis, sum(sizes))
    inferred_shape = replace_size(
        shape, axis, next((size for size in sizes if isinstance(size, Symbolic)), shape[axis])
    )
    type_, attributes = get_tensor_type(inferred_shape, first.dtype), {"dim": IntegerAttr(axis)}
    value = get_graph().builder.create_value("tensor.concat", {"inputs": values}, type_, attributes)
    return cast_shape(Tensor(value, shape, first.dtype), shape)


def replace_size(shape: Shape, axis: int, *sizes: Size) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def pad(tensor: Tensor, widths: Sequence[Shape], value: Tensor) -> Tensor:
    """Add the pair of `widths` before and after each dimension. `value` has rank 0."""
    if not any(width != 0 for pair in widths for width in pair):
        return tensor
    builder, body = get_graph().builder, Block([INDEX] * tensor.ndim)
    if value.splat is None:
        element = extract_element(builder, value.value, value.dtype, [])
    else:
        element = Element.create_constant(builder, value.splat, value.dtype)
    Builder(body, None, builder.location).create("tensor.yield", {"operands": element.value})
    shape = tuple(before + size + after for size, (before, after) in zip(tensor.shape, widths))
    low, high = map(materialize_sizes, zip(*widths))
    operands: Operands = {"source": tensor.value, "low": low, "high": high}
    op = builder.create("tensor.pad", operands, [get_tensor_type(shape, tensor.dtype)], None, [body])
    return Tensor(op.result, shape, tensor.dtype)


def create_combiner(rule: Callable[..., Element], dtype: DType) -> Callable[[Builder, Sequence[Value]], Value]:
    """Return the body of a scan or scatter that applies the binary `rule`."""
    return lambda builder, values: rule(*(Element(builder, value, dtype) for value in values)).astype(dtype).value


def require_true(condition: Tensor, message: str) -> None:
    """Fail at run time unless `condition`, a Boolean of rank 0, is true."""
    extract_element(get_graph().builder, condition.value, condition.dtype, []).require(message)
