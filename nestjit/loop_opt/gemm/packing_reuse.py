"""Memoization of packed operands across iterations of the enclosing loops, and across calls.

A tiled matmul would repack the same columns for every tile of rows. Instead the packing runs only when its keys, the
indices that it depends on, have changed, and a parallel loop is interchanged so that they change least often.
Constant weights are packed only in the first call.
"""

from collections.abc import Sequence
from dataclasses import replace

from nestjit.analysis.indices import compute_row_major_strides
from nestjit.ir.index import ONE, ZERO, Index, Symbol, product
from nestjit.ir.types import I64
from nestjit.loop_ir.ast import (
    Allocate,
    Assign,
    Axis,
    Body,
    Call,
    Compare,
    For,
    If,
    Let,
    Load,
    Once,
    Output,
    ParallelFor,
    Statement,
    Store,
    VectorType,
)
from nestjit.loop_ir.builder import Scope, build_or
from nestjit.loop_ir.walk import Name, collect_definitions, collect_free_names, find_nodes, map_bodies, walk


class PackingMemoizer:
    """The memoization state of the nests in `loop`, or of those outside any loop if `loop` is None."""

    def __init__(
        self, scope: Scope, loop: For | ParallelFor | None = None, *, has_persistent_slots: bool = False
    ) -> None:
        self._scope, self._loop = scope, loop
        self.has_persistent_slots = has_persistent_slots
        """Whether slots allocated here keep their contents between calls. Those of workers and callees are shared."""
        self.induction_variables: list[Symbol] = []
        """The induction variables of the loops from `loop`, inclusive, to the current nest."""
        self._setup: list[Statement] = []
        self._shared_allocations: list[Statement] = []
        self._keys: set[Name] = set()

    def prepack_constant(self, packing: Body, batch_axes: Sequence[Axis] = ()) -> Body | None:
        """Return `packing` guarded to run once per tile in the first call, or None unless it reads only constants.

        `batch_axes` are the loops of the contraction itself that enclose `packing`.
        """
        scope, axes = self._scope, list(self._loop.axes) if isinstance(self._loop, ParallelFor) else []
        tile_variables = {axis.induction_variable for axis in axes}
        for axis in batch_axes:
            # The bound of a dynamic size may be far above the size of the constant.
            if axis.extent.symbols <= tile_variables and (max_extent := scope.bounds.compute_upper_bound(axis.extent)):
                axes.append(replace(axis, extent=Index.from_value(max_extent)))
        allocations = [statement for statement in packing if isinstance(statement, Allocate)]
        packing_loops: Body = tuple(statement for statement in packing if not isinstance(statement, Allocate))
        free_variables = set(collect_free_names(packing))
        key_axes = [axis for axis in axes if axis.induction_variable in free_variables]
        sources = free_variables - {axis.induction_variable for axis in key_axes}
        max_sizes = [axis.extent.constant for axis in key_axes] + [
            scope.bounds.compute_upper_bound(product(allocation.sizes)) for allocation in allocations
        ]
        # An allocation that failed during packing would leave other threads waiting, so these are hoisted.
        temporaries = {
            allocation: scope.bounds.compute_upper_bound(product(allocation.sizes))
            for allocation in find_nodes(packing_loops, Allocate)
        }
        if (
            not self.has_persistent_slots
            or not sources
            or not sources <= scope.constant_buffers
            or None in max_sizes
            or None in temporaries.values()
        ):
            return None
        hoisted = [
            replace(allocation, sizes=(Index.from_value(size or 0),)) for allocation, size in temporaries.items()
        ]
        packing_loops = _remove_allocations(packing_loops)
        extents = [axis.extent for axis in key_axes]
        tile_index = sum(
            (
                axis.induction_variable.index * stride
                for axis, stride in zip(key_axes, compute_row_major_strides(extents))
            ),
            ZERO,
        )
        flags = scope.create_symbol("is_packed")
        storage, buffer_bindings = [Allocate(flags, I64, (product(extents),), "site")], []
        for allocation, size in zip(allocations, max_sizes[len(key_axes) :]):
            storage.append(
                Allocate(
                    scope.create_symbol("packed"),
                    allocation.element_type,
                    (*extents, Index.from_value(size or 0)),
                    "site",
                )
            )
            block_bytes = (size or 0) * VectorType(allocation.element_type).element_bytes
            buffer_bindings.append(Let(allocation.buffer, storage[-1].buffer.index + tile_index * block_bytes))
        scope.memoized_buffers.update(allocation.buffer for allocation in storage)
        self._keys.update(axis.induction_variable for axis in key_axes)
        if isinstance(self._loop, ParallelFor):
            self._shared_allocations += storage
            return *buffer_bindings, *hoisted, Once(flags, tile_index, packing_loops)
        return *storage, *buffer_bindings, *hoisted, Once(flags, tile_index, packing_loops)

    def memoize_packing(self, packing: Body) -> Body | None:
        """Return `packing` guarded to run only when its keys change, or None if it could never be skipped."""
        if self._loop is None:
            return None
        loop_definitions = collect_definitions(self._loop)
        keys = [name for name in collect_free_names(packing) if name in loop_definitions]
        sources = {load.access.buffer for load in find_nodes(packing, Load)} - collect_definitions(packing)
        if not self.has_invariant_loop(keys) or not all(isinstance(key, Symbol) for key in keys):
            return None
        if sources & (loop_definitions | self._find_written_buffers()):
            return None
        is_packed = self._scope.create_symbol("is_packed")
        cached_keys = {key: self._scope.create_symbol(f"packed_{key.text}") for key in keys if isinstance(key, Symbol)}
        self._setup += [Assign(name, ZERO) for name in (is_packed, *cached_keys.values())]
        self._keys.update(keys)
        key_comparisons = [Compare("!=", key.index, cached.index) for key, cached in cached_keys.items()]
        key_updates = [Assign(is_packed, ONE), *(Assign(cached, key.index) for key, cached in cached_keys.items())]
        allocations = [replace(statement, lifetime="site") for statement in packing if isinstance(statement, Allocate)]
        packing_loops = [statement for statement in packing if not isinstance(statement, Allocate)]
        return *allocations, If(
            build_or([Compare("==", is_packed.index, ZERO), *key_comparisons]), (*key_updates, *packing_loops)
        )

    def has_invariant_loop(self, keys: list[Name]) -> bool:
        """Return whether `keys` are invariant in the innermost loop, for some interchange of the parallel axes."""
        parallel_variables = (
            [axis.induction_variable for axis in self._loop.axes] if isinstance(self._loop, ParallelFor) else []
        )
        innermost = (
            parallel_variables
            if set(self.induction_variables[-1:]) <= set(parallel_variables)
            else self.induction_variables[-1:]
        )
        return any(variable not in keys for variable in innermost)

    def _find_written_buffers(self) -> set[Symbol]:
        written_buffers = {node.access.buffer for node in walk(self._loop) if isinstance(node, Store | Output)}
        if written_buffers & self._scope.aliased_buffers or find_nodes(self._loop, Call):
            written_buffers |= self._scope.aliased_buffers
        return written_buffers

    def finalize_loop(self, loop: For | ParallelFor) -> Body:
        """Return `loop` with the memoization state initialized, and with the key axes outermost where legal."""
        if isinstance(loop, For):
            return *self._setup, loop
        may_reorder = loop.independence_condition is None
        axes = (
            sorted(loop.axes, key=lambda axis: axis.induction_variable not in self._keys) if may_reorder else loop.axes
        )
        return *self._shared_allocations, replace(
            loop, axes=tuple(axes), thread_prologue=(*loop.thread_prologue, *self._setup)
        )


def _remove_allocations(body: Body) -> Body:
    return tuple(map_bodies(node, _remove_allocations) for node in body if not isinstance(node, Allocate))
