"""Reallocation, allocation scopes, atomic updates, and the ops of ownership-based buffer deallocation."""

from nestjit.dialects.affine import REDUCTION_KINDS
from nestjit.dialects.constraints import (
    ANY_FLOAT,
    ANY_MEMREF,
    I1_TYPE,
    INDEX_TYPE,
    MEMREF_OF_ANY_RANK,
    POWER_OF_TWO_I64_ATTR,
    SIGNLESS_INTEGER,
    TENSOR_OF_ANY_RANK,
    get_types,
    require,
    require_types,
)
from nestjit.dialects.definition import define_op, enum_attr, integer_enum_cases, optional, optional_attr, variadic
from nestjit.dialects.memref_views import check_identity_layouts, check_same_memory_space
from nestjit.dialects.regions import check_region, define_terminator
from nestjit.dialects.shaped import (
    check_access,
    check_compatible_types,
    check_dynamic_sizes,
    check_same_element_type,
    get_container_type,
)
from nestjit.dialects.traits import Trait
from nestjit.ir.attributes import as_integer
from nestjit.ir.core import Op
from nestjit.ir.types import I1, ShapedType

_CAST_TYPES = "$attributes : $source:type to $results:type"


def get_atomic_kind(op: Op) -> str:
    return REDUCTION_KINDS[as_integer(op.attributes["kind"])]


def _verify_realloc(op: Op) -> None:
    source, result = op.get_operand("source").shaped_type, op.result.shaped_type
    require(source.rank == result.rank == 1, "expected memrefs of rank 1, but got {} and {}", source, result)
    check_same_element_type(source, result)
    check_identity_layouts(op)
    check_same_memory_space(op)
    check_dynamic_sizes(op)


def _verify_atomic_update(op: Op) -> None:
    check_access(op)
    kind, type_ = get_atomic_kind(op), op.get_operand("value").type
    require_types(op.results, [type_], "results")
    constraint = ANY_FLOAT if kind.endswith("f") else SIGNLESS_INTEGER
    is_valid = kind == "assign" or constraint.accepts(type_)
    require(is_valid, "expected {} for kind '{}', but got {}", constraint.description, kind, type_)


def _verify_clone(op: Op) -> None:
    source, result = get_container_type(op.get_operand("source")), get_container_type(op.result)
    check_same_element_type(source, result)
    if isinstance(source, ShapedType) and isinstance(result, ShapedType):
        check_compatible_types(source, result)


def _verify_dealloc(op: Op) -> None:
    memref_count, condition_count = len(op.get_values("memrefs")), len(op.get_values("conditions"))
    require(memref_count == condition_count, "expected {} condition(s), but got {}", memref_count, condition_count)


define_op(
    "memref.realloc", f"$source(?($dynamic_sizes)?) {_CAST_TYPES}",
    {"source": ANY_MEMREF, "dynamic_sizes": optional(INDEX_TYPE)}, ANY_MEMREF,
    {"alignment": optional_attr(POWER_OF_TWO_I64_ATTR)},
    verify=_verify_realloc, traits={Trait.DYNAMIC_SIZES},
)  # fmt: skip
define_op(
    "memref.atomic_rmw",
    "$kind:keyword $value, $dest[$indices] $attributes : ($value:type, $dest:type) -> $results:type",
    {"value": SIGNLESS_INTEGER | ANY_FLOAT, "dest": ANY_MEMREF, "indices": variadic(INDEX_TYPE)},
    SIGNLESS_INTEGER | ANY_FLOAT, {"kind": enum_attr(integer_enum_cases(REDUCTION_KINDS))},
    verify=_verify_atomic_update,
)  # fmt: skip
define_op(
    "memref.alloca_scope", " (? -> $results:tuple?) $body:region $attributes", None, variadic(),
    regions=1, terminator="memref.alloca_scope.return", pure=True,
    traits={Trait.IMPLICIT_TERMINATOR, Trait.NON_REPETITIVE_REGIONS},
    verify=lambda op: check_region(op.body, [], get_types(op.results)),
)  # fmt: skip
define_terminator("memref.alloca_scope.return", parents="memref.alloca_scope")
define_op(
    "bufferization.clone", f"$source {_CAST_TYPES}", {"source": MEMREF_OF_ANY_RANK}, MEMREF_OF_ANY_RANK,
    verify=_verify_clone,
)  # fmt: skip
define_op(
    "bufferization.dealloc",
    "(? ($memrefs : $memrefs:types) if ($conditions)?)(? retain ($retained : $retained:types)?) $attributes",
    {"memrefs": variadic(MEMREF_OF_ANY_RANK), "conditions": variadic(I1_TYPE),
     "retained": variadic(MEMREF_OF_ANY_RANK)},
    variadic(I1_TYPE),
    infer_types=lambda op: [I1] * len(op.get_values("retained")), verify=_verify_dealloc,
    traits={Trait.READS_ALLOCATION},
)  # fmt: skip
define_op("bufferization.dealloc_tensor", "$source $attributes : $source:type", {"source": TENSOR_OF_ANY_RANK})
