"""The bufferization of ops without control flow. A rule returns False if it leaves its op to the fallback."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from nestjit.analysis.dependence import is_same_view
from nestjit.analysis.effects import MATERIALIZE, TO_BUFFER, TO_TENSOR
from nestjit.analysis.guards import GUARD
from nestjit.analysis.indices import get_explicit_sizes
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.shaped import get_reassociation
from nestjit.dialects.slices import SLICE_OPERANDS, get_dropped_dims
from nestjit.dialects.structured import as_structured_op
from nestjit.ir.attributes import UNIT, Attribute, SymbolRef
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import MemRefType
from nestjit.transforms import build
from nestjit.transforms.bufferize.buffers import BufferMap, get_buffer_type, skip_casts
from nestjit.transforms.memref_reshapes import infer_collapsed_memref_type, infer_expanded_memref_type
from nestjit.transforms.rewrite_utils import replace_with_value

type Rule = Callable[[Op, BufferMap], bool]

TENSOR_RULES: dict[str, Rule] = {}


def _register_rule(*names: str) -> Callable[[Rule], Rule]:
    def add_rule(rule: Rule) -> Rule:
        TENSOR_RULES.update(dict.fromkeys(names, rule))
        return rule

    return add_rule


def _get_memref_type(buffer: Value) -> MemRefType:
    assert isinstance(buffer.type, MemRefType), buffer
    return buffer.type


def create_subview(builder: Builder, buffer: Value, slice_op: Op, slice_value: Value) -> Value:
    """Create the subview of `buffer` that `slice_op` extracts or inserts, with the rank of `slice_value`."""
    offsets, sizes, strides = groups = [slice_op.get_mixed_values(name) for name in SLICE_OPERANDS]
    dropped_dims = get_dropped_dims(sizes, slice_value.shaped_type.shape)
    type_ = build.infer_subview_type(_get_memref_type(buffer), offsets, sizes, strides, dropped_dims)
    return builder.create_value("memref.subview", {"source": buffer, **dict(zip(SLICE_OPERANDS, groups))}, type_)


def _replace_with_view(op: Op, buffers: BufferMap, source: Value, view: Value) -> bool:
    if source in buffers.undefined_tensors:
        buffers.undefined_tensors.add(op.result)
    buffers.replace_op(op, view)
    return True


@_register_rule("tensor.empty", "bufferization.alloc_tensor")
def bufferize_allocation(op: Op, buffers: BufferMap) -> bool:
    if op.get_values("copy"):
        buffers.replace_op(op, buffers.clone_tensor(Builder.create_before(op), op.get_operand("copy")))
        return True
    sizes = get_explicit_sizes(op.result) or []
    buffers.undefined_tensors.add(op.result)
    buffers.replace_op(op, buffers.allocate(Builder.create_before(op), op.result.shaped_type, sizes))
    return True


@_register_rule("arith.constant")
def bufferize_constant(op: Op, buffers: BufferMap) -> bool:
    module = next(ancestor for ancestor in op.iter_ancestors() if has_trait(ancestor, Trait.SYMBOL_TABLE))
    type_ = get_buffer_type(op.result.shaped_type)
    used_names = {symbol.attributes.get("sym_name") for symbol in module.body}
    name = next(name for number in itertools.count() if (name := f"__constant_{number}") not in used_names)
    attributes: dict[str, Attribute] = {
        "sym_name": name,
        "sym_visibility": "private",
        "type": type_,
        "initial_value": op.attributes["value"],
        "constant": UNIT,
    }
    Builder(module.body, module.body.first, op.location).create("memref.global", attributes=attributes)
    buffers.replace_op(
        op, Builder.create_before(op).create_value("memref.get_global", {}, type_, {"name": SymbolRef(name)})
    )
    return True


@_register_rule("tensor.from_elements")
def bufferize_from_elements(op: Op, buffers: BufferMap) -> bool:
    builder, type_ = Builder.create_before(op), op.result.shaped_type
    buffer = buffers.allocate(builder, type_, type_.static_shape)
    for element, position in zip(op.operands, itertools.product(*map(range, type_.static_shape))):
        indices = [build.create_constant(builder, index) for index in position]
        builder.create("memref.store", {"value": element, "dest": buffer, "indices": indices})
    buffers.replace_op(op, buffer)
    return True


@_register_rule("tensor.dim", "tensor.rank", "tensor.extract")
def bufferize_query(op: Op, buffers: BufferMap) -> bool:
    op.name = "memref.load" if op.name == "tensor.extract" else op.name.replace("tensor.", "memref.")
    return bufferize_reader(op, buffers)


@_register_rule(GUARD, *Trait.VECTOR_LOAD.op_names)
def bufferize_reader(op: Op, buffers: BufferMap) -> bool:
    op.remap_operands(buffers.buffers)
    return True


@_register_rule("tensor.cast")
def bufferize_cast(op: Op, buffers: BufferMap) -> bool:
    source = op.get_operand("source")
    type_ = replace(_get_memref_type(buffers[source]), shape=op.result.shaped_type.shape)
    return _replace_with_view(op, buffers, source, build.create_cast(Builder.create_before(op), buffers[source], type_))


@_register_rule("tensor.extract_slice")
def bufferize_extract_slice(op: Op, buffers: BufferMap) -> bool:
    source = op.get_operand("source")
    return _replace_with_view(
        op, buffers, source, create_subview(Builder.create_before(op), buffers[source], op, op.result)
    )


def _may_alias_source(reshape: Op, buffers: BufferMap) -> bool:
    views = buffers.analysis.views
    return views[reshape.result].buffer == views[reshape.get_operand("source")].buffer


@_register_rule("tensor.reshape")
def bufferize_dynamic_reshape(op: Op, buffers: BufferMap) -> bool:
    source, builder = op.get_operand("source"), Builder.create_before(op)
    buffer = buffers[source]
    if _get_memref_type(buffer).layout is not None or not _may_alias_source(op, buffers):
        buffer = buffers.clone_tensor(builder, source)
    operands = {"source": buffer, "shape": buffers[op.get_operand("shape")]}
    view = builder.create_value("memref.reshape", operands, get_buffer_type(op.result.shaped_type))
    return _replace_with_view(op, buffers, source, view)


@_register_rule("tensor.expand_shape", "tensor.collapse_shape")
def bufferize_reshape(op: Op, buffers: BufferMap) -> bool:
    source, builder, shape = op.get_operand("source"), Builder.create_before(op), op.result.shaped_type.shape
    buffer, groups = buffers[source], get_reassociation(op)
    type_ = (
        infer_expanded_memref_type(_get_memref_type(buffer), groups, shape)
        if has_trait(op, Trait.EXPAND_SHAPE)
        else infer_collapsed_memref_type(_get_memref_type(buffer), groups)
    )
    if type_ is None or not _may_alias_source(op, buffers):
        buffer, type_ = buffers.clone_tensor(builder, source), get_buffer_type(op.result.shaped_type)
    name = op.name.replace("tensor.", "memref.")
    view = builder.create_value(name, {**op.groups, "source": buffer}, replace(type_, shape=shape), op.attributes)
    return _replace_with_view(op, buffers, source, view)


@_register_rule("tensor.insert", "tensor.insert_slice")
def bufferize_insertion(op: Op, buffers: BufferMap) -> bool:
    dest, builder = op.get_operand("dest"), Builder.create_before(op)
    storage = buffers.analysis.get_decision(op.result).storage
    if storage == "unused":
        buffers.undefined_tensors.add(op.result)
        buffer = buffers[dest]
    elif op.name == "tensor.insert":
        buffer = buffers.get_destination(op, op.result, dest, is_read=True)
        builder.create("memref.store", {**op.groups, "dest": buffer})
    else:
        source, buffer = op.get_operand("source"), buffers[dest]
        view = create_subview(builder, buffer, op, source)
        if storage != "unchanged" or not is_same_view(skip_casts(buffers[source]), view):
            buffer = buffers.get_destination(op, op.result, dest, is_read=True)
            view = view if buffer is buffers[dest] else create_subview(builder, buffer, op, source)
            buffers.copy_in_parallel(builder, [(source, view)])
    buffers.replace_op(op, buffer)
    return True


@_register_rule(*Trait.STRUCTURED.op_names, *Trait.VECTOR_STORE.op_names, "linalg.softmax")
def bufferize_destination_style(op: Op, buffers: BufferMap) -> bool:
    view, group = as_structured_op(op), "outputs" if op.get_values("outputs") else "dest"
    destinations = list(op.get_values(group))
    for position, result in enumerate(op.results):
        is_read = not view.overwrites_output(position) if view else has_trait(op, Trait.VECTOR_STORE)
        destinations[position] = buffers.get_destination(op, result, destinations[position], is_read=is_read)
        buffers.buffers[result] = destinations[position]
    op.remap_operands(buffers.buffers)
    op.set_operands(**{group: destinations})
    buffers.cleanups.append(op.results.clear)
    return True


@_register_rule(MATERIALIZE)
def bufferize_materialization(op: Op, buffers: BufferMap) -> bool:
    source = op.get_operand("source")
    if op.results:
        type_ = replace(_get_memref_type(buffers[source]), shape=op.result.shaped_type.shape)
        return _replace_with_view(
            op, buffers, source, build.create_cast(Builder.create_before(op), buffers[source], type_)
        )
    buffers.create_copy(Builder.create_before(op), buffers[source], op.get_operand("dest"))
    buffers.rewriter.erase(op)
    return True


@_register_rule(TO_TENSOR)
def bufferize_to_tensor(op: Op, buffers: BufferMap) -> bool:
    """Copy the memref, since `resolve_buffer_aliases` has given every `to_tensor` value semantics."""
    buffers.replace_op(op, buffers.clone_buffer(Builder.create_before(op), op.get_operand("source")))
    return True


@_register_rule(TO_BUFFER)
def bufferize_to_buffer(op: Op, buffers: BufferMap) -> bool:
    return replace_with_value(
        op, buffers.clone_tensor(Builder.create_before(op), op.get_operand("source")), buffers.rewriter
    )
