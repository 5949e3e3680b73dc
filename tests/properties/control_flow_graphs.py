"""Random control-flow graphs, reducible or not, and a direct evaluation of their blocks."""

from dataclasses import dataclass
from random import Random

import numpy as np

import nestjit
from nestjit.ir.dominance import DominatorTree

MAX_EXECUTED_BLOCKS = 200
MEMREF, TENSOR = "memref<2xi32, strided<[1], offset: ?>>", "tensor<2xi32>"
ARGUMENT_TYPES = f"i32, {MEMREF}, {TENSOR}"


@dataclass
class RandomBlock:
    """Block N has the arguments %xN, %mN and %tN, and defines %yN, %nN and %uN of the same types."""

    successors: list[int]
    sources: list[int] = ()
    """The dominating blocks whose values it reads: one for its own ops, and then one for each edge."""


def generate_graph(random):
    block_count = random.randint(2, 10)
    blocks = [
        RandomBlock([random.randrange(1, block_count) for _ in range(random.choice([1, 2, 2, 2, 3, 4]))])
        for _ in range(block_count)
    ]
    for index in random.choices(range(1, block_count), k=2):
        blocks[index].successors.clear()
    tree = DominatorTree(0, lambda index: blocks[index].successors)
    for index, block in enumerate(blocks):
        is_reachable = not tree.dominates(-1, index)
        dominators = [other for other in range(block_count) if is_reachable and tree.dominates(other, index)] or [index]
        block.sources = [random.choice(dominators) for _ in range(1 + len(block.successors))]
    return blocks


def format_block(index, block):
    source, *edge_sources = block.sources
    edges = [
        f"^b{successor}(%y{edge_source}, %n{edge_source}, %u{edge_source} : {ARGUMENT_TYPES})"
        for successor, edge_source in zip(block.successors, edge_sources)
    ]
    cases = "".join(f", {value}: {edge}" for value, edge in enumerate(edges[1:]))
    terminator = {
        0: f"return %y{index}, %u{source} : i32, {TENSOR}",
        1: f"cf.br {''.join(edges)}",
        2: f"cf.cond_br %bit{index}, {', '.join(edges)}",
    }.get(len(edges), f"cf.switch %flag{index} : i32, [default: {''.join(edges[:1])}{cases}]")
    return f"""
    {f"^b{index}(%x{index}: i32, %m{index}: {MEMREF}, %t{index}: {TENSOR}):" if index else ""}
      %state{index} = memref.load %m{index}[%c0] : {MEMREF}
      %old{index} = tensor.extract %t{source}[%c0] : {TENSOR}
      %product{index} = arith.muli %state{index}, %multiplier : i32
      %partial{index} = arith.addi %product{index}, %x{source} : i32
      %sum{index} = arith.addi %partial{index}, %old{index} : i32
      %y{index} = arith.xori %sum{index}, %increment : i32
      memref.store %y{index}, %m{index}[%c0] : {MEMREF}
      %u{index} = tensor.insert %x{index} into %t{index}[%c0] : {TENSOR}
      %flag{index} = arith.shrui %y{index}, %shift : i32
      %bit{index} = arith.trunci %flag{index} : i32 to i1
      %n{index} = arith.select %bit{index}, %m{source}, %other : {MEMREF}
      {terminator}"""


def format_graph(blocks):
    return f"""
    func.func @main(%x0: i32, %m0: {MEMREF}, %t0: {TENSOR}, %other: {MEMREF}) -> (i32, {TENSOR}) {{
      %c0 = arith.constant 0 : index
      %shift = arith.constant 30 : i32
      %multiplier = arith.constant 1664525 : i32
      %increment = arith.constant 1013904223 : i32
      {"".join(map(format_block, range(len(blocks)), blocks))}
    }}"""


def evaluate_graph(blocks, seed):
    """Return the two results and the two memref elements, or None if the graph does not terminate soon."""
    index, arguments, results, memory = 0, {0: (seed, 0, 5)}, {}, [1, 2]
    for _ in range(MAX_EXECUTED_BLOCKS):
        (x, memref, _), (source, *edge_sources) = arguments[index], blocks[index].sources
        source_x, source_memref, source_element = arguments[source]
        memory[memref] = y = (memory[memref] * 1664525 + source_x + source_element) % 2**32 ^ 1013904223
        flag = y >> 30
        results[index] = y, source_memref if flag & 1 else 1, x
        if not edge_sources:
            return [y, results[source][2], *memory]
        edge = {1: 0, 2: 1 - (flag & 1)}.get(len(edge_sources), flag + 1 if flag + 1 < len(edge_sources) else 0)
        index = blocks[index].successors[edge]
        arguments[index] = results[edge_sources[edge]]
    return None


def check_graph(seed, create_function):
    """Return the number of inputs on which the graph of `seed` terminates."""
    blocks = generate_graph(Random(seed))
    lifted = nestjit.parse(format_graph(blocks)).run_passes("cse")
    assert " cf." not in str(lifted)
    expected_outputs = {value: outputs for value in range(6) if (outputs := evaluate_graph(blocks, value))}
    function = create_function(format_graph(blocks))
    for value, expected in expected_outputs.items():
        first, second = np.array([1, 0], np.int32), np.array([2, 0], np.int32)
        scalar, tensor = function(value, first, np.array([5, 6], np.int32), second)
        assert [int(number) % 2**32 for number in (scalar, tensor[0], first[0], second[0])] == expected, seed
    return len(expected_outputs)
