"""The ops that name a pattern set in the region of `transform.apply_patterns`."""

from collections.abc import Mapping
from dataclasses import replace

from nestjit.dialects.constraints import BOOL_ATTR, I64_ATTR
from nestjit.dialects.definition import Property, define_op, enum_attr, integer_enum_cases, optional_attr, prefix_names
from nestjit.ir.attributes import IntegerAttr
from nestjit.ir.types import I32

_STRATEGY_FORMAT = "(? lowering_strategy = $lowering_strategy:keyword?)"
_RANK_FORMAT = "(? max_transfer_rank = $max_transfer_rank:integer?)"
_RANK_PROPERTIES = {"max_transfer_rank": optional_attr(I64_ATTR, IntegerAttr(1))}
_OPTIONAL_BOOL = optional_attr(BOOL_ATTR, False)


def _define_pattern_set(names: str, format: str = "", properties: Mapping[str, Property] | None = None) -> None:
    define_op(prefix_names("transform.apply_patterns.", names), f"{format} $attributes", properties=properties)


def _create_strategy_properties(keywords: str, default: str) -> dict[str, Property]:
    cases = integer_enum_cases(keywords.split(), I32)
    return {"lowering_strategy": replace(enum_attr(cases, is_required=False), default=cases[default])}


_define_pattern_set(
    "canonicalization linalg.tiling_canonicalization linalg.fold_unit_extent_dims_via_reshapes"
    " linalg.decompose_pack_unpack linalg.decompose_pad linalg.pad_vectorization memref.fold_memref_alias_ops"
    " tensor.bubble_up_extract_slice tensor.fold_tensor_subset_ops tensor.fold_tensor_subset_ops_into_vector_transfers"
    " vector.reduction_to_contract vector.transfer_permutation_patterns vector.cast_away_vector_leading_one_dim"
    " vector.lower_outerproduct vector.lower_masked_transfers vector.lower_shape_cast"
)
_define_pattern_set("tensor.fold_tensor_empty", properties={"fold_single_use_only": _OPTIONAL_BOOL})
_define_pattern_set(
    "memref.alloc_to_alloca", "(? size_limit($size_limit:integer)?)", {"size_limit": optional_attr(I64_ATTR)}
)
_define_pattern_set(
    "vector.lower_contraction",
    _STRATEGY_FORMAT,
    _create_strategy_properties("dot llvmintr outerproduct parallelarith", "outerproduct"),
)
_define_pattern_set(
    # LLVM 24 splits the first into the other three.
    "vector.lower_multi_reduction vector.reorder_multi_reduction_dims vector.multi_reduction_flattening"
    " vector.multi_reduction_unrolling",
    _STRATEGY_FORMAT,
    _create_strategy_properties("innerparallel innerreduction", "innerparallel"),
)
_define_pattern_set("vector.lower_transfer", _RANK_FORMAT, _RANK_PROPERTIES)
# These two take their clauses in either order, so the first clause is repeated. It is printed once.
_define_pattern_set(
    "vector.lower_transpose",
    f"{_STRATEGY_FORMAT}(? avx2_lowering_strategy = $avx2_lowering_strategy:bool{_STRATEGY_FORMAT}?)",
    {
        **_create_strategy_properties("eltwise llvmintr shuffle_1d shuffle_16x16", "eltwise"),
        "avx2_lowering_strategy": _OPTIONAL_BOOL,
    },
)
_define_pattern_set(
    "vector.transfer_to_scf",
    f"{_RANK_FORMAT}(? full_unroll = $full_unroll:bool{_RANK_FORMAT}?)",
    {**_RANK_PROPERTIES, "full_unroll": _OPTIONAL_BOOL},
)
