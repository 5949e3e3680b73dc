"""The affine dialect."""

from nestjit.dialects.constraints import (
    AFFINE_MAP_ATTR,
    ANY,
    ANY_FLOAT,
    ANY_MEMREF,
    BOOL_ATTR,
    INDEX_TYPE,
    INTEGER_ELEMENTS_ATTR,
    INTEGER_OR_INDEX,
    INTEGER_SET_ATTR,
    POSITIVE_I64_ATTR,
    POWER_OF_TWO_I64_ATTR,
    UNIT_ATTR,
    array_attr_of,
    get_types,
    positive_attr,
    require,
)
from nestjit.dialects.definition import (
    OperationState,
    Property,
    define_op,
    element_type_of,
    enum_attr,
    fixed_types,
    integer_enum_cases,
    mark_not_in_llvm22,
    mixed_index_list,
    optional_attr,
    same_type_as,
    variadic,
)
from nestjit.dialects.regions import check_branches, check_region, define_terminator, get_control_flow_fields
from nestjit.dialects.shaped import check_access
from nestjit.dialects.traits import Trait
from nestjit.ir.affine import AffineExpr, AffineMap, Binary, IntegerSet
from nestjit.ir.attributes import DenseElements, IntegerAttr, as_integer, as_integers
from nestjit.ir.core import Op
from nestjit.ir.types import I32, INDEX, TensorType

REDUCTION_KINDS = (
    "addf", "addi", "andi", "assign", "maximumf", "maxnumf", "maxs", "maxu", "minimumf", "minnumf", "mins", "minu",
    "mulf", "muli", "ori", "xori",
)  # fmt: skip
_UNIT_STEP = IntegerAttr(1, INDEX)
_INDICES = variadic(INDEX_TYPE)
_ALIGNMENT = {"alignment": mark_not_in_llvm22(optional_attr(POWER_OF_TWO_I64_ATTR))}


def get_combiner_name(kind: str) -> str:
    """Return the arith op, without its dialect, for one of `REDUCTION_KINDS` other than "assign"."""
    return f"{kind}i" if kind in ("maxs", "maxu", "mins", "minu") else kind


def get_reduction_kinds(op: Op) -> list[str]:
    """Return the reduction kind of each result of an affine.parallel."""
    return [REDUCTION_KINDS[kind_index] for kind_index in as_integers(op.attributes["reductions"])]


def _count_map_inputs(map_: AffineMap) -> int:
    return map_.dim_count + map_.symbol_count


def _check_operand_count(op: Op, group: str, *maps: AffineMap) -> None:
    expected, actual = sum(map(_count_map_inputs, maps)), len(op.get_mixed_values(group))
    require(expected == actual, "expected {} dimension and symbol operand(s), but got {}", expected, actual)


def _check_map(op: Op, attribute: str, group: str) -> AffineMap:
    map_ = op.get_attribute(attribute, AffineMap)
    _check_operand_count(op, group, map_)
    return map_


def _has_unsafe_divisor(expr: AffineExpr) -> bool:
    if not isinstance(expr, Binary):
        return False
    is_unsafe = expr.kind not in "+*" and not (isinstance(expr.rhs, int) and expr.rhs > 0)
    return is_unsafe or _has_unsafe_divisor(expr.lhs) or _has_unsafe_divisor(expr.rhs)


def _may_fault_on_division(op: Op) -> bool:
    maps = (
        attribute.constraints if isinstance(attribute, IntegerSet) else attribute
        for attribute in op.attributes.values()
    )
    return any(_has_unsafe_divisor(expr) for map_ in maps if isinstance(map_, AffineMap) for expr in map_.results)


def _verify_apply_like(op: Op) -> None:
    result_count = len(_check_map(op, "map", "operands").results)
    if op.name == "affine.apply":
        require(result_count == 1, "expected a map with 1 result, but got {}", result_count)
    else:
        require(result_count, "expected a map with at least 1 result, but got 0")


def _verify_access(op: Op) -> None:
    check_access(op, len(_check_map(op, "map", "indices").results))


define_op(
    "affine.apply affine.min affine.max", "$map:applied $attributes", {"operands": _INDICES}, ANY,
    {"map": AFFINE_MAP_ATTR},
    infer_types=fixed_types(INDEX), verify=_verify_apply_like, pure=True, may_fault=_may_fault_on_division,
)  # fmt: skip
define_op(
    "affine.load", "$source[$map:subscripts] $attributes : $source:type",
    {"source": ANY_MEMREF, "indices": _INDICES}, ANY, {"map": AFFINE_MAP_ATTR, **_ALIGNMENT},
    infer_types=element_type_of("source"), verify=_verify_access, traits={Trait.LOAD, Trait.AFFINE_MAP_ACCESS},
)  # fmt: skip
define_op(
    "affine.store", "$value, $dest[$map:subscripts] $attributes : $dest:type",
    {"value": ANY, "dest": ANY_MEMREF, "indices": _INDICES}, None, {"map": AFFINE_MAP_ATTR, **_ALIGNMENT},
    verify=_verify_access, traits={Trait.STORE, Trait.AFFINE_MAP_ACCESS},
)  # fmt: skip
define_terminator("affine.yield", parents="affine.for affine.if affine.parallel")


def _parse_for(state: OperationState) -> None:
    state.attributes.setdefault("step", _UNIT_STEP)


def _print_for(op: Op, state: OperationState) -> None:
    if as_integer(op.attributes["step"]) == 1:
        del state.attributes["step"]


def _verify_for(op: Op) -> None:
    for side in "lower", "upper":
        require(
            _check_map(op, f"{side}BoundMap", side).results,
            "expected at least 1 result in the {} bound map, but got 0",
            side,
        )
    check_region(op.body, [INDEX, *get_types(op.results)], get_types(op.results))


define_op(
    "affine.for",
    "$body:induction_var = $lowerBoundMap:bound to $upperBoundMap:bound(? step $step:index?)"
    "(? iter_args($inits:bindings) -> $results:tuple?) $body:region $attributes",
    {"lower": _INDICES, "upper": _INDICES, "inits": variadic()},
    variadic(),
    {"lowerBoundMap": AFFINE_MAP_ATTR, "upperBoundMap": AFFINE_MAP_ATTR, "step": positive_attr(INDEX)},
    regions=1,
    on_parse=_parse_for,
    on_print=_print_for,
    infer_types=same_type_as("inits"),
    verify=_verify_for,
    may_fault=_may_fault_on_division,
    **get_control_flow_fields("affine.yield", Trait.LOOP_LIKE, Trait.COUNTED_LOOP),
)


def _verify_if(op: Op) -> None:
    _check_operand_count(op, "operands", op.get_attribute("condition", IntegerSet).constraints)
    check_branches(op)


define_op(
    "affine.if",
    "$condition:applied(? -> $results:results?) $then:region(? else $else:region?) $attributes",
    {"operands": _INDICES},
    variadic(),
    {"condition": INTEGER_SET_ATTR},
    regions=2,
    verify=_verify_if,
    may_fault=_may_fault_on_division,
    **get_control_flow_fields("affine.yield", Trait.NON_REPETITIVE_REGIONS),
)


def _parse_parallel(state: OperationState) -> None:
    state.attributes.setdefault("steps", (IntegerAttr(1),) * len(state.regions[0].entry.arguments))
    state.attributes.setdefault("reductions", ())


def _print_parallel(op: Op, state: OperationState) -> None:
    if set(as_integers(op.attributes["steps"])) <= {1}:
        del state.attributes["steps"]
    if not op.results:
        del state.attributes["reductions"]


def _verify_parallel(op: Op) -> None:
    loop_count = len(op.get_attribute("steps", tuple))
    maps = [op.get_attribute(f"{side}BoundsMap", AffineMap) for side in ("lower", "upper")]
    _check_operand_count(op, "operands", *maps)
    for side, map_ in zip(("lower", "upper"), maps):
        groups = op.get_attribute(f"{side}BoundsGroups", DenseElements)
        require(
            groups.type == TensorType((loop_count,), I32),
            "expected {} {} bound group(s), one per step, but got {}",
            loop_count,
            side,
            groups.type,
        )
        sizes = as_integers(groups)
        require(
            all(size > 0 for size in sizes) and sum(sizes) == len(map_.results),
            "expected positive {} bound group sizes that sum to {}, but got {}",
            side,
            len(map_.results),
            sizes,
        )
    kinds = get_reduction_kinds(op)
    require(
        len(kinds) == len(op.results),
        "expected {} reduction(s), one per result, but got {}",
        len(op.results),
        len(kinds),
    )
    for kind, result in zip(kinds, op.results):
        constraint = ANY if kind == "assign" else ANY_FLOAT if kind.endswith("f") else INTEGER_OR_INDEX
        require(
            constraint.accepts(result.type),
            "expected {} for reduction '{}', but got {}",
            constraint.description,
            kind,
            result.type,
        )
    check_region(op.body, [INDEX] * loop_count, get_types(op.results))


_REDUCTION = enum_attr(integer_enum_cases(REDUCTION_KINDS))
define_op(
    "affine.parallel",
    " ($body:induction_vars) = ($lowerBoundsMap:bounds) to ($upperBoundsMap:bounds)(? step ($steps:numbers)?)"
    "(? reduce ($reductions:keywords) -> $results:tuple?) $body:region $attributes",
    {"operands": _INDICES},
    variadic(),
    {
        "reductions": Property(array_attr_of(_REDUCTION.constraint), keywords=_REDUCTION.keywords),
        "lowerBoundsMap": AFFINE_MAP_ATTR,
        "lowerBoundsGroups": INTEGER_ELEMENTS_ATTR,
        "upperBoundsMap": AFFINE_MAP_ATTR,
        "upperBoundsGroups": INTEGER_ELEMENTS_ATTR,
        "steps": array_attr_of(POSITIVE_I64_ATTR),
    },
    regions=1,
    on_parse=_parse_parallel,
    on_print=_print_parallel,
    verify=_verify_parallel,
    may_fault=_may_fault_on_division,
    **get_control_flow_fields("affine.yield", Trait.LOOP_LIKE, Trait.PARALLEL_LOOP),
)


def _check_basis(op: Op, index_count: int) -> None:
    basis = op.get_mixed_values("basis")
    require(
        index_count - len(basis) in (0, 1),
        "expected {} or {} indices for the basis, but got {}",
        len(basis),
        len(basis) + 1,
        index_count,
    )


def _verify_delinearize(op: Op) -> None:
    _check_basis(op, len(op.results))
    sizes = [size for size in op.get_mixed_values("basis") if isinstance(size, int)]
    require(all(size > 0 for size in sizes), "expected positive basis elements, but got {}", sizes)


define_op(
    "affine.linearize_index", "(? disjoint$disjoint:unit?) [$indices] by ($basis) $attributes : $results:type",
    {"indices": _INDICES, "basis": mixed_index_list("static_basis")}, INDEX_TYPE,
    {"disjoint": optional_attr(UNIT_ATTR | BOOL_ATTR, False)},
    verify=lambda op: _check_basis(op, len(op.get_mixed_values("indices"))), pure=True,
)  # fmt: skip
define_op(
    "affine.delinearize_index", "$index into ($basis) $attributes : $results:types",
    {"index": INDEX_TYPE, "basis": mixed_index_list("static_basis")}, _INDICES,
    verify=_verify_delinearize, pure=True, may_fault=lambda op: bool(op.get_values("basis")),
)  # fmt: skip
