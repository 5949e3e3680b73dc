"""The induction variables, loop-carried values and inits of loop ops."""

from nestjit.ir.core import Block, Op, Value

TILE_LOOPS = ("scf.for", "scf.forall")
"""The loops that tiling generates. They can assemble a tensor from tiles."""
RANGE_OPERAND_GROUPS = ("lower", "upper", "step")
"""The operand groups of the lower bounds, upper bounds and steps of an scf loop."""


def get_carried_arguments(op: Op) -> list[Value]:
    """Return the trailing block arguments of `op`, a loop or a structured op on tensors: one for each result."""
    return op.body.arguments[len(op.body.arguments) - len(op.results) :]


def get_induction_variables(loop: Op) -> list[Value]:
    if loop.name in ("scf.parallel", "affine.parallel"):  # Their results are reductions, with no block argument.
        return list(loop.body.arguments)
    return loop.body.arguments[: len(loop.body.arguments) - len(loop.results)]


def find_tied_loop_init(argument: Value) -> tuple[Op, int] | None:
    """Return the `scf.for` or `scf.forall` that carries `argument` and the position of its init, or None."""
    loop = argument.owner.parent_op if isinstance(argument.owner, Block) else None
    if loop is None or loop.name not in TILE_LOOPS or argument not in get_carried_arguments(loop):
        return None
    return loop, get_carried_arguments(loop).index(argument)


def find_parallel_insertions(forall: Op, shared_output: Value) -> list[Op]:
    return [op for op in forall.body.terminator.body if op.get_values("dest") == (shared_output,)]
