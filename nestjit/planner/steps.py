"""The planner's pass pipeline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nestjit.analysis.indices import compute_shape
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.structured import as_structured_op
from nestjit.ir.core import Block, Op
from nestjit.ir.errors import TransformError
from nestjit.planner.concat_fusion import convert_concats_to_selects
from nestjit.planner.decisions import Decisions, format_op
from nestjit.planner.fastmath.arithmetic import simplify_arithmetic
from nestjit.planner.fastmath.winograd import apply_winograd
from nestjit.planner.inlining import inline_producers
from nestjit.planner.layouts import propagate_layouts
from nestjit.planner.linalg_ext import plan_linalg_ext_ops
from nestjit.planner.loop_raising import raise_loops
from nestjit.planner.masking.masked_rows import reuse_row_maxima
from nestjit.planner.op_cost import OpCostModel
from nestjit.planner.tile_and_fuse import parallelize_block
from nestjit.planner.zero_skipping import skip_zero_products
from nestjit.support.pass_manager import Pass
from nestjit.target.model import Target
from nestjit.transforms.canonicalize import CANONICALIZATION_PATTERNS, apply_patterns_and_deduplicate_constants
from nestjit.transforms.cse import eliminate_dead_code
from nestjit.transforms.elementwise import remove_unused_outputs
from nestjit.transforms.elementwise.operands import OPERAND_PATTERNS
from nestjit.transforms.inline_and_decompose import inline_and_decompose
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.passes import OP_PASS_MANAGER, get_pass
from nestjit.transforms.rewriter import PatternSet, Rewriter
from nestjit.transforms.tiling.consumers import fuse_consumer

_CLEANUP_PATTERNS = PatternSet(CANONICALIZATION_PATTERNS, OPERAND_PATTERNS)


@dataclass(frozen=True)
class PlanContext:
    target: Target
    decisions: Decisions
    should_fuse: bool
    fastmath: bool
    callees: list[Op] = field(default_factory=list)
    """The functions that are still called after inlining."""


def plan_function(entry: Op, target: Target, decisions: Decisions, *, fuse: bool, fastmath: bool = False) -> None:
    """Rewrite `entry`, and the functions that it calls, in place."""
    context = PlanContext(target, decisions, fuse, fastmath)
    tile_functions(prepare_functions(entry, context), context)


def prepare_functions(entry: Op, context: PlanContext) -> list[Op]:
    """Run the passes that no setting but `inline` affects. Return `entry` and the functions that it still calls."""
    OP_PASS_MANAGER.run([INLINE_PASS], entry, context)
    passes = (*SIMPLIFICATION_PASSES, *(FUSION_PASSES if context.should_fuse else ()), *LAYOUT_PASSES)
    functions = list(dict.fromkeys([entry, *context.callees]))
    for function in functions:
        OP_PASS_MANAGER.run(passes, function, context)
    return functions


def tile_functions(functions: Sequence[Op], context: PlanContext) -> None:
    for function in functions:
        OP_PASS_MANAGER.run(TILING_PASSES, function, context)


def _canonicalize_function(function: Op, _: PlanContext) -> None:
    apply_patterns_and_deduplicate_constants(function, _CLEANUP_PATTERNS, Rewriter())


def _remove_unused_outputs(function: Op, _: PlanContext) -> None:
    for op in reversed([op for op in function.walk() if op.name == "linalg.generic"]):
        remove_unused_outputs(op, Rewriter())


def _inline_producers(function: Op, context: PlanContext) -> None:
    for block in list(_walk_blocks(function.body, into_parallel_loops=True)):
        inline_producers(block, context.target, context.decisions)


def _propagate_layouts(function: Op, context: PlanContext) -> None:
    for block in list(_walk_blocks(function.body, into_parallel_loops=False)):
        propagate_layouts(block, context.target, context.decisions)
    eliminate_dead_code(function, Rewriter())


def _plan_linalg_ext_ops(function: Op, context: PlanContext) -> None:
    for block in list(_walk_blocks(function.body, into_parallel_loops=False)):
        plan_linalg_ext_ops(block, context.target, context.decisions.remarks, context.should_fuse)


def _tile_and_fuse(function: Op, context: PlanContext) -> None:
    for block in list(_walk_blocks(function.body, into_parallel_loops=False)):
        parallelize_block(block, context.target, context.decisions, context.should_fuse)


def _walk_blocks(block: Block, *, into_parallel_loops: bool) -> Iterator[Block]:
    """Yield `block` and the blocks of its structured control flow, in pre-order."""
    yield block
    for op in block:
        if has_trait(op, Trait.REGION_BRANCH) and (into_parallel_loops or not has_trait(op, Trait.PARALLEL_LOOP)):
            for nested_block in op.blocks:
                yield from _walk_blocks(nested_block, into_parallel_loops=into_parallel_loops)


def _rematerialize_inits(function: Op, _: PlanContext) -> None:
    """Replace each fill that is an init operand by a `tensor.splat`, which needs no buffer.

    Any other init that only moves data, such as a broadcast bias, is cloned for each user so that it can be fused.
    """
    for op in list(function.walk()):
        init = OpCostModel.from_tensor_op(op)
        if not init or not init.is_data_movement or len(op.results) > 1 or not init.view.overwrites_output(0):
            continue
        [element] = op.body.terminator.operands
        for user in [
            user for user in op.result.users if op.result in user.get_values("outputs") and as_structured_op(user)
        ]:
            point = InsertionPoint(user)
            if op.defines(element):
                user.remap_operands({op.result: point.builder.insert(op.clone()).result})
            else:
                splat = point.create_splat(element, compute_shape(op.result), op.result.shaped_type)
                user.remap_operands({op.result: splat})
    eliminate_dead_code(function, Rewriter())


def _fuse_consumers(function: Op, context: PlanContext) -> None:
    """Fuse each elementwise consumer of an existing `scf.forall` into that loop."""
    remarks = context.decisions.remarks
    for op in function.body:
        model = OpCostModel.from_tensor_op(op)
        loops = {value.producer for value in op.operands if value.producer and value.producer.name == "scf.forall"}
        if model and model.is_elementwise and len(loops) == 1:
            [loop] = loops
            try:
                fuse_consumer(op, loop, Rewriter())
                remarks.append(f"fused {format_op(op)} into {format_op(loop)}")
            except TransformError as error:
                remarks.append(f"{format_op(op)} not fused into {format_op(loop)}: {error.message}")


def _simplify_arithmetic(function: Op, context: PlanContext) -> None:
    if context.fastmath:
        simplify_arithmetic(function, context.decisions.remarks)


def _apply_winograd(function: Op, context: PlanContext) -> None:
    if context.fastmath:
        apply_winograd(function, context.target, context.decisions.remarks, context.should_fuse)


def _adapt_registered_pass(name: str) -> Pass[Op, PlanContext]:
    registered_pass = get_pass(name)
    return Pass(name, lambda function, _: registered_pass.run(function, None), registered_pass.title)


_CLEANUP_PASS = Pass("cleanup", _canonicalize_function)

INLINE_PASS = Pass[Op, PlanContext](
    "inline-and-decompose", lambda entry, context: context.callees.extend(inline_and_decompose(entry))
)
SIMPLIFICATION_PASSES: tuple[Pass[Op, PlanContext], ...] = (
    Pass("skip-zero-products", lambda function, context: skip_zero_products(function, context.decisions.remarks)),
    Pass("simplify-arithmetic", _simplify_arithmetic),
)
FUSION_PASSES: tuple[Pass[Op, PlanContext], ...] = (
    _adapt_registered_pass("linalg-generalize-named-ops"),
    _CLEANUP_PASS,
    Pass("remove-unused-outputs", _remove_unused_outputs),
    Pass("convert-concats", lambda function, context: convert_concats_to_selects(function, context.decisions.remarks)),
    _adapt_registered_pass("propagate-reshapes"),
    _CLEANUP_PASS,
    _adapt_registered_pass("cse"),
    Pass("reuse-row-maxima", lambda function, context: reuse_row_maxima(function, context.decisions.remarks)),
    Pass("inline-producers", _inline_producers),
    _CLEANUP_PASS,
    Pass("rematerialize-inits", _rematerialize_inits),
    Pass("fuse-consumers", _fuse_consumers),
)
LAYOUT_PASSES: tuple[Pass[Op, PlanContext], ...] = (
    Pass("raise-loops", lambda function, context: raise_loops(function, context.decisions.remarks)),
    Pass("propagate-layouts", _propagate_layouts),
    Pass("winograd", _apply_winograd),
    Pass("plan-linalg-ext", _plan_linalg_ext_ops),
)
TILING_PASSES: tuple[Pass[Op, PlanContext], ...] = (
    Pass("tile-and-fuse", _tile_and_fuse),
    _adapt_registered_pass("dce"),
)
PLANNER_PASSES = (INLINE_PASS, *SIMPLIFICATION_PASSES, *FUSION_PASSES, *LAYOUT_PASSES, *TILING_PASSES)
"""In execution order. The "unfused" schedule skips `FUSION_PASSES`."""
