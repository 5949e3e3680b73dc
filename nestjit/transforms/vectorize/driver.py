"""Vectorizing one op, or every op within a function that MLIR's `vectorize_children_and_apply_patterns` would."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from nestjit.dialects import Trait, has_trait
from nestjit.dialects.structured import as_structured_op
from nestjit.ir.affine import Dim
from nestjit.ir.core import Op, Value
from nestjit.ir.errors import TransformError
from nestjit.ir.types import FloatType, IndexType, IntegerType, get_element_type, get_shape
from nestjit.transforms.canonicalize import FOLD_PATTERNS, apply_patterns_and_deduplicate_constants
from nestjit.transforms.canonicalize.transfers import FORWARDING_PATTERNS
from nestjit.transforms.decompose_patterns import DECOMPOSE_PAD_PATTERNS
from nestjit.transforms.insertion_point import InsertionPoint, rollback_on_failure
from nestjit.transforms.rewriter import PatternSet, Rewriter, apply_patterns, fail_match
from nestjit.transforms.subset_folding import TRANSFER_SLICE_PATTERNS
from nestjit.transforms.vectorize.contractions import CONTRACTION_PATTERNS
from nestjit.transforms.vectorize.data_movement import vectorize_insert_slice, vectorize_pad, vectorize_relayout
from nestjit.transforms.vectorize.patterns import PAD_PATTERNS
from nestjit.transforms.vectorize.structured import VectorizationOptions, vectorize_structured_op

_DATA_MOVEMENT_RULES: dict[str, Callable[[InsertionPoint, Sequence[int]], Sequence[Value]]] = {
    "tensor.pad": vectorize_pad,
    "tensor.insert_slice": vectorize_insert_slice,
    **dict.fromkeys(Trait.RELAYOUT.op_names, vectorize_relayout),
}


def vectorize_op(op: Op, options: VectorizationOptions, rewriter: Rewriter) -> None:
    is_structured = has_trait(op, Trait.STRUCTURED)
    if not is_structured and op.name not in _DATA_MOVEMENT_RULES:
        fail_match(op, f"expected a structured op, or one of {', '.join(sorted(_DATA_MOVEMENT_RULES))}")
    for value in (value for nested_op in op.walk() for value in nested_op.operands + nested_op.results):
        if not isinstance(element := get_element_type(value.type), IntegerType | IndexType | FloatType):
            fail_match(op, f"it computes on {element}, which cannot be the element type of a vector")
    previous_op = op.previous
    with rollback_on_failure(op) as insertion_point:
        results = (
            vectorize_structured_op(insertion_point, options)
            if is_structured
            else _DATA_MOVEMENT_RULES[op.name](insertion_point, options.sizes)
        )
    new_ops = [
        new_op for new_op in op.block if new_op.is_before(op) and (previous_op is None or previous_op.is_before(new_op))
    ]
    rewriter.replace_results(op, None, results)
    unused_results = {result.producer for result in results}
    rewriter.erase_if_dead(
        *(nested_op for new_op in new_ops for nested_op in new_op.walk() if nested_op not in unused_results)
    )


def vectorize_children(
    root: Op,
    rewriter: Rewriter,
    *,
    includes_pads: bool = False,
    includes_nd_extracts: bool = False,
    creates_contractions: bool = True,
) -> None:
    """Vectorize the statically shaped ops in `root`, and simplify the transfers. Any other op stays as it is."""
    if not has_trait(root, Trait.ISOLATED_FROM_ABOVE):
        fail_match(root, "expected a function or a module")
    options = VectorizationOptions(creates_contractions=creates_contractions)
    cleanup_patterns = PatternSet(
        FOLD_PATTERNS, FORWARDING_PATTERNS, TRANSFER_SLICE_PATTERNS, *[CONTRACTION_PATTERNS] * creates_contractions,
        *[PAD_PATTERNS] * includes_pads,
    )  # fmt: skip

    def vectorize_candidates() -> None:
        for op in reversed(list(root.walk())):
            if op.parent is not None and _is_vectorized_by_default(op, includes_nd_extracts):
                with suppress(TransformError):
                    vectorize_op(op, options, rewriter)
        apply_patterns_and_deduplicate_constants(root, cleanup_patterns, rewriter)

    vectorize_candidates()
    if includes_pads and apply_patterns(root, DECOMPOSE_PAD_PATTERNS, rewriter):
        vectorize_candidates()


def _is_vectorized_by_default(op: Op, includes_nd_extracts: bool) -> bool:
    """Return whether `op` is static and needs no unrolling, other than that of a one-dimensional window."""
    if any(None in get_shape(value.type) for value in op.operands):
        return False
    if (view := as_structured_op(op)) is None:
        return has_trait(op, Trait.RELAYOUT)
    computed_subscripts = [
        expr for map_ in view.maps for expr in map_.results if not isinstance(expr, Dim) and expr != 0
    ]
    is_reduction = [len(map_.used_dims) < view.loop_count for map_ in view.output_maps]
    extracts = (body_op for body_op in view.body if body_op.name == "tensor.extract")
    return (
        len(computed_subscripts) <= (op.name != "linalg.generic")
        and all(view.find_combiner(output) for output, flag in enumerate(is_reduction) if flag)
        and (includes_nd_extracts or all(len(extract.get_values("indices")) == 1 for extract in extracts))
    )
