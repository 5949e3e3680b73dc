"""Lifting any control-flow graph, irreducible ones included, to scf ops without duplicating a block.

A branch becomes an `scf.if` or an `scf.index_switch`, whose regions hold the blocks that only one edge reaches. A
strongly connected component becomes an `scf.while`. Where several blocks may run next, a label value selects one.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from nestjit.dialects import Trait, has_trait, is_registered
from nestjit.dialects.builtin import SIGN_CAST
from nestjit.dialects.cf import get_case_values, get_successor_operands
from nestjit.dialects.constraints import get_types
from nestjit.dialects.definition import DEFINITIONS
from nestjit.ir.attributes import DenseArray
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Region, Value
from nestjit.ir.types import I1, I32, INDEX, FunctionType, IntegerType, ScalarType, Type, get_signless_type
from nestjit.transforms import build
from nestjit.transforms.legalize.counted_loops import convert_while_to_for
from nestjit.transforms.legalize.graph import ControlFlowGraph

_MAX_BRANCH_DEPTH = 12
"""Deeper branches become a sequence of label tests, since later stages recurse once for each level."""


def lift_control_flow(root: Op) -> None:
    """Give each region within `root` a single block, unless an unregistered op owns it or branches in it."""
    for op in reversed([op for op in root.walk_all_blocks() if has_trait(op, Trait.CFG_REGIONS)]):
        for region in op.regions:
            if len(region.blocks) > 1 and all(is_registered(block.terminator.name) for block in region.blocks):
                _lift_region(region, op)


def _lift_region(region: Region, parent: Op) -> None:
    entry, *other_blocks = region.blocks
    exits = [block.terminator for block in region.blocks if not block.successors]
    is_function = has_trait(parent, Trait.FUNCTION_LIKE)
    exit_block = Block(
        parent.get_attribute("function_type", FunctionType).results if is_function else get_types(parent.results)
    )
    location = exits[0].location if exits else parent.location
    terminator = Op(str(DEFINITIONS[parent.name].terminator), {"operands": exit_block.arguments}, location=location)
    exit_block.insert(terminator)
    for op in exits:
        op.block.insert(Op("cf.br", {"operands": op.operands}, location=op.location, successors=[exit_block]))
        op.erase()
    for op in (op for block in other_blocks for op in block):
        # This makes the bounds and the step of a loop invariant.
        if has_trait(op, Trait.CONSTANT_LIKE) and isinstance(op.result.type, ScalarType):
            entry.insert(op, entry.terminator)

    graph, builder, branch = ControlFlowGraph(region), Builder(entry, None, parent.location), entry.terminator
    pending_blocks = set(graph.blocks) - {entry, exit_block}
    lifter = _Lifter(graph)
    state = lifter.emit_blocks(builder, lifter.emit_branch(builder, branch, {}, pending_blocks, 0), pending_blocks, 0)
    terminator.set_operands(operands=[state.get_value(builder, argument) for argument in exit_block.arguments])
    builder.insert(terminator)
    for op in branch, *(op for block in other_blocks for op in block):
        for nested_op in op.walk_all_blocks():
            nested_op.set_operands(**dict.fromkeys(nested_op.groups, ()))
        op.detach()
    region.blocks = [entry]


@dataclass(frozen=True)
class _State:
    """A point of the structured code, in terms of the graph."""

    targets: tuple[Block, ...]
    """The blocks that may run next. There are none after an infinite loop."""
    values: Mapping[Value, Value]
    """The value that holds each live input of the targets."""
    label: Value | None = None
    """The number of the block that runs next, if there are several targets."""

    def get_value(self, builder: Builder, variable: Value) -> Value:
        return self.values.get(variable) or _create_poison(builder, variable.type)

    def remap_values(self, mapping: Mapping[Value, Value]) -> _State:
        values = {variable: mapping.get(value, value) for variable, value in self.values.items()}
        return _State(self.targets, values, self.label and mapping.get(self.label, self.label))


class _Lifter:
    """Each method removes the blocks that it emits from `pending`, and returns the state after them."""

    def __init__(self, graph: ControlFlowGraph) -> None:
        self._graph = graph
        self._numbers = {block: number for number, block in enumerate(graph.blocks)}

    def emit_blocks(self, builder: Builder, state: _State, pending: set[Block], depth: int) -> _State:
        """Emit blocks in topological order until every target is outside `pending`."""
        graph = self._graph
        while candidates := [target for target in state.targets if target in pending]:
            # A block that reaches the most blocks is reached by no candidate outside its own component.
            first = max(candidates, key=lambda block: len(graph.find_reachable([block], pending)))
            state = self._emit_component(builder, state, first, graph.find_cycle(first, pending), pending, depth)
        return state

    def _emit_component(
        self, builder: Builder, state: _State, first: Block, cycle: set[Block], pending: set[Block], depth: int
    ) -> _State:
        """Emit `cycle` as a loop with the header `first`. If it is empty, emit `first` and ignore edges to it."""
        entries = [target for target in state.targets if target is first or target in cycle]
        if other_targets := [target for target in state.targets if target not in entries]:
            nested = {first, *cycle}
            if depth < _MAX_BRANCH_DEPTH:
                shared_blocks = self._graph.find_reachable(other_targets, pending - nested)
                nested = self._graph.find_reachable([first], pending) - shared_blocks
            pending -= nested
            op = _create_if(builder, self._create_label_test(builder, state, entries))
            then_builder = Builder(op.body, None, op.location)
            then_state = self._select_targets(state, entries)
            then_state = self._emit_component(then_builder, then_state, first, cycle, nested, depth + 1)
            then_state = self.emit_blocks(then_builder, then_state, nested, depth + 1)
            return self._merge_states(op, [then_state, self._select_targets(state, other_targets)])
        if cycle:
            pending -= cycle
            return self._emit_loop(builder, state, first, cycle, depth)
        pending.remove(first)
        _move_ops(builder, first, state.values)
        return self.emit_branch(builder, first.terminator, state.values, pending, depth)

    # Branches

    def _follow_edges(self, branch: Op, values: Mapping[Value, Value]) -> list[_State]:
        states = []
        for successor, operands in zip(branch.successors, get_successor_operands(branch)):
            arguments = dict(zip(successor.arguments, operands))
            sources = {variable: arguments.get(variable, variable) for variable in self._graph.live_inputs[successor]}
            states.append(_State((successor,), {name: values.get(value, value) for name, value in sources.items()}))
        return states

    def emit_branch(
        self, builder: Builder, branch: Op, values: Mapping[Value, Value], pending: set[Block], depth: int
    ) -> _State:
        states, builder.location = self._follow_edges(branch, values), branch.location
        if len(states) == 1:
            return states[0]
        if branch.name == "cf.cond_br":
            op = _create_if(builder, values.get(condition := branch.get_operand("condition"), condition))
        else:
            flag = branch.get_operand("flag")
            op, states = _create_switch(builder, values.get(flag, flag), get_case_values(branch), states)
        subgraph = pending if depth < _MAX_BRANCH_DEPTH else set()
        reachable_sets = [self._graph.find_reachable(state.targets, subgraph) for state in states]
        edge_counts = Counter(block for reachable in reachable_sets for block in reachable)
        for index, (body, reachable) in enumerate(zip(op.blocks, reachable_sets)):
            nested = {block for block in reachable if edge_counts[block] == 1}
            pending -= nested
            states[index] = self.emit_blocks(Builder(body, None, op.location), states[index], nested, depth + 1)
        return self._merge_states(op, states)

    def _merge_states(self, op: Op, states: Sequence[_State]) -> _State:
        """Terminate the regions of `op`, which end in `states`, and add a result for each value that differs."""
        builders = [Builder(body, None, op.location) for body in op.blocks]
        targets = tuple(dict.fromkeys(target for state in states for target in state.targets))
        results: dict[tuple[Value | None, ...], Value] = {}

        def merge_values(column: tuple[Value | None, ...]) -> Value:
            first, *others = dict.fromkeys(filter(None, column))
            if not others and not op.defines(first):
                return first
            if column not in results:
                results[column] = op.add_result(first.type)
            return results[column]

        variables = self._graph.get_live_inputs(targets)
        values = {name: merge_values(tuple(state.values.get(name) for state in states)) for name in variables}
        label = merge_values(tuple(map(self._get_label, builders, states))) if len(targets) > 1 else None
        for index, builder in enumerate(builders):
            operands = [column[index] or _create_poison(builder, result.type) for column, result in results.items()]
            builder.create("scf.yield", {"operands": operands})
        return _State(targets, values, label)

    # Labels

    def _select_targets(self, state: _State, targets: Sequence[Block]) -> _State:
        values = {variable: state.values[variable] for variable in self._graph.get_live_inputs(targets)}
        return _State(tuple(targets), values, state.label if len(targets) > 1 else None)

    def _get_label(self, builder: Builder, state: _State) -> Value | None:
        if len(state.targets) == 1:
            return build.create_constant(builder, self._numbers[state.targets[0]], I32)
        return state.label

    def _create_label_test(self, builder: Builder, state: _State, targets: Iterable[Block]) -> Value:
        assert state.label is not None
        condition = None
        for target in targets:
            number = build.create_constant(builder, self._numbers[target], I32)
            is_target = build.create_cmpi(builder, "eq", state.label, number)
            condition = build.create_scalar_op(builder, "arith.ori", condition, is_target) if condition else is_target
        assert condition is not None
        return condition

    # Loops

    def _emit_loop(self, builder: Builder, state: _State, header: Block, cycle: set[Block], depth: int) -> _State:
        location = header.terminator.location
        carried = [variable for variable in state.values if self._graph.defining_blocks[variable] in cycle]
        inits = [state.values[variable] for variable in carried] + ([state.label] if state.label else [])
        before, after = Block(value.type for value in inits), Block()
        loop = builder.insert(Op("scf.while", {"inits": inits}, regions=[before, after], location=location))
        arguments = dict(zip(carried, before.arguments))
        for variable, argument in arguments.items():
            argument.name = variable.name
        entry_state = _State(state.targets, {**state.values, **arguments}, state.label and before.arguments[-1])

        before_builder, after_builder = Builder(before, None, location), Builder(after, None, location)
        condition, body_state, exit_state = self._emit_condition(before_builder, entry_state, header, cycle, depth)
        live_values = filter(None, [*body_state.values.values(), *exit_state.values.values(), exit_state.label])
        forwarded = [value for value in dict.fromkeys(live_values) if loop.defines(value)]
        before_builder.create("scf.condition", {"condition": condition, "operands": forwarded})
        body_state = body_state.remap_values({value: after.add_argument(value.type) for value in forwarded})
        body_state = self.emit_blocks(after_builder, body_state, cycle, depth)
        yielded = [body_state.get_value(after_builder, variable) for variable in carried]
        label = self._get_label(after_builder, body_state) if state.label else None
        after_builder.create("scf.yield", {"operands": yielded + ([label] if label else [])})

        results = {value: loop.add_result(value.type) for value in forwarded}
        exit_state = exit_state.remap_values(results)
        return exit_state.remap_values(convert_while_to_for(loop, set(exit_state.values.values())))

    def _emit_condition(
        self, builder: Builder, state: _State, header: Block, cycle: set[Block], depth: int
    ) -> tuple[Value, _State, _State]:
        """Emit a loop's first region. Return its condition, and the states if that is true and if it is false.

        The region is the header if that has the only exit. Otherwise it is the whole cycle.
        """
        branch = header.terminator
        exiting_blocks = [block for block in cycle if not cycle.issuperset(self._graph.successors[block])]
        if exiting_blocks == [header] and branch.name == "cf.cond_br" and state.label is None:
            _move_ops(builder, header, state.values)
            condition = state.values.get(branch.get_operand("condition"), branch.get_operand("condition"))
            body_state, exit_state = self._follow_edges(branch, state.values)
            if branch.successors[0] not in cycle:
                true = build.create_constant(builder, True, I1)
                condition = build.create_scalar_op(builder, "arith.xori", condition, true)
                body_state, exit_state = exit_state, body_state
            cycle.remove(header)
            return condition, body_state, exit_state
        state = self._emit_component(builder, state, header, set(), cycle, depth)
        state = self.emit_blocks(builder, state, cycle, depth)
        exits = [target for target in state.targets if target is not header]
        if header not in state.targets or not exits:
            condition = build.create_constant(builder, not exits, I1)
        else:
            condition = self._create_label_test(builder, state, [header])
        body_targets = [target for target in state.targets if target is header]
        return condition, self._select_targets(state, body_targets), self._select_targets(state, exits)


def _move_ops(builder: Builder, block: Block, values: Mapping[Value, Value]) -> None:
    for op in block.without_terminator():
        for nested_op in op.walk_all_blocks():
            nested_op.remap_operands(values)
        builder.insert(op)


def _create_poison(builder: Builder, type_: Type) -> Value:
    """Create the value of a variable on a path that never reads it."""
    return builder.create_value("ub.poison", {}, type_)


def _create_if(builder: Builder, condition: Value) -> Op:
    return builder.create("scf.if", {"condition": condition}, regions=[Block(), Block()])


def _create_switch(
    builder: Builder, flag: Value, case_values: Sequence[int], states: Sequence[_State]
) -> tuple[Op, list[_State]]:
    """Create an `scf.index_switch`, and return it with the state of each region. The first equal case wins."""
    assert isinstance(flag.type, IntegerType)
    cases: dict[int, _State] = {}
    for case_value, state in zip(case_values, states[1:]):
        cases.setdefault(case_value % 2**flag.type.width if flag.type.width < 64 else case_value, state)
    if flag.type.signedness:
        flag = build.create_scalar_op(builder, SIGN_CAST, flag, type_=get_signless_type(flag.type))
    index = build.create_scalar_op(builder, "arith.index_castui", flag, type_=INDEX)
    regions = [Block() for _ in range(1 + len(cases))]
    op = builder.create("scf.index_switch", {"index": index}, [], {"cases": DenseArray(tuple(cases))}, regions)
    return op, [states[0], *cases.values()]
