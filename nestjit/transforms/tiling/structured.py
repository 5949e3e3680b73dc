"""The tiling interface of structured ops."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

from nestjit.analysis.dependence import has_aliasing_operands
from nestjit.analysis.hyperrectangles import HyperRectangle, Interval, are_regions_equal, create_full_region
from nestjit.analysis.indices import compute_size, get_unexpanded_index
from nestjit.analysis.loop_order import find_accumulating_loops, find_injective_loops, find_output_dependencies
from nestjit.analysis.structured import find_index_ops
from nestjit.dialects.structured import StructuredOp
from nestjit.ir.affine import AffineMap, Dim, evaluate_expression
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index
from nestjit.ir.types import ShapedType
from nestjit.transforms import build
from nestjit.transforms.element_access import build_load
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewriter import fail_match
from nestjit.transforms.tiling.accesses import Access, compute_access
from nestjit.transforms.tiling.interface import (
    TileSlices,
    TilingInterface,
    TilingResult,
    add_offset_to_uses,
    clone_with_operands,
)


class StructuredTilingModel(TilingInterface):
    def __init__(self, view: StructuredOp) -> None:
        self.view = view
        self._loop_sizes: list[list[Index]] = [[] for _ in range(view.loop_count)]
        for operand, map_ in zip(view.outputs + view.inputs, view.output_maps + view.input_maps):
            for dimension, expr in enumerate(map_.results):
                if isinstance(expr, Dim):
                    self._loop_sizes[expr.position].append(compute_size(operand, dimension))
        # Output sizes take precedence, so that later rewrites can prove that the loops cover the results.
        extents = [min(sizes, key=lambda size: size.constant is None) for sizes in self._loop_sizes]
        super().__init__(view.op, view.inputs, view.outputs, extents)

    def get_equal_sizes(self) -> Iterable[Sequence[Index]]:
        return self._loop_sizes

    def check_no_overlap(self) -> None:
        if has_aliasing_operands(self.view):
            fail_match(self.op, "an output may overlap another operand, so its iterations cannot be reordered")

    def check_parallel(self, loops: Collection[int]) -> None:
        if loops:
            self.check_no_overlap()
        for map_ in self.view.output_maps:
            if conflicting_loops := set(loops) - find_injective_loops(map_):
                loop = min(conflicting_loops)
                reason = f"iterations of loop {loop} write the same elements, so they cannot run in parallel"
                fail_match(self.op, reason)

    def check_sequential_order(self, tile_order: Sequence[tuple[int, Index]]) -> list[int]:
        def is_order_preserved(loops: list[int]) -> bool:
            tiled_loops = [(loop, size) for loop, size in tile_order if loop in loops]
            return [loop for loop, _ in tiled_loops] == loops[: len(tiled_loops)] and all(
                size == 1 for _, size in tiled_loops[:-1]
            )

        if tile_order:
            self.check_no_overlap()
        return self.check_reassociation(is_order_preserved)

    def check_reassociation(self, is_order_preserved: Callable[[list[int]], bool]) -> list[int]:
        """Return the outputs whose accumulating loops fail `is_order_preserved`.

        Raise `TransformError` if one of those outputs has no combiner.
        """
        reassociated = []
        for output in range(len(self.outputs)):
            loops = find_accumulating_loops(self.view, output, self.extents)
            if not is_order_preserved(loops):
                if self.view.find_combiner(output) is None:
                    fail_match(
                        self.op, f"output {output} has no recognized combiner, so loops {loops} cannot be reordered"
                    )
                reassociated.append(output)
        return reassociated

    def get_tile_for_result(self, result_index: int, region: HyperRectangle) -> HyperRectangle:
        maps = [self.view.output_maps[output] for output in find_output_dependencies(self.view, result_index)]
        separable_loops = set.intersection(*map(find_injective_loops, maps))
        exprs = self.view.output_maps[result_index].results
        tile = list(create_full_region(self.extents))
        for dimension, (expr, interval) in enumerate(zip(exprs, region)):
            other_results = AffineMap(len(tile), 0, exprs[:dimension] + exprs[dimension + 1 :])
            if isinstance(expr, Dim) and expr.position in separable_loops - other_results.used_dims:
                tile[expr.position] = interval
        return tuple(tile)

    def get_tile_for_operands(self, operand_intervals: Mapping[int, Mapping[int, Interval]]) -> HyperRectangle:
        intervals: dict[int, Interval] = {}
        for operand, dimensions in operand_intervals.items():
            for dimension, interval in dimensions.items():
                expr = self.view.maps[operand].results[dimension]
                if not isinstance(expr, Dim):
                    fail_match(
                        self.op, f"operand {operand} indexes tiled dimension {dimension} by {expr}, which crosses tiles"
                    )
                if not are_regions_equal((intervals.setdefault(expr.position, interval),), (interval,)):
                    fail_match(self.op, f"its operand tiles imply different intervals for loop {expr.position}")
        return tuple(intervals.get(loop, interval) for loop, interval in enumerate(create_full_region(self.extents)))

    def compute_slices(self, tile: HyperRectangle) -> TileSlices:
        tiled_loops = self.get_tiled_loops(tile)
        accesses = [self._compute_accesses(position, tile, tiled_loops) for position in range(len(self.operands))]
        regions = [tuple(interval for interval, _ in operand_accesses) for operand_accesses in accesses]
        for map_, operand_accesses in zip(self.view.output_maps, accesses[len(self.inputs) :]):
            if any(expr is None for _, expr in operand_accesses):
                fail_match(self.op, f"cannot express the slice that a tile writes through {map_} as an indexing map")
        input_slices = [
            region if isinstance(operand.type, ShapedType) and map_.used_dims else None
            for operand, map_, region in zip(self.inputs, self.view.maps, regions)
        ]
        return TileSlices(input_slices, regions[len(self.inputs) :], partial(self._build_tiled_op, tile, accesses))

    def _compute_accesses(self, position: int, tile: HyperRectangle, tiled_loops: list[int]) -> list[Access]:
        operand = self.operands[position]
        exprs = self.view.maps[position].results
        # A slice may be larger than needed, unless it is written or a fused producer would have to compute it.
        is_tight = position >= len(self.inputs) or operand.producer is not None
        return [
            compute_access(expr, tile, tiled_loops, compute_size(operand, dimension), is_tight)
            for dimension, expr in enumerate(exprs)
        ]

    def _build_tiled_op(
        self,
        tile: HyperRectangle,
        accesses: list[list[Access]],
        insertion_point: InsertionPoint,
        tiled_operands: list[Value],
    ) -> TilingResult:
        inputs, outputs = tiled_operands[: len(self.inputs)], tiled_operands[len(self.inputs) :]
        gathered_operands = [
            position
            for position, operand_accesses in enumerate(accesses)
            if any(expr is None for _, expr in operand_accesses)
        ]
        needs_offsets = gathered_operands or find_index_ops(self.op)
        offsets = insertion_point.materialize_indices(interval.offset for interval in tile) if needs_offsets else []
        op = clone_with_operands(insertion_point, self.op, outputs, inputs=inputs, outputs=outputs)
        for index_op, loop in find_index_ops(op).items():
            add_offset_to_uses(index_op.result, offsets[loop])
        maps = tuple(
            AffineMap(len(tile), 0, tuple(expr or 0 for _, expr in operand_accesses)) for operand_accesses in accesses
        )
        if maps != self.view.maps:
            op.attributes["indexing_maps"] = maps
        for position in gathered_operands:
            self._gather_input(op, position, accesses[position], list(map(get_unexpanded_index, offsets)))
        return TilingResult(op, op.results)

    def _gather_input(
        self, op: Op, position: int, operand_accesses: Sequence[Access], offsets: Sequence[Index]
    ) -> None:
        """Load input `position` in the body of `op`, because its subscripts depend on the tile `offsets`."""
        builder = Builder(op.body, op.body.first, op.location)
        source = op.get_values("inputs")[position]
        tile_indices = [build.create_symbolic_linalg_index(builder, loop) for loop in range(len(offsets))]
        global_indices = [index + offset for index, offset in zip(tile_indices, offsets)]
        indices = [
            build.materialize_value(
                builder,
                evaluate_expression(original_expr, global_indices)
                if expr is None
                else evaluate_expression(expr, tile_indices),
            )
            for original_expr, (_, expr) in zip(self.view.maps[position].results, operand_accesses)
        ]
        op.body.arguments[position].replace_uses(build_load(builder, source, indices))
