"""The ops that combine the elements of vectors: reductions, scans and contractions."""

from dataclasses import replace

from nestjit.dialects.arith import FASTMATH
from nestjit.dialects.constraints import (
    AFFINE_MAP_ATTR,
    ANY,
    BOOL_ATTR,
    DENSE_I64_ARRAY_ATTR,
    NON_NEGATIVE_I64_ATTR,
    array_attr_of,
    require,
    require_types,
)
from nestjit.dialects.definition import (
    OperationState,
    define_op,
    dialect_enum_cases,
    enum_attr,
    mark_not_in_llvm22,
    optional,
    repeated,
    same_type_as,
)
from nestjit.dialects.traits import Trait
from nestjit.dialects.vector.constraints import (
    ANY_VECTOR,
    NON_ZERO_RANK_VECTOR,
    SCALAR_OR_VECTOR,
    check_lane_shape,
    check_same_lane_type,
    create_vector_or_scalar_type,
)
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import Attribute, DialectAttr, Dictionary, as_integer, as_integers
from nestjit.ir.core import Op, Value
from nestjit.ir.types import FloatType, Type, VectorType, get_lane_shape, get_lane_type

_FLOAT_COMBINERS = {"add": "addf", "mul": "mulf"} | {
    kind: kind for kind in ("minnumf", "maxnumf", "minimumf", "maximumf")
}
_INTEGER_COMBINERS = {kind: f"{kind}i" for kind in ("add", "mul", "and", "or", "xor")} | {
    kind: kind for kind in ("minui", "minsi", "maxui", "maxsi")
}
KINDS = dialect_enum_cases("vector.kind", _FLOAT_COMBINERS | _INTEGER_COMBINERS)
"""The `kind` attribute for each keyword."""
ITERATOR_TYPES = dialect_enum_cases("vector.iterator_type", ("parallel", "reduction"))
_RENAMED_KINDS = {DialectAttr("vector.kind", f"{name}f"): KINDS[f"{name}numf"] for name in ("min", "max")}
"""The current attribute for each kind of LLVM 17."""
_KIND = enum_attr(KINDS | {str(kind.body): kind for kind in _RENAMED_KINDS})
_OPTIONAL_KIND = replace(_KIND, is_required=False, default=KINDS["add"])
_LLVM24_FASTMATH = {"fastmath": mark_not_in_llvm22(FASTMATH["fastmath"])}


def _get_kind(op: Op) -> str:
    return str(op.get_attribute("kind", DialectAttr).body) if "kind" in op.attributes else "add"


def _get_combiners(element: Type) -> dict[str, str]:
    return _FLOAT_COMBINERS if isinstance(element, FloatType) else _INTEGER_COMBINERS


def get_combiner(op: Op) -> str:
    """Return the name of the arith op, without its dialect, with which `op` combines elements."""
    return _get_combiners(get_lane_type(op.results[0].type))[_get_kind(op)]


def get_kind_attribute(combiner: str) -> Attribute | None:
    """Return the `kind` attribute for the arith op `combiner`, whose dialect prefix is optional, or None."""
    pairs = (*_FLOAT_COMBINERS.items(), *_INTEGER_COMBINERS.items())
    return next((KINDS[kind] for kind, name in pairs if name == combiner.removeprefix("arith.")), None)


def _upgrade_kind(op: Op) -> None:
    if (kind := op.attributes.get("kind")) in _RENAMED_KINDS and isinstance(kind, DialectAttr):
        op.attributes["kind"] = _RENAMED_KINDS[kind]


def _check_kind(op: Op) -> None:
    kind, element = _get_kind(op), get_lane_type(op.results[0].type)
    require(kind in _get_combiners(element), "cannot combine elements of type {} with the kind '{}'", element, kind)


def _infer_reduction_type(op: Op) -> list[Type]:
    source = op.get_operand("source").type
    require(len(get_lane_shape(source)) <= 1, "expected a vector of rank 0 or 1, but got {}", source)
    require_types(op.get_values("acc"), [get_lane_type(source)] * len(op.get_values("acc")), "an accumulator")
    return [get_lane_type(source)]


def _infer_multi_reduction_type(op: Op) -> list[Type]:
    source, dimensions = op.get_operand("source").type, as_integers(op.attributes["reduction_dims"])
    shape = get_lane_shape(source)
    is_valid = all(0 <= dimension < len(shape) for dimension in dimensions) and len({*dimensions}) == len(dimensions)
    require(is_valid, "expected distinct dimensions of {}, but got {}", source, dimensions)
    result_shape = (size for dimension, size in enumerate(shape) if dimension not in dimensions)
    result_type = create_vector_or_scalar_type(result_shape, get_lane_type(source))
    require_types(op.get_values("acc"), [result_type], "an accumulator")
    return [result_type]


def _infer_scan_types(op: Op) -> list[Type]:
    source, initial_value = op.get_operand("source"), op.get_operand("acc")
    shape, dimension = get_lane_shape(source.type), as_integer(op.attributes["reduction_dim"])
    require(dimension < len(shape), "expected a reduction_dim below {}, but got {}", len(shape), dimension)
    check_same_lane_type(source, initial_value)
    check_lane_shape(initial_value, shape[:dimension] + shape[dimension + 1 :], "an initial value")
    return [source.type, initial_value.type]


define_op(
    "vector.reduction",
    "$kind:kind, $source(?, $acc?)(? fastmath$fastmath:flags?) $attributes : $source:type into $results:type",
    {"source": ANY_VECTOR, "acc": optional(ANY)}, ANY, {"kind": _KIND, **FASTMATH},
    infer_types=_infer_reduction_type, verify=_check_kind, finalize=_upgrade_kind, pure=True,
    traits={Trait.MASKABLE},
)  # fmt: skip
define_op(
    "vector.multi_reduction",
    "$kind:kind, $source, $acc(? fastmath$fastmath:flags?) $attributes [$reduction_dims:integers]"
    " : $source:type to $results:type",
    {"source": NON_ZERO_RANK_VECTOR, "acc": SCALAR_OR_VECTOR}, ANY,
    {"kind": _KIND, "reduction_dims": DENSE_I64_ARRAY_ATTR, **_LLVM24_FASTMATH},
    infer_types=_infer_multi_reduction_type, verify=_check_kind, finalize=_upgrade_kind, pure=True,
    traits={Trait.MASKABLE},
)  # fmt: skip
define_op(
    "vector.scan", "$kind:kind, $source, $acc $attributes : $source:type, $acc:type",
    {"source": NON_ZERO_RANK_VECTOR, "acc": ANY_VECTOR}, repeated(2, ANY),
    {"kind": _KIND, "reduction_dim": NON_NEGATIVE_I64_ATTR, "inclusive": BOOL_ATTR},
    infer_types=_infer_scan_types, verify=_check_kind, finalize=_upgrade_kind, pure=True,
    result_names="dest accumulated_value",
)  # fmt: skip


def _infer_outer_product_type(op: Op) -> list[Type]:
    lhs, rhs = op.get_operand("lhs"), op.get_operand("rhs")
    check_same_lane_type(lhs, rhs)
    is_valid = len(get_lane_shape(lhs.type)) == 1 and len(get_lane_shape(rhs.type)) == isinstance(rhs.type, VectorType)
    require(is_valid, "expected a vector of rank 1, and another or a scalar, but got {} and {}", lhs.type, rhs.type)
    result_type = VectorType(get_lane_shape(lhs.type) + get_lane_shape(rhs.type), get_lane_type(lhs.type))
    require_types(op.get_values("acc"), [result_type] * len(op.get_values("acc")), "an accumulator")
    return [result_type]


def _print_outer_product(op: Op, state: OperationState) -> None:
    if op.get_values("acc"):
        state.attributes.setdefault("kind", KINDS["add"])


define_op(
    "vector.outerproduct", "$lhs, $rhs(?, $acc?) $attributes : $lhs:type, $rhs:type",
    {"lhs": ANY_VECTOR, "rhs": SCALAR_OR_VECTOR, "acc": optional(ANY_VECTOR)}, ANY, {"kind": _OPTIONAL_KIND},
    infer_types=_infer_outer_product_type, verify=_check_kind, finalize=_upgrade_kind, pure=True,
    on_print=_print_outer_product, traits={Trait.MASKABLE},
)  # fmt: skip


def get_operand_loops(op: Op) -> tuple[list[tuple[int, ...]], tuple[int, ...]]:
    """Return the loop of each dimension of each input of `op`, and of each dimension of its result.

    `op` is a reduction, a multi_reduction, an outerproduct or a contract. The loops that the result lacks are reduced.
    """
    if op.name == "vector.contract":
        *input_loops, result_loops = (map_.positions for map_ in op.get_attribute("indexing_maps", tuple))
        return input_loops, result_loops
    if op.name == "vector.outerproduct":
        loops = tuple(range(len(get_lane_shape(op.result.type))))
        return [loops[:1], loops[1:]], loops
    loops = tuple(range(len(get_lane_shape(op.get_operand("source").type))))
    reduced_loops = as_integers(op.attributes["reduction_dims"]) if op.name == "vector.multi_reduction" else loops
    return [loops], tuple(loop for loop in loops if loop not in reduced_loops)


def forwards_source(op: Op) -> bool:
    """Return whether `op` is a multi_reduction of no dimension. As in LLVM, it ignores its accumulator and its mask."""
    return op.name == "vector.multi_reduction" and not as_integers(op.attributes["reduction_dims"])


def get_inputs(op: Op) -> tuple[Value, ...]:
    """Return the operands of `op` that `get_operand_loops` describes."""
    return op.get_values("source") + op.get_values("lhs") + op.get_values("rhs")


def get_loop_sizes(op: Op) -> tuple[int, ...]:
    """Return the shape of the iteration space that `get_operand_loops` refers to, which a mask of `op` has."""
    sizes = {
        loop: size
        for value, loops in zip(get_inputs(op), get_operand_loops(op)[0])
        for loop, size in zip(loops, get_lane_shape(value.type))
    }
    return tuple(sizes[loop] for loop in range(len(sizes)))


def _verify_contract(op: Op) -> None:
    maps: tuple[AffineMap, ...] = op.get_attribute("indexing_maps", tuple)
    iterator_types = op.get_attribute("iterator_types", tuple)
    require(len(maps) == 3, "expected 3 indexing maps, but got {}", len(maps))
    operands = (*get_inputs(op), op.get_operand("acc"))
    for map_, operand in zip(maps, operands):
        rank = len(get_lane_shape(operand.type))
        is_valid = (map_.dim_count, map_.symbol_count, len(map_.results)) == (len(iterator_types), 0, rank)
        message = "expected a projected permutation of {} loop(s) with {} result(s) for {}, but got {}"
        require(is_valid and map_.positions is not None, message, len(iterator_types), rank, operand.type, map_)
    unused_loops = sorted(set(range(len(iterator_types))) - maps[0].used_dims - maps[1].used_dims)
    require(not unused_loops, "expected lhs or rhs to use every loop, but neither uses {}", unused_loops)
    require(len(maps[2].results) < len(iterator_types), "expected at least 1 reduction loop, but got 0")
    sizes = get_loop_sizes(op)
    for map_, operand, role in zip(maps, operands, ("lhs", "rhs", "an accumulator")):
        check_lane_shape(operand, (sizes[loop] for loop in map_.positions or ()), role)
    check_same_lane_type(*operands[:2])
    _check_kind(op)


def _parse_contract(state: OperationState) -> None:
    traits = state.temporaries["_traits"]
    require(isinstance(traits, Dictionary), "expected a dictionary with indexing_maps and iterator_types")
    assert isinstance(traits, Dictionary)
    state.attributes.update(traits.entries)
    if isinstance(iterator_types := state.attributes.get("iterator_types"), tuple):
        state.attributes["iterator_types"] = tuple(ITERATOR_TYPES.get(str(name), name) for name in iterator_types)


def _print_contract(op: Op, state: OperationState) -> None:
    attributes = state.attributes
    del attributes["iterator_types"], state.types["acc"]
    traits = {
        "indexing_maps": attributes.pop("indexing_maps"),
        "iterator_types": tuple(str(type_.body) for type_ in op.get_attribute("iterator_types", tuple)),
        "kind": attributes.pop("kind", KINDS["add"]),
    }
    state.temporaries["_traits"] = Dictionary(tuple(traits.items()))


define_op(
    "vector.contract", "$_traits $lhs, $rhs, $acc $attributes : $lhs:type, $rhs:type(?, $acc:type?) into $results:type",
    {"lhs": NON_ZERO_RANK_VECTOR, "rhs": NON_ZERO_RANK_VECTOR, "acc": SCALAR_OR_VECTOR}, ANY,
    {
        "indexing_maps": array_attr_of(AFFINE_MAP_ATTR),
        "iterator_types": array_attr_of(enum_attr(ITERATOR_TYPES).constraint),
        "kind": _OPTIONAL_KIND,
        **_LLVM24_FASTMATH,
    },
    on_parse=_parse_contract, on_print=_print_contract, infer_types=same_type_as("acc"), verify=_verify_contract,
    finalize=_upgrade_kind, pure=True,
    traits={Trait.MASKABLE},
)  # fmt: skip
