"""Layout propagation: the intermediates between convolutions are stored with their channel dimension last.

A register tile then stores whole vectors of channels, its lhs needs no packing, and its packed rhs is the filter.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nestjit.analysis.indices import compute_shape
from nestjit.dialects.shaped import get_reassociation
from nestjit.ir.affine import AffineMap, Dim, collect_dims
from nestjit.ir.attributes import IntegerAttr, as_integer
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.errors import TransformError
from nestjit.planner.decisions import Decisions, format_op
from nestjit.planner.op_cost import OpCostModel, get_element_bytes
from nestjit.target.model import Target
from nestjit.transforms import build
from nestjit.transforms.generalize import generalize_named_op
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.interchange import interchange_generic_op
from nestjit.transforms.rewriter import Rewriter


@dataclass(frozen=True)
class _ChannelsLast:
    """The storage of a tensor whose dimension `channel_dim` was moved to the end."""

    storage: Value
    channel_dim: int
    group_dims: tuple[int, ...] = ()
    """The dimensions that precede `channel_dim` in the storage. Only the input of a grouped convolution has any."""


def propagate_layouts(block: Block, target: Target, decisions: Decisions) -> None:
    """Rewrite the ops of `block`. Each permuted result is transposed back, which is dead code if no user needs it."""
    layouts: dict[Value, _ChannelsLast] = {}
    upstream_ops = _find_ops_before_convolutions(block)
    for op in list(block):
        if op.name == "tensor.pad":
            _permute_pad(op, layouts)
        elif op.name == "tensor.concat":
            _permute_concat(op, layouts)
        elif _is_expansion_for_convolutions(op):
            _permute_expansion(op, layouts)
        elif (model := _as_permutable_op(op)) is not None:
            loop = _find_channel_loop(model, layouts)
            if loop is None and op in upstream_ops:
                loop = _find_output_channel_loop(model, target)
                if loop is not None:
                    decisions.remarks.append(f"{format_op(op)} and its users store their results channels-last")
            if loop is not None or any(value in layouts for value in model.view.inputs):
                _permute_structured_op(model, loop, layouts, decisions)


def _as_permutable_op(op: Op) -> OpCostModel | None:
    model = OpCostModel.from_tensor_op(op)
    if model is None:
        return None
    view = model.view
    is_permutable = all(
        len(map_.used_dims) == len(map_.positions or ()) == len(map_.results)
        and (map_.is_permutation or view.find_combiner(index))
        for index, map_ in enumerate(view.output_maps)
    )
    return model if is_permutable else None


def _find_ops_before_convolutions(block: Block) -> set[Op]:
    """Return the ops whose results reach a windowed op through ops that can keep a layout."""
    found = set[Op]()
    for op in reversed(list(block)):
        model = _as_permutable_op(op)
        is_permutable = model or op.name in ("tensor.pad", "tensor.concat") or _is_expansion_for_convolutions(op)
        if (model and model.is_windowed) or (op in found and is_permutable):
            found.update(value.producer for value in op.operands if value.producer)
    return found


def _find_output_channel_loop(model: OpCostModel, target: Target) -> int | None:
    """Return the loop of a convolution that indexes the filter and the output, if its extent fills a vector."""
    view = model.view
    if model.is_elementwise and (rank := len(view.output_maps[0].results)) >= 3:
        # An op on channels-last data, such as a layer norm or a decomposed convolution, then needs no transpose.
        full_rank_maps = {map_ for map_ in view.input_maps if len(map_.results) == rank}
        is_transpose = full_rank_maps == {_permute_map(view.output_maps[0], rank - 3)}
        return model.parallel_loops[-3] if is_transpose else None
    if model.contraction_dims is None:
        return None
    image_maps = [map_ for map_ in view.input_maps if map_.positions is None or _is_channels_last_image(map_, model)]
    if not image_maps:
        return None
    image_loops = {loop for map_ in image_maps for loop in map_.used_dims}
    loops = [loop for loop in model.parallel_loops if loop not in image_loops and model.extents[loop] > 1]
    lane_count = target.get_lane_count(get_element_bytes(view.outputs[0]))
    is_candidate = len(loops) == 1 and loops[0] != model.parallel_loops[-1] and model.extents[loops[0]] >= lane_count
    return loops[0] if is_candidate else None


def _is_channels_last_image(map_: AffineMap, model: OpCostModel) -> bool:
    """Return whether `map_` ends in the two pixel loops of a pointwise convolution and its input channel loop."""
    *leading_loops, last_loop = map_.positions or (0,)
    return (
        len(leading_loops) >= 2
        and leading_loops[-2:] == model.parallel_loops[-2:]
        and model.view.is_reduction[last_loop]
    )


def _find_channel_loop(model: OpCostModel, layouts: dict[Value, _ChannelsLast]) -> int | None:
    """Return the loop of an output that continues the channel dimension of a channels-last operand."""
    for value, map_ in zip(model.view.operands, model.view.maps):
        if (layout := layouts.get(value)) is None:
            continue
        channel = map_.results[layout.channel_dim]
        if isinstance(channel, Dim) and any(channel in output_map.results for output_map in model.view.output_maps):
            return channel.position
        loops = [loop for loop in model.parallel_loops if loop not in map_.used_dims and model.extents[loop] > 1]
        if model.contraction_dims and len(loops) == 1:
            return loops[0]
    return None


def _move_to_end[Item](items: Sequence[Item], position: int) -> list[Item]:
    return [*items[:position], *items[position + 1 :], items[position]]


def _permute_map(map_: AffineMap, *inner_dims: int) -> AffineMap:
    """Move the results at the ascending positions `inner_dims` to the end."""
    order = sorted(range(len(map_.results)), key=inner_dims.__contains__)
    return replace(map_, results=tuple(map_.results[dim] for dim in order))


def _permute_structured_op(
    model: OpCostModel, channel_loop: int | None, layouts: dict[Value, _ChannelsLast], decisions: Decisions
) -> None:
    """Read the channels-last inputs in place, and store the result with `channel_loop` last."""
    op = generalize_named_op(model.op, Rewriter())
    point, inputs, maps = InsertionPoint(op), list(op.get_values("inputs")), list(model.view.maps)
    input_channel_loops = set[int]()
    for index, (value, map_) in enumerate(zip(inputs, maps)):
        if layout := layouts.get(value):
            inputs[index], maps[index] = layout.storage, _permute_map(map_, *layout.group_dims, layout.channel_dim)
            input_channel_loops |= collect_dims(map_.results[layout.channel_dim])
        elif model.is_windowed and not model.contraction_dims and channel_loop in (map_.positions or ())[:-1]:
            # A depthwise filter is not packed, so it needs contiguous channels too.
            dim = map_.results.index(Dim(channel_loop or 0))
            inputs[index], maps[index] = _create_channels_last_copy(point, value, dim), _permute_map(map_, dim)
    op.set_operands(inputs=inputs)
    parallel_loops, inits = model.parallel_loops, list(op.get_values("outputs"))
    channel_dims = {
        index: map_.results.index(Dim(channel_loop))
        for index, map_ in enumerate(model.view.output_maps)
        if channel_loop is not None and Dim(channel_loop) in map_.results[:-1]
    }
    if channel_dims:
        for index, dim in channel_dims.items():
            inits[index] = _permute_init(point, inits[index], dim, layouts)
            maps[len(inputs) + index] = _permute_map(maps[len(inputs) + index], dim)
        permuted_op = build.create_generic(
            point.builder, inputs, inits, maps, model.view.is_reduction, op.body.clone({})
        )
        _replace_with_storage(op, permuted_op, channel_dims, layouts)
        op = permuted_op
    if channel_dims and channel_loop in parallel_loops:
        position = parallel_loops.index(channel_loop)
        parallel_loops = _move_to_end(parallel_loops, position)
        if op.id:
            decisions.channel_dims[op.id] = position
    op.attributes["indexing_maps"] = tuple(maps)
    reduction_loops = [loop for loop in range(model.view.loop_count) if loop not in parallel_loops]
    with contextlib.suppress(TransformError):  # The loop order affects only speed.
        interchange_generic_op(op, [*parallel_loops, *sorted(reduction_loops, key=input_channel_loops.__contains__)])


def _permute_init(point: InsertionPoint, init: Value, dim: int, layouts: dict[Value, _ChannelsLast]) -> Value:
    if (layout := layouts.get(init)) and layout.channel_dim == dim:
        return layout.storage
    producer, type_ = init.producer, init.shaped_type
    sizes = _move_to_end(compute_shape(init), dim)
    permuted_type = type_.with_shape(_move_to_end(type_.shape, dim))
    if producer is not None and producer.name == "tensor.empty":
        return build.create_cast(point.builder, point.create_empty(sizes, type_.element), permuted_type)
    if producer is not None and producer.name == "tensor.splat":
        return point.create_splat(producer.get_operand("value"), sizes, permuted_type)
    model = _as_permutable_op(producer) if producer and len(producer.results) == 1 else None
    if model and model.is_data_movement:
        view = model.view  # Such as a broadcast bias.
        maps = *view.input_maps, _permute_map(view.maps[-1], dim)
        output = _permute_init(point, view.outputs[0], dim, layouts)
        return build.create_generic(
            point.builder, view.inputs, [output], maps, view.is_reduction, view.body.clone({})
        ).result
    return _create_channels_last_copy(point, init, dim)


def _permute_pad(op: Op, layouts: dict[Value, _ChannelsLast]) -> None:
    layout = layouts.get(op.get_operand("source"))
    if layout is None or any(argument.is_used for argument in op.body.arguments):
        return
    dim, type_ = layout.channel_dim, op.result.shaped_type
    operands = {group: _move_to_end(op.get_mixed_values(group), dim) for group in ("low", "high")}
    pad = Builder.create_before(op).create(
        "tensor.pad",
        {"source": layout.storage, **operands},
        [type_.with_shape(_move_to_end(type_.shape, dim))],
        regions=[op.body.clone({})],
    )
    _replace_with_storage(op, pad, {0: dim}, layouts)


def _permute_concat(op: Op, layouts: dict[Value, _ChannelsLast]) -> None:
    dims = {layouts[value].channel_dim for value in op.operands if value in layouts}
    if len(dims) != 1:
        return
    [dim], point, type_ = dims, InsertionPoint(op), op.result.shaped_type
    inputs = [_permute_init(point, value, dim, layouts) for value in op.operands]
    concat_dim = _move_to_end(range(type_.rank), dim).index(as_integer(op.attributes["dim"]))
    permuted_type = type_.with_shape(_move_to_end(type_.shape, dim))
    concat = point.builder.create(
        "tensor.concat", {"inputs": inputs}, [permuted_type], {"dim": IntegerAttr(concat_dim)}
    )
    _replace_with_storage(op, concat, {0: dim}, layouts)


def _is_expansion_for_convolutions(op: Op) -> bool:
    """Return whether `op` is an expansion, as of channels into groups, that only convolutions read."""
    return op.name == "tensor.expand_shape" and all(
        user and user.is_windowed and user.contraction_dims and op.result not in user.view.outputs
        for user in map(_as_permutable_op, op.result.users)
    )


def _permute_expansion(op: Op, layouts: dict[Value, _ChannelsLast]) -> None:
    layout = layouts.get(op.get_operand("source"))
    if layout is None:
        return
    groups, sizes = _move_to_end(get_reassociation(op), layout.channel_dim), compute_shape(op.result)
    storage = InsertionPoint(op).create_expand_shape(
        layout.storage, [sizes[dim] for group in groups for dim in group], list(map(len, groups))
    )
    *group_dims, channel_dim = groups[-1]
    layouts[op.result] = _ChannelsLast(storage, channel_dim, tuple(group_dims))


def _replace_with_storage(
    op: Op, permuted_op: Op, channel_dims: dict[int, int], layouts: dict[Value, _ChannelsLast]
) -> None:
    """Replace `op` by `permuted_op`. `channel_dims` has the dimension that was moved in each permuted result."""
    results = list(permuted_op.results)
    for index, dim in channel_dims.items():
        storage, rank = results[index], results[index].shaped_type.rank
        order = _move_to_end(range(rank), dim)
        results[index] = _create_transpose(InsertionPoint(op), storage, list(map(order.index, range(rank))))
        layouts[results[index]] = _ChannelsLast(storage, dim)
    Rewriter().replace(op, results)


def _create_channels_last_copy(point: InsertionPoint, source: Value, dim: int) -> Value:
    return _create_transpose(point, source, _move_to_end(range(source.shaped_type.rank), dim))


def _create_transpose(point: InsertionPoint, source: Value, permutation: Sequence[int]) -> Value:
    """Create a transpose whose dimension `i` is dimension `permutation[i]` of `source`."""
    type_, sizes, rank = source.shaped_type, compute_shape(source), len(permutation)
    empty = point.create_empty([sizes[dim] for dim in permutation], type_.element)
    init = build.create_cast(point.builder, empty, type_.with_shape([type_.shape[dim] for dim in permutation]))
    maps = AffineMap.create_projection(rank, map(permutation.index, range(rank))), AffineMap.create_identity(rank)
    op = build.create_generic(point.builder, [source], [init], maps, [False] * rank, lambda _, elements: elements[:1])
    if op.location:  # Overrides are keyed by id, and none applies to this op.
        op.location = replace(op.location, op_id=None)
    return op.result
