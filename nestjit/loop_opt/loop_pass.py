"""The pass manager of the loop-nest AST, and the adapter from a body rewrite to a named pass."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nestjit.ir.errors import NestjitError
from nestjit.loop_ir.ast import Body, Function, Program
from nestjit.loop_ir.builder import Scope
from nestjit.loop_ir.printer import print_program
from nestjit.loop_ir.unit import LoopUnit, create_units
from nestjit.loop_ir.verifier import verify_unit
from nestjit.support.pass_manager import Pass, PassManager
from nestjit.target.model import Target

type LoopPass = Pass[LoopUnit, Target]

_PASS_MANAGER = PassManager[LoopUnit](verify_unit, lambda unit: print_program(Program((unit.function,))), NestjitError)


def create_loop_pass(
    name: str,
    rewrite: Callable[[Body, LoopUnit, Target], Body],
    *,
    entry_only: bool = False,
    lowers_nests: bool = False,
    assigns_slots: bool = False,
) -> LoopPass:
    """Return a pass that applies `rewrite` to a function's body.

    `lowers_nests` and `assigns_slots` declare invariants, which the verifier checks after this and each later pass.
    """

    def run_pass(unit: LoopUnit, target: Target) -> LoopUnit:
        if entry_only and not unit.is_entry:
            return unit
        return replace(
            unit,
            function=replace(unit.function, body=rewrite(unit.function.body, unit, target)),
            has_lowered_nests=unit.has_lowered_nests or lowers_nests,
            has_assigned_slots=unit.has_assigned_slots or assigns_slots,
        )

    return Pass(name, run_pass)


def run_loop_passes(passes: Sequence[LoopPass], program: Program, scope: Scope, target: Target) -> Program:
    """Run all of `passes` on each function of `program` in turn."""
    return Program(tuple(optimize_unit(passes, unit, target) for unit in create_units(program, scope)))


def optimize_unit(passes: Sequence[LoopPass], unit: LoopUnit, target: Target) -> Function:
    return _PASS_MANAGER.run(passes, unit, target).function
