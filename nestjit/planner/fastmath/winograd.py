"""Winograd convolution: three elementwise transforms around one batched matmul, all with channels innermost.

Each transform is an `scf.forall` over tiles, around a generic over channels with one result for each position in the
tile. The in-place analysis stores those results directly in their concatenation, which is thread-local scratch.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import cast

from nestjit.analysis.indices import get_value_symbol
from nestjit.ir.affine import AffineExpr, AffineMap, Dim
from nestjit.ir.attributes import FloatAttr, IntegerAttr
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Mixed, Op, Operands, Value
from nestjit.ir.errors import TransformError
from nestjit.ir.index import ZERO, Index, minimum
from nestjit.ir.types import F32, INDEX, TensorType, get_element_type
from nestjit.planner.constants import is_constant_expression
from nestjit.planner.decisions import format_op
from nestjit.planner.fastmath.convolution import Convolution, match_convolution
from nestjit.planner.fastmath.winograd_cost import ConvolutionSizes, select_algorithm
from nestjit.planner.fastmath.winograd_transforms import FILTER_SIZE, Transform, WinogradAlgorithm, apply_separably
from nestjit.planner.op_cost import OpCostModel
from nestjit.target.model import Target
from nestjit.transforms import build
from nestjit.transforms.cse import eliminate_dead_code
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewriter import Rewriter
from nestjit.transforms.tiling.consumers import fuse_consumer

_LANE = Dim(1)
"""The loop of a transform over the channels. The other loop has one iteration."""


def apply_winograd(function: Op, target: Target, remarks: list[str], should_fuse: bool) -> None:
    """Rewrite each f32 3x3 convolution of `function` for which the cost model predicts a gain."""
    outputs: list[Value] = []
    for convolution in [match for op in function.walk() if (match := match_convolution(op))]:
        op = convolution.model.op
        # An earlier rewrite may have replaced an operand.
        convolution = match_convolution(op) or convolution
        filter_shape = [convolution.filter.shaped_type.shape[index] for index in convolution.filter_order]
        if filter_shape[:2] != [FILTER_SIZE] * 2 or get_element_type(op.result.type) != F32:
            continue
        sizes = _get_sizes(convolution)
        if sizes is None:
            remarks.append(f"{format_op(op)} not rewritten by Winograd: an image or channel size is dynamic or zero")
            continue
        algorithm, cycles, direct_cycles = select_algorithm(sizes, target)
        estimate = f"estimated {cycles:.0f} cycles, against {direct_cycles:.0f} for direct convolution"
        if algorithm is None:
            reason = estimate if math.isfinite(cycles) else "too few tiles"
            remarks.append(f"{format_op(op)} not rewritten by Winograd: {reason}")
            continue
        remarks.append(f"rewrote {format_op(op)} as Winograd {algorithm}: {estimate}")
        builder = _WinogradBuilder(convolution, sizes, algorithm)
        outputs.append(builder.create_output())
        op.result.replace_uses(builder.add_init(outputs[-1]))
        op.erase()
    # Fusion replaces ops, so it follows all rewrites.
    for output in outputs if should_fuse else ():
        _fuse_epilogue(output, remarks)
    eliminate_dead_code(function, Rewriter())


def _get_sizes(convolution: Convolution) -> ConvolutionSizes | None:
    """Return the sizes, with 1 for a dynamic batch size, or None if any other size is dynamic or zero."""
    *batch_shape, height, width, feature_count = (
        convolution.init.shaped_type.shape[index] for index in convolution.output_order
    )
    image_shape = [convolution.image.shaped_type.shape[index] for index in convolution.image_order[-3:]]
    channel_count = image_shape[-1]
    if not (height and width and feature_count and channel_count and all(image_shape)):
        return None
    if None in convolution.filter.shaped_type.shape:
        return None
    batch_size = math.prod(1 if size is None else size for size in batch_shape)
    return ConvolutionSizes(
        batch_size, height, width, channel_count, feature_count, is_constant_expression(convolution.filter)
    )


class _WinogradBuilder:
    def __init__(self, convolution: Convolution, sizes: ConvolutionSizes, algorithm: WinogradAlgorithm) -> None:
        self._convolution, self._sizes, self._algorithm = convolution, sizes, algorithm
        self._point = InsertionPoint(convolution.model.op)
        self._builder = builder = self._point.builder
        self._zero = build.create_constant(builder, 0, F32)
        self._batch_sizes = [
            build.create_dim(builder, convolution.image, index) for index in convolution.image_order[:-3]
        ]
        self._tile_counts = [-(-size // algorithm.tile_size) for size in (sizes.height, sizes.width)]

    def create_output(self) -> Value:
        """Return the convolution in channels-last order, without the init."""
        products = self._multiply_matrices(self._transform_filter(), self._transform_image())
        return self._transform_products(products)

    def _transform_filter(self) -> Value:
        """Return a tensor of shape (window position, input channel, output channel)."""
        sizes, order, matrix_count = self._sizes, self._convolution.filter_order, self._algorithm.window_size**2
        shape = [matrix_count, sizes.channel_count, sizes.feature_count]
        loop, [channel] = self._create_loop([sizes.channel_count], shape)
        point = InsertionPoint(loop.body.terminator)
        taps = build.create_extract_slice(
            point.builder,
            self._convolution.filter,
            _invert_order([ZERO, ZERO, channel, ZERO], order),
            _invert_order([FILTER_SIZE, FILTER_SIZE, 1, sizes.feature_count], order),
        )
        subscripts: list[list[AffineExpr]] = [
            _invert_order([row, column, 0, _LANE], order) for row, column in product(range(FILTER_SIZE), repeat=2)
        ]
        results = _create_transform(
            point, self._algorithm.transform_filter, taps, subscripts, matrix_count, sizes.feature_count
        )
        return _insert_tile(loop, results, [0, channel, 0], [matrix_count, 1, sizes.feature_count])

    def _transform_image(self) -> Value:
        """Return a tensor of shape (window position, batch..., tile row, tile column, input channel)."""
        tile_size, window_size = self._algorithm.tile_size, self._algorithm.window_size
        image = self._pad_image(self._transpose(self._convolution.image, self._convolution.image_order))
        extents, channel_count = [*self._batch_sizes, *self._tile_counts], self._sizes.channel_count
        loop, tile = self._create_loop(extents, [window_size**2, *extents, channel_count])
        *batches, tile_row, tile_column = tile
        point = InsertionPoint(loop.body.terminator)
        window = build.create_extract_slice(
            point.builder,
            image,
            [*batches, tile_row * tile_size, tile_column * tile_size, 0],
            [*(1 for _ in batches), window_size, window_size, channel_count],
            dropped_dims=range(len(batches)),
        )
        subscripts: list[list[AffineExpr]] = [
            [row, column, _LANE] for row, column in product(range(window_size), repeat=2)
        ]
        results = _create_transform(
            point, self._algorithm.transform_input, window, subscripts, window_size**2, channel_count
        )
        return _insert_tile(loop, results, [0, *tile, 0], [window_size**2, *(1 for _ in tile), channel_count])

    def _pad_image(self, image: Value) -> Value:
        """Crop the channels-last `image` to the elements that are read, and pad it with zeros to whole tiles."""
        read_sizes = [size + FILTER_SIZE - 1 for size in (self._sizes.height, self._sizes.width)]
        padded_sizes = [count * self._algorithm.tile_size + FILTER_SIZE - 1 for count in self._tile_counts]
        image = self._crop(image, [*self._batch_sizes, *read_sizes, self._sizes.channel_count])
        if read_sizes == padded_sizes:
            return image
        shape = image.shaped_type.shape
        high = [*(0 for _ in self._batch_sizes), *(new - old for new, old in zip(padded_sizes, read_sizes)), 0]
        low = [0] * len(shape)
        if (pad := image.producer) and _is_static_zero_pad(pad):  # A pad of a pad would copy the image.
            image = pad.get_operand("source")
            low, old_high = ([cast(int, size) for size in pad.get_mixed_values(side)] for side in ("low", "high"))
            high = [old + extra for old, extra in zip(old_high, high)]
        body = Block([INDEX] * len(shape))
        Builder(body, None, self._builder.location).create("tensor.yield", {"operands": [self._zero]})
        type_ = TensorType((*shape[:-3], *padded_sizes, shape[-1]), F32)
        operands: Operands = {"source": [image], "low": low, "high": high}
        return self._builder.create("tensor.pad", operands, [type_], regions=[body]).result

    def _multiply_matrices(self, filter_: Value, image: Value) -> Value:
        """Return a tensor of shape (window position, batch..., tile row, tile column, output channel)."""
        builder, group_lengths = self._builder, [1, len(self._batch_sizes) + 2, 1]
        rows = self._point.create_collapse_shape(image, group_lengths)
        matrix_count, feature_count = self._algorithm.window_size**2, self._sizes.feature_count
        row_count = build.create_dim(builder, rows, 1)
        init = builder.create_value(
            "tensor.splat",
            {"value": self._zero, "dynamic_sizes": [row_count] if isinstance(row_count, Value) else []},
            rows.shaped_type.with_shape((*rows.shaped_type.shape[:2], feature_count)),
        )

        def build_body(body_builder: Builder, elements: list[Value]) -> list[Value]:
            term = build.create_scalar_op(body_builder, "arith.mulf", *elements[:2])
            return [build.create_scalar_op(body_builder, "arith.addf", elements[2], term)]

        maps = [AffineMap.create_projection(4, loops) for loops in ((0, 1, 3), (0, 3, 2), (0, 1, 2))]
        products = build.create_generic(builder, [rows, filter_], [init], maps, [False] * 3 + [True], build_body)
        return builder.create_value(
            "tensor.expand_shape",
            {
                "source": products.result,
                "output_shape": [matrix_count, *self._batch_sizes, *self._tile_counts, feature_count],
            },
            image.shaped_type.with_shape((*image.shaped_type.shape[:-1], feature_count)),
            build.build_reassociation_attribute(build.build_consecutive_groups(group_lengths)),
        )

    def _transform_products(self, products: Value) -> Value:
        tile_size, matrix_count = self._algorithm.tile_size, self._algorithm.window_size**2
        image_sizes, feature_count = [self._sizes.height, self._sizes.width], self._sizes.feature_count
        loop, tile = self._create_loop(
            [*self._batch_sizes, *self._tile_counts], [*self._batch_sizes, *image_sizes, feature_count]
        )
        *batches, tile_row, tile_column = tile
        point = InsertionPoint(loop.body.terminator)
        window = build.create_extract_slice(
            point.builder,
            products,
            [0, *tile, 0],
            [matrix_count, *(1 for _ in tile), feature_count],
            dropped_dims=range(1, 1 + len(tile)),
        )
        subscripts: list[list[AffineExpr]] = [[position, _LANE] for position in range(matrix_count)]
        results = _create_transform(
            point, self._algorithm.transform_output, window, subscripts, tile_size**2, feature_count
        )
        offsets = [tile_row * tile_size, tile_column * tile_size]
        sizes = [minimum(tile_size, size - offset) for size, offset in zip(image_sizes, offsets)]
        output = point.create_expand_shape(
            point.create_collapse_shape(results, [2]),
            [Index.from_value(size) for size in (tile_size, tile_size, feature_count)],
            [3],
        )
        mixed_sizes = point.materialize_indices(sizes)
        if mixed_sizes != [tile_size] * 2:
            output = build.create_extract_slice(point.builder, output, [0] * 3, [*mixed_sizes, feature_count])
        return _insert_tile(loop, output, [*batches, *offsets, 0], [*(1 for _ in batches), *mixed_sizes, feature_count])

    def add_init(self, output: Value) -> Value:
        """Return the init plus the channels-last `output`, in the layout and type of the convolution's result."""
        init, order = self._convolution.init, self._convolution.output_order
        if _is_zero_splat(init):
            transposed = self._transpose(output, _invert_order(range(len(order)), order))
            return build.create_cast(self._builder, transposed, init.type)
        return build.create_generic(
            self._builder,
            [output],
            [init],
            [AffineMap.create_projection(len(order), order), AffineMap.create_identity(len(order))],
            [False] * len(order),
            lambda builder, elements: [build.create_scalar_op(builder, "arith.addf", *elements)],
        ).result

    def _create_loop(self, extents: Sequence[Mixed], result_sizes: Sequence[Mixed]) -> tuple[Op, list[Index]]:
        """Return an empty `scf.forall` with one result, and its induction variables."""
        init, rank = build.create_empty(self._builder, result_sizes, F32), len(extents)
        loop = build.create_forall_loop(self._builder, [0] * rank, extents, [1] * rank, [init])
        return loop, [get_value_symbol(argument).index for argument in loop.body.arguments[:rank]]

    def _crop(self, source: Value, sizes: Sequence[Mixed]) -> Value:
        """Return the leading `sizes` of the channels-last `source`. Only the height and the width may shrink."""
        if source.shaped_type.shape[-3:] == tuple(sizes[-3:]):
            return source
        return build.create_extract_slice(self._builder, source, [0] * len(sizes), sizes)

    def _transpose(self, source: Value, order: Sequence[int]) -> Value:
        """Return the tensor whose dimension `i` is dimension `order[i]` of `source`."""
        rank = len(order)
        if list(order) == [*range(rank)]:
            return source
        init = build.create_empty(self._builder, [build.create_dim(self._builder, source, i) for i in order], F32)
        maps = [AffineMap.create_projection(rank, _invert_order(range(rank), order)), AffineMap.create_identity(rank)]
        return build.create_generic(
            self._builder, [source], [init], maps, [False] * rank, lambda _, elements: elements[:1]
        ).result


def _create_transform(
    point: InsertionPoint,
    transform: Transform,
    source: Value,
    subscripts: Sequence[Sequence[AffineExpr]],
    result_count: int,
    lane_count: int,
) -> Value:
    """Apply `transform` to the vectors of `source` at `subscripts`, and return the results as the rows of a matrix."""
    builder, input_count = point.builder, len(subscripts)
    result_map = AffineMap(2, 0, (Dim(0), _LANE))
    generic = build.create_generic(
        builder,
        [source] * input_count,
        [build.create_empty(builder, [1, lane_count], F32) for _ in range(result_count)],
        [*(AffineMap(2, 0, tuple(results)) for results in subscripts), *[result_map] * result_count],
        [False] * 2,
        lambda body_builder, elements: apply_separably(body_builder, transform, elements[:input_count]),
    )
    type_ = TensorType((result_count, lane_count), F32)
    return builder.create_value("tensor.concat", {"inputs": generic.results}, type_, {"dim": IntegerAttr(0)})


def _insert_tile(loop: Op, tile: Value, offsets: Sequence[build.IndexLike], sizes: Sequence[Mixed]) -> Value:
    """Insert `tile` into the shared output of `loop`, and return the loop's result."""
    build.create_parallel_insert_slice(loop, tile, loop.body.arguments[-1], offsets, sizes)
    return loop.result


def _fuse_epilogue(result: Value, remarks: list[str]) -> None:
    """Fuse the elementwise consumers of an output transform into its loop, while they keep channels innermost."""
    while (loop := result.producer) and loop.name == "scf.forall":
        user = next((op for op in loop.block if result in op.operands), None)
        model = OpCostModel.from_tensor_op(user)
        if user is None or model is None or not model.is_elementwise or len(user.results) > 1:
            return
        view = model.view
        if any(value is result and map_ != view.output_maps[0] for value, map_ in zip(view.operands, view.maps)):
            return
        later_users = [(op, op.operands.index(user.result)) for op in user.result.users]
        try:
            fuse_consumer(user, loop, Rewriter())
        except TransformError as error:
            remarks.append(
                f"{format_op(user)} not fused into the output transform of {format_op(loop)}: {error.message}"
            )
            return
        remarks.append(f"fused {format_op(user)} into the output transform of {format_op(loop)}")
        if not later_users:
            return
        later_user, operand_index = later_users[0]
        result = later_user.operands[operand_index]


def _invert_order[Item](items: Sequence[Item], order: Sequence[int]) -> list[Item]:
    """Return the list that has `items[i]` at index `order[i]`."""
    return [items[order.index(index)] for index in range(len(order))]


def _is_zero_splat(value: Value) -> bool:
    op = value.producer
    if op is None or op.name not in ("tensor.splat", "linalg.fill"):
        return False
    return _is_zero(op.get_operand("value" if op.name == "tensor.splat" else "inputs"))


def _is_static_zero_pad(op: Op) -> bool:
    is_static_pad = op.name == "tensor.pad" and not op.get_values("low") and not op.get_values("high")
    return is_static_pad and _is_zero(*op.body.terminator.operands)


def _is_zero(value: Value) -> bool:
    constant = value.producer
    attribute = constant.attributes["value"] if constant and constant.name == "arith.constant" else None
    return isinstance(attribute, FloatAttr) and attribute.value == 0
