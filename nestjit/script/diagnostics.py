"""The errors, warnings and remarks of the transform interpreter."""

from nestjit.ir.core import Op
from nestjit.ir.errors import NestjitWarning, TransformError


class ScriptError(TransformError):
    """A failure whose message already names the transform op."""


class ScriptWarning(NestjitWarning):
    """A transform op had less effect than the script probably intends."""


class Remark(ScriptWarning):
    """A message emitted by `transform.debug.emit_remark_at`."""

    severity = "remark"


def format_op_reference(op: Op) -> str:
    return f"{op.name} (line {op.location.line})" if op.location else op.name
