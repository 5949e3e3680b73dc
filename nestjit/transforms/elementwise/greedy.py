"""`linalg-fuse-elementwise-ops`: fuses each single-use `linalg.generic` into its consumer."""

from nestjit.dialects import Trait, has_trait
from nestjit.dialects.structured import as_structured_op
from nestjit.ir.core import Op
from nestjit.transforms.canonicalize import FOLD_PATTERNS, apply_patterns_and_deduplicate_constants
from nestjit.transforms.canonicalize.linalg import STRUCTURED_PATTERNS
from nestjit.transforms.canonicalize.reshapes import RESHAPE_PATTERNS
from nestjit.transforms.elementwise.fusion import ElementwiseFusion, fuse_producers
from nestjit.transforms.elementwise.operands import OPERAND_PATTERNS
from nestjit.transforms.reshapes.splitting import SINGLE_USE_SPLITTING
from nestjit.transforms.rewriter import PatternSet, Rewriter, emit_warning

_CLEANUP_PATTERNS = PatternSet(
    FOLD_PATTERNS, OPERAND_PATTERNS, STRUCTURED_PATTERNS, RESHAPE_PATTERNS, SINGLE_USE_SPLITTING
)


def fuse_elementwise_ops(root: Op, rewriter: Rewriter) -> None:
    apply_patterns_and_deduplicate_constants(root, _CLEANUP_PATTERNS, rewriter)
    has_fused = False
    while _fuse_in_reverse_order(root, rewriter):
        has_fused = True
        apply_patterns_and_deduplicate_constants(root, _CLEANUP_PATTERNS, rewriter)
    if not has_fused and (named_op := next(filter(_is_fusable_after_generalization, root.walk()), None)):
        emit_warning(named_op, "this pass fuses only linalg.generic ops, so run linalg-generalize-named-ops before it")


def _is_fusable_after_generalization(producer: Op) -> bool:
    """Return whether `producer` is elementwise with one structured consumer, and one of the two is a named op."""
    view = as_structured_op(producer)
    if view is None or any(view.is_reduction) or producer.name == "linalg.fill" or len(producer.results) != 1:
        return False
    users = producer.result.users
    if (
        len(users) != 1
        or not has_trait(users[0], Trait.STRUCTURED)
        or producer.result not in users[0].get_values("inputs")
    ):
        return False
    return {producer.name, users[0].name} != {"linalg.generic"}


def _fuse_in_reverse_order(root: Op, rewriter: Rewriter) -> bool:
    """Fuse later ops first, so that each body is cloned once, before producers are fused into it."""
    changed = False
    for op in reversed([op for op in root.walk() if op.name == "linalg.generic"]):
        if op.parent is not None:
            fused, _ = fuse_producers(op, rewriter, _has_one_use, allow_shape_operand=False)
            changed |= fused is not op
    return changed


def _has_one_use(fusion: ElementwiseFusion, producer: Op) -> bool:
    if producer.name != "linalg.generic" or fusion.count_uses(producer) != 1:
        return False
    return not any(map(fusion.has_external_use, producer.results))
