"""The memref ops that expose or replace the descriptor of a memref: its allocation, offset, sizes and strides."""

from dataclasses import replace

from nestjit.dialects.constraints import (
    ANY,
    ANY_MEMREF,
    INDEX_TYPE,
    INTEGER_OR_INDEX,
    MEMREF_OF_ANY_RANK,
    require,
    require_types,
)
from nestjit.dialects.definition import define_op, variadic
from nestjit.dialects.memref import require_strided_layout
from nestjit.dialects.shaped import check_dynamic_sizes, check_same_element_type, get_container_type
from nestjit.dialects.slices import SLICE_OPERANDS, get_static_sizes
from nestjit.dialects.traits import Trait
from nestjit.ir.core import Op, Value
from nestjit.ir.types import I8, INDEX, MemRefType, ShapedType, Type, UnrankedMemRefType

_CAST_TYPES = "$attributes : $source:type to $results:type"
_QUERY_FORMAT = "$source : $source:type -> $results:types $attributes"


def _get_memory_space(value: Value) -> object:
    assert isinstance(value.type, MemRefType | UnrankedMemRefType)
    return value.type.memory_space


def check_same_memory_space(op: Op) -> None:
    source, result = op.get_operand("source"), op.results[0]
    require(
        _get_memory_space(source) == _get_memory_space(result),
        "expected equal memory spaces, but got {} and {}",
        source.type,
        result.type,
    )


def check_identity_layouts(op: Op) -> None:
    for type_ in op.get_operand("source").type, op.result.type:
        require(not isinstance(type_, MemRefType) or type_.layout is None, "expected no layout, but got {}", type_)


def check_reshape_operands(op: Op) -> None:
    """Verify a reshape whose `shape` operand holds the sizes of the result, where either side may be unranked."""
    shape, result = op.get_operand("shape").type, get_container_type(op.result)
    check_same_element_type(get_container_type(op.get_operand("source")), result)
    is_valid = isinstance(shape, ShapedType) and shape.rank == 1 and INTEGER_OR_INDEX.accepts(shape.element)
    require(is_valid, "expected a shape operand of rank 1 with integer elements, but got {}", shape)
    if isinstance(shape, ShapedType) and isinstance(result, ShapedType):
        require(shape.shape == (result.rank,), "expected a shape operand of {} sizes, but got {}", result.rank, shape)


def _verify_reshape(op: Op) -> None:
    check_reshape_operands(op)
    check_identity_layouts(op)


def _verify_reinterpret_cast(op: Op) -> None:
    result = op.result.shaped_type
    check_same_element_type(get_container_type(op.get_operand("source")), result)
    check_same_memory_space(op)
    strides, offset = require_strided_layout(op.result)
    for name, declared in zip(SLICE_OPERANDS, ((offset,), result.shape, strides)):
        actual = get_static_sizes(op.get_mixed_values(name))
        require(len(actual) == len(declared), "expected {} {}, but got {}", len(declared), name, len(actual))
        is_valid = all(expected in (None, value) for expected, value in zip(declared, actual))
        require(is_valid, "expected the {} {} of {}, but got {}", name, declared, result, actual)
        is_negative = name != "strides" and any((value or 0) < 0 for value in actual)
        require(not is_negative, "expected non-negative {}, but got {}", name, actual)


def get_metadata_types(source: MemRefType) -> list[Type]:
    """Return the result types of `memref.extract_strided_metadata`: the base buffer, offset, sizes and strides."""
    return [replace(source, shape=(), layout=None), *[INDEX] * (1 + 2 * source.rank)]


def _verify_metadata(op: Op) -> None:
    source = op.get_operand("source")
    require_strided_layout(source)
    assert isinstance(source.type, MemRefType)
    require_types(op.results, get_metadata_types(source.type), "results")


def _get_metadata_names(op: Op) -> str:
    rank = len(op.results) // 2 - 1
    return "base_buffer offset" + f" sizes:{rank} strides:{rank}" * (rank > 0)


def _verify_view(op: Op) -> None:
    source = op.get_operand("source").shaped_type
    require(source.rank == 1 and source.element == I8, "expected a source of rank 1 of i8, but got {}", source)
    check_identity_layouts(op)
    check_same_memory_space(op)
    check_dynamic_sizes(op)


def _verify_memory_space_cast(op: Op) -> None:
    source, result = op.get_operand("source").type, op.result.type
    assert isinstance(source, MemRefType | UnrankedMemRefType)
    require(
        replace(source, memory_space=_get_memory_space(op.result)) == result,
        "expected types that differ only in their memory space, but got {} and {}",
        source,
        result,
    )


define_op(
    "memref.reinterpret_cast", f"$source to offset: [$offsets], sizes: [$sizes], strides: [$strides] {_CAST_TYPES}",
    {"source": MEMREF_OF_ANY_RANK, **SLICE_OPERANDS}, ANY_MEMREF,
    verify=_verify_reinterpret_cast, result_names="reinterpret_cast", pure=True, may_fault=True,
    traits={Trait.READS_ALLOCATION, Trait.REINTERPRETING_VIEW},
)  # fmt: skip
define_op(
    "memref.extract_strided_metadata", _QUERY_FORMAT, {"source": ANY_MEMREF}, variadic(ANY, 2),
    verify=_verify_metadata, result_names=_get_metadata_names, pure=True,
    traits={Trait.READS_ALLOCATION, Trait.REINTERPRETING_VIEW},
)  # fmt: skip
define_op(
    "memref.extract_aligned_pointer_as_index", _QUERY_FORMAT, {"source": MEMREF_OF_ANY_RANK}, INDEX_TYPE,
    result_names="intptr", pure=True, traits={Trait.READS_ALLOCATION},
)  # fmt: skip
define_op(
    "memref.view", f"$source[$byte_shift][$dynamic_sizes] {_CAST_TYPES}",
    {"source": ANY_MEMREF, "byte_shift": INDEX_TYPE, "dynamic_sizes": variadic(INDEX_TYPE)}, ANY_MEMREF,
    verify=_verify_view, result_names="view", pure=True, may_fault=True,
    traits={Trait.DYNAMIC_SIZES, Trait.REINTERPRETING_VIEW},
)  # fmt: skip
# It reads `shape`, so it is not pure.
define_op(
    "memref.reshape", "$source($shape) $attributes : $operands:signature",
    {"source": MEMREF_OF_ANY_RANK, "shape": ANY_MEMREF}, MEMREF_OF_ANY_RANK,
    verify=_verify_reshape, result_names="reshape", may_fault=True, traits={Trait.REINTERPRETING_VIEW},
)  # fmt: skip
define_op(
    "memref.memory_space_cast", f"$source {_CAST_TYPES}", {"source": MEMREF_OF_ANY_RANK}, MEMREF_OF_ANY_RANK,
    verify=_verify_memory_space_cast, result_names="memspacecast", pure=True, traits={Trait.REINTERPRETING_VIEW},
)  # fmt: skip
