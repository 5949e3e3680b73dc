"""The bufferization dialect: conversions between tensors and memrefs."""

from collections.abc import Callable

from nestjit.dialects.constraints import ANY, ANY_MEMREF, ANY_SHAPED, ANY_TENSOR, INDEX_TYPE, require, require_types
from nestjit.dialects.definition import OPTIONAL_UNIT_ATTR, OperationState, define_op, optional, optional_attr, variadic
from nestjit.dialects.shaped import check_compatible_types, check_dynamic_sizes, has_dynamic_size
from nestjit.dialects.traits import Trait
from nestjit.ir.core import Op
from nestjit.ir.types import TensorType, Type, get_element_type, get_shape

_ACCESS_PROPERTIES = {"restrict": OPTIONAL_UNIT_ATTR, "writable": OPTIONAL_UNIT_ATTR}
_ACCESS_FORMAT = "(? restrict$restrict:unit?)(? writable$writable:unit?)"
_TYPES_FORMAT = "$attributes : $source:type(? to $results:type?)"


def _verify_alloc_tensor(op: Op) -> None:
    if op.get_mixed_values("copy"):
        require(
            not op.get_mixed_values("dynamic_sizes"),
            "expected no dynamic sizes with 'copy', but got {}",
            len(op.get_mixed_values("dynamic_sizes")),
        )
        require_types(op.get_values("copy"), [op.result.type], "'copy' operands")
    else:
        check_dynamic_sizes(op)


def _verify_conversion(op: Op) -> None:
    source, result = op.get_operand("source").shaped_type, op.result.shaped_type
    require(
        (source.shape, source.element) == (result.shape, result.element),
        "expected equal shapes and element types, but got {} and {}",
        source,
        result,
    )


def _create_type_parser(returns_tensor: bool) -> Callable[[OperationState], None]:
    """Return an `on_parse` hook for the syntax of LLVM 19 and earlier, which has only the memref type."""

    def parse_types(state: OperationState) -> None:
        if "results" not in state.types:
            [memref] = state.types["source"]
            tensor = TensorType(get_shape(memref), get_element_type(memref))
            source, result = (memref, tensor) if returns_tensor else (tensor, memref)
            state.types.update(source=[source], results=[result])

    return parse_types


def _infer_destination_type(op: Op) -> list[Type]:
    return [value.type for value in op.get_values("dest") if isinstance(value.type, TensorType)]


define_op(
    "bufferization.alloc_tensor",
    "($dynamic_sizes)(? copy($copy)?)(? size_hint=$size_hint?) $attributes : $results:type",
    {"dynamic_sizes": variadic(INDEX_TYPE), "copy": optional(ANY_TENSOR), "size_hint": optional(INDEX_TYPE)},
    ANY_TENSOR,
    {"memory_space": optional_attr(ANY)},
    verify=_verify_alloc_tensor,
    traits={Trait.DYNAMIC_SIZES},
    pure=True,
    may_fault=has_dynamic_size,
)
define_op(
    "bufferization.to_tensor",
    f"$source{_ACCESS_FORMAT} {_TYPES_FORMAT}",
    {"source": ANY_MEMREF},
    ANY_TENSOR,
    _ACCESS_PROPERTIES,
    on_parse=_create_type_parser(returns_tensor=True),
    verify=_verify_conversion,
)
define_op(
    "bufferization.to_buffer",
    f"$source(? read_only$read_only:unit?) {_TYPES_FORMAT}",
    {"source": ANY_TENSOR},
    ANY_MEMREF,
    {"read_only": OPTIONAL_UNIT_ATTR},
    on_parse=_create_type_parser(returns_tensor=False),
    verify=_verify_conversion,
)
define_op(
    "bufferization.materialize_in_destination",
    f"$source in{_ACCESS_FORMAT} $dest $attributes : $operands:signature",
    {"source": ANY_TENSOR, "dest": ANY_SHAPED},
    optional(ANY_TENSOR),
    _ACCESS_PROPERTIES,
    infer_types=_infer_destination_type,
    traits={Trait.DESTINATION_STYLE},
    verify=lambda op: check_compatible_types(op.get_operand("source").shaped_type, op.get_operand("dest").shaped_type),
    pure=lambda op: bool(op.results),
    may_fault=has_dynamic_size,
)
