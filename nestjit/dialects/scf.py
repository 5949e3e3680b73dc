"""Structured control flow."""

from nestjit.dialects.constraints import (
    ANY_TENSOR,
    ARRAY_ATTR,
    DENSE_I64_ARRAY_ATTR,
    I1_TYPE,
    INDEX_TYPE,
    INTEGER_OR_INDEX,
    get_types,
    require,
    require_types,
)
from nestjit.dialects.definition import (
    OPTIONAL_UNIT_ATTR,
    OperationState,
    define_op,
    mark_unimplemented,
    mixed_index_list,
    optional_attr,
    same_type_as,
    variadic,
)
from nestjit.dialects.regions import (
    YIELD_FORMAT,
    check_branches,
    check_control_flow_region,
    check_region,
    define_terminator,
    get_control_flow_fields,
)
from nestjit.dialects.scalar import get_constant_value
from nestjit.dialects.slices import get_static_sizes
from nestjit.dialects.traits import Trait
from nestjit.ir.attributes import as_integers
from nestjit.ir.core import Mixed, Op
from nestjit.ir.types import INDEX


def _get_constant_step(step: Mixed) -> float | None:
    return step if isinstance(step, int) else get_constant_value(step)


def _may_have_nonpositive_step(op: Op) -> bool:
    return any((_get_constant_step(step) or 0) <= 0 for step in op.get_mixed_values("step"))


def _parse_for(state: OperationState) -> None:
    [type_] = state.types.setdefault("lower", [INDEX])
    state.regions[0].entry.arguments[0].type = type_


def _print_for(op: Op, state: OperationState) -> None:
    if op.get_operand("lower").type == INDEX:
        del state.types["lower"]


def _verify_for(op: Op) -> None:
    induction_type, iter_types = op.get_operand("lower").type, get_types(op.results)
    require_types([op.get_operand("upper"), op.get_operand("step")], [induction_type] * 2, "an upper bound and a step")
    check_region(op.body, [induction_type, *iter_types], iter_types)


define_op(
    "scf.for",
    "(? unsigned$unsignedCmp:unit?) $body:induction_var = $lower to $upper step $step"
    "(? iter_args($inits:bindings) -> $results:tuple?)(? : $lower:type?) $body:region $attributes",
    {"lower": INTEGER_OR_INDEX, "upper": INTEGER_OR_INDEX, "step": INTEGER_OR_INDEX, "inits": variadic()},
    variadic(),
    {"unsignedCmp": OPTIONAL_UNIT_ATTR},
    regions=1,
    on_parse=_parse_for,
    on_print=_print_for,
    infer_types=same_type_as("inits"),
    verify=_verify_for,
    may_fault=_may_have_nonpositive_step,
    **get_control_flow_fields("scf.yield", Trait.LOOP_LIKE, Trait.COUNTED_LOOP),
)


def _check_bounds(op: Op) -> int:
    """Verify the bounds and steps of a multi-dimensional loop, and return its rank."""
    rank = len(op.get_mixed_values("upper"))
    for group in "lower", "step":
        actual_count = len(op.get_mixed_values(group))
        require(
            actual_count == rank,
            "expected {} value(s) for '{}', one per upper bound, but got {}",
            rank,
            group,
            actual_count,
        )
    return rank


def _parse_forall(state: OperationState) -> None:
    if "sizes" in state.operands:
        sizes = state.operands.pop("sizes")
        require(
            "upper" not in state.operands,
            "expected either 'in (sizes)' or '= (lower) to (upper) step (steps)', but got both",
        )
        state.operands.update(lower=[0] * len(sizes), upper=sizes, step=[1] * len(sizes))


def _print_forall(op: Op, state: OperationState) -> None:
    if set(op.get_mixed_values("lower")) <= {0} and set(op.get_mixed_values("step")) <= {1}:
        state.operands["sizes"] = op.get_mixed_values("upper")
        state.operands.pop("lower", None)


def _verify_forall(op: Op) -> None:
    rank = _check_bounds(op)
    steps = get_static_sizes(op.get_mixed_values("step"))
    require(all(step is None or step > 0 for step in steps), "expected positive steps, but got {}", steps)
    check_region(op.body, [INDEX] * rank + get_types(op.results))
    for insertion in op.body.terminator.body:
        require(
            insertion.name == "tensor.parallel_insert_slice",
            "expected only 'tensor.parallel_insert_slice' ops in its terminator, but got '{}'",
            insertion.name,
        )
        require(
            insertion.get_operand("dest") in op.body.arguments[rank:],
            "may only insert into its shared_outs block arguments",
        )


define_op(
    "scf.forall",
    " ($body:induction_vars)(? in ($sizes:mixed)?)(? = ($lower) to ($upper) step ($step)?)"
    "(? shared_outs($inits:bindings) -> $results:tuple?) $body:region $attributes",
    {
        "lower": mixed_index_list("staticLowerBound"),
        "upper": mixed_index_list("staticUpperBound"),
        "step": mixed_index_list("staticStep"),
        "inits": variadic(ANY_TENSOR),
    },
    variadic(),
    {"mapping": optional_attr(ARRAY_ATTR)},
    regions=1,
    on_parse=_parse_forall,
    on_print=_print_forall,
    infer_types=same_type_as("inits"),
    verify=_verify_forall,
    may_fault=_may_have_nonpositive_step,
    **get_control_flow_fields("scf.forall.in_parallel", Trait.LOOP_LIKE, Trait.PARALLEL_LOOP, Trait.DESTINATION_STYLE),
)
define_op(
    "scf.forall.in_parallel",
    "$body:region $attributes",
    regions=1,
    traits={Trait.TERMINATOR, Trait.NON_REPETITIVE_REGIONS},
    parents=("scf.forall",),
    verify=lambda op: require_types(op.body.arguments, [], "block arguments"),
    pure=True,
)


def _verify_parallel(op: Op) -> None:
    rank = _check_bounds(op)
    require(rank, "expected at least 1 induction variable, but got 0")
    steps = [_get_constant_step(step) for step in op.get_mixed_values("step")]
    require(all(step is None or step > 0 for step in steps), "expected positive steps, but got {}", steps)
    check_region(op.body, [INDEX] * rank, get_types(op.results))


def _verify_reduce(op: Op) -> None:
    require(
        len(op.blocks) == len(op.operands),
        "expected {} region(s), one per operand, but got {}",
        len(op.operands),
        len(op.blocks),
    )
    for operand, block in zip(op.operands, op.blocks):
        check_region(block, [operand.type] * 2, [operand.type])


define_op(
    "scf.parallel",
    " ($body:induction_vars) = ($lower) to ($upper) step ($step)(? init ($inits)?)(? -> $results:results?)"
    " $body:explicit_region $attributes",
    {"lower": variadic(INDEX_TYPE), "upper": variadic(INDEX_TYPE), "step": variadic(INDEX_TYPE), "inits": variadic()},
    variadic(),
    {"unsignedCmp": mark_unimplemented(OPTIONAL_UNIT_ATTR)},
    regions=1,
    infer_types=same_type_as("inits"),
    verify=_verify_parallel,
    may_fault=_may_have_nonpositive_step,
    **get_control_flow_fields("scf.reduce", Trait.LOOP_LIKE, Trait.PARALLEL_LOOP),
)
define_op(
    "scf.reduce",
    "(?($operands : $operands:types) $reductions:regions?) $attributes",
    {"operands": variadic()},
    regions=None,
    terminator="scf.reduce.return",
    traits={Trait.TERMINATOR},
    parents=("scf.parallel",),
    verify=_verify_reduce,
    pure=True,
)
define_terminator("scf.reduce.return", "$operands $attributes : $operands:types", "scf.reduce")


def _verify_while(op: Op) -> None:
    (before, after), init_types, result_types = op.blocks, get_types(op.get_values("inits")), get_types(op.results)
    for block, terminator_name in (before, "scf.condition"), (after, "scf.yield"):
        require(
            block.last is not None and block.last.name == terminator_name,
            "expected a region that ends with '{}'",
            terminator_name,
        )
    check_region(before, init_types, result_types)
    check_region(after, result_types, init_types)


define_op(
    "scf.while",
    "(? ($inits:bindings)?) : $inits:signature $before:region do $after:region(? attributes $attributes:dictionary?)",
    {"inits": variadic()},
    variadic(),
    regions=2,
    verify=_verify_while,
    traits={Trait.REGION_BRANCH, Trait.LOOP_LIKE},
    pure=True,
    may_fault=True,
)
define_op(
    "scf.condition",
    f"($condition) {YIELD_FORMAT}",
    {"condition": I1_TYPE, "operands": variadic()},
    traits={Trait.TERMINATOR},
    parents=("scf.while",),
    pure=True,
)
define_op(
    "scf.if",
    "$condition(? -> $results:tuple?) $then:region(? else $else:region?) $attributes",
    {"condition": I1_TYPE},
    variadic(),
    regions=2,
    verify=check_branches,
    **get_control_flow_fields("scf.yield", Trait.NON_REPETITIVE_REGIONS),
)


def _verify_switch(op: Op) -> None:
    cases = as_integers(op.attributes["cases"])
    require(
        len(op.blocks) == len(cases) + 1,
        "expected {} regions, one per case and the default, but got {}",
        len(cases) + 1,
        len(op.blocks),
    )
    require(len(set(cases)) == len(cases), "expected distinct case values, but got {}", cases)
    for block in op.blocks:
        check_region(block, [], get_types(op.results))


def _move_default_first(state: OperationState) -> None:
    state.regions.insert(0, state.regions.pop())


def _move_default_last(_: Op, state: OperationState) -> None:
    state.regions.append(state.regions.pop(0))


define_op(
    "scf.index_switch",
    "$index $attributes(? -> $results:types?)$cases:cases\ndefault $default:region",
    {"index": INDEX_TYPE},
    variadic(),
    {"cases": DENSE_I64_ARRAY_ATTR},
    regions=None,
    on_parse=_move_default_first,
    on_print=_move_default_last,
    verify=_verify_switch,
    **get_control_flow_fields("scf.yield", Trait.NON_REPETITIVE_REGIONS),
)
define_op(
    "scf.execute_region",
    "(? -> $results:results?)(? no_inline$no_inline:unit?) $body:region $attributes",
    None,
    variadic(),
    {"no_inline": OPTIONAL_UNIT_ATTR},
    regions=1,
    terminator="scf.yield",
    traits={Trait.REGION_BRANCH, Trait.NON_REPETITIVE_REGIONS, Trait.CFG_REGIONS},
    verify=lambda op: check_control_flow_region(op.regions[0], [], get_types(op.results)),
    pure=True,
)
define_terminator("scf.yield", parents="scf.for scf.if scf.while scf.index_switch scf.execute_region")
