"""The last use of each value, at which the interpreter can free it or update it in place."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from nestjit.dialects import Trait, has_trait
from nestjit.ir.core import Block, Op, Value


@dataclass
class Lifetimes:
    dead_after: dict[Op, list[Value]] = field(default_factory=dict)
    """The values that are dead after each op."""
    movable_operands: dict[Op, set[Value]] = field(default_factory=dict)
    """The dead values that each op uses exactly once, so that it may take ownership of their memory."""

    def analyze_block(self, block: Block, moved_values: Iterable[Value] = ()) -> None:
        """Analyze `block` and its nested blocks. `moved_values` are defined outside `block`, and die within it."""
        ops = list(block)
        unassigned_values = {*moved_values, *(result for op in ops for result in op.results)}
        # The shared outputs of a forall outlive each iteration.
        if block.parent_op is None or block.parent_op.name != "scf.forall":
            unassigned_values.update(block.arguments)
        for op in reversed(ops):
            use_counts = Counter(op.operands + op.get_captured_values())
            self.dead_after[op] = [value for value in (*use_counts, *op.results) if value in unassigned_values]
            self.movable_operands[op] = {value for value in self.dead_after[op] if use_counts[value] == 1}
            unassigned_values.difference_update(self.dead_after[op])
            for nested_block in op.blocks:
                self.analyze_block(
                    nested_block, self.movable_operands[op] if has_trait(op, Trait.NON_REPETITIVE_REGIONS) else ()
                )
