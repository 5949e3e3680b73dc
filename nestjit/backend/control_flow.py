"""The dominators and loops of a kernel's Numba IR. Numba's analysis of them takes quadratic time."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class BlockInfo:
    label: int
    dominators: int = -1
    """Bit `n` is set if block `n`, in reverse post-order, strictly dominates this one."""
    preheaders: list[int] = field(default_factory=list)
    """For each enclosing loop, outermost first, the position of the last block that dominates it."""
    is_innermost_header: bool = False
    """Whether it starts a loop that contains no other."""


def analyze_control_flow(blocks: Mapping[int, Any]) -> list[BlockInfo]:
    """Return the reachable blocks in reverse post-order. The graph must be reducible, as that of Python code is."""
    successors = {label: block.terminator.get_targets() for label, block in blocks.items()}
    infos = {label: BlockInfo(label) for label in _sort_labels(successors)}
    positions, predecessors = {label: index for index, label in enumerate(infos)}, defaultdict[int, list[int]](list)
    infos[min(blocks)].dominators = 0
    for label, info in infos.items():
        for successor in successors[label]:
            predecessors[successor].append(label)
            if positions[successor] > positions[label]:
                infos[successor].dominators &= info.dominators | 1 << positions[label]
    latches = {
        header: sources
        for header in infos
        if (sources := [label for label in predecessors[header] if positions[label] >= positions[header]])
    }
    for header, sources in latches.items():
        members, pending = {header}, list(sources)
        while pending:
            if (label := pending.pop()) not in members:
                members.add(label)
                pending += predecessors[label]
        infos[header].is_innermost_header = latches.keys().isdisjoint(members - {header})
        for label in members:
            infos[label].preheaders.append(infos[header].dominators.bit_length() - 1)
    return list(infos.values())


def _sort_labels(successors: Mapping[int, list[int]]) -> list[int]:
    postorder, visited = [], {entry := min(successors)}
    path = [(entry, iter(successors[entry]))]
    while path:
        if (successor := next(path[-1][1], None)) is None:
            postorder.append(path.pop()[0])
        elif successor not in visited:
            visited.add(successor)
            path.append((successor, iter(successors[successor])))
    return postorder[::-1]
