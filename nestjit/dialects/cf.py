"""The branches of the cf dialect. `nestjit.transforms.legalize` lifts them to scf before a function runs."""

from itertools import accumulate, pairwise
from typing import Any

from nestjit.dialects.constraints import I1_TYPE, Constraint, dense_array_attr, instance_of, require, require_types
from nestjit.dialects.definition import define_op, optional_attr, variadic
from nestjit.dialects.traits import Trait
from nestjit.ir.attributes import DenseElements, as_integers
from nestjit.ir.core import Op, Value
from nestjit.ir.types import I32, IntegerType

_CASE_VALUES = Constraint(
    "dense integers of rank 1",
    lambda value: isinstance(value, DenseElements) and value.type.rank == 1 and not value.resource,
)
_BRANCH_FIELDS: dict[str, Any] = {"traits": {Trait.TERMINATOR, Trait.BRANCH}, "pure": True}


def get_successor_operands(branch: Op) -> list[tuple[Value, ...]]:
    """Return the values that `branch` passes to each of its successors. A switch has its default first."""
    if branch.name == "cf.br":
        return [branch.get_values("operands")]
    if branch.name == "cf.cond_br":
        return [branch.get_values("true_operands"), branch.get_values("false_operands")]
    offsets = accumulate(as_integers(branch.attributes["case_operand_segments"]), initial=0)
    case_operands = branch.get_values("case_operands")
    return [branch.get_values("default_operands"), *(case_operands[start:stop] for start, stop in pairwise(offsets))]


def get_case_values(switch: Op) -> tuple[int, ...]:
    return as_integers(switch.attributes.get("case_values", ()))


def _verify_successors(op: Op) -> None:
    operand_lists = get_successor_operands(op)
    require(
        len(op.successors) == len(operand_lists),
        "expected {} successor(s), but got {}",
        len(operand_lists),
        len(op.successors),
    )
    for index, (successor, operands) in enumerate(zip(op.successors, operand_lists)):
        require_types(operands, [argument.type for argument in successor.arguments], f"operands for successor {index}")


def _verify_conditional_branch(op: Op) -> None:
    if "branch_weights" in op.attributes:
        weights = as_integers(op.attributes["branch_weights"])
        require(len(weights) == 2, "expected 2 branch weights, but got {}", len(weights))
    _verify_successors(op)


def _verify_switch(op: Op) -> None:
    flag_type, segments = op.get_operand("flag").type, as_integers(op.attributes["case_operand_segments"])
    case_count = 0
    if "case_values" in op.attributes:
        case_type = op.get_attribute("case_values", DenseElements).type
        require(case_type.element == flag_type, "expected case values of type {}, but got {}", flag_type, case_type)
        [case_count] = case_type.static_shape
    require(
        len(segments) == case_count
        and min(segments, default=0) >= 0
        and sum(segments) == len(op.get_values("case_operands")),
        "expected 'case_operand_segments' to split the case operands into {} group(s), but got {}",
        case_count,
        segments,
    )
    _verify_successors(op)


define_op(
    "cf.br", "$operands:successor $attributes", {"operands": variadic()}, verify=_verify_successors, **_BRANCH_FIELDS
)
define_op(
    "cf.cond_br",
    "$condition(? weights([$branch_weights:i32_array])?), $true_operands:successor, $false_operands:successor"
    " $attributes",
    {"condition": I1_TYPE, "true_operands": variadic(), "false_operands": variadic()},
    properties={"branch_weights": optional_attr(dense_array_attr(I32))},
    verify=_verify_conditional_branch,
    **_BRANCH_FIELDS,
)
define_op(
    "cf.switch",
    "$flag : $flag:type, [\n  default: $default_operands:successor$case_operands:switch_cases] $attributes",
    {"flag": instance_of("an integer", IntegerType), "default_operands": variadic(), "case_operands": variadic()},
    properties={"case_values": optional_attr(_CASE_VALUES), "case_operand_segments": dense_array_attr(I32)},
    verify=_verify_switch,
    **_BRANCH_FIELDS,
)
