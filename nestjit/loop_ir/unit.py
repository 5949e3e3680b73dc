"""The unit that loop passes run on: one function of a program, with the facts that the passes share."""

from dataclasses import dataclass

from nestjit.loop_ir.ast import Function, Program
from nestjit.loop_ir.builder import Scope


@dataclass(frozen=True)
class LoopUnit:
    function: Function
    scope: Scope
    """The name supply, symbol ranges and aliasing of the whole program. Passes only add to it."""
    function_names: tuple[str, ...]
    """The names of all functions of the program, with the entry function last."""
    has_lowered_nests: bool = False
    """Whether every `Nest` has been lowered to loops."""
    has_assigned_slots: bool = False
    """Whether every `Allocate` in the workspace has its slot."""

    @property
    def is_entry(self) -> bool:
        return self.function.name == self.function_names[-1]


def create_units(program: Program, scope: Scope) -> list[LoopUnit]:
    """Return a unit for each function of `program`, in order."""
    function_names = tuple(function.name for function in program.functions)
    return [LoopUnit(function, scope, function_names) for function in program.functions]
