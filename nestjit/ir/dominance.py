"""Traversal order and dominators of a control-flow graph. The nodes are any hashable values, such as blocks."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import reduce


def compute_reverse_postorder[Node: Hashable](
    entry: Node, get_successors: Callable[[Node], Iterable[Node]]
) -> list[Node]:
    """Return the nodes that are reachable from `entry`. Each comes after all of its dominators."""
    postorder, visited, stack = [], {entry}, [(entry, iter(get_successors(entry)))]
    while stack:
        for successor in stack[-1][1]:
            if successor not in visited:
                visited.add(successor)
                stack.append((successor, iter(get_successors(successor))))
                break
        else:
            postorder.append(stack.pop()[0])
    return postorder[::-1]


class DominatorTree[Node: Hashable]:
    """The dominators of each node, by the iterative algorithm of Cooper, Harvey and Kennedy."""

    def __init__(self, entry: Node, get_successors: Callable[[Node], Iterable[Node]]) -> None:
        nodes = compute_reverse_postorder(entry, get_successors)
        self._indices = {node: index for index, node in enumerate(nodes)}
        predecessors: defaultdict[int, list[int]] = defaultdict(list)
        for index, node in enumerate(nodes):
            for successor in get_successors(node):
                predecessors[self._indices[successor]].append(index)
        self._parents = {0: 0}
        """The index of each node's immediate dominator, by the node's index in reverse postorder."""
        has_changed = True
        while has_changed:
            has_changed = False
            for index in range(1, len(nodes)):
                processed = (predecessor for predecessor in predecessors[index] if predecessor in self._parents)
                parent = reduce(self._find_common_dominator, processed)
                has_changed |= self._parents.get(index) != parent
                self._parents[index] = parent

    def _find_common_dominator(self, lhs: int, rhs: int) -> int:
        while lhs != rhs:
            lhs, rhs = (self._parents[lhs], rhs) if lhs > rhs else (lhs, self._parents[rhs])
        return lhs

    def dominates(self, dominator: Node, node: Node) -> bool:
        """Return whether every path from the entry to `node` contains `dominator`: always, if `node` is unreachable."""
        if node not in self._indices or dominator not in self._indices:
            return node not in self._indices
        index = self._indices[dominator]
        return self._find_common_dominator(index, self._indices[node]) == index
