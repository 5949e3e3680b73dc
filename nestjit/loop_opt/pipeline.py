"""The passes on the loop-nest AST, in order."""

from nestjit.loop_opt.loop_pass import create_loop_pass
from nestjit.loop_opt.loop_sharing import share_loops
from nestjit.loop_opt.lower_nests import lower_nests
from nestjit.loop_opt.memory.constant_nests import memoize_constant_nests
from nestjit.loop_opt.memory.nontemporal import mark_nontemporal_stores
from nestjit.loop_opt.memory.prefetch import insert_prefetches
from nestjit.loop_opt.memory.slots import assign_slots
from nestjit.loop_opt.parallel.thread_count import limit_thread_counts
from nestjit.loop_opt.scalar.bounds_checks import hoist_bounds_checks
from nestjit.loop_opt.scalar.dead_code import eliminate_dead_code
from nestjit.loop_opt.scalar.hoisting import hoist_common_indices, unswitch_loops
from nestjit.loop_opt.scalar.interrupt_polls import insert_interrupt_polls
from nestjit.loop_opt.scalar.literals import wrap_literals
from nestjit.loop_opt.vectorize.mask_splitting import split_masked_loops

_ELIMINATE_DEAD_CODE = create_loop_pass("eliminate-dead-code", lambda body, *_: eliminate_dead_code(body))

_LOCAL_PASSES = (
    _ELIMINATE_DEAD_CODE,
    create_loop_pass("unswitch-loops", lambda body, *_: unswitch_loops(body)),
    create_loop_pass("limit-thread-counts", lambda body, unit, target: limit_thread_counts(body, unit.scope, target)),
    create_loop_pass("insert-prefetches", lambda body, *_: insert_prefetches(body)),
    create_loop_pass(
        "lower-nests",
        lambda body, unit, target: lower_nests(body, unit.scope, target, is_entry=unit.is_entry),
        lowers_nests=True,
    ),
    _ELIMINATE_DEAD_CODE,
    create_loop_pass("split-masked-loops", lambda body, unit, _: split_masked_loops(body, unit.scope)),
    create_loop_pass("hoist-bounds-checks", lambda body, unit, _: hoist_bounds_checks(body, unit.scope)),
    create_loop_pass(
        "mark-nontemporal-stores", lambda body, unit, target: mark_nontemporal_stores(body, unit.scope, target)
    ),
    create_loop_pass("assign-slots", lambda body, unit, _: assign_slots(body, unit.scope), assigns_slots=True),
    create_loop_pass("insert-interrupt-polls", lambda body, unit, _: insert_interrupt_polls(body, unit.scope)),
    create_loop_pass("hoist-common-indices", lambda body, unit, _: hoist_common_indices(body, unit.scope)),
    create_loop_pass("wrap-literals", lambda body, *_: wrap_literals(body)),
)
"""They need no facts about the statements around a parallel loop, other than those in the scope."""

LOOP_PASSES = (
    create_loop_pass(
        "memoize-constant-nests", lambda body, unit, _: memoize_constant_nests(body, unit.scope), entry_only=True
    ),
    create_loop_pass(
        "share-loops", lambda body, unit, target: share_loops(_LOCAL_PASSES, body, unit, target), entry_only=True
    ),
    *_LOCAL_PASSES,
)
