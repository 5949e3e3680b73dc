"""Removing vector types from the elements of tensors and memrefs, and from the signatures that Python sees."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nestjit.dialects import Trait, has_trait, is_registered, is_terminator
from nestjit.dialects.memref import get_strides_and_offset
from nestjit.dialects.vector.memory import TRANSFER_OPS, get_base, get_base_dimensions, get_in_bounds
from nestjit.ir.affine import AffineMap, Dim
from nestjit.ir.attributes import SymbolRef
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Operands, Value
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.types import (
    I1,
    INDEX,
    FunctionType,
    MemRefType,
    ShapedType,
    StridedLayout,
    TensorType,
    Type,
    VectorType,
    get_element_type,
    get_lane_shape,
)
from nestjit.transforms import build
from nestjit.transforms.rewriter import Rewriter

_RANK_AGNOSTIC_TRAITS = (
    Trait.DYNAMIC_SIZES, Trait.CAST_LIKE, Trait.SHAPED_DIM, Trait.REGION_BRANCH, Trait.FUNCTION_LIKE, Trait.CALL_LIKE,
)  # fmt: skip
_RANK_AGNOSTIC_OPS = (
    "arith.select", "bufferization.to_buffer", "bufferization.to_tensor", "memref.assume_alignment", "memref.copy",
    "memref.dealloc", "memref.get_global", "memref.global", "ub.poison",
)  # fmt: skip


def _has_vector_elements(type_: object) -> bool:
    return isinstance(type_, ShapedType) and isinstance(type_.element, VectorType)


def _iter_defined_values(op: Op) -> Iterator[Value]:
    yield from op.results
    yield from (argument for region in op.regions for argument in region.entry.arguments)


def _get_signature_types(op: Op) -> Sequence[Type]:
    type_ = op.attributes.get("function_type") if has_trait(op, Trait.FUNCTION_LIKE) else None
    if isinstance(type_, FunctionType):
        return type_.inputs + type_.results
    return () if is_registered(op.name) else [value.type for value in (*op.operands, *op.results)]


def has_illegal_vector_type(op: Op) -> bool:
    """Return whether `remove_vector_elements` or `pass_vectors_as_tensors` may change `op`."""
    return any(_has_vector_elements(value.type) for value in _iter_defined_values(op)) or any(
        isinstance(get_element_type(type_), VectorType) for type_ in _get_signature_types(op)
    )


# Signatures


def _read_vector(builder: Builder, source: Value, indices: Sequence[Value], type_: VectorType) -> Value:
    zeros = [build.create_constant(builder, 0, INDEX)] * type_.rank
    padding = builder.create_value("ub.poison", {}, type_.element)
    operands: Operands = {"source": source, "indices": [*indices, *zeros], "padding": padding}
    return builder.create_value("vector.transfer_read", operands, type_, {"in_bounds": (True,) * type_.rank})


def _write_vector(builder: Builder, vector: Value, dest: Value, indices: Sequence[Value]) -> Op:
    rank = len(get_lane_shape(vector.type))
    operands: Operands = {
        "value": vector,
        "dest": dest,
        "indices": [*indices, *[build.create_constant(builder, 0, INDEX)] * rank],
    }
    result_types = [dest.type] if isinstance(dest.type, TensorType) else []
    return builder.create("vector.transfer_write", operands, result_types, {"in_bounds": (True,) * rank})


def _as_tensor_type(type_: Type) -> Type:
    return TensorType(type_.shape, type_.element) if isinstance(type_, VectorType) else type_


def _receive_as_tensors(builder: Builder, values: Sequence[Value]) -> None:
    for value in values:
        if isinstance(type_ := value.type, VectorType):
            value.type, users = _as_tensor_type(type_), value.users
            value.replace_uses(_read_vector(builder, value, [], type_), users.__contains__)


def _send_as_tensors(op: Op) -> None:
    builder = Builder.create_before(op)
    for value in dict.fromkeys(op.operands):
        if isinstance(value.type, VectorType):
            empty = builder.create_value("tensor.empty", {}, _as_tensor_type(value.type))
            op.remap_operands({value: _write_vector(builder, value, empty, []).result})


def pass_vectors_as_tensors(module: Op, functions: Sequence[Op]) -> None:
    """Replace each vector with a tensor in the signatures of `functions`, of declarations and of unregistered ops."""
    declarations = [op for op in module.body if op.name == "func.func" and op.regions[0].entry.is_empty]
    callees = set()
    for function in dict.fromkeys([*functions, *declarations]):
        type_ = function.get_attribute("function_type", FunctionType)
        inputs, results = (tuple(map(_as_tensor_type, types)) for types in (type_.inputs, type_.results))
        function.attributes["function_type"] = FunctionType(inputs, results)
        callees.add(SymbolRef(function.get_attribute("sym_name", str)))
        if not (body := function.body).is_empty:
            _send_as_tensors(body.terminator)
            _receive_as_tensors(Builder(body, body.first, function.location), body.arguments)
    for op in list(module.walk_all_blocks()):
        is_call = op.name == "func.call" and op.attributes["callee"] in callees
        if is_call or not (is_registered(op.name) or op.regions or op.next is None):
            _send_as_tensors(op)
            _receive_as_tensors(Builder.create_after(op), op.results)


# Elements


def _flatten_type(type_: Type) -> Type:
    """Return a tensor or memref of vectors as one of scalars, with the vector's dimensions last."""
    if isinstance(type_, FunctionType):
        return FunctionType(tuple(map(_flatten_type, type_.inputs)), tuple(map(_flatten_type, type_.results)))
    if not isinstance(type_, ShapedType) or not isinstance(vector := type_.element, VectorType):
        return type_
    flattened = replace(type_, shape=type_.shape + vector.shape, element=vector.element)
    if not isinstance(flattened, MemRefType) or not isinstance(type_, MemRefType) or type_.layout is None:
        return flattened
    if (layout := get_strides_and_offset(type_)) is None:
        raise UnsupportedError(f"expected a strided layout for a memref of vectors, got {type_}")
    sizes = vector.static_shape
    offset, *strides = (number and number * math.prod(sizes) for number in (layout[1], *layout[0]))
    lane_strides = (math.prod(sizes[dimension + 1 :]) for dimension in range(len(sizes)))
    return replace(flattened, layout=StridedLayout((*strides, *lane_strides), offset))


def remove_vector_elements(module: Op) -> None:
    """Turn each tensor or memref of vectors into one of scalars."""
    ops = list(module.walk_all_blocks())
    old_types = {
        value: value.type for op in ops for value in _iter_defined_values(op) if _has_vector_elements(value.type)
    }
    transfer_maps = {
        op: (get_base_dimensions(op), get_in_bounds(op))
        for op in ops
        if op.name in TRANSFER_OPS and get_base(op) in old_types
    }
    for value in old_types:
        value.type = _flatten_type(value.type)
    for op in ops:
        for name in ("function_type", "type") if has_trait(op, Trait.SYMBOL) else ():
            if isinstance(type_ := op.attributes.get(name), Type):
                op.attributes[name] = _flatten_type(type_)
        if old_type := next((old_types[value] for value in (*op.operands, *op.results) if value in old_types), None):
            vector_type = get_element_type(old_type)
            assert isinstance(vector_type, VectorType)
            if op in transfer_maps:
                _extend_transfer(op, vector_type, *transfer_maps[op])
            else:
                _extend_op(op, vector_type)


def _extend_op(op: Op, element: VectorType) -> None:
    """Update `op` for the dimensions that its tensor or memref has gained from `element`."""
    builder, indices = Builder.create_before(op), op.get_values("indices")
    if has_trait(op, Trait.AFFINE_MAP_ACCESS):
        map_ = op.get_attribute("map", AffineMap)
        op.name = "affine.vector_load" if op.results else "affine.vector_store"
        op.attributes["map"] = replace(map_, results=(*map_.results, *[0] * element.rank))
    elif op.name in ("memref.load", "tensor.extract", "vector.load"):
        Rewriter().replace(op, [_read_vector(builder, op.get_operand("source"), indices, element)])
    elif op.name in ("memref.store", "tensor.insert", "vector.store"):
        Rewriter().replace(op, _write_vector(builder, op.get_operand("value"), op.get_operand("dest"), indices))
    elif has_trait(op, Trait.EXTRACT_SLICE) or has_trait(op, Trait.INSERT_SLICE):
        suffixes = {"offsets": [0] * element.rank, "sizes": element.static_shape, "strides": [1] * element.rank}
        op.set_operands(**{name: [*op.get_mixed_values(name), *suffix] for name, suffix in suffixes.items()})
    elif op.name in ("memref.rank", "tensor.rank"):
        rank = op.get_operand("source").shaped_type.rank - element.rank
        Rewriter().replace(op, [build.create_constant(builder, rank, INDEX)])
    elif op.name == "vector.type_cast":
        op.name = "memref.cast"
    elif op.name in ("tensor.splat", "tensor.generate") or not (
        op.name in _RANK_AGNOSTIC_OPS
        or is_terminator(op)
        or not is_registered(op.name)
        or any(has_trait(op, trait) for trait in _RANK_AGNOSTIC_TRAITS)
    ):
        raise UnsupportedError(f"unsupported: '{op.name}' on elements of type {element}", op.location)


def _extend_transfer(op: Op, element: VectorType, dimensions: Sequence[int | None], in_bounds: Sequence[bool]) -> None:
    if op.parent_op is not None and op.parent_op.name == "vector.mask":
        raise UnsupportedError(f"unsupported: a masked '{op.name}' on elements of type {element}", op.location)
    builder, base = Builder.create_before(op), get_base(op)
    rank = base.shaped_type.rank
    results = (
        0 if dimension is None else Dim(dimension) for dimension in (*dimensions, *range(rank - element.rank, rank))
    )
    op.attributes.update(
        permutation_map=AffineMap(rank, 0, tuple(results)), in_bounds=(*in_bounds, *[True] * element.rank)
    )
    op.set_operands(indices=[*op.get_values("indices"), *[build.create_constant(builder, 0, INDEX)] * element.rank])
    for padding in op.get_values("padding"):
        op.set_operands(padding=builder.create_value("ub.poison", {}, element.element))
        if not all(in_bounds):
            _select_padding(op, padding)


def _select_padding(read: Op, padding: Value) -> None:
    """Replace the elements that `read` takes from outside its base with those of the vector `padding`."""
    builder, base, users, type_ = Builder.create_after(read), get_base(read), read.result.users, read.result.type
    assert isinstance(type_, VectorType)
    dynamic_sizes = [
        builder.create_value(
            "tensor.dim" if isinstance(base.type, TensorType) else "memref.dim",
            {"source": base, "index": build.create_constant(builder, dimension, INDEX)},
            INDEX,
        )
        for dimension, size in enumerate(base.shaped_type.shape)
        if size is None
    ]
    true, false = (build.create_constant(builder, number, I1) for number in (1, 0))
    splat_type = TensorType(base.shaped_type.shape, I1)
    all_true = builder.create_value("tensor.splat", {"value": true, "dynamic_sizes": dynamic_sizes}, splat_type)
    operands: Operands = {"source": all_true, "indices": read.get_values("indices"), "padding": false}
    is_in_bounds = builder.create_value("vector.transfer_read", operands, replace(type_, element=I1), read.attributes)
    paddings = builder.create_value("vector.broadcast", {"source": padding}, type_)
    result = builder.create_value("arith.select", {"operands": [is_in_bounds, read.result, paddings]}, type_)
    read.result.replace_uses(result, users.__contains__)
