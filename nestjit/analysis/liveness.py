"""Which ops read the elements of each tensor. A tensor that is used only for its shape needs no buffer."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from nestjit.analysis.coverage import SizeEquivalences, match_tile_write
from nestjit.analysis.indices import compute_shape
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.structured import as_structured_op
from nestjit.dialects.vector.memory import overwrites_destination
from nestjit.ir.core import Op, Value
from nestjit.ir.types import TensorType

_FORWARDING_OPS = (
    Trait.EXTRACT_SLICE.op_names
    | Trait.RESHAPE.op_names
    | Trait.CAST_LIKE.op_names
    | {"tensor.insert_slice", "tensor.insert"}
)
"""These ops read their operands only if their result is read."""
type _Use = tuple[Value, Sequence[Value] | None]
"""An operand, and values such that the use is a read if any of them is read. None means that it always is."""


class Liveness:
    def __init__(
        self,
        function: Op,
        *,
        assume_results_read: bool = False,
        is_ignored_use: Callable[[Op, Value], bool] = lambda op, operand: False,
    ) -> None:
        """If `assume_results_read`, a use counts as a read even if nothing reads the result that it flows into."""
        self._positions = {op: position for position, op in enumerate(function.walk())}
        self._readers: dict[Value, list[Op]] = defaultdict(list)
        self._read_uses: set[tuple[Op, int]] = set()
        conditional_uses: dict[Value, list[tuple[Op, int, Value]]] = defaultdict(list)
        worklist: list[tuple[Op, int, Value]] = []
        for op in self._positions:
            for position, (operand, conditions) in enumerate(_get_uses(op)):
                if isinstance(operand.type, TensorType) and not is_ignored_use(op, operand):
                    is_read = conditions is None or assume_results_read
                    for queue in [worklist] if is_read else [conditional_uses[value] for value in conditions or ()]:
                        queue.append((op, position, operand))
        while worklist:
            op, position, operand = worklist.pop()
            self._read_uses.add((op, position))
            self._readers[operand].append(op)
            worklist += conditional_uses.pop(operand, [])
        self._readers = {
            value: sorted(set(readers), key=self._positions.__getitem__) for value, readers in self._readers.items()
        }

    def is_read(self, value: Value) -> bool:
        return value in self._readers

    def get_readers(self, value: Value) -> Sequence[Op]:
        """Return the ops that read the elements of `value`, in program order."""
        return self._readers.get(value, ())

    def is_dead_at(self, value: Value, op: Op) -> bool:
        """Return whether every read of `value` completes before `op` starts, or `value` is out of scope at `op`."""
        anchor = op.find_ancestor_in(value.block)
        if anchor is None or not self.is_read(value):
            return True
        return self._positions[self._readers[value][-1]] < self._positions[anchor]

    def is_init_read(self, loop: Op, position: int) -> bool:
        return (loop, position) in self._read_uses

    def may_execute_after(self, reader: Op, op: Op) -> bool:
        """Return whether `reader` may execute after `op` starts, within one iteration of the loops enclosing both."""
        if self._positions[reader] <= self._positions[op]:
            return False
        child = op
        for ancestor in op.iter_ancestors():
            if ancestor.contains(reader):
                return _may_repeat(ancestor) or reader.find_ancestor_in(child.block) is not None
            child = ancestor
        return True

    def may_execute_in_later_iteration(self, reader: Op, op: Op, value: Value) -> bool:
        """Return whether `reader` may execute in a later iteration than `op`, without a redefinition of `value`."""
        defining_scope = value.block.parent_op
        for ancestor in op.iter_ancestors():
            if ancestor is defining_scope:
                break
            if _may_repeat(ancestor) and ancestor is not reader and ancestor.contains(reader):
                return True
        return False


def _may_repeat(op: Op) -> bool:
    return not has_trait(op, Trait.NON_REPETITIVE_REGIONS)


def get_carried_argument(loop: Op, position: int) -> Value:
    return loop.body.arguments[position - len(loop.results)]


def _find_slices_of_overwritten_init(result: Value) -> list[Value] | None:
    """Return the slices that may read the loop's init if its tiles overwrite every element of `result`, or None."""
    write = match_tile_write(result)
    if write is None or not SizeEquivalences().is_partition(write.region, write.loops, compute_shape(result)):
        return None
    slices = []
    for argument, writer in zip(write.arguments, [*write.loops[1:], write.insertion]):
        slices += [user.result for user in argument.users if user.name == "tensor.extract_slice"]
        other_users = [user for user in argument.users if user.name not in ("tensor.dim", "tensor.extract_slice")]
        if other_users != [writer] or writer.operands.count(argument) > 1:
            return None
    intermediate_results = [*write.results[1:], *write.insertion.results]
    return (
        slices
        if all(len(value.users) == 1 == value.users[0].operands.count(value) for value in intermediate_results)
        else None
    )


def _get_uses(op: Op) -> Iterator[_Use]:
    """Yield the uses of `op`. For a loop, the index of each use is the position of its init."""
    parent = op.parent_op
    if has_trait(op, Trait.SHAPE_QUERY):
        return
    if (view := as_structured_op(op)) is not None:
        yield from ((operand, None) for operand, element in zip(view.inputs, view.body.arguments) if element.is_used)
        yield from (
            (operand, None) for position, operand in enumerate(view.outputs) if not view.overwrites_output(position)
        )
    elif op.name == "bufferization.materialize_in_destination":
        yield op.get_operand("source"), None
    elif has_trait(op, Trait.VECTOR_STORE) and overwrites_destination(op):
        return
    elif op.name in _FORWARDING_OPS:
        yield from ((operand, op.results) for operand in op.operands)
    elif has_trait(op, Trait.COUNTED_LOOP) or op.name == "scf.forall":
        for position, init in enumerate(op.get_values("inits")):
            slices = (
                _find_slices_of_overwritten_init(op.results[position]) if isinstance(init.type, TensorType) else None
            )
            yield init, [get_carried_argument(op, position), op.results[position]] if slices is None else slices
    elif op.name == "tensor.parallel_insert_slice":
        loop = op.get_operand("dest").block.parent_op
        assert loop is not None
        yield op.get_operand("source"), [loop.results[op.get_operand("dest").position - len(loop.body.arguments)]]
    elif has_trait(op, Trait.TERMINATOR) and parent and has_trait(parent, Trait.COUNTED_LOOP):
        yield from (
            (value, [get_carried_argument(parent, position), parent.results[position]])
            for position, value in enumerate(op.operands)
        )
    else:
        yield from ((operand, None) for operand in op.operands)
