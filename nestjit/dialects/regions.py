"""Definitions and verifiers shared by ops with regions."""

from collections.abc import Iterable, Sequence
from typing import Any

from nestjit.dialects.constraints import get_types, require, require_types
from nestjit.dialects.definition import define_op, variadic
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.core import Block, Op, Region
from nestjit.ir.errors import VerifyError
from nestjit.ir.types import Type

YIELD_FORMAT = "$attributes(? $operands : $operands:types?)"


def define_terminator(name: str, format: str = YIELD_FORMAT, parents: str = "") -> None:
    """Define a terminator whose operands its parent op verifies."""
    define_op(
        name, format, {"operands": variadic()}, traits={Trait.TERMINATOR}, pure=True, parents=tuple(parents.split())
    )


def get_control_flow_fields(terminator: str, *traits: Trait) -> dict[str, Any]:
    """Return the `define_op` arguments of a structured control-flow op whose `terminator` may be implicit."""
    return {"terminator": terminator, "pure": True, "traits": {Trait.REGION_BRANCH, Trait.IMPLICIT_TERMINATOR, *traits}}


def check_region(block: Block, argument_types: Iterable[Type], yielded_types: Iterable[Type] | None = None) -> None:
    require(not block.is_empty, "expected a non-empty region")
    require_types(block.arguments, argument_types, "block arguments")
    if yielded_types is not None:
        check_terminator_operands(block.terminator, yielded_types)


def check_control_flow_region(region: Region, argument_types: Iterable[Type], result_types: Sequence[Type]) -> None:
    """Verify a region that may have several blocks, each of which branches or returns `result_types`."""
    check_region(region.entry, argument_types)
    for block in region.blocks:
        if has_trait(block.terminator, Trait.TERMINATOR) and not block.successors:
            check_terminator_operands(block.terminator, result_types)


def check_terminator_operands(terminator: Op, types: Iterable[Type]) -> None:
    expected = list(types)
    actual = [value.type for value in terminator.get_values("operands")]
    if actual != expected:
        expected_text, actual_text = (", ".join(map(str, group)) for group in (expected, actual))
        message = f"'{terminator.name}' op expected operands of types ({expected_text}), but got ({actual_text})"
        raise VerifyError(message, terminator.location)


def check_branches(op: Op) -> None:
    """Verify the regions of an `if` op. The `else` region is required only if the op has results."""
    then_block, else_block = op.blocks
    require(not (op.results and else_block.is_empty), "expected an else region for its {} result(s)", len(op.results))
    for block in [then_block] if else_block.is_empty else op.blocks:
        check_region(block, [], get_types(op.results))
