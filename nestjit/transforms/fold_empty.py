"""Patterns that fold a slice, reshape, relayout or concatenation of `tensor.empty` into a new `tensor.empty`."""

from nestjit.analysis.indices import compute_shape
from nestjit.dialects import Trait
from nestjit.ir.core import Op
from nestjit.transforms import build
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewrite_utils import get_defining_op
from nestjit.transforms.rewriter import PatternSet, Rewriter

_TENSOR_VIEW_OPS = ("tensor.extract_slice", "tensor.expand_shape", "tensor.collapse_shape", *Trait.RELAYOUT.op_names)


def create_fold_empty_patterns(single_use_only: bool = False) -> PatternSet:
    patterns = PatternSet()

    @patterns.register(*_TENSOR_VIEW_OPS, "tensor.concat")
    def fold_empty_source(op: Op, rewriter: Rewriter) -> bool:
        sources = op.get_values("source") or op.get_values("inputs")
        if op.get_values("padding_value") or (op.name == "tensor.concat" and not op.result.shaped_type.is_static):
            return False
        for source in sources:
            has_other_users = single_use_only and len(source.users) > 1
            if not get_defining_op(source, "tensor.empty") or has_other_users:
                return False
        insertion_point = InsertionPoint(op)
        insertion_point.cache_slice_operands(op)
        empty = insertion_point.create_empty(compute_shape(op.result), op.result.shaped_type.element)
        rewriter.replace(op, [build.create_cast(insertion_point.builder, empty, op.result.type)])
        return True

    return patterns
