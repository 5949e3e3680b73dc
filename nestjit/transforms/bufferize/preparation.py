"""Decomposing the tensor ops that have no form on memrefs, before the in-place analysis."""

from nestjit.analysis.hyperrectangles import Interval, create_full_region
from nestjit.analysis.indices import compute_shape
from nestjit.analysis.tensor_views import filter_tensors
from nestjit.dialects import Trait
from nestjit.ir.attributes import as_integer
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op
from nestjit.ir.index import ZERO
from nestjit.transforms import build
from nestjit.transforms.decompose import convert_elementwise_to_generic, lower_pack, lower_unpack
from nestjit.transforms.decompose_patterns import decompose_pad
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewriter import Rewriter
from nestjit.transforms.vector_masks import inline_transfer_mask


def decompose_tensor_ops(function: Op, rewriter: Rewriter) -> None:
    # Each of these rewrites creates ops that only the later ones decompose.
    for op in _find_tensor_ops(function, "vector.mask"):
        inline_transfer_mask(op, rewriter)
    for op in _find_tensor_ops(function, "linalg.pack"):
        lower_pack(op, rewriter)
    for op in _find_tensor_ops(function, "linalg.unpack"):
        lower_unpack(op, rewriter)
    for op in _find_tensor_ops(function, "tensor.pad"):
        decompose_pad(op, rewriter, use_fill=False)
    for op in _find_tensor_ops(function, "tensor.concat"):
        _convert_concat_to_insertions(op, rewriter)
    for op in _find_tensor_ops(function, "tensor.generate", "tensor.splat"):
        _convert_to_map(op, rewriter)
    for op in _find_tensor_ops(function, *Trait.ELEMENTWISE.op_names):
        convert_elementwise_to_generic(op, rewriter)


def _find_tensor_ops(function: Op, *names: str) -> list[Op]:
    """Return the ops with one of `names` and a tensor result, inner ops first."""
    return [op for op in reversed(list(function.walk())) if op.name in names and filter_tensors(op.results)]


def _convert_concat_to_insertions(op: Op, rewriter: Rewriter) -> None:
    insertion_point, axis, inputs = InsertionPoint(op), as_integer(op.attributes["dim"]), op.get_values("inputs")
    sizes = compute_shape(inputs[0])
    sizes[axis] = sum((compute_shape(value)[axis] for value in inputs), ZERO)
    result, offset = insertion_point.create_empty(sizes, op.result.shaped_type.element), ZERO
    for value in inputs:
        region = list(create_full_region(compute_shape(value)))
        region[axis] = Interval(offset, region[axis].size)
        result, offset = insertion_point.create_insert_slice(value, result, tuple(region)), region[axis].end
    rewriter.replace(op, [build.create_cast(insertion_point.builder, result, op.result.type)])


def _convert_to_map(op: Op, rewriter: Rewriter) -> None:
    """Rewrite a `tensor.generate` or a `tensor.splat` as a `linalg.map` without inputs."""
    builder, type_ = Builder.create_before(op), op.result.shaped_type
    empty = builder.create_value("tensor.empty", {"dynamic_sizes": op.get_values("dynamic_sizes")}, type_)
    body = Block([type_.element])
    body_builder = Builder(body, None, op.location)
    elements = op.get_values("value") or body_builder.inline_block(
        op.body, [build.create_linalg_index(body_builder, loop) for loop in range(type_.rank)]
    )
    body_builder.create("linalg.yield", {"operands": elements})
    rewriter.replace(op, builder.create("linalg.map", {"inputs": [], "outputs": empty}, [type_], regions=[body]))
