"""The handlers of the tensor, memref, bufferization and shape dialects."""

import math

import numpy as np

from nestjit.dialects import Trait, lookup_symbol
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import DenseElements, SymbolRef, as_integer, as_integers
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.types import MemRefType, TensorType
from nestjit.reference.frame import (
    FaultError,
    Frame,
    Results,
    SizeMismatchError,
    create_read_only_view,
    register_op_handler,
    require_shape,
)
from nestjit.reference.memory import (
    allocate_zeros,
    check_allocation_shape,
    check_nonnegative_sizes,
    check_subscript,
    compute_result_shape,
    create_slice_view,
    find_out_of_bounds_index,
)
from nestjit.semantics.layouts import has_layout

# Allocation


@register_op_handler("tensor.empty", "bufferization.alloc_tensor")
def _run_empty(op: Op, frame: Frame) -> Results:
    if op.get_values("copy"):
        return frame.share_operands(op, "copy")
    return [np.broadcast_to(np.zeros((), get_dtype(op.result.type)), compute_result_shape(op, frame))]


@register_op_handler("tensor.splat")
def _run_splat(op: Op, frame: Frame) -> Results:
    return [np.broadcast_to(frame.get_operand(op, "value"), compute_result_shape(op, frame))]


@register_op_handler("tensor.from_elements")
def _run_from_elements(op: Op, frame: Frame) -> Results:
    type_ = op.result.shaped_type
    return [np.array(frame.get_operands(op, "elements"), get_dtype(type_)).reshape(type_.static_shape)]


@register_op_handler("tensor.concat")
def _run_concat(op: Op, frame: Frame) -> Results:
    inputs, axis = frame.get_operands(op, "inputs"), as_integer(op.attributes["dim"])
    for input_index, array in enumerate(inputs):
        require_shape(array, [*inputs[0].shape[:axis], None, *inputs[0].shape[axis + 1 :]], f"input {input_index}")
    return _check_result_shape(op, np.concatenate(inputs, axis))


@register_op_handler(*Trait.ALLOCATION.op_names)
def _run_alloc(op: Op, frame: Frame) -> Results:
    return [allocate_zeros(op.result.shaped_type, compute_result_shape(op, frame))]


@register_op_handler("memref.dealloc", "bufferization.dealloc_tensor")
def _run_dealloc(op: Op, frame: Frame) -> Results:
    return []


@register_op_handler("memref.get_global")
def _run_get_global(op: Op, frame: Frame) -> Results:
    definition, arrays = frame.program.memoize(_lookup_global, op), frame.program.globals
    if (name := definition.get_attribute("sym_name", str)) not in arrays:
        arrays[name] = _allocate_global(definition)
    return [arrays[name]]


def _lookup_global(op: Op) -> Op:
    definition = lookup_symbol(op, op.get_attribute("name", SymbolRef).name)
    assert definition is not None
    return definition


def _allocate_global(definition: Op) -> Array:
    type_, initial_value = definition.get_attribute("type", MemRefType), definition.attributes.get("initial_value")
    buffer = allocate_zeros(type_, check_allocation_shape(type_.static_shape))
    if isinstance(initial_value, DenseElements):
        buffer[...] = initial_value.to_array()
    return create_read_only_view(buffer) if "constant" in definition.attributes else buffer


# Shape queries


@register_op_handler(*Trait.SHAPED_DIM.op_names)
def _run_dim(op: Op, frame: Frame) -> Results:
    shape, axis = frame.get_operand(op, "source").shape, frame.get_operand(op, "index")
    if (invalid_axis := find_out_of_bounds_index(axis, len(shape))) is not None:
        raise FaultError(f"dimension {invalid_axis} is out of bounds for rank {len(shape)}")
    return [np.array(shape, np.int64)[axis]]


@register_op_handler("tensor.rank", "memref.rank")
def _run_rank(op: Op, frame: Frame) -> Results:
    return [np.int64(frame.get_operand(op, "source").ndim)]


@register_op_handler("shape.shape_of")
def _run_shape_of(op: Op, frame: Frame) -> Results:
    return [np.array(frame.get_operand(op, "source").shape, np.int64)]


# Loads, stores and copies


@register_op_handler("tensor.extract", "memref.load")
def _run_load(op: Op, frame: Frame) -> Results:
    source = frame.get_operand(op, "source")
    return [source[check_subscript(source, frame.get_operands(op, "indices"))]]


@register_op_handler("tensor.insert", "memref.store")
def _run_store(op: Op, frame: Frame) -> Results:
    dest = frame.get_writable_operand(op, op.get_operand("dest"))
    dest[check_subscript(dest, frame.get_operands(op, "indices"))] = frame.get_operand(op, "value")
    return [dest]


@register_op_handler(*Trait.EXTRACT_SLICE.op_names)
def _run_extract_slice(op: Op, frame: Frame) -> Results:
    view = create_slice_view(op, frame, frame.get_operand(op, "source"), op.result.shaped_type)
    if isinstance(op.result.type, MemRefType):
        return [view]
    # The slice is copied so that the source can still be updated in place.
    return [view.copy() if view.flags.writeable else view]


@register_op_handler("tensor.insert_slice")
def _run_insert_slice(op: Op, frame: Frame) -> Results:
    dest = frame.get_writable_operand(op, op.get_operand("dest"))
    _copy_source(op, frame, create_slice_view(op, frame, dest, op.get_operand("source").shaped_type))
    return [dest]


@register_op_handler("tensor.parallel_insert_slice")
def _run_parallel_insert_slice(op: Op, frame: Frame) -> Results:
    shared_output = op.get_operand("dest")
    if not frame.values[shared_output].flags.writeable:
        frame.values[shared_output] = frame.values[shared_output].copy()
    _copy_source(
        op, frame, create_slice_view(op, frame, frame.values[shared_output], op.get_operand("source").shaped_type)
    )
    return []


@register_op_handler("memref.copy", "bufferization.materialize_in_destination")
def _run_copy(op: Op, frame: Frame) -> Results:
    dest = frame.get_writable_operand(op, op.get_operand("dest"))
    _copy_source(op, frame, dest)
    return [dest]


def _copy_source(op: Op, frame: Frame, dest: Array) -> None:
    source = frame.get_operand(op, "source")
    require_shape(source, dest.shape, "the source")
    dest[...] = source


@register_op_handler("bufferization.to_tensor", "bufferization.to_buffer")
def _run_buffer_conversion(op: Op, frame: Frame) -> Results:
    copy = allocate_zeros(op.result.shaped_type, frame.get_operand(op, "source").shape)
    _copy_source(op, frame, copy)
    return [copy]


# Views


def _share_source(op: Op, frame: Frame) -> Array:
    return frame.share_operand(op, op.get_operand("source"))


def _check_result_shape(op: Op, result: Array) -> Results:
    """Return `[result]`, after checking its shape against the static sizes of the result type of `op`."""
    require_shape(result, op.result.shaped_type.shape, "the result")
    return [result]


@register_op_handler("tensor.cast", "memref.assume_alignment", "memref.memory_space_cast", "shape.to_extent_tensor")
def _run_cast(op: Op, frame: Frame) -> Results:
    return _check_result_shape(op, _share_source(op, frame))


@register_op_handler("memref.cast")
def _run_memref_cast(op: Op, frame: Frame) -> Results:
    source, type_ = _share_source(op, frame), op.result.type
    assert isinstance(type_, MemRefType)
    require_shape(source, type_.shape, "the source")
    if not has_layout(source, type_):
        strides = tuple(stride // source.itemsize for stride in source.strides)
        raise SizeMismatchError(f"the source has strides {strides}, expected those of {type_}")
    return [source]


@register_op_handler("tensor.bitcast")
def _run_bitcast(op: Op, frame: Frame) -> Results:
    return _check_result_shape(op, _share_source(op, frame).view(get_dtype(op.result.type)))


@register_op_handler("memref.transpose")
def _run_transpose(op: Op, frame: Frame) -> Results:
    return [_share_source(op, frame).transpose(op.get_attribute("permutation", AffineMap).positions)]


def _compute_collapsed_shape(op: Op, shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis] for axis in as_integers(group)) for group in op.get_attribute("reassociation", tuple)]


@register_op_handler(*Trait.COLLAPSE_SHAPE.op_names)
def _run_collapse_shape(op: Op, frame: Frame) -> Results:
    source = _share_source(op, frame)
    result = _reshape_array(source, _compute_collapsed_shape(op, source.shape))
    if not isinstance(op.result.type, TensorType) and source.size and not np.may_share_memory(result, source):
        raise SizeMismatchError("the dimensions to collapse are not contiguous in memory")
    return _check_result_shape(op, result)


@register_op_handler(*Trait.EXPAND_SHAPE.op_names)
def _run_expand_shape(op: Op, frame: Frame) -> Results:
    source, shape = _share_source(op, frame), check_nonnegative_sizes(frame.get_integer_operands(op, "output_shape"))
    require_shape(source, _compute_collapsed_shape(op, shape), f"for a result of shape {shape}, the source")
    return _check_result_shape(op, _reshape_array(source, list(shape)))


@register_op_handler("tensor.reshape", "memref.reshape")
def _run_reshape(op: Op, frame: Frame) -> Results:
    return _check_result_shape(op, _reshape_array(_share_source(op, frame), frame.get_operand(op, "shape").tolist()))


def _reshape_array(source: Array, shape: list[int]) -> Array:
    if math.prod(check_nonnegative_sizes(shape)) != source.size:
        raise SizeMismatchError(f"cannot reshape {source.shape} to {tuple(shape)}: the element counts differ")
    return source.reshape(check_allocation_shape(shape))
