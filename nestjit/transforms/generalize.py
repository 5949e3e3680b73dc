"""Generalization of named linalg ops to `linalg.generic`."""

from nestjit.dialects import Trait, has_trait
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op
from nestjit.transforms import build
from nestjit.transforms.rewrite_utils import require_structured_view
from nestjit.transforms.rewriter import Rewriter


def generalize_named_op(op: Op, rewriter: Rewriter) -> Op:
    view = require_structured_view(op)
    if op.name == "linalg.generic":
        return op
    body = view.body.clone({})
    generic = build.create_generic(
        Builder.create_before(op), view.inputs, view.outputs, view.maps, view.is_reduction, body
    )
    rewriter.replace(op, generic)
    return generic


def generalize_named_ops(root: Op, rewriter: Rewriter) -> None:
    for op in reversed(list(root.walk())):
        if has_trait(op, Trait.STRUCTURED):
            generalize_named_op(op, rewriter)
