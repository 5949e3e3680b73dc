"""The ops whose properties LLVM 24 prints as clauses, where LLVM 22 prints them in the attribute dictionary.

The parser accepts both forms, so the format of an op definition is that of LLVM 22.
"""

from dataclasses import dataclass
from enum import Enum, auto

LLVM_VERSIONS = (22, 24)
DEFAULT_LLVM_VERSION = 22


class ClauseStyle(Enum):
    ASSIGNMENT = auto()
    """`flag name = 1`"""
    LIST = auto()
    """`name = 1, other = 2`"""
    CALL = auto()
    """`name(1) other(2)`"""
    BRACKETED = auto()
    """`<flag, name = 1>`, MLIR's `prop-dict`."""
    DICTIONARY = auto()
    """`<{flag, name = 1}>`"""


@dataclass(frozen=True)
class Clauses:
    style: ClauseStyle
    names: tuple[str, ...]
    """The properties, in the order in which they are printed."""


def _create_clauses(style: ClauseStyle, prefix: str, properties: dict[str, str]) -> dict[str, Clauses]:
    return {
        prefix + op_name: Clauses(style, tuple(names.split()))
        for op_names, names in properties.items()
        for op_name in op_names.split()
    }


CLAUSES = {
    **_create_clauses(ClauseStyle.ASSIGNMENT, "memref.", {"alloc alloca realloc global": "alignment"}),
    **_create_clauses(ClauseStyle.CALL, "memref.", {
        "load": "alignment nontemporal invariant",
        "store": "alignment nontemporal",
    }),
    **_create_clauses(ClauseStyle.ASSIGNMENT, "vector.", {
        "load store": "alignment nontemporal",
        "maskedload maskedstore expandload compressstore gather scatter": "alignment",
    }),
    **_create_clauses(ClauseStyle.LIST, "vector.", {
        "extract_strided_slice": "offsets sizes strides",
        "insert_strided_slice": "offsets strides",
        "scan": "reduction_dim inclusive",
    }),
    **_create_clauses(ClauseStyle.DICTIONARY, "bufferization.", {"alloc_tensor": "memory_space"}),
    **_create_clauses(ClauseStyle.BRACKETED, "func.", {
        "call": "arg_attrs res_attrs no_inline",
        "call_indirect": "arg_attrs res_attrs",
    }),
    **_create_clauses(ClauseStyle.ASSIGNMENT, "transform.", {
        "apply_patterns": "apply_cse max_iterations max_num_rewrites",
        "apply_patterns.tensor.fold_tensor_empty": "fold_single_use_only",
        "loop.outline": "func_name",
        "loop.peel": "peel_front fail_if_already_divisible partial_as_if",
        "loop.unroll loop.unroll_and_jam": "factor",
        "print": "name assume_verified use_local_scope skip_regions",
        "split_handle": "pass_through_empty_handle fail_on_payload_too_small overflow_result",
        "structured.fuse": "apply_cleanup use_forall inner_tile_alignments",
        "structured.fuse_into_containing_op structured.tile_using_for": "inner_tile_alignments",
        "structured.hoist_redundant_vector_transfers": "verify_non_zero_trip",
        "structured.lower_pack": "lowerPadLikeWithInsertSlice",
        "structured.lower_unpack": "lowerUnpadLikeWithExtractSlice",
        "structured.specialize": "emit_category",
        "structured.vectorize": "vectorize_nd_extract assume_dynamic_dims_match_vec_sizes create_named_contraction",
    }),
    **_create_clauses(ClauseStyle.BRACKETED, "transform.", {
        "bufferization.one_shot_bufferize": "allow_return_allocs_from_loops allow_unknown_ops"
        " bufferize_function_boundaries dump_alias_sets test_analysis_only print_conflicts check_parallel_regions"
        " memcpy_op",
        "get_parent_op": "isolated_from_above allow_empty_results op_name deduplicate nth_parent",
        "structured.pad": "padding_values padding_dimensions nofold_flags transpose_paddings copy_back_op",
        "structured.promote": "operands_to_promote use_full_tile_buffers use_full_tiles_by_default"
        " use_original_subview_size use_alloca memory_space mapping alignment",
        "structured.split_reduction": "split_factor insert_split_dimension inner_parallel use_scaling_algorithm"
        " use_alloc",
        "structured.vectorize_children_and_apply_patterns": "fold_type_extensions_into_contract vectorize_padding"
        " vectorize_nd_extract flatten_1d_depthwise_conv disable_multi_reduction_to_contract_patterns"
        " disable_transfer_permutation_map_lowering_patterns",
    }),
}  # fmt: skip


def add_clause_field(op_name: str, format: str) -> str:
    """Return `format` with a field for the clauses of `op_name`, if it has any, before the attribute dictionary."""
    if op_name not in CLAUSES:
        return format
    is_bracketed = CLAUSES[op_name].style in (ClauseStyle.BRACKETED, ClauseStyle.DICTIONARY)
    directive = "bracketed_clauses" if is_bracketed else "clauses"
    return format.replace(" $attributes", f"(? $_clauses:{directive}?) $attributes", 1)
