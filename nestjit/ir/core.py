"""Ops, values, blocks and regions. There is one `Op` class; the definition of each op is in `nestjit.dialects`.

An op holds what LLVM 22's generic form shows, with two differences. Operands come in named groups, so there is no
`operandSegmentSizes`. And a list that MLIR splits into static and dynamic halves is one group of `int | Value`.

`Op.body`, `Op.blocks` and `Op.walk` assume structured control flow: they raise `UnsupportedError` at a region of
several blocks, so that no analysis or rewrite misreads a control-flow graph. Code that handles one uses `Op.regions`.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from nestjit.ir.attributes import Attribute
from nestjit.ir.dominance import DominatorTree
from nestjit.ir.errors import Location, OpId, UnsupportedError
from nestjit.ir.types import ShapedType, Type
from nestjit.support.text import shorten_text

_value_serials = itertools.count()
_ORDER_GAP = 1 << 32


class Value:
    """A result of an op, or an argument of a block."""

    __slots__ = ("_users", "name", "owner", "producer", "serial", "type")

    def __init__(self, type_: Type, owner: Op | Block, name: str | None = None) -> None:
        self.type = type_
        self.owner = owner
        self.producer = owner if type(owner) is Op else None
        self.name = name
        """The name in the source text, without its `%`. Only a hint for readable output."""
        self.serial = next(_value_serials)
        self._users: dict[Op, None] = {}

    def __repr__(self) -> str:
        return f"%{self.name or self.serial}: {self.type}"

    @property
    def users(self) -> list[Op]:
        """Each op that has this as an operand, once."""
        return list(self._users)

    @property
    def is_used(self) -> bool:
        return bool(self._users)

    @property
    def position(self) -> int:
        return (self.owner.results if isinstance(self.owner, Op) else self.owner.arguments).index(self)

    @property
    def block(self) -> Block:
        return self.owner.block if isinstance(self.owner, Op) else self.owner

    @property
    def shaped_type(self) -> ShapedType:
        assert isinstance(self.type, ShapedType), self
        return self.type

    def replace_uses(self, new: Value, should_replace: Callable[[Op], bool] = lambda _: True) -> None:
        for user in filter(should_replace, self.users):
            user.remap_operands({self: new})

    def dominates(self, op: Op) -> bool:
        """Return whether `op` may use this value."""
        block = self.block
        if (ancestor := op.find_ancestor_in(block)) is not None:
            return isinstance(self.owner, Block) or self.owner.is_before(ancestor)
        region = block.parent
        if region is None or len(region.blocks) == 1:
            return False
        enclosing_blocks = (ancestor_op.parent for ancestor_op in (op, *op.iter_ancestors()))
        use_block = next(
            (candidate for candidate in enclosing_blocks if candidate and candidate.parent is region), None
        )
        return use_block is not None and region.compute_dominators().dominates(block, use_block)


type Mixed = int | Value
type Operands = Mapping[str, Mixed | Sequence[Mixed]]


class Op:
    __slots__ = (
        "_order", "attributes", "groups", "location", "name", "next", "parent", "previous", "regions", "results",
        "successors",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        operands: Operands | None = None,
        result_types: Iterable[Type] = (),
        attributes: Mapping[str, Attribute] | None = None,
        regions: Iterable[Region | Block] = (),
        location: Location | None = None,
        successors: Iterable[Block] = (),
    ) -> None:
        self.name = name
        self.results = [Value(type_, self) for type_ in result_types]
        self.attributes: dict[str, Attribute] = dict(attributes or {})
        self.successors = tuple(successors)
        """The blocks of the enclosing region to which this terminator may branch."""
        self.location = location
        self.parent: Block | None = None
        self.previous: Op | None = None
        self.next: Op | None = None
        self._order = 0
        self.groups: dict[str, tuple[Mixed, ...]] = {}
        """Read-only: `set_operands` also updates the users of each value."""
        self.regions: list[Region] = []
        if regions:
            self.set_regions(regions)
        if operands:
            self._update_groups(operands)

    def __repr__(self) -> str:
        return f"<{self.name}{f' at {self.location}' if self.location else ''}>"

    @property
    def id(self) -> OpId | None:
        """The identity of the source op that this op derives from. It is stable across clones and rewrites."""
        return self.location.op_id if self.location else None

    # Operands, attributes and results

    @property
    def operands(self) -> list[Value]:
        """The values of all groups, in unspecified order across groups."""
        return [item for group in self.groups.values() for item in group if type(item) is Value]

    def get_mixed_values(self, group: str) -> tuple[Mixed, ...]:
        return self.groups.get(group, ())

    def get_values(self, group: str) -> tuple[Value, ...]:
        items: tuple[Any, ...] = self.groups.get(group, ())
        for item in items:
            if type(item) is not Value:
                return tuple([item for item in items if type(item) is Value])
        return items

    def get_operand(self, group: str) -> Value:
        [value] = self.get_values(group)
        return value

    def get_attribute[Kind](self, name: str, kind: type[Kind]) -> Kind:
        attribute = self.attributes[name]
        assert isinstance(attribute, kind), (self, name)
        return attribute

    @property
    def result(self) -> Value:
        [result] = self.results
        return result

    def set_operands(self, /, **groups: Mixed | Sequence[Mixed]) -> None:
        """Replace the named groups and keep the others."""
        old_operands = self.operands
        self._update_groups(groups)
        self._release_operands(old_operands)

    def _update_groups(self, groups: Operands) -> None:
        for name, items in groups.items():
            group = self.groups[name] = (items,) if isinstance(items, (int, Value)) else tuple(items)
            for item in group:
                if type(item) is Value:
                    item._users[self] = None

    def remap_operands(self, mapping: Mapping[Value, Value]) -> None:
        old_operands = self.operands
        self._set_mapped_groups(self.groups, mapping)
        self._release_operands(old_operands)

    def _set_mapped_groups(self, groups: Mapping[str, tuple[Mixed, ...]], mapping: Mapping[Any, Any]) -> None:
        for name, items in groups.items():
            group = self.groups[name] = tuple(map(mapping.get, items, items))
            for item in group:
                if type(item) is Value:
                    item._users[self] = None

    def _release_operands(self, old_operands: list[Value]) -> None:
        for value in set(old_operands).difference(self.operands):
            value._users.pop(self, None)

    def add_result(self, type_: Type) -> Value:
        self.results.append(Value(type_, self))
        return self.results[-1]

    # Regions

    def set_regions(self, regions: Iterable[Region | Block]) -> None:
        """Replace all regions. A block stands for a region with that one block."""
        self.regions = [region if isinstance(region, Region) else Region([region]) for region in regions]
        for region in self.regions:
            region.parent = self

    @property
    def body(self) -> Block:
        """The only block of the first region."""
        blocks = self.regions[0].blocks
        return blocks[0] if len(blocks) == 1 else self.regions[0].get_single_block()

    @property
    def blocks(self) -> tuple[Block, ...]:
        """The only block of each region, in order."""
        return tuple([region.get_single_block() for region in self.regions]) if self.regions else ()

    # Position

    @property
    def block(self) -> Block:
        assert self.parent is not None, self
        return self.parent

    @property
    def parent_op(self) -> Op | None:
        region = self.parent.parent if self.parent else None
        return region.parent if region else None

    def iter_ancestors(self) -> Iterator[Op]:
        """Yield the enclosing ops, innermost first."""
        op = self.parent_op
        while op is not None:
            yield op
            op = op.parent_op

    def find_ancestor_in(self, block: Block) -> Op | None:
        """Return this op or its ancestor whose parent is `block`, or None."""
        op: Op | None = self
        while op is not None and op.parent is not block:
            op = op.parent_op
        return op

    def contains(self, other: Op) -> bool:
        op: Op | None = other
        while op is not None and op is not self:
            op = op.parent_op
        return op is self

    def defines(self, value: Value) -> bool:
        """Return whether `value` is defined within this op's regions."""
        parent_op = value.block.parent_op
        return parent_op is not None and self.contains(parent_op)

    def is_before(self, other: Op) -> bool:
        """Compare two ops of one block in constant time."""
        assert self.parent is other.parent
        return self._order < other._order

    def walk(self) -> Iterator[Op]:
        """Yield this op and all nested ops in pre-order. The op just yielded may be erased."""
        worklist = [(self, self.parent)]
        while worklist:
            op, block = worklist.pop()
            if op.parent is block or op is self:
                yield op
                for region in reversed(op.regions):
                    nested_op = (block := region.get_single_block()).last
                    while nested_op is not None:
                        worklist.append((nested_op, block))
                        nested_op = nested_op.previous

    def walk_all_blocks(self) -> Iterator[Op]:
        """Like `walk`, but also visits regions of several blocks, in block order."""
        yield self
        for region in self.regions:
            for block in region.blocks:
                for op in block:
                    yield from op.walk_all_blocks()

    def get_captured_values(self) -> list[Value]:
        """Return the values that this op's regions use but do not define."""
        used_values = (value for block in self.blocks for op in block.walk() for value in op.operands)
        return [value for value in dict.fromkeys(used_values) if not self.defines(value)]

    # Editing

    def detach(self) -> None:
        if self.parent is not None:
            self.parent._link_ops(self.previous, self.next)
            self.parent = self.previous = self.next = None

    def erase(self) -> None:
        """Remove this op, whose results must have no uses."""
        assert not any(result.is_used for result in self.results), self
        for op in self.walk_all_blocks():
            for value in op.operands:
                value._users.pop(op, None)
        self.detach()

    def clone(self, mapping: dict[Value, Value] | None = None) -> Op:
        """Return a detached deep copy with operands remapped by `mapping`, and add the new values to `mapping`."""
        mapping = {} if mapping is None else mapping
        regions = self.regions and [region.clone(mapping) for region in self.regions]
        copy = Op(self.name, None, (), self.attributes, regions, self.location, self.successors)
        copy._set_mapped_groups(self.groups, mapping)
        for old in self.results:
            mapping[old] = new = Value(old.type, copy, old.name)
            copy.results.append(new)
        return copy


class Block:
    """Arguments and a linked list of ops."""

    __slots__ = ("arguments", "first", "last", "parent")

    def __init__(self, argument_types: Iterable[Type] = ()) -> None:
        self.arguments = [Value(type_, self) for type_ in argument_types]
        self.parent: Region | None = None
        self.first: Op | None = None
        self.last: Op | None = None

    def __iter__(self) -> Iterator[Op]:
        """Iterate over a snapshot, skipping the ops that are removed during the iteration."""
        ops, op = [], self.first
        while op is not None:
            ops.append(op)
            op = op.next
        return (op for op in ops if op.parent is self)

    @property
    def parent_op(self) -> Op | None:
        return self.parent.parent if self.parent else None

    @property
    def is_empty(self) -> bool:
        return self.first is None

    @property
    def terminator(self) -> Op:
        assert self.last is not None
        return self.last

    @property
    def successors(self) -> tuple[Block, ...]:
        return self.last.successors if self.last else ()

    def without_terminator(self) -> list[Op]:
        return list(self)[:-1]

    def walk(self) -> Iterator[Op]:
        for op in self:
            yield from op.walk()

    def add_argument(self, type_: Type) -> Value:
        self.arguments.append(Value(type_, self))
        return self.arguments[-1]

    def insert(self, op: Op, before: Op | None = None) -> Op:
        """Move `op` to just before `before`, or to the end of the block."""
        if op is before:
            return op
        op.detach()
        previous = before.previous if before else self.last
        op.parent = self
        self._link_ops(previous, op)
        self._link_ops(op, before)
        low = previous._order if previous else (before._order if before else 0) - 2 * _ORDER_GAP
        high = before._order if before else low + 2 * _ORDER_GAP
        # Builders insert runs of ops before one anchor, so take little of the gap rather than half.
        op._order = low + max(1, (high - low) >> 10) if before and previous else (low + high) // 2
        if op._order >= high:
            for position, sibling in enumerate(self):
                sibling._order = position * _ORDER_GAP
        return op

    def _link_ops(self, predecessor: Op | None, successor: Op | None) -> None:
        if predecessor is None:
            self.first = successor
        else:
            predecessor.next = successor
        if successor is None:
            self.last = predecessor
        else:
            successor.previous = predecessor

    def clone(self, mapping: dict[Value, Value]) -> Block:
        copy = Block(argument.type for argument in self.arguments)
        for old, new in zip(self.arguments, copy.arguments):
            new.name, mapping[old] = old.name, new
        op = self.first
        while op is not None:
            new_op, last = op.clone(mapping), copy.last
            new_op.parent, new_op.previous, new_op._order = copy, last, last._order + _ORDER_GAP if last else 0
            copy._link_ops(last, new_op)
            copy.last, op = new_op, op.next
        return copy


class Region:
    """The blocks of a control-flow graph, entry block first. An empty region is one block without ops."""

    __slots__ = ("blocks", "parent")

    def __init__(self, blocks: Iterable[Block]) -> None:
        self.blocks = list(blocks)
        self.parent: Op | None = None
        for block in self.blocks:
            block.parent = self

    @property
    def entry(self) -> Block:
        return self.blocks[0]

    def get_single_block(self) -> Block:
        """Return the only block. Raises `UnsupportedError` if there are several."""
        if len(self.blocks) > 1:
            name, location = (
                (f" of '{shorten_text(self.parent.name)}'", self.parent.location) if self.parent else ("", None)
            )
            message = f"unsupported: a region{name} has {len(self.blocks)} blocks; use scf ops for control flow"
            raise UnsupportedError(message, location)
        return self.blocks[0]

    def compute_dominators(self) -> DominatorTree[Block]:
        return DominatorTree(self.entry, lambda block: block.successors)

    def clone(self, mapping: dict[Value, Value]) -> Region:
        copy = Region(block.clone(mapping) for block in self.blocks)
        if len(self.blocks) > 1:
            # A block may use values and name successors that are cloned after it.
            cloned_blocks = dict(zip(self.blocks, copy.blocks))
            for op in (op for block in copy.blocks for outer in block for op in outer.walk_all_blocks()):
                op.remap_operands(mapping)
                op.successors = tuple(cloned_blocks.get(successor, successor) for successor in op.successors)
        return copy
