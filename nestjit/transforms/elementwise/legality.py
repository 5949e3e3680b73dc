"""Legality of moving, reordering or recomputing the body of a structured op."""

from nestjit.analysis.effects import Effect, get_effects, get_ops_between, is_read_only
from nestjit.dialects import is_pure
from nestjit.dialects.structured import StructuredOp
from nestjit.ir.core import Op
from nestjit.ir.types import ScalarType
from nestjit.transforms.inline_and_decompose import get_callee
from nestjit.transforms.rewrite_utils import require_structured_view
from nestjit.transforms.rewriter import fail_match


def get_elementwise_view(producer: Op) -> StructuredOp:
    """Return the structured view of `producer`, or raise `TransformError` unless it is all-parallel and on tensors."""
    view = require_structured_view(producer)
    if not view.has_tensor_semantics:
        fail_match(producer, "expected a producer on tensors, got a memref output")
    if any(view.is_reduction):
        fail_match(producer, "expected only parallel loops, but it has a reduction loop")
    return view


def check_effects(producer: Op, consumer: Op, runs_once: bool) -> None:
    """Raise `TransformError` if side effects prevent fusing `producer` into `consumer`.

    `has_single_iteration` is whether each iteration of `producer` still executes exactly once after fusion.
    """
    producer_effects = list(get_effects(producer))
    if not producer_effects:
        return
    if not all(map(_is_order_independent, producer_effects)):
        fail_match(producer, "its body has side effects")
    if any(effect.kind == "unknown" for effect in producer_effects) and not runs_once:
        fail_match(producer, "its body makes calls, which fusion would repeat or skip")
    if producer.parent is not consumer.parent or not all(map(is_read_only, get_ops_between(producer, consumer))):
        fail_match(producer, "it reads memory or makes calls, and cannot move past the ops before its consumer")
    if not all(map(_is_order_independent, get_effects(consumer))):
        fail_match(producer, "it reads memory or makes calls, and its consumer has side effects")


def _is_order_independent(effect: Effect) -> bool:
    """Return whether `effect` is a read or a scalar call to a pure function. Linalg iterations are unordered."""
    op = effect.op
    if op.name != "func.call":
        return effect.kind == "read"
    has_scalar_signature = all(isinstance(value.type, ScalarType) for value in op.operands + op.results)
    return has_scalar_signature and all(map(is_pure, get_callee(op).body.without_terminator()))
