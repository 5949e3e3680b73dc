"""The ops that move vectors between memory and registers."""

import math
from collections.abc import Mapping
from typing import Any

from nestjit.dialects.constraints import (
    AFFINE_MAP_ATTR,
    ANY,
    ANY_MEMREF,
    ANY_SHAPED,
    ANY_TENSOR,
    BOOL_ATTR,
    INDEX_TYPE,
    INTEGER_OR_INDEX,
    POWER_OF_TWO_I64_ATTR,
    Constraint,
    array_attr_of,
    require,
    require_types,
)
from nestjit.dialects.definition import (
    OperationState,
    ValueGroup,
    define_op,
    mark_not_in_llvm22,
    optional,
    optional_attr,
    variadic,
)
from nestjit.dialects.memref import get_strides_and_offset
from nestjit.dialects.scalar import get_constant_value
from nestjit.dialects.traits import Trait, has_trait
from nestjit.dialects.vector.constraints import ANY_VECTOR, MASK, check_lane_shape, vector_of
from nestjit.ir.affine import AffineMap, Dim
from nestjit.ir.core import Op, Value
from nestjit.ir.types import MemRefType, ShapedType, TensorType, Type, VectorType, get_lane_shape, get_lane_type

_INDICES = variadic(INDEX_TYPE)
_OFFSETS = vector_of(INTEGER_OR_INDEX)
_ALIGNMENT = {"alignment": optional_attr(POWER_OF_TWO_I64_ATTR)}


def get_base(op: Op) -> Value:
    """Return the tensor or memref that the vector load or store `op` accesses."""
    return (op.get_values("source") or op.get_values("dest"))[0]


def get_vector(op: Op) -> Value:
    """Return the vector that `op` loads or stores."""
    return (op.get_values("value") or op.results)[0]


def may_leave_row(op: Op) -> bool:
    """Return whether `op` is a vector load or store that may run past the end of a row, into the following elements.

    On a memref, it is then bounded by the allocation.
    """
    is_access = has_trait(op, Trait.VECTOR_LOAD) or has_trait(op, Trait.VECTOR_STORE)
    return (
        is_access
        and op.name not in TRANSFER_OPS
        and _is_row_major(type_ := get_base(op).shaped_type)
        and type_.rank > 1
    )


def _is_row_major(type_: ShapedType) -> bool:
    if not isinstance(type_, MemRefType) or type_.layout is None:
        return True
    layout, identity_layout = map(get_strides_and_offset, (type_, MemRefType(type_.shape, type_.element)))
    return (
        layout is not None and identity_layout is not None and None not in layout[0] and layout[0] == identity_layout[0]
    )


def _get_access_rank(op: Op) -> int:
    """Return the number of dimensions of the vector of `op`, without those of the base's element type."""
    return len(get_lane_shape(get_vector(op).type)) - len(get_lane_shape(get_base(op).shaped_type.element))


def _check_access(op: Op) -> None:
    base, vector = get_base(op).shaped_type, get_vector(op).type
    index_count = len(op.get_values("indices"))
    if "map" in op.attributes and op.name.startswith("affine."):
        map_ = op.get_attribute("map", AffineMap)
        input_count = map_.dim_count + map_.symbol_count
        require(input_count == index_count, "expected {} map operand(s), but got {}", input_count, index_count)
        index_count = len(map_.results)
    require(index_count == base.rank, "expected {} indices for {}, but got {}", base.rank, base, index_count)
    element_shape = get_lane_shape(base.element)
    is_valid = get_lane_type(base.element) == get_lane_type(vector) and (
        not element_shape or get_lane_shape(vector)[-len(element_shape) :] == element_shape
    )
    require(is_valid, "expected a vector of the elements of {}, but got {}", base, vector)
    if op.get_values("dest"):
        require_types(op.results, [base] if isinstance(base, TensorType) else [], "results")


def _verify_load_or_store(op: Op) -> None:
    _check_access(op)
    base, vector = get_base(op).shaped_type, get_vector(op).type
    require_types(op.get_values("passthru"), [vector] * len(op.get_values("passthru")), "a pass-through value")
    for value in op.get_values("mask") + op.get_values("offsets"):
        check_lane_shape(value, get_lane_shape(vector), "masks and indices")
    if isinstance(base.element, VectorType):
        is_valid = vector == base.element and not op.get_values("mask")
        require(is_valid, "expected an unmasked access of one element of {}, but got {}", base, vector)
    elif not op.get_values("offsets"):
        _check_effective_rank(vector, base.rank)


def _verify_packed_access(op: Op) -> None:
    _verify_load_or_store(op)
    _check_effective_rank(get_vector(op).type, 1)


def _check_effective_rank(vector: Type, max_rank: int) -> None:
    is_valid = math.prod(get_lane_shape(vector)[::-1][max_rank:]) == 1
    require(is_valid, "expected at most {} dimension(s) after leading unit dimensions, but got {}", max_rank, vector)


def _define_load(
    name: str, format: str, operands: Mapping[str, Constraint | ValueGroup], *traits: Trait, **fields: Any
) -> None:
    define_op(
        name, format, {"source": ANY_MEMREF, "indices": _INDICES, **operands}, ANY_VECTOR,
        traits={Trait.VECTOR_LOAD, *traits}, pure=_is_tensor_access, may_fault=True,
        **{"properties": _ALIGNMENT, "verify": _verify_load_or_store, **fields},
    )  # fmt: skip


def _define_store(
    name: str, format: str, operands: Mapping[str, Constraint | ValueGroup], *traits: Trait, **fields: Any
) -> None:
    define_op(
        name, format, operands, traits={Trait.VECTOR_STORE, *traits}, pure=_is_tensor_access, may_fault=True,
        **{"properties": _ALIGNMENT, "verify": _verify_load_or_store, **fields},
    )  # fmt: skip


def _is_tensor_access(op: Op) -> bool:
    return isinstance(get_base(op).type, TensorType)


_STORE_OPERANDS: dict[str, Constraint | ValueGroup] = {"value": ANY_VECTOR, "dest": ANY_MEMREF, "indices": _INDICES}
_LOAD_PROPERTIES = {"nontemporal": optional_attr(BOOL_ATTR), **_ALIGNMENT}
_AFFINE_PROPERTIES = {"map": AFFINE_MAP_ATTR, "alignment": mark_not_in_llvm22(_ALIGNMENT["alignment"])}
_define_load(
    "vector.load", "$source[$indices] $attributes : $source:type, $results:type", {}, properties=_LOAD_PROPERTIES
)
_define_store(
    "vector.store", "$value, $dest[$indices] $attributes : $dest:type, $value:type", _STORE_OPERANDS,
    properties=_LOAD_PROPERTIES,
)  # fmt: skip
_define_load(
    "affine.vector_load", "$source[$map:subscripts] $attributes : $source:type, $results:type", {},
    Trait.AFFINE_MAP_ACCESS, properties=_AFFINE_PROPERTIES,
)  # fmt: skip
_define_store(
    "affine.vector_store", "$value, $dest[$map:subscripts] $attributes : $dest:type, $value:type", _STORE_OPERANDS,
    Trait.AFFINE_MAP_ACCESS, properties=_AFFINE_PROPERTIES,
)  # fmt: skip

for _load, _store, _verify in (
    ("vector.maskedload", "vector.maskedstore", _verify_load_or_store),
    ("vector.expandload", "vector.compressstore", _verify_packed_access),
):
    _define_load(
        _load,
        "$source[$indices], $mask, $passthru $attributes : $source:type, $mask:type, $passthru:type into $results:type",
        {"mask": MASK, "passthru": ANY_VECTOR}, verify=_verify,
    )  # fmt: skip
    _define_store(
        _store, "$dest[$indices], $mask, $value $attributes : $dest:type, $mask:type, $value:type",
        {"dest": ANY_MEMREF, "indices": _INDICES, "mask": MASK, "value": ANY_VECTOR}, verify=_verify,
    )  # fmt: skip
_define_load(
    "vector.gather",
    "$source[$indices] [$offsets], $mask, $passthru $attributes"
    " : $source:type, $offsets:type, $mask:type, $passthru:type into $results:type",
    {"source": ANY_SHAPED, "offsets": _OFFSETS, "mask": MASK, "passthru": ANY_VECTOR},
    Trait.MASKABLE,
)
_define_store(
    "vector.scatter",
    "$dest[$indices] [$offsets], $mask, $value $attributes"
    " : $dest:type, $offsets:type, $mask:type, $value:type(? -> $results:type?)",
    {"dest": ANY_SHAPED, "indices": _INDICES, "offsets": _OFFSETS, "mask": MASK, "value": ANY_VECTOR},
    results=optional(ANY_TENSOR),
)


def _get_minor_identity_map(op: Op) -> AffineMap:
    base_rank, rank = get_base(op).shaped_type.rank, _get_access_rank(op)
    dimensions = range(base_rank - rank, base_rank)
    return AffineMap(base_rank, 0, tuple(Dim(dimension) if dimension >= 0 else 0 for dimension in dimensions))


def get_base_dimensions(op: Op) -> tuple[int | None, ...]:
    """Return the dimension of the base along which each vector dimension of the load or store `op` runs.

    None denotes a broadcast. The dimensions of a vector element type are not included.
    """
    is_explicit = op.name in TRANSFER_OPS and "permutation_map" in op.attributes
    map_ = op.get_attribute("permutation_map", AffineMap) if is_explicit else _get_minor_identity_map(op)
    return tuple(result.position if isinstance(result, Dim) else None for result in map_.results)


def get_in_bounds(op: Op) -> tuple[bool, ...]:
    """Return whether the transfer `op` promises that each vector dimension stays within its base."""
    return op.get_attribute("in_bounds", tuple) if "in_bounds" in op.attributes else (False,) * _get_access_rank(op)


def get_transfer_mask_shape(op: Op) -> tuple[int, ...]:
    """Return the shape of a mask of the transfer `op`. Its dimensions are those of the base, without broadcasts."""
    sizes = zip(get_base_dimensions(op), get_lane_shape(get_vector(op).type))
    return tuple(size for _, size in sorted(pair for pair in sizes if pair[0] is not None)) or (1,)


def overwrites_destination(op: Op) -> bool:
    """Return whether the store `op` writes every element of its destination, or else faults."""
    is_masked = op.get_values("mask") or (op.parent_op is not None and op.parent_op.name == "vector.mask")
    if (
        op.name != "vector.transfer_write"
        or is_masked
        or any(get_constant_value(index) != 0 for index in op.get_values("indices"))
    ):
        return False
    sizes = dict(zip(get_base_dimensions(op), get_lane_shape(get_vector(op).type)))
    return all(size == sizes.get(dimension, 1) for dimension, size in enumerate(get_base(op).shaped_type.shape))


def _get_implied_transfer_properties(op: Op) -> dict[str, Any]:
    return {"permutation_map": _get_minor_identity_map(op), "in_bounds": (False,) * _get_access_rank(op)}


def _drop_implied_transfer_properties(op: Op, attributes: dict[str, Any]) -> None:
    is_map_required = _get_access_rank(op) > get_base(op).shaped_type.rank  # MLIR's parser infers no broadcast.
    for name, value in _get_implied_transfer_properties(op).items():
        if attributes.get(name) == value and not (is_map_required and name == "permutation_map"):
            del attributes[name]


def _finalize_transfer(op: Op) -> None:
    if op.results or op.get_values("value"):
        _drop_implied_transfer_properties(op, op.attributes)


def _verify_transfer(op: Op) -> None:
    _check_access(op)
    base, rank, dimensions = get_base(op).shaped_type, _get_access_rank(op), get_base_dimensions(op)
    map_ = op.attributes.get("permutation_map") or _get_minor_identity_map(op)
    assert isinstance(map_, AffineMap)
    is_valid = (map_.dim_count, map_.symbol_count, len(map_.results)) == (base.rank, 0, rank)
    require(is_valid, "expected a permutation_map from {} to {} dimension(s), but got {}", base.rank, rank, map_)
    broadcast_count = map_.results.count(0)
    is_valid = len({*dimensions} - {None}) + broadcast_count == rank
    require(is_valid, "expected distinct dimensions or 0 in the permutation_map, but got {}", map_)
    is_broadcast = broadcast_count and (base.rank or get_lane_shape(get_vector(op).type) != (1,))
    require(
        not (is_broadcast and op.get_values("dest")), "expected no broadcast in the map of a write, but got {}", map_
    )
    require(len(get_in_bounds(op)) == rank, "expected {} in_bounds entries, but got {}", rank, len(get_in_bounds(op)))
    require_types(op.get_values("padding"), [base.element] * len(op.get_values("padding")), "padding")
    for mask in op.get_values("mask"):
        require(not isinstance(base.element, VectorType), "cannot mask an access of {}", base)
        check_lane_shape(mask, get_transfer_mask_shape(op), "a mask")


def _parse_transfer_write(state: OperationState) -> None:
    state.types["results"] = [type_ for type_ in state.types["dest"] if isinstance(type_, TensorType)]


TRANSFER_OPS = ("vector.transfer_read", "vector.transfer_write")
_TRANSFER_FIELDS: dict[str, Any] = {
    "properties": {
        "permutation_map": optional_attr(AFFINE_MAP_ATTR),
        "in_bounds": optional_attr(array_attr_of(BOOL_ATTR)),
    },
    "get_implied_properties": _get_implied_transfer_properties,
    "finalize": _finalize_transfer,
    "on_print": lambda op, state: _drop_implied_transfer_properties(op, state.attributes),
    "verify": _verify_transfer,
}
_define_load(
    "vector.transfer_read", "$source[$indices], $padding(?, $mask?) $attributes : $source:type, $results:type",
    {"source": ANY_SHAPED, "padding": ANY, "mask": optional(MASK)}, Trait.MASKABLE, **_TRANSFER_FIELDS,
)  # fmt: skip
_define_store(
    "vector.transfer_write", "$value, $dest[$indices](?, $mask?) $attributes : $value:type, $dest:type",
    {**_STORE_OPERANDS, "dest": ANY_SHAPED, "mask": optional(MASK)}, Trait.MASKABLE,
    results=optional(ANY_TENSOR), on_parse=_parse_transfer_write, **_TRANSFER_FIELDS,
)  # fmt: skip


def _verify_type_cast(op: Op) -> None:
    def flatten_type(type_: Type) -> tuple[object, ...]:
        assert isinstance(type_, MemRefType)
        is_contiguous = type_.is_static and get_strides_and_offset(type_) == get_strides_and_offset(
            MemRefType(type_.shape, type_.element)
        )
        require(is_contiguous, "expected a static memref with the identity layout, but got {}", type_)
        return type_.shape + get_lane_shape(type_.element), get_lane_type(type_.element), type_.memory_space

    source, result = op.get_operand("source").type, op.result.type
    message = "expected equal concatenated shapes, scalar types and memory spaces, but got {} and {}"
    require(flatten_type(source) == flatten_type(result), message, source, result)


define_op(
    "vector.type_cast", "$source $attributes : $source:type to $results:type", {"source": ANY_MEMREF}, ANY_MEMREF,
    verify=_verify_type_cast, pure=True, traits={Trait.VIEW_LIKE},
)  # fmt: skip
