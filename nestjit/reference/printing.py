"""The handler of `vector.print`."""

from nestjit.dialects.printing import get_printed_suffix
from nestjit.ir.core import Op
from nestjit.reference.frame import Frame, Results, register_op_handler
from nestjit.semantics.printing import format_printed_value
from nestjit.support.program_output import write_output


@register_op_handler("vector.print")
def _run_print(op: Op, frame: Frame) -> Results:
    values = (format_printed_value(frame.values[value], value.type) for value in op.operands)
    write_output("".join(values) + get_printed_suffix(op))
    return []
