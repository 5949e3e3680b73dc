"""Matching a two-dimensional convolution of stride 1 and dilation 1 by its indexing maps, in any layout."""

from dataclasses import dataclass

from nestjit.ir.affine import AffineExpr, Binary, Dim
from nestjit.ir.core import Op, Value
from nestjit.planner.op_cost import OpCostModel


@dataclass(frozen=True)
class Convolution:
    model: OpCostModel
    image: Value
    filter: Value
    image_order: tuple[int, ...]
    """The dimensions of `image` in channels-last order: any batch dimensions, height, width, channel."""
    filter_order: tuple[int, ...]
    """The dimensions of `filter` in the order height, width, input channel, output channel."""
    output_order: tuple[int, ...]
    """The dimensions of the result in channels-last order."""

    @property
    def init(self) -> Value:
        return self.model.view.outputs[0]


def match_convolution(op: Op) -> Convolution | None:
    model = OpCostModel.from_tensor_op(op)
    if model is None or not model.is_windowed or not _is_multiply_accumulate(model):
        return None
    view = model.view
    image_index = 0 if view.maps[0].positions is None else 1
    image_map, filter_loops = view.maps[image_index], view.maps[1 - image_index].positions
    output_loops = view.output_maps[0].positions
    if filter_loops is None or output_loops is None:
        return None
    windows = {
        dimension: loops
        for dimension, expr in enumerate(image_map.results)
        if (loops := _match_window(expr, output_loops))
    }
    image_dimensions = {expr.position: index for index, expr in enumerate(image_map.results) if isinstance(expr, Dim)}
    batches = [loop for loop in output_loops if loop in image_dimensions]
    channels = [loop for loop in image_dimensions if loop not in output_loops]
    features = [loop for loop in output_loops if loop not in image_map.used_dims]
    if (len(windows), len(channels), len(features)) != (2, 1, 1) or len(image_map.results) != len(batches) + 3:
        return None
    positions, taps = zip(*windows.values())
    filter_order, output_order = [*taps, *channels, *features], [*batches, *positions, *features]
    if sorted(filter_order) != sorted(filter_loops) or sorted(output_order) != sorted(output_loops):
        return None
    if view.loop_count != len(output_loops) + 3:
        return None
    return Convolution(
        model,
        view.inputs[image_index],
        view.inputs[1 - image_index],
        (*(image_dimensions[loop] for loop in batches), *windows, image_dimensions[channels[0]]),
        tuple(map(filter_loops.index, filter_order)),
        tuple(map(output_loops.index, output_order)),
    )


def _is_multiply_accumulate(model: OpCostModel) -> bool:
    """Return whether the body is exactly `output + lhs * rhs`."""
    view, ops = model.view, model.view.body.without_terminator()
    if (len(view.inputs), len(view.outputs)) != (2, 1) or [op.name for op in ops] != ["arith.mulf", "arith.addf"]:
        return False
    multiply, add = ops
    has_input_factors = set(multiply.operands) == set(view.body.arguments[:2])
    return has_input_factors and view.find_combiner(0) is add and multiply.result in add.operands


def _match_window(expr: AffineExpr, output_loops: tuple[int, ...]) -> tuple[int, int] | None:
    """Return the output loop and the reduction loop whose sum is `expr`."""
    match expr:
        case Binary("+", Dim(lhs), Dim(rhs)) if (lhs in output_loops) != (rhs in output_loops):
            return (lhs, rhs) if lhs in output_loops else (rhs, lhs)
    return None
