"""The transform ops that follow tiling: packing, promotion, vectorization, hoisting and bufferization."""

from nestjit.dialects.constraints import (
    ANY,
    ARRAY_ATTR,
    BOOL_ATTR,
    DENSE_I64_ARRAY_ATTR,
    I64_ARRAY_ATTR,
    I64_ATTR,
    STR_ATTR,
    array_attr_of,
    dense_array_attr,
    require,
)
from nestjit.dialects.definition import (
    OPTIONAL_UNIT_ATTR,
    OperationState,
    Property,
    define_op,
    enum_attr,
    integer_enum_cases,
    mark_not_in_llvm22,
    optional_attr,
    prefix_names,
    repeated,
)
from nestjit.dialects.transform.handles import OP_HANDLE, SIGNATURE_FORMAT, define_transform_op, mixed_size_list
from nestjit.ir.attributes import DenseArray, IntegerAttr, as_integers
from nestjit.ir.core import Op
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.types import I1, I32

LAYOUT_MAP_OPTIONS = integer_enum_cases(["InferLayoutMap", "IdentityLayoutMap", "FullyDynamicLayoutMap"], I32)
_OPTIONAL_INTEGERS = optional_attr(DENSE_I64_ARRAY_ATTR, DenseArray(()))


def _create_unit_properties(names: str) -> dict[str, Property]:
    return dict.fromkeys(names.split(), OPTIONAL_UNIT_ATTR)


def _check_permutation(op: Op, name: str) -> None:
    values = list(as_integers(op.attributes.get(name, ())))
    require(sorted(values) == list(range(len(values))), "expected '{}' to be a permutation, but got {}", name, values)


def _verify_pack_greedily(op: Op) -> None:
    sizes = op.get_mixed_values("matmul_packed_sizes")
    multiples = as_integers(op.attributes.get("matmul_padded_sizes_next_multiple_of", ()))
    counts = [len(sizes), len(multiples) or 3, len(as_integers(op.attributes["matmul_inner_dims_order"]))]
    require(counts == [3, 3, 3], "expected 3 entries in each list, for M, N and K, but got {}", counts)
    _check_permutation(op, "matmul_inner_dims_order")
    require(
        all(size == 0 or multiple == 0 for size, multiple in zip(sizes, multiples)),
        "expected at most one of the packed size and the padded multiple of each dimension to be nonzero",
    )


def _verify_pack_transpose(op: Op) -> None:
    for name in "outer_perm", "inner_perm":
        _check_permutation(op, name)
    has_permutation = any(as_integers(op.attributes.get(name, ())) for name in ("outer_perm", "inner_perm"))
    require(has_permutation, "expected at least one of 'outer_perm' and 'inner_perm'")


define_transform_op(
    "structured.pack",
    "$target packed_sizes = [$packed_sizes]",
    operands={"packed_sizes": mixed_size_list("static_packed_sizes")},
)
define_transform_op(
    "structured.pack_greedily",
    "$target matmul_packed_sizes = [$matmul_packed_sizes]"
    "(? matmul_padded_sizes_next_multiple_of = [$matmul_padded_sizes_next_multiple_of:integers]?)"
    " matmul_inner_dims_order = [$matmul_inner_dims_order:integers]",
    properties={
        "matmul_padded_sizes_next_multiple_of": _OPTIONAL_INTEGERS,
        "matmul_inner_dims_order": DENSE_I64_ARRAY_ATTR,
    },
    operands={"matmul_packed_sizes": mixed_size_list("static_matmul_packed_sizes")},
    verify=_verify_pack_greedily,
)
define_op(
    "transform.structured.pack_transpose",
    "$relayout_op with_compute_op($target)(? outer_perm = [$outer_perm:integers]?)"
    f"(? inner_perm = [$inner_perm:integers]?) {SIGNATURE_FORMAT}",
    {"relayout_op": OP_HANDLE, "target": OP_HANDLE},
    repeated(3, OP_HANDLE),
    {"outer_perm": optional_attr(DENSE_I64_ARRAY_ATTR), "inner_perm": optional_attr(DENSE_I64_ARRAY_ATTR)},
    result_names="packed_op pack_op un_pack_op",
    verify=_verify_pack_transpose,
)
define_transform_op(
    "structured.promote",
    properties={
        "operands_to_promote": optional_attr(I64_ARRAY_ATTR, ()),
        "use_full_tile_buffers": optional_attr(array_attr_of(BOOL_ATTR), ()),
        **_create_unit_properties("use_full_tiles_by_default use_original_subview_size use_alloca"),
        "memory_space": optional_attr(ANY),
        "mapping": optional_attr(ARRAY_ATTR),
        "alignment": optional_attr(I64_ATTR),
    },
)
define_transform_op(
    "structured.split_reduction",
    results="init_or_alloc_op fill_op split_linalg_op combining_linalg_op",
    properties={
        "split_factor": optional_attr(I64_ATTR, IntegerAttr(0)),
        "insert_split_dimension": optional_attr(I64_ATTR, IntegerAttr(0)),
        **_create_unit_properties("inner_parallel use_scaling_algorithm use_alloc"),
    },
)
define_transform_op("structured.convert_conv2d_to_img2col", results="img2col_tensor transformed")
define_transform_op(
    "structured.convert_to_loops structured.flatten_elementwise bufferization.empty_tensor_to_alloc_tensor"
)
define_transform_op(
    "structured.specialize", properties={"emit_category": mark_not_in_llvm22(optional_attr(BOOL_ATTR, False))}
)
define_transform_op("loop.outline", results="function call", properties={"func_name": STR_ATTR})


def _get_default_scalable_sizes(op: Op) -> dict[str, DenseArray]:
    size_count = len(op.get_mixed_values("vector_sizes"))
    return {"scalable_sizes": DenseArray((0,) * size_count, I1)} if size_count else {}


def _print_vectorize(_: Op, state: OperationState) -> None:
    state.attributes.pop("scalable_sizes", None)


def _verify_vectorize(op: Op) -> None:
    if any(as_integers(op.attributes.get("scalable_sizes", ()))):
        raise UnsupportedError("unsupported: scalable vector sizes", op.location)


define_op(
    "transform.structured.vectorize",
    "$target(? vector_sizes [$vector_sizes]?) $attributes : $operands:types",
    {"target": OP_HANDLE, "vector_sizes": mixed_size_list("static_vector_sizes")},
    properties={
        **_create_unit_properties("vectorize_nd_extract assume_dynamic_dims_match_vec_sizes create_named_contraction"),
        "scalable_sizes": optional_attr(dense_array_attr(I1)),
    },
    get_implied_properties=_get_default_scalable_sizes,
    on_print=_print_vectorize,
    verify=_verify_vectorize,
)
define_transform_op(
    "structured.vectorize_children_and_apply_patterns",
    properties=_create_unit_properties(
        "fold_type_extensions_into_contract vectorize_padding vectorize_nd_extract flatten_1d_depthwise_conv"
        " disable_multi_reduction_to_contract_patterns disable_transfer_permutation_map_lowering_patterns"
    ),
)
define_transform_op(
    "structured.hoist_redundant_vector_transfers", properties=_create_unit_properties("verify_non_zero_trip")
)
define_op(
    prefix_names(
        "transform.",
        "loop.hoist_loop_invariant_subsets bufferization.eliminate_empty_tensors bufferization.buffer_loop_hoisting",
    ),
    "$target $attributes : $target:type",
    {"target": OP_HANDLE},
)
define_transform_op(
    "bufferization.one_shot_bufferize",
    "(? layout{$function_boundary_type_conversion:keyword}?) $target",
    properties={
        "function_boundary_type_conversion": enum_attr(LAYOUT_MAP_OPTIONS, is_required=False),
        "allow_return_allocs_from_loops": optional_attr(BOOL_ATTR, False),
        "allow_unknown_ops": optional_attr(BOOL_ATTR, False),
        "bufferize_function_boundaries": optional_attr(BOOL_ATTR, False),
        "dump_alias_sets": optional_attr(BOOL_ATTR, False),
        "test_analysis_only": optional_attr(BOOL_ATTR, False),
        "print_conflicts": optional_attr(BOOL_ATTR, False),
        "check_parallel_regions": optional_attr(BOOL_ATTR, True),
        "memcpy_op": optional_attr(STR_ATTR, "memref.copy"),
    },
)
