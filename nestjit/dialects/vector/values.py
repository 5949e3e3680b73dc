"""The ops that create vectors and rearrange their elements."""

import math
from collections.abc import Mapping
from typing import Any

from nestjit.dialects.constraints import (
    ANY,
    ANY_FLOAT,
    DENSE_I64_ARRAY_ATTR,
    I64_ARRAY_ATTR,
    INTEGER_OR_INDEX,
    Constraint,
    require,
    require_types,
)
from nestjit.dialects.definition import (
    OperationState,
    ValueGroup,
    define_op,
    mixed_index_list,
    repeated,
    same_type_as,
    variadic,
)
from nestjit.dialects.traits import Trait
from nestjit.dialects.vector.constraints import (
    ANY_VECTOR,
    NON_ZERO_RANK_VECTOR,
    SCALAR_OR_VECTOR,
    check_lane_shape,
    check_same_lane_type,
    create_vector_or_scalar_type,
    vector_of,
)
from nestjit.ir.attributes import as_integers
from nestjit.ir.core import Op, Value
from nestjit.ir.types import ScalarType, Type, VectorType, get_lane_shape, get_lane_type

POISON_INDEX = -1
"""The position or shuffle index that selects poison, which nestjit defines as zero."""
CAST_FORMAT = "$source $attributes : $source:type to $results:type"


def _define_pure_op(
    name: str,
    format: str,
    operands: Mapping[str, Constraint | ValueGroup],
    results: Constraint | ValueGroup = ANY_VECTOR,
    **fields: Any,
) -> None:
    define_op(f"vector.{name}", format, operands, results, pure=True, **fields)


def _get_source_and_result_shapes(op: Op) -> tuple[tuple[int, ...], tuple[int, ...]]:
    check_same_lane_type(op.get_operand("source"), op.result)
    return get_lane_shape(op.get_operand("source").type), get_lane_shape(op.result.type)


def _verify_broadcast(op: Op) -> None:
    source, result = _get_source_and_result_shapes(op)
    is_valid = len(source) <= len(result) and all(
        size in (1, result_size) for size, result_size in zip(reversed(source), reversed(result))
    )
    require(is_valid, "cannot broadcast {} to {}", op.get_operand("source").type, op.result.type)


def _verify_shape_cast(op: Op) -> None:
    source_count, result_count = map(math.prod, _get_source_and_result_shapes(op))
    require(source_count == result_count, "expected a result of {} elements, but got {}", source_count, result_count)


def _verify_transpose(op: Op) -> None:
    (source, _), permutation = _get_source_and_result_shapes(op), as_integers(op.attributes["permutation"])
    is_valid = sorted(permutation) == list(range(len(source)))
    require(is_valid, "expected a permutation of {} dimension(s), but got {}", len(source), permutation)
    check_lane_shape(op.result, (source[dimension] for dimension in permutation), "a result")


def _verify_bitcast(op: Op) -> None:
    def get_bit_shape(type_: Type) -> tuple[int, ...]:
        shape, element = get_lane_shape(type_), get_lane_type(type_)
        assert isinstance(element, ScalarType)
        return len(shape), *shape[:-1], math.prod(shape[-1:]) * element.width

    source, result = op.get_operand("source").type, op.result.type
    require(get_bit_shape(source) == get_bit_shape(result), "expected rows of equal size in {} and {}", source, result)


_define_pure_op("broadcast", CAST_FORMAT, {"source": SCALAR_OR_VECTOR}, verify=_verify_broadcast)
_define_pure_op("shape_cast", CAST_FORMAT, {"source": ANY_VECTOR}, verify=_verify_shape_cast)
_define_pure_op("bitcast", CAST_FORMAT, {"source": ANY_VECTOR}, verify=_verify_bitcast)
_define_pure_op(
    "transpose", "$source, [$permutation:integers] $attributes : $source:type to $results:type", {"source": ANY_VECTOR},
    properties={"permutation": DENSE_I64_ARRAY_ATTR}, verify=_verify_transpose,
)  # fmt: skip
_define_pure_op(
    "step", "$attributes : $results:type", {}, vector_of(INTEGER_OR_INDEX),
    verify=lambda op: require(len(get_lane_shape(op.result.type)) == 1, "expected rank 1, but got {}", op.result.type),
)  # fmt: skip
_define_pure_op(
    "fma", "$operands $attributes : $results:type", {"operands": repeated(3, vector_of(ANY_FLOAT))},
    verify=lambda op: require_types(op.operands, [op.result.type] * 3, "operands"), traits={Trait.ELEMENTWISE},
)  # fmt: skip


def _get_element_types(vector: Value, actual_count: int) -> list[Type]:
    element_count = math.prod(get_lane_shape(vector.type))
    require(element_count == actual_count, "expected {} element(s), but got {}", element_count, actual_count)
    return [get_lane_type(vector.type)] * element_count


def _parse_to_elements(state: OperationState) -> None:
    # Without result names, the text does not bound the number of results.
    type_ = state.types["source"][0]
    state.types["results"] = [get_lane_type(type_)] * (
        state.result_count or min(math.prod(get_lane_shape(type_)), 4096)
    )


_define_pure_op(
    "to_elements", "$source $attributes : $source:type", {"source": ANY_VECTOR}, variadic(),
    on_parse=_parse_to_elements, infer_types=lambda op: _get_element_types(op.get_operand("source"), len(op.results)),
)  # fmt: skip
_define_pure_op(
    "from_elements", "$elements $attributes : $results:type", {"elements": variadic()},
    verify=lambda op: require_types(op.operands, _get_element_types(op.result, len(op.operands)), "elements"),
)  # fmt: skip


def _infer_shuffle_type(op: Op) -> list[Type]:
    lhs, rhs, mask = op.get_operand("lhs"), op.get_operand("rhs"), as_integers(op.attributes["mask"])
    lhs_shape, rhs_shape = get_lane_shape(lhs.type), get_lane_shape(rhs.type)
    check_same_lane_type(lhs, rhs)
    is_valid = len(lhs_shape) == len(rhs_shape) and lhs_shape[1:] == rhs_shape[1:]
    require(is_valid, "expected operands that differ only in dimension 0, but got {} and {}", lhs.type, rhs.type)
    size = math.prod(lhs_shape[:1]) + math.prod(rhs_shape[:1])
    is_valid = bool(mask) and all(POISON_INDEX <= index < size for index in mask)
    require(is_valid, "expected a non-empty mask of indices from -1 to {}, but got {}", size - 1, mask)
    return [VectorType((len(mask), *lhs_shape[1:]), get_lane_type(lhs.type))]


def _get_interleaved_type(type_: Type) -> Type:
    *outer_sizes, lane_count = get_lane_shape(type_) or (1,)
    return VectorType((*outer_sizes, 2 * lane_count), get_lane_type(type_))


def _infer_interleave_type(op: Op) -> list[Type]:
    require_types(op.operands, [op.operands[0].type] * 2, "operands")
    return [_get_interleaved_type(op.operands[0].type)]


def _parse_interleave(state: OperationState) -> None:
    """LLVM 18 omits the result type."""
    state.types.setdefault("results", [_get_interleaved_type(type_) for type_ in state.types["operands"][:1]])


def _infer_deinterleave_types(op: Op) -> list[Type]:
    *outer_sizes, lane_count = get_lane_shape(type_ := op.get_operand("source").type)
    require(lane_count % 2 == 0, "expected an even size in the last dimension, but got {}", type_)
    return [VectorType((*outer_sizes, lane_count // 2), get_lane_type(type_))] * 2


_define_pure_op(
    "shuffle", "$lhs, $rhs [$mask:integers] $attributes : $lhs:type, $rhs:type", {"lhs": ANY_VECTOR, "rhs": ANY_VECTOR},
    properties={"mask": DENSE_I64_ARRAY_ATTR}, infer_types=_infer_shuffle_type,
)  # fmt: skip
_define_pure_op(
    "interleave", "$operands $attributes : $operands:type(? -> $results:type?)", {"operands": repeated(2, ANY_VECTOR)},
    on_parse=_parse_interleave, infer_types=_infer_interleave_type,
)  # fmt: skip
_define_pure_op(
    "deinterleave", "$source $attributes : $source:type -> $results:type", {"source": NON_ZERO_RANK_VECTOR},
    repeated(2, ANY), infer_types=_infer_deinterleave_types, result_names="res1 res2",
    on_parse=lambda state: state.types.update(results=[*state.types["results"]] * 2),
)  # fmt: skip


def _check_position(op: Op, vector: Value, element: Value) -> None:
    """Verify that `element` has the type of the part of `vector` at the position of `op`."""
    shape, position = get_lane_shape(vector.type), op.get_mixed_values("position")
    require(len(position) <= len(shape), "expected at most {} indices, but got {}", len(shape), len(position))
    for dimension, (index, size) in enumerate(zip(position, shape)):
        is_valid = not isinstance(index, int) or POISON_INDEX <= index < size
        require(is_valid, "index {} is out of bounds for dimension {} of size {}", index, dimension, size)
    expected = create_vector_or_scalar_type(shape[len(position) :], get_lane_type(vector.type))
    # LLVM 21 and earlier accept a vector of one element in place of a scalar.
    accepted_types = (expected, VectorType((), expected), VectorType((1,), expected))
    require(element.type in accepted_types, "expected {} at the position, but got {}", expected, element.type)


def _parse_extract(state: OperationState) -> None:
    """LLVM 17 gives only the source type."""
    if "source" not in state.types:
        [type_] = state.types["source"] = state.types["results"]
        shape = get_lane_shape(type_)[len(state.operands["position"]) :]
        state.types["results"] = [create_vector_or_scalar_type(shape, get_lane_type(type_))]


_POSITION = mixed_index_list("static_position")
_define_pure_op(
    "extract", "$source[$position] $attributes : $results:type(? from $source:type?)",
    {"source": ANY_VECTOR, "position": _POSITION}, SCALAR_OR_VECTOR,
    on_parse=_parse_extract, verify=lambda op: _check_position(op, op.get_operand("source"), op.result),
    may_fault=lambda op: bool(op.get_values("position")),
)  # fmt: skip
_define_pure_op(
    "insert", "$value, $dest [$position] $attributes : $value:type into $dest:type",
    {"value": SCALAR_OR_VECTOR, "dest": ANY_VECTOR, "position": _POSITION},
    infer_types=same_type_as("dest"), may_fault=lambda op: bool(op.get_values("position")),
    verify=lambda op: _check_position(op, op.get_operand("dest"), op.get_operand("value")),
)  # fmt: skip


def get_strided_slice(op: Op) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the offset and the size, in every dimension, of an `extract_strided_slice` or `insert_strided_slice`."""
    offsets, rank = as_integers(op.attributes["offsets"]), len(get_lane_shape(op.result.type))
    sizes = get_lane_shape((op.get_values("value") or op.results)[0].type)
    return (*offsets, *[0] * (rank - len(offsets))), (*[1] * (rank - len(sizes)), *sizes)


def _check_strided_slice(op: Op, shape: tuple[int, ...], stride_count: int) -> None:
    strides = as_integers(op.attributes["strides"])
    require(strides == (1,) * stride_count, "expected {} stride(s) of 1, but got {}", stride_count, strides)
    for dimension, (offset, size, extent) in enumerate(zip(*get_strided_slice(op), shape)):
        message = "a slice of size {} at offset {} is out of bounds for dimension {} of size {}"
        require(0 <= offset <= extent - size, message, size, offset, dimension, extent)


def _verify_extract_strided_slice(op: Op) -> None:
    source, _ = _get_source_and_result_shapes(op)
    offsets, sizes = (as_integers(op.attributes[name]) for name in ("offsets", "sizes"))
    message = "expected equally many offsets and sizes, and at most {}, but got {} and {}"
    require(len(offsets) == len(sizes) <= len(source), message, len(source), offsets, sizes)
    check_lane_shape(op.result, (*sizes, *source[len(sizes) :]), "a result")
    _check_strided_slice(op, source, len(sizes))


def _verify_insert_strided_slice(op: Op) -> None:
    value, shape, offsets = op.get_operand("value"), get_lane_shape(op.result.type), op.get_attribute("offsets", tuple)
    check_same_lane_type(value, op.result)
    value_rank = len(get_lane_shape(value.type))
    require(value_rank <= len(shape), "expected a value of rank {} or less, but got {}", len(shape), value.type)
    require(len(offsets) == len(shape), "expected {} offset(s), but got {}", len(shape), len(offsets))
    _check_strided_slice(op, shape, value_rank)


_define_pure_op(
    "extract_strided_slice", CAST_FORMAT, {"source": NON_ZERO_RANK_VECTOR},
    properties=dict.fromkeys(("offsets", "sizes", "strides"), I64_ARRAY_ATTR), verify=_verify_extract_strided_slice,
)  # fmt: skip
_define_pure_op(
    "insert_strided_slice", "$value, $dest $attributes : $value:type into $dest:type",
    {"value": NON_ZERO_RANK_VECTOR, "dest": NON_ZERO_RANK_VECTOR},
    properties=dict.fromkeys(("offsets", "strides"), I64_ARRAY_ATTR),
    infer_types=same_type_as("dest"), verify=_verify_insert_strided_slice,
)  # fmt: skip
