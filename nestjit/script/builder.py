"""A fluent builder for transform scripts."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from nestjit.ir.errors import ArgumentError
from nestjit.script.knobs import Knob, freeze_argument, substitute_knobs
from nestjit.script.lowering_writer import LoweringWriter
from nestjit.script.writer import AttributeEntries, ScriptWriter

type Count = int | Knob[int]
type Flag = bool | Knob[bool]
type Counts = Sequence[Count] | Knob[Any]
type Attributes = str | Mapping[str, object] | None
"""The name of a unit attribute, or a mapping from attribute names to their required values."""
type _Step = tuple[Callable[..., None], tuple[Any, ...]]


@dataclass(frozen=True, eq=False, repr=False)
class ScheduleBuilder:
    """An immutable list of steps. Each method returns a copy with one more step, and `str` returns the script."""

    _steps: tuple[_Step, ...] = ()

    def __post_init__(self) -> None:
        str(self)  # An invalid step raises in the call that adds it.

    def _append_step(self, step: Callable[..., None], *arguments: object) -> Self:
        return type(self)((*self._steps, (step, freeze_argument(arguments))))

    def match(self, *names: str, attributes: Attributes = None, at: int | None = None) -> Self:
        """Target the ops that have one of `names` and the `attributes`, or only the match with index `at`."""
        return self._append_step(ScriptWriter.match, names, _normalize_attributes(attributes), at)

    def returned(self, position: int = 0, function: str | None = None) -> Self:
        """Target the op that defines result `position` of each function, or only of `function`."""
        return self._append_step(ScriptWriter.returned, position, function)

    def producer(self, operand: int = 0) -> Self:
        """Target the op that defines operand number `operand` of the current target."""
        return self._append_step(ScriptWriter.producer, operand)

    def tile(self, sizes: Counts, *, parallel: Flag = False, order: Counts | None = None) -> Self:
        """Tile the target with one `scf.for` per nonzero size, nested by `order`, or one `scf.forall` if `parallel`."""
        return self._append_step(ScriptWriter.tile, sizes, parallel, order, False)

    def fuse_producers(
        self, *names: str, attributes: Attributes = None, at: int | None = None, loop: Count | None = None
    ) -> Self:
        """Fuse the matching ops into the tile loop with index `loop`, by default the innermost.

        With no arguments and directly after `tile`, fuse every producer that can be fused.
        """
        if names or attributes:
            return self._append_step(ScriptWriter.fuse_producers, names, _normalize_attributes(attributes), at, loop)
        if not self._steps or self._steps[-1][0] is not ScriptWriter.tile or (at, loop) != (None, None):
            raise ArgumentError("fuse_producers needs names or attributes, unless it has no arguments and follows tile")
        return type(self)(self._steps[:-1])._append_step(ScriptWriter.tile, *self._steps[-1][1][:-1], True)

    def fuse_consumer(self, *names: str, attributes: Attributes = None, at: int | None = None) -> Self:
        """Fuse the matching op, by default the user of the loops' result, into the tile loops, and target it."""
        return self._append_step(ScriptWriter.fuse_consumer, names, _normalize_attributes(attributes), at)

    def interchange(self, order: Counts) -> Self:
        """Permute the iterators of the target by `order`, which generalizes it to a `linalg.generic`."""
        return self._append_step(ScriptWriter.interchange, order)

    def coalesce(self, *, loop: Count | None = None) -> Self:
        """Coalesce the nest rooted at the tile loop with index `loop`, by default the outermost, into one loop."""
        return self._append_step(ScriptWriter.coalesce, loop)

    def unroll(self, factor: Count, *, loop: Count | None = None) -> Self:
        """Unroll the tile loop with index `loop`, by default the innermost, by `factor`."""
        return self._append_step(ScriptWriter.unroll, factor, loop)

    def peel(self, *, front: Flag = False, loop: Count | None = None) -> Self:
        """Peel the partial last iteration, or the first if `front`, of tile loop `loop`, by default the innermost."""
        return self._append_step(ScriptWriter.peel, front, loop)

    def pack(self, sizes: Counts) -> Self:
        """Pack the operands of the target into blocks of `sizes`, one per loop. A new loop follows for each but 0."""
        return self._append_step(LoweringWriter.pack, sizes)

    def pack_greedily(self, sizes: Counts, *, order: Counts = (0, 1, 2), multiples: Counts | None = None) -> Self:
        """Pack the M, N and K loops of a contraction by `sizes`, or whole up to `multiples`, nested by `order`."""
        return self._append_step(LoweringWriter.pack_greedily, sizes, order, multiples)

    def pack_transpose(self, operand: int, *, outer: Counts | None = None, inner: Counts | None = None) -> Self:
        """Permute the `outer` and `inner` dimensions of the packed operand number `operand` of the target."""
        return self._append_step(LoweringWriter.pack_transpose, operand, outer, inner)

    def promote(self, operands: Counts = (), *, full_tiles: Flag = False, alloca: Flag = False) -> Self:
        """Copy the subview `operands` of the target, by default all, to buffers, zero-padded if `full_tiles`."""
        return self._append_step(LoweringWriter.promote, operands, full_tiles, alloca)

    def split_reduction(self, factor: Count, *, dimension: Count = 0, inner_parallel: Flag = False) -> Self:
        """Reduce into `factor` partial results along a new `dimension`, of interleaved terms if `inner_parallel`."""
        return self._append_step(LoweringWriter.split_reduction, factor, dimension, inner_parallel)

    def img2col(self) -> Self:
        """Rewrite the target, a convolution, as a copy of its windows and a contraction, and target the contraction."""
        return self._append_step(LoweringWriter.img2col)

    def specialize(self) -> Self:
        """Replace the target, a `linalg.generic`, with the named op that computes the same."""
        return self._append_step(LoweringWriter.specialize)

    def flatten_elementwise(self) -> Self:
        """Collapse the loops of the target, an elementwise op, into one."""
        return self._append_step(LoweringWriter.flatten_elementwise)

    def convert_to_loops(self) -> Self:
        """Replace the target, an op on memrefs, with `scf.for` loops of loads and stores."""
        return self._append_step(LoweringWriter.convert_to_loops)

    def outline(self, name: str, *, loop: Count | None = None) -> Self:
        """Move the tile loop with index `loop`, by default the outermost, or else the target, to a function `name`."""
        return self._append_step(LoweringWriter.outline, name, loop)

    def vectorize(self, sizes: Counts | None = None) -> Self:
        """Replace the target with vector ops of `sizes`, by default its static loop sizes. Smaller loops are masked."""
        return self._append_step(LoweringWriter.vectorize, sizes)

    def vectorize_children(self, *, padding: Flag = False, nd_extract: Flag = False) -> Self:
        """Vectorize the statically shaped ops of each function, with pads if `padding` and gathers if `nd_extract`."""
        return self._append_step(LoweringWriter.vectorize_children, padding, nd_extract)

    def hoist(self) -> Self:
        """Hoist loop-invariant slices and vector transfers out of all sequential loops, which then carry them."""
        return self._append_step(LoweringWriter.hoist)

    def apply_patterns(self, *names: str) -> Self:
        """Apply the pattern sets `names`, such as "canonicalization", to each function."""
        return self._append_step(LoweringWriter.apply_patterns, names)

    def eliminate_empty_tensors(self) -> Self:
        """Make each op that overwrites a `tensor.empty` write to the slice that its result is inserted into."""
        return self._append_step(LoweringWriter.eliminate_empty_tensors)

    def bufferize(self) -> Self:
        """Rewrite the tensors within each function as memrefs. Its arguments and results stay tensors."""
        return self._append_step(LoweringWriter.bufferize)

    def hoist_allocations(self) -> Self:
        """Move the allocations of loop-invariant sizes out of sequential loops."""
        return self._append_step(LoweringWriter.hoist_allocations)

    def run_pass(self, name: str) -> Self:
        """Run the pass `name`, as `nestjit opt` names it, on each function."""
        return self._append_step(ScriptWriter.run_pass, name)

    def plan(self, function: str, options: Mapping[str, object] | None = None) -> Self:
        """Run the planner on `function`, as "auto" does, with `options` overriding decisions. LLVM cannot run this."""
        return self._append_step(ScriptWriter.plan, function, _normalize_attributes(options))

    @property
    def knobs(self) -> list[Knob[Any]]:
        """The knobs of the schedule, in order of first occurrence."""
        occurrences: list[Knob[Any]] = []
        substitute_knobs(self._steps, occurrences.append)
        return list(dict.fromkeys(occurrences))

    def with_values(self, values: Mapping[Knob[Any], object]) -> Self:
        """Return a copy in which each knob in `values` is replaced by its value."""
        return type(self)(substitute_knobs(self._steps, lambda knob: freeze_argument(values.get(knob, knob))))

    def __str__(self) -> str:
        writer = LoweringWriter()
        for step, arguments in substitute_knobs(self._steps, lambda knob: knob.start):
            step(writer, *arguments)
        return writer.format_script()

    def __repr__(self) -> str:
        return f"<nestjit.Schedule: {', '.join(step.__name__ for step, _ in self._steps) or 'no steps'}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ScheduleBuilder) and self._steps == other._steps

    def __hash__(self) -> int:
        return hash(str(self))


def _normalize_attributes(attributes: Attributes) -> AttributeEntries:
    if isinstance(attributes, str):
        return [(attributes, None)]
    return list(copy.deepcopy(dict(attributes or {})).items())
