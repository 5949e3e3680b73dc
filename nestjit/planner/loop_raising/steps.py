"""The driver that raises each serial loop to a linalg op, parallelizes it, or leaves it unchanged."""

from collections.abc import Iterator

import numpy as np

from nestjit.analysis.dependence import DependenceAnalysis
from nestjit.analysis.effects import get_effects
from nestjit.analysis.indices import compute_bounds, get_induction_range
from nestjit.analysis.loops import RANGE_OPERAND_GROUPS
from nestjit.dialects import Trait, has_trait
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import Attribute, DenseElements, IntegerAttr
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op
from nestjit.ir.errors import TransformError
from nestjit.ir.types import I32, TensorType
from nestjit.planner.decisions import format_op
from nestjit.planner.loop_raising.distribution import distribute_loop
from nestjit.planner.loop_raising.legality import check_independent_iterations, get_analyzable_bounds
from nestjit.planner.loop_raising.raising import RectangularNest
from nestjit.target.cost_model import THREAD_START_CYCLES, estimate_extent
from nestjit.transforms import build
from nestjit.transforms.cse import eliminate_dead_code
from nestjit.transforms.rewriter import Rewriter, fail_match


def raise_loops(function: Op, remarks: list[str]) -> None:
    """Raise or parallelize the loops of `function`, and record on it which arguments are assumed not to alias."""
    loop_rewriter, loops = _LoopRewriter(remarks), _find_outermost_loops(function)
    if not loops:
        return
    for loop in loops:
        loop_rewriter.distribute(loop)
    for loop in _find_outermost_loops(function):
        loop_rewriter.rewrite(loop, is_in_parallel_loop=False)
    loop_rewriter.dependences.record_assumptions()
    eliminate_dead_code(function, Rewriter())


def _find_outermost_loops(parent: Op) -> list[Op]:
    """Return the outermost serial loops in `parent` that write memory."""

    def walk_loops(op: Op) -> Iterator[Op]:
        for child in (child for block in op.blocks for child in block):
            if has_trait(child, Trait.COUNTED_LOOP):
                yield child
            elif has_trait(child, Trait.REGION_BRANCH):
                yield from walk_loops(child)

    return [loop for loop in walk_loops(parent) if any(effect.kind == "write" for effect in get_effects(loop))]


class _LoopRewriter:
    """Each attempt uses a separate dependence analysis, so that a failed one adds no no-alias assumptions."""

    def __init__(self, remarks: list[str]) -> None:
        self._remarks = remarks
        self.dependences = DependenceAnalysis()

    def distribute(self, loop: Op) -> None:
        """Distribute `loop`, innermost loops first, wherever that yields a nest that can be raised."""
        if _can_raise(loop):
            return
        for inner_loop in _find_outermost_loops(loop):
            self.distribute(inner_loop)
        trial_dependences = DependenceAnalysis()
        try:
            new_loops = distribute_loop(loop, trial_dependences)
        except TransformError:
            return  # `rewrite` fails the same check, and reports it.
        if any(map(_can_raise, new_loops)):
            self.dependences.assumed_disjoint_pairs |= trial_dependences.assumed_disjoint_pairs
            if len(new_loops) > 1:
                self._remarks.append(f"distributed {format_op(loop)} into {len(new_loops)} loops")
            loop.erase()
        else:
            for new_loop in new_loops:
                new_loop.erase()

    def rewrite(self, loop: Op, is_in_parallel_loop: bool) -> None:
        label, trial_dependences = format_op(loop), DependenceAnalysis()
        try:
            RectangularNest.from_loop(loop, trial_dependences).raise_to_linalg()
        except TransformError as error:
            self._remarks.append(f"{label} not raised to linalg.generic: {_get_reason(error)}")
        else:
            self.dependences.assumed_disjoint_pairs |= trial_dependences.assumed_disjoint_pairs
            self._remarks.append(f"raised {label} to linalg.generic")
            return
        is_in_parallel_loop = is_in_parallel_loop or any(
            has_trait(op, Trait.PARALLEL_LOOP) for op in loop.iter_ancestors()
        )
        should_parallelize = not is_in_parallel_loop and self._should_parallelize(loop, label)
        for inner_loop in _find_outermost_loops(loop):
            self.rewrite(inner_loop, is_in_parallel_loop or should_parallelize)
        if should_parallelize:
            _convert_to_parallel_loop(loop)

    def _should_parallelize(self, loop: Op, label: str) -> bool:
        trial_dependences = DependenceAnalysis()
        try:
            get_analyzable_bounds(loop)
            check_independent_iterations(loop, trial_dependences)
            if (op_count := _estimate_op_count(loop)) < 2 * THREAD_START_CYCLES:
                fail_match(loop, f"estimated {op_count} executed ops, below the threshold of {2 * THREAD_START_CYCLES}")
        except TransformError as error:
            self._remarks.append(f"{label} not parallelized: {_get_reason(error)}")
            return False
        self.dependences.assumed_disjoint_pairs |= trial_dependences.assumed_disjoint_pairs
        self._remarks.append(f"parallelized {label}")
        return True


def _get_reason(error: TransformError) -> str:
    """Return the message of `error` without the op name that prefixes it."""
    return error.message.partition(": ")[2]


def _can_raise(loop: Op) -> bool:
    try:
        RectangularNest.from_loop(loop, DependenceAnalysis())
    except TransformError:
        return False
    return True


def _estimate_op_count(op: Op) -> int:
    """Estimate the number of ops that one execution of `op` runs."""
    body_count = sum(_estimate_op_count(child) for block in op.blocks for child in block)
    if not has_trait(op, Trait.COUNTED_LOOP) or not (bounds := get_induction_range(op.body.arguments[0])):
        return 1 + body_count
    start, stop, step = bounds
    distance = compute_bounds(bounds).compute_upper_bound(stop - start)
    return body_count * estimate_extent(None if distance is None else max(0, distance) // max(1, step.constant or 1))


def _convert_to_parallel_loop(loop: Op) -> None:
    """Replace `loop` by a parallel loop. An affine loop stays affine, since its body may use its dimension."""
    builder = Builder.create_before(loop)
    if loop.name == "scf.for":
        lower, upper, step = (loop.get_mixed_values(group) for group in RANGE_OPERAND_GROUPS)
        parallel_loop = build.create_forall_loop(builder, lower, upper, step)
    else:
        attributes: dict[str, Attribute] = {"steps": (IntegerAttr(get_analyzable_bounds(loop)[2]),), "reductions": ()}
        for bound_kind in ("lower", "upper"):
            attributes[f"{bound_kind}BoundsMap"] = map_ = loop.get_attribute(f"{bound_kind}BoundMap", AffineMap)
            group_sizes = np.array([len(map_.results)], np.int32)
            attributes[f"{bound_kind}BoundsGroups"] = DenseElements(TensorType((1,), I32), group_sizes.tobytes(), True)
        body = Block([loop.body.arguments[0].type])
        body.insert(loop.body.terminator.clone())
        operands = {"operands": loop.get_mixed_values("lower") + loop.get_mixed_values("upper")}
        parallel_loop = builder.create("affine.parallel", operands, attributes=attributes, regions=[body])
    parallel_loop.body.arguments[0].name = loop.body.arguments[0].name
    Builder.create_before(parallel_loop.body.terminator).inline_block(loop.body, parallel_loop.body.arguments)
    loop.erase()
