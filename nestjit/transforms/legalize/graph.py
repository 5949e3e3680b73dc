"""Reachability and liveness in the control-flow graph of a region."""

from collections import defaultdict
from collections.abc import Iterable, Set

from nestjit.ir.core import Block, Region, Value
from nestjit.ir.dominance import compute_reverse_postorder


class ControlFlowGraph:
    """A snapshot of the blocks that are reachable in a region, which stays valid while their ops are moved."""

    def __init__(self, region: Region) -> None:
        self.blocks = compute_reverse_postorder(region.entry, lambda block: block.successors)
        self.successors = {block: block.successors for block in self.blocks}
        self.predecessors: dict[Block, list[Block]] = defaultdict(list)
        for block in self.blocks:
            for successor in block.successors:
                self.predecessors[successor].append(block)
        self.defining_blocks = {
            value: block
            for block in self.blocks[1:]
            for value in (*block.arguments, *(result for op in block for result in op.results))
        }
        """The values of the entry block are omitted, because they are available everywhere."""
        self.live_inputs: dict[Block, dict[Value, None]] = {block: {} for block in self.blocks}
        """The values that each block requires on entry: its used arguments and its live-in values."""
        for block in self.blocks:
            for op in (op for outer_op in block for op in outer_op.walk_all_blocks()):
                for value in op.operands:
                    if value in self.defining_blocks:
                        self._mark_live(value, block)

    def _mark_live(self, value: Value, user_block: Block) -> None:
        worklist = [user_block]
        while worklist:
            block = worklist.pop()
            if block is self.defining_blocks[value]:
                if value.owner is block:
                    self.live_inputs[block][value] = None
            elif value not in self.live_inputs[block]:
                self.live_inputs[block][value] = None
                worklist += self.predecessors[block]

    def get_live_inputs(self, blocks: Iterable[Block]) -> list[Value]:
        return list(dict.fromkeys(value for block in blocks for value in self.live_inputs[block]))

    def find_reachable(self, sources: Iterable[Block], subgraph: Set[Block], *, backward: bool = False) -> set[Block]:
        """Return the blocks on the paths that start at one of `sources` and stay within `subgraph`."""
        edges = self.predecessors if backward else self.successors
        reachable, worklist = set[Block](), list(sources)
        while worklist:
            if (block := worklist.pop()) in subgraph and block not in reachable:
                reachable.add(block)
                worklist += edges[block]
        return reachable

    def find_cycle(self, block: Block, subgraph: Set[Block]) -> set[Block]:
        """Return the strongly connected component of `block` in `subgraph`, or an empty set if it is in no cycle."""
        ancestors = self.find_reachable(self.predecessors[block], subgraph, backward=True)
        return self.find_reachable([block], ancestors)
