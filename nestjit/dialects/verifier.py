"""Verifies ops against their definitions and the structural invariants: dominance, terminators and symbols."""

from collections.abc import Sequence
from typing import NamedTuple

from nestjit.dialects.constraints import VerificationFailure, require, require_types
from nestjit.dialects.definition import DEFINITIONS, OpDefinition, Property, ValueGroup, is_registered
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.attributes import SymbolRef
from nestjit.ir.core import Block, Mixed, Op, Region, Value
from nestjit.ir.dominance import DominatorTree
from nestjit.ir.errors import UnsupportedError, VerifyError
from nestjit.support.text import shorten_text


def verify(op: Op) -> None:
    """Verify `op` and its nested ops, and raise `VerifyError` for the first invalid one."""
    nested_ops = () if op.parent is None else op.walk_all_blocks()
    used_values = {value for nested_op in nested_ops for value in nested_op.operands if not op.defines(value)}
    _Verifier().verify_op(op, {value for value in used_values if value.dominates(op)})


def lookup_symbol(from_op: Op, name: str) -> Op | None:
    """Return the op named `@name` in the nearest module that is or encloses `from_op`, or None."""
    module = _find_nearest_module(from_op)
    return next((op for op in module.body if op.attributes.get("sym_name") == name), None) if module else None


def _find_nearest_module(op: Op) -> Op | None:
    return next((ancestor for ancestor in (op, *op.iter_ancestors()) if has_trait(ancestor, Trait.SYMBOL_TABLE)), None)


def verify_signature(op: Op, definition: OpDefinition) -> None:
    """Verify the operands, properties and region count of `op`: the preconditions of the hooks of `definition`."""
    groups = op.groups
    for name, group in definition.operands.items():
        _check_group(groups.get(name, ()), group, name)
    if not groups.keys() <= definition.operands.keys():
        for name, items in groups.items():
            require(not items or name in definition.operands, "has no operand group '{}'", name)
    for name, property_ in definition.properties.items():
        if name not in op.attributes:
            require(not property_.is_required, "requires attribute '{}'", name)
        elif not property_.constraint.accepts(op.attributes[name]):
            raise VerificationFailure(f"expected attribute '{name}' to be {property_.constraint.description}")
        elif not property_.is_implemented and op.attributes[name] != property_.default:
            raise _create_unimplemented_error(op, name, property_)
    if definition.regions is not None and len(op.regions) != definition.regions:
        raise VerificationFailure(f"expected {definition.regions} region(s), but got {len(op.regions)}")
    for region in op.regions:
        if len(region.blocks) > 1 and not has_trait(op, Trait.CFG_REGIONS):
            raise VerificationFailure(f"expected a single block in each region, but got {len(region.blocks)}")


def _create_unimplemented_error(op: Op, name: str, property_: Property) -> UnsupportedError:
    keyword = next((candidate for candidate, value in property_.keywords.items() if value == op.attributes[name]), None)
    setting = f"{name} = {keyword}" if keyword else name
    return UnsupportedError(f"unsupported: the attribute '{setting}' of '{op.name}'", op.location)


def _check_group(items: Sequence[Mixed], group: ValueGroup, name: str) -> None:
    if not group.min_count <= len(items) <= group.max_count:
        limit = group.min_count if len(items) < group.min_count else group.max_count
        qualifier = (
            "" if group.min_count == group.max_count else "at least " if len(items) < group.min_count else "at most "
        )
        raise VerificationFailure(f"expected {qualifier}{limit} value(s) for '{name}', but got {len(items)}")
    for item in items:
        if isinstance(item, int):
            require(group.static_attribute, "expected SSA values for '{}', but got the integer {}", name, item)
        elif not group.constraint.accepts(item.type):
            raise VerificationFailure(f"expected '{name}' to be {group.constraint.description}, but got {item.type}")


class _ControlFlowScope(NamedTuple):
    """A block that is being verified, in a region of several blocks."""

    block: Block
    dominators: DominatorTree[Block]

    def is_dominated_by(self, value: Value) -> bool:
        """Return whether `value` is defined in another block of the region, which dominates this one."""
        block = value.owner.parent if isinstance(value.owner, Op) else value.owner
        if block is None or block is self.block or block.parent is not self.block.parent:
            return False
        return self.dominators.dominates(block, self.block)


class _Verifier:
    def __init__(self) -> None:
        self._symbol_tables: dict[Op, dict[str, Op]] = {}

    def verify_op(self, op: Op, visible: set[Value], scopes: tuple[_ControlFlowScope, ...] = ()) -> None:
        """Verify `op`, which may use the `visible` values and the values that dominate one of `scopes`."""
        definition = DEFINITIONS.get(op.name)
        try:
            for items in op.groups.values():
                for item in items:
                    if item in visible or not isinstance(item, Value):
                        continue
                    if not any(scope.is_dominated_by(item) for scope in scopes):
                        operand = f"operand %{item.name}" if item.name else "an operand"
                        raise VerificationFailure(f"has {operand} that does not dominate this use")
            if definition is not None:
                verify_signature(op, definition)
                _check_group(op.results, definition.results, "results")
                _check_placement(op, definition)
            if op.successors:
                _check_successors(op)
            for region in op.regions:
                if has_trait(op, Trait.ISOLATED_FROM_ABOVE):
                    self._check_region(region, set(), ())
                else:
                    self._check_region(region, visible, scopes)
            if definition is not None:
                self._check_invariants(op, definition)
        except VerificationFailure as error:
            raise VerifyError(f"'{shorten_text(op.name)}' op {error}", op.location) from None

    def _check_region(self, region: Region, visible: set[Value], scopes: tuple[_ControlFlowScope, ...]) -> None:
        if len(region.blocks) == 1:
            self._check_block(region.entry, visible, scopes)
            return
        dominators = region.compute_dominators()
        for index, block in enumerate(region.blocks):
            self._check_block(block, visible, (*scopes, _ControlFlowScope(block, dominators)))
            require(
                block.last and _may_be_terminator(block.last), "expected a terminator at the end of block {}", index
            )

    def _check_block(self, block: Block, visible: set[Value], scopes: tuple[_ControlFlowScope, ...]) -> None:
        defined = list(block.arguments)
        visible.update(defined)
        for op in block:
            self.verify_op(op, visible, scopes)
            visible.update(op.results)
            defined += op.results
        visible.difference_update(defined)

    def _check_invariants(self, op: Op, definition: OpDefinition) -> None:
        if definition.terminator is not None:
            for region in op.regions:
                _check_terminators(region, definition.terminator)
        if definition.infer_types is not None:
            require_types(op.results, definition.infer_types(op), "results")
        if definition.verify is not None:
            definition.verify(op)
        if has_trait(op, Trait.SYMBOL_TABLE):
            self._get_symbol_table(op)
        if definition.verify_symbol_use is not None and (module := _find_nearest_module(op)) is not None:
            attribute, verify_use = definition.verify_symbol_use
            name = op.get_attribute(attribute, SymbolRef).name
            require(name in self._get_symbol_table(module), "references undefined symbol @{}", name)
            verify_use(op, self._get_symbol_table(module)[name])

    def _get_symbol_table(self, module: Op) -> dict[str, Op]:
        if module not in self._symbol_tables:
            table = self._symbol_tables[module] = {}
            for op in module.body:
                name = op.attributes.get("sym_name")
                if isinstance(name, str) and table.setdefault(name, op) is not op:
                    raise VerifyError(f"redefinition of symbol @{shorten_text(name)}", op.location)
        return self._symbol_tables[module]


def _may_be_terminator(op: Op) -> bool:
    return has_trait(op, Trait.TERMINATOR) or not is_registered(op.name)


def _may_have_successors(op: Op) -> bool:
    return has_trait(op, Trait.BRANCH) or not is_registered(op.name)


def _check_terminators(region: Region, expected_name: str) -> None:
    """Verify that each block ends with `expected_name`. A multi-block region may use branches."""
    for block in region.blocks:
        if block.last is None:
            is_valid = not block.arguments
        else:
            is_valid = block.last.name == expected_name or (len(region.blocks) > 1 and _may_have_successors(block.last))
        require(is_valid, "expected its region to end with '{}'", expected_name)


def _check_successors(op: Op) -> None:
    require(_may_have_successors(op), "expected 0 successors, but got {}", len(op.successors))
    require(op.next is None, "has successors, so it must be the last op in its block")
    region = op.parent.parent if op.parent else None
    for successor in op.successors:
        require(region and successor.parent is region, "has a successor in another region")
        require(region and successor is not region.entry, "has the entry block of its region as a successor")


def _check_placement(op: Op, definition: OpDefinition) -> None:
    if has_trait(op, Trait.TERMINATOR):
        require(op.next is None, "must be the last op in its block")
    if definition.parents and (parent := op.parent_op) is not None and parent.name not in definition.parents:
        expected_parents = " or ".join(map(repr, definition.parents))
        raise VerificationFailure(f"expected parent op {expected_parents}, but got '{shorten_text(parent.name)}'")
