"""The transform ops that fuse producers and consumers into existing loops."""

from nestjit.analysis.loops import find_tied_loop_init
from nestjit.dialects import Trait, has_trait
from nestjit.ir.core import Op, Value
from nestjit.script.steps import StepContext, StepResults, register_step
from nestjit.transforms.rewriter import fail_match
from nestjit.transforms.tiling import fuse_consumer, fuse_producers_into, is_tileable
from nestjit.transforms.tiling.code_motion import program_order_key


@register_step("structured.fuse_into_containing_op", consumes=["producer_op"])
def fuse_into_containing_op(context: StepContext) -> StepResults:
    if not context.get_ops("containing_op"):
        return [[], []]
    container = context.get_single_op("containing_op")
    return [fuse_producers_into(context.get_ops("producer_op"), container, context.rewriter), [container]]


@register_step("test.fuse_consumer", consumes=["consumer"])
def fuse_consumer_into_loops(context: StepContext) -> StepResults:
    loops = context.get_ops("loops")
    fused_ops = []
    if loops and context.get_ops("consumer"):
        fused_ops.append(fuse_consumer(context.get_single_op("consumer"), loops[0], context.rewriter))
    return [fused_ops, *map(context.get_payload, context.op.get_values("loops"))]


@register_step("test.fuse_consumer_using_slice")
def fuse_consumer_using_slice(context: StepContext) -> StepResults:
    """Fuse the first consumers of the insertions' loop results. The originals are erased, so both handles are equal."""
    insertions = context.get_ops("targets")
    loops = context.get_ops("loops")
    fused_ops = []
    for _ in range(context.get_integer("num_consumer_to_fuse", 1) if insertions else 0):
        results = [_find_loop_result(insertion, loops[0] if loops else None) for insertion in insertions]
        loop = results[0].producer
        assert loop is not None
        tileable_users = [user for user in results[0].users if is_tileable(user) and user.parent is loop.parent]
        consumers = [user for user in tileable_users if all(result in user.operands for result in results)]
        if not consumers:
            fail_match(
                loop, "no tileable op in the loop's block uses all the results that the slices are inserted into"
            )
        fused_ops.append(fuse_consumer(min(consumers, key=program_order_key), loop, context.rewriter))
    return [fused_ops, fused_ops]


def _find_loop_result(insertion: Op, outermost: Op | None) -> Value:
    """Return the result of `outermost`, or else of the outermost loop, that carries the destination of `insertion`."""
    iter_arg = find_tied_loop_init(insertion.get_operand("dest")) if has_trait(insertion, Trait.INSERT_SLICE) else None
    if iter_arg is None:
        fail_match(insertion, "expected a slice insertion into an iter_arg or a shared output of a loop")
    loop, result_index = iter_arg
    while (
        loop is not outermost
        and (outer_iter_arg := find_tied_loop_init(loop.get_values("inits")[result_index])) is not None
    ):
        if loop.results[result_index].users != [outer_iter_arg[0].body.terminator]:
            break
        loop, result_index = outer_iter_arg
    return loop.results[result_index]
