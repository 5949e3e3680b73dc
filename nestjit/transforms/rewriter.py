"""The rewriter, which notifies listeners of replaced and erased ops, and the greedy pattern driver."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn, Protocol

from nestjit.analysis.guards import is_removable
from nestjit.ir.core import Op, Value
from nestjit.ir.errors import NestjitWarning, TransformError

_MAX_ITERATIONS = 10
_MAX_VISITS_PER_OP = 100
"""The average per iteration. Two patterns that undo each other would otherwise never terminate."""


def fail_match(op: Op, reason: str) -> NoReturn:
    """Raise a `TransformError` for `op`. A rewrite must call this before it modifies the IR."""
    raise TransformError(f"{op.name}: {reason}", op.location)


def emit_warning(op: Op, reason: str) -> None:
    """Warn that a rewrite of `op` had less effect than was probably intended, where MLIR reports no failure."""
    warnings.warn(NestjitWarning(f"{op.name}: {reason}", op.location), stacklevel=1)


class Listener(Protocol):
    def notify_replaced(self, op: Op, values: Sequence[Value], replacement_op: Op | None) -> None:
        """Handle the imminent replacement of the results of `op` by `values`, and of `op` by `replacement_op`."""

    def notify_erased(self, op: Op) -> None:
        """Handle the imminent erasure of `op` and of the ops nested in it."""


class Rewriter:
    """Replaces and erases ops. Every rewrite must use one, so that the handles of a script are updated."""

    def __init__(self, *listeners: Listener) -> None:
        self.listeners = listeners
        self.cloned_op_count = 0
        """The number of ops that unrolling and peeling have cloned so far, which is limited."""

    def replace(self, op: Op, replacement: Op | Sequence[Value]) -> None:
        """Replace the results of `op` with `replacement`, which is a list of values or an op, and erase `op`."""
        if isinstance(replacement, Op):
            self.replace_results(op, replacement, replacement.results)
        else:
            producers = {value.producer for value in replacement}
            self.replace_results(op, producers.pop() if len(producers) == 1 else None, replacement)

    def replace_results(self, op: Op, replacement_op: Op | None, values: Sequence[Value]) -> None:
        """Replace the results of `op` with `values`, and tell listeners that `replacement_op` replaces `op`."""
        for listener in self.listeners:
            listener.notify_replaced(op, values, replacement_op)
        for result, value in zip(op.results, values, strict=True):
            result.replace_uses(value)
        self.erase(op)

    def erase(self, op: Op) -> None:
        for listener in self.listeners:
            listener.notify_erased(op)
        op.erase()

    def erase_if_dead(self, *ops: Op | None) -> None:
        """Erase the dead ops in `ops`, and transitively the producers that become dead."""
        worklist = list(ops)
        while worklist:
            op = worklist.pop()
            if op is not None and op.parent is not None and is_removable(op):
                worklist += [value.producer for value in op.operands + op.get_captured_values()]
                self.erase(op)


type Pattern = Callable[[Op, Rewriter], bool]
"""Rewrites the op and returns True, or changes nothing and returns False."""


class PatternSet:
    """Rewrite patterns by the name of their root op, in the order in which they are tried."""

    def __init__(self, *pattern_sets: PatternSet) -> None:
        self._entries: list[tuple[tuple[str, ...], Pattern]] = [
            entry for pattern_set in pattern_sets for entry in pattern_set._entries
        ]
        self._patterns_by_op_name: dict[str, list[Pattern]] = {}

    def register(self, *names: str) -> Callable[[Pattern], Pattern]:
        """Return a decorator that registers a pattern for the ops `names`. `linalg.*` matches every op of a dialect."""

        def add_pattern(pattern: Pattern) -> Pattern:
            self._entries.append((names, pattern))
            self._patterns_by_op_name.clear()
            return pattern

        return add_pattern

    def get_patterns(self, name: str) -> list[Pattern]:
        if name not in self._patterns_by_op_name:
            dialect = f"{name.partition('.')[0]}.*"
            self._patterns_by_op_name[name] = [
                pattern for names, pattern in self._entries if name in names or dialect in names
            ]
        return self._patterns_by_op_name[name]


def apply_patterns(
    root: Op, patterns: PatternSet, rewriter: Rewriter, clean_up: Callable[[], bool] = lambda: False
) -> bool:
    """Apply `patterns` within `root` and erase dead ops, up to a fixed point. Return whether the IR changed.

    `clean_up` is called after each iteration that changes the IR, and returns whether it has changed the IR too.
    """
    ops, unmatched_ops = list(root.walk()), set[Op]()
    max_visits = _MAX_VISITS_PER_OP * len(ops)
    for iteration in range(_MAX_ITERATIONS):
        if not _Worklist(ops, unmatched_ops).process_ops(root, patterns, rewriter, max_visits):
            return iteration > 0
        if clean_up():
            unmatched_ops.clear()
        ops = list(root.walk())
    return True


class _Worklist:
    """One iteration over the ops in program order, which immediately revisits the ops that a rewrite affects."""

    def __init__(self, ops: Iterable[Op], unmatched_ops: set[Op]) -> None:
        self._unmatched_ops = unmatched_ops
        """The ops that no pattern has matched since the last change, in this iteration or the one before."""
        self._queue = deque(ops)
        self._queued_ops = set(self._queue)
        self._seen_ops = set(self._queue)
        self._erased_ops: set[Op] = set()

    def process_ops(self, root: Op, patterns: PatternSet, outer_rewriter: Rewriter, max_visits: int) -> bool:
        rewriter = Rewriter(*outer_rewriter.listeners, self)
        changed = False
        for _ in range(max_visits):
            if not self._queue:
                break
            op = self._queue.popleft()
            self._queued_ops.discard(op)
            if op in self._erased_ops or op in self._unmatched_ops or op is root or not root.contains(op):
                continue
            if self._rewrite_op(op, patterns, rewriter):
                changed = True
                self._unmatched_ops.clear()
            else:
                self._unmatched_ops.add(op)
        return changed

    def _rewrite_op(self, op: Op, patterns: PatternSet, rewriter: Rewriter) -> bool:
        if is_removable(op):
            rewriter.erase(op)
            return True
        for pattern in patterns.get_patterns(op.name):
            if pattern(op, rewriter):
                if op not in self._erased_ops:
                    self._enqueue_ops([*(user for result in op.results for user in result.users), op])
                return True
        return False

    def notify_replaced(self, op: Op, values: Sequence[Value], replacement_op: Op | None) -> None:
        self._enqueue_ops(user for result in op.results for user in result.users)
        self._enqueue_ops([replacement_op, *(value.producer for value in values)])

    def notify_erased(self, op: Op) -> None:
        self._erased_ops.update(ops := list(op.walk()))
        self._enqueue_ops([value.producer for nested_op in ops for value in nested_op.operands])

    def _enqueue_ops(self, ops: Iterable[Op | None]) -> None:
        """Push `ops` to the front of the queue, preceded by the newly created producers of their operands."""
        worklist = list(ops)[::-1]
        while worklist:
            op = worklist.pop()
            if op is None or op in self._erased_ops or op in self._queued_ops:
                continue
            self._seen_ops.add(op)
            self._queued_ops.add(op)
            self._queue.appendleft(op)
            worklist += [value.producer for value in op.operands if value.producer not in self._seen_ops]
