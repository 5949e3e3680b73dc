"""The transform ops that rewrite the payload. Format fields that start with `_old_` are legacy syntax."""

from nestjit.dialects.constraints import (
    ARRAY_ATTR,
    BOOL_ATTR,
    DENSE_I64_ARRAY_ATTR,
    I64_ARRAY_ATTR,
    I64_ATTR,
    NON_NEGATIVE_I64_ATTR,
    POSITIVE_I64_ATTR,
    STR_ATTR,
    array_attr_of,
    dense_array_attr,
    get_types,
    positive_attr,
    require,
)
from nestjit.dialects.definition import (
    OPTIONAL_UNIT_ATTR,
    OperationState,
    define_op,
    mark_not_in_llvm22,
    mark_unimplemented,
    optional,
    optional_attr,
    repeated,
    variadic,
)
from nestjit.dialects.transform.handles import (
    OP_HANDLE,
    OP_HANDLE_OR_PARAM,
    SIGNATURE_FORMAT,
    define_transform_op,
    mixed_size_list,
)
from nestjit.ir.attributes import DYNAMIC, UNIT, DenseArray, IntegerAttr, as_integers
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.types import I1, I32

_MAPPING = {"mapping": optional_attr(ARRAY_ATTR)}
_TILE_ALIGNMENTS = {"inner_tile_alignments": mark_not_in_llvm22(optional_attr(DENSE_I64_ARRAY_ATTR))}
"""LLVM 24's hint that tile sizes align with a pack's inner tiles. nestjit checks the alignment itself."""
_OPTIONAL_I64_ARRAY = optional_attr(I64_ARRAY_ATTR, ())


def _check_loop_count(op: Op, expected: int) -> None:
    actual = len(op.results) - 1
    require(actual == expected, "expected {} loop result(s), but got {}", expected, actual)


def _count_tiled_loops(op: Op) -> int:
    return sum(size != 0 for size in op.get_mixed_values("tile_sizes"))


def _move_to_operands(state: OperationState, attribute: str, group: str) -> None:
    if (values := state.get_attribute_dict(attribute).pop(attribute, None)) is not None:
        is_valid = (I64_ARRAY_ATTR | DENSE_I64_ARRAY_ATTR).accepts(values) and DYNAMIC not in as_integers(values)
        require(is_valid, "expected '{}' to be an array of static integers", group)
        state.operands[group] = as_integers(values)


def _get_default_scalable_sizes(op: Op) -> DenseArray:
    return DenseArray((0,) * len(op.get_mixed_values("tile_sizes")), I1)


def _print_tile_using_for(_: Op, state: OperationState) -> None:
    state.attributes.pop("scalable_sizes", None)


def _rename_static_interchange(op: Op) -> None:
    """Rewrite LLVM 24's `static_interchange` as LLVM 22's `interchange`."""
    if (permutation := op.attributes.pop("static_interchange", None)) is None:
        return
    require("interchange" not in op.attributes, "has both 'interchange' and 'static_interchange'")
    if DYNAMIC in as_integers(permutation):
        raise UnsupportedError("unsupported: a dynamic entry in 'static_interchange'", op.location)
    if as_integers(permutation):
        op.attributes["interchange"] = permutation


def _verify_tile_using_for(op: Op) -> None:
    if any(as_integers(op.attributes.get("scalable_sizes", ()))):
        raise UnsupportedError("unsupported: scalable tile sizes", op.location)
    require(
        op.attributes.get("scalable_sizes") in (None, _get_default_scalable_sizes(op)),
        "expected {} entries in 'scalable_sizes', one per tile size",
        len(op.get_mixed_values("tile_sizes")),
    )
    _check_loop_count(op, _count_tiled_loops(op))


define_transform_op(
    "structured.tile_using_for",
    "$target(? tile_sizes [$tile_sizes]?)(? [$_old_sizes:integers]?)(? interchange = [$interchange:integers]?)",
    "tiled_linalg_op loops*",
    {
        "interchange": optional_attr(DENSE_I64_ARRAY_ATTR),
        "static_interchange": optional_attr(DENSE_I64_ARRAY_ATTR),
        "scalable_sizes": optional_attr(dense_array_attr(I1)),
        **_TILE_ALIGNMENTS,
    },
    {"tile_sizes": mixed_size_list("static_sizes")},
    get_implied_properties=lambda op: {"scalable_sizes": _get_default_scalable_sizes(op)},
    on_parse=lambda state: _move_to_operands(state, "_old_sizes", "tile_sizes"),
    on_print=_print_tile_using_for,
    finalize=_rename_static_interchange,
    verify=_verify_tile_using_for,
)


def _verify_tile_using_forall(op: Op) -> None:
    present_groups = [
        name
        for name in ("num_threads", "tile_sizes", "packed_num_threads", "packed_tile_sizes")
        if op.get_mixed_values(name)
    ]
    require(len(present_groups) == 1, "expected exactly one of num_threads and tile_sizes, but got {}", present_groups)


define_transform_op(
    "structured.tile_using_forall",
    "$target(? num_threads(? [$num_threads]?)(? *($packed_num_threads)?)?)"
    "(? tile_sizes(? [$tile_sizes]?)(? *($packed_tile_sizes)?)?)(? (mapping = $mapping)?)",
    "tiled_op forall_op",
    _MAPPING,
    {
        "num_threads": mixed_size_list("static_num_threads"),
        "tile_sizes": mixed_size_list("static_tile_sizes"),
        "packed_num_threads": optional(OP_HANDLE_OR_PARAM),
        "packed_tile_sizes": optional(OP_HANDLE_OR_PARAM),
    },
    verify=_verify_tile_using_forall,
)


def _parse_fuse(state: OperationState) -> None:
    for attribute, group in ("_old_sizes", "tile_sizes"), ("tile_sizes", "tile_sizes"), ("tile_interchange",) * 2:
        _move_to_operands(state, attribute, group)
    for flag in "apply_cleanup", "use_forall":
        if state.attributes.pop(flag, False) in (True, UNIT):
            state.attributes[flag] = UNIT


define_transform_op(
    "structured.fuse",
    "$target(? tile_sizes [$tile_sizes]?)(? [$_old_sizes:integers]?)(? interchange [$tile_interchange]?)",
    "transformed loops*",
    {"apply_cleanup": OPTIONAL_UNIT_ATTR, "use_forall": OPTIONAL_UNIT_ATTR, **_TILE_ALIGNMENTS},
    {
        "tile_sizes": mixed_size_list("static_tile_sizes"),
        "tile_interchange": mixed_size_list("static_tile_interchange"),
    },
    on_parse=_parse_fuse,
    verify=lambda op: _check_loop_count(op, 1 if "use_forall" in op.attributes else _count_tiled_loops(op)),
)
define_op(
    "transform.structured.fuse_into_containing_op",
    f"$producer_op into $containing_op {SIGNATURE_FORMAT}",
    {"producer_op": OP_HANDLE, "containing_op": OP_HANDLE},
    repeated(2, OP_HANDLE),
    _TILE_ALIGNMENTS,
    result_names="fused_op new_containing_op",
)
define_transform_op(
    "structured.tile_reduction_using_for",
    "$target(? reduction_dims = $reduction_dims?) by(? tile_sizes = $tile_sizes?)",
    "fill_op* split_op combining_op for_op",
    {"reduction_dims": _OPTIONAL_I64_ARRAY, "tile_sizes": _OPTIONAL_I64_ARRAY},
)
define_transform_op(
    "structured.tile_reduction_using_forall",
    "$target(? reduction_dims = $reduction_dims?) by(? num_threads = [$num_threads:integers](?,?)?)"
    "(? tile_sizes = [$tile_sizes:integers](?,?)?)(? mapping = $mapping?)",
    "fill_op* split_op combining_op forall_op",
    {
        "reduction_dims": _OPTIONAL_I64_ARRAY,
        "num_threads": optional_attr(DENSE_I64_ARRAY_ATTR, DenseArray(())),
        "tile_sizes": optional_attr(DENSE_I64_ARRAY_ATTR, DenseArray(())),
        **_MAPPING,
    },
)
define_transform_op(
    "structured.interchange",
    "$target(? iterator_interchange = [$iterator_interchange:integers]?)",
    properties={"iterator_interchange": optional_attr(DENSE_I64_ARRAY_ATTR)},
)
define_transform_op("structured.generalize structured.decompose_interface loop.coalesce")
define_transform_op(
    "structured.lower_pack",
    results="pad_op expand_shape_op transpose_op",
    properties={"lowerPadLikeWithInsertSlice": optional_attr(BOOL_ATTR, True)},
)
define_transform_op(
    "structured.lower_unpack",
    results="empty_op transpose_op collapse_shape_op extract_slice_op copy_op*",  # LLVM 24 adds the last.
    verify=lambda op: require(len(op.results) <= 5, "expected 4 or 5 results, but got {}", len(op.results)),
    properties={"lowerUnpadLikeWithExtractSlice": optional_attr(BOOL_ATTR, True)},
)


def _parse_pad(state: OperationState) -> None:
    _move_to_operands(state, "pad_to_multiple_of", "pad_to_multiple_of")
    if "pack_paddings" in state.attributes:
        state.attributes["nofold_flags"] = state.attributes.pop("pack_paddings")


define_transform_op(
    "structured.pad",
    "$target(? pad_to_multiple_of [$pad_to_multiple_of]?)"
    "(? use_prescribed_tensor_shapes$use_prescribed_tensor_shapes:unit?)",
    "padded pad copy",
    {
        "padding_values": optional_attr(ARRAY_ATTR, ()),
        "padding_dimensions": _OPTIONAL_I64_ARRAY,
        "nofold_flags": _OPTIONAL_I64_ARRAY,
        "transpose_paddings": optional_attr(array_attr_of(I64_ARRAY_ATTR), ()),
        "copy_back_op": optional_attr(STR_ATTR, "bufferization.materialize_in_destination"),
        "use_prescribed_tensor_shapes": OPTIONAL_UNIT_ATTR,
    },
    {"pad_to_multiple_of": mixed_size_list("static_pad_to_multiple_of")},
    on_parse=_parse_pad,
)


def _parse_split(state: OperationState) -> None:
    state.attributes.setdefault("static_chunk_sizes", IntegerAttr(DYNAMIC))
    state.types["results"] = [state.types["operands"][0]] * (2 if state.result_count == 2 else 1)


def _print_split(op: Op, state: OperationState) -> None:
    state.types["operands"] = get_types(op.get_values("target") + op.get_values("dynamic_chunk_sizes"))
    if op.get_mixed_values("dynamic_chunk_sizes"):
        del state.attributes["static_chunk_sizes"]


def _upgrade_split(op: Op) -> None:
    """Upgrade the split of LLVM 19 and earlier, which returns a separate handle for each of the two parts."""
    if len(op.results) == 2:
        part_handles, op.results = op.results, []
        combined_handle = op.add_result(part_handles[0].type)
        split_handle_op = Builder.create_after(op).create("transform.split_handle", {"handle": combined_handle})
        split_handle_op.results = part_handles
        for handle in part_handles:
            handle.owner = handle.producer = split_handle_op


define_op(
    "transform.structured.split",
    "$target after(? $static_chunk_sizes:integer?)(? $dynamic_chunk_sizes?) $attributes : $operands:types",
    {"target": OP_HANDLE, "dynamic_chunk_sizes": optional(OP_HANDLE_OR_PARAM)},
    OP_HANDLE,
    {"dimension": NON_NEGATIVE_I64_ATTR, "static_chunk_sizes": I64_ATTR, "multiway": OPTIONAL_UNIT_ATTR},
    on_parse=_parse_split,
    on_print=_print_split,
    finalize=_upgrade_split,
)

define_op(
    "transform.loop.unroll transform.loop.unroll_and_jam",
    "$target $attributes : $target:type",
    {"target": OP_HANDLE},
    properties={"factor": POSITIVE_I64_ATTR},
)
define_transform_op(
    "loop.peel",
    results="peeled_loop remainder_loop",
    properties={
        "peel_front": optional_attr(BOOL_ATTR, False),
        "fail_if_already_divisible": optional_attr(BOOL_ATTR, False),
        "partial_as_if": mark_unimplemented(optional_attr(BOOL_ATTR), False),
    },
)
define_transform_op("loop.fuse_sibling", "$target into $source", operands={"source": OP_HANDLE})
define_transform_op("loop.forall_to_for loop.forall_to_parallel", results="transformed*")


def _parse_fuse_consumer(state: OperationState) -> None:
    """Parse the syntax of LLVM 21 and earlier, which takes slices and has no `into`, as fuse_consumer_using_slice."""
    if "loops" not in state.operands:
        state.name = "transform.test.fuse_consumer_using_slice"
        state.operands["loops"] = state.operands.pop("_old_loops", ())
        state.operands["targets"] = state.operands.pop("consumer")


_CONSUMER_COUNT_FORMAT = "(? num_consumer_to_fuse = $num_consumer_to_fuse:i32?)"
define_op(
    "transform.test.fuse_consumer",
    f"$consumer:values(? into($loops)?)(? in($_old_loops:values)?){_CONSUMER_COUNT_FORMAT} {SIGNATURE_FORMAT}",
    {"consumer": OP_HANDLE, "loops": variadic(OP_HANDLE)},
    variadic(OP_HANDLE, min_count=1),
    {"num_consumer_to_fuse": mark_unimplemented(optional_attr(positive_attr(I32)), IntegerAttr(1, I32))},
    on_parse=_parse_fuse_consumer,
    result_names="fused_consumer result_loops*",
)
define_op(
    "transform.test.fuse_consumer_using_slice",
    f"$targets in($loops){_CONSUMER_COUNT_FORMAT} {SIGNATURE_FORMAT}",
    {"targets": variadic(OP_HANDLE, min_count=1), "loops": variadic(OP_HANDLE)},
    repeated(2, OP_HANDLE),
    {"num_consumer_to_fuse": optional_attr(positive_attr(I32), IntegerAttr(1, I32))},
    result_names="consumer fused_consumer",
)
define_transform_op(
    "test.fuse_and_yield",
    "$target(? $tile_sizes:array?)(? interchange $tile_interchange?)(? use_forall $use_forall:bool?)",
    "transfomed loops*",
    {
        "tile_sizes": _OPTIONAL_I64_ARRAY,
        "tile_interchange": _OPTIONAL_I64_ARRAY,
        "use_forall": optional_attr(BOOL_ATTR, False),
    },
)
for _name, _equals, _result in ("fuse_using_forall", "", "tiled_ops"), ("tile_using_forall", " =", "tiled_op"):
    define_transform_op(
        f"test.{_name}",
        f"$target(? $tile_sizes:array?)(? interchange{_equals} $interchange?)(? mapping = $mapping?)",
        f"{_result} loops*",
        {"tile_sizes": _OPTIONAL_I64_ARRAY, "interchange": optional_attr(I64_ARRAY_ATTR), **_MAPPING},
    )
