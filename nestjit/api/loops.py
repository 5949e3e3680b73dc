"""`f.loops`: the public wrapper of the loop-nest AST."""

from nestjit.loop_ir.ast import Program
from nestjit.loop_ir.printer import print_program
lazy from nestjit.display.views import render_loops


class Loops(Program):
    """A `Program` that prints as text and displays as a tree in a notebook, which `loop_ir` cannot depend on."""

    def __str__(self) -> str:
        return print_program(self)

    def __repr__(self) -> str:
        return f"<loop nests of {', '.join(function.name for function in self.functions)}; print() shows them>"

    def _repr_html_(self) -> str:
        return render_loops(self)
