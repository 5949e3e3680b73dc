"""The order of the legalization steps."""

from collections.abc import Mapping

from nestjit.analysis.functions import find_function
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.linalg_ext.attention import ATTENTION
from nestjit.dialects.linalg_ext.fft import FFT
from nestjit.dialects.llvm import UNDEF
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op
from nestjit.ir.types import FunctionType, ShapedType, UnrankedType
from nestjit.transforms.build import create_constant
from nestjit.transforms.legalize.externs import takes_descriptors
from nestjit.transforms.legalize.globals import GLOBAL_ACCESSES, lower_globals
from nestjit.transforms.legalize.integer_widths import emulate_integer_widths, get_emulated_type
from nestjit.transforms.legalize.jax_scatters import is_unmasked_jax_scatter, mask_out_of_bounds_updates
from nestjit.transforms.legalize.signedness import get_encoded_result_types, restore_result_signedness
from nestjit.transforms.legalize.vector_types import (
    has_illegal_vector_type,
    pass_vectors_as_tensors,
    remove_vector_elements,
)
from nestjit.transforms.rewriter import Rewriter
lazy from nestjit.transforms.legalize.attention import decompose_attention
lazy from nestjit.transforms.legalize.control_flow import lift_control_flow
lazy from nestjit.transforms.legalize.fft import decompose_fft
lazy from nestjit.transforms.legalize.function_values import eliminate_function_values
lazy from nestjit.transforms.legalize.ranks import infer_ranks

_ALLOCA_SCOPE = "memref.alloca_scope"


def legalize_function(function: Op, argument_types: Mapping[int, ShapedType] | None = None) -> Op:
    """Return `function` legalized in a copy of its module, or `function` itself if the module needs no change.

    `argument_types` has the ranked type of each unranked argument, by index.
    """
    *_, module = function, *function.iter_ancestors()
    if not any(map(_is_illegal, module.walk_all_blocks())):
        return function
    copy = module.clone()
    entry = next(new for old, new in zip(module.walk_all_blocks(), copy.walk_all_blocks()) if old is function)
    lift_control_flow(copy)
    for op in list(copy.walk_all_blocks()):
        if op.name == _ALLOCA_SCOPE:
            _inline_scope(op)
        elif op.name == ATTENTION:
            decompose_attention(op)
        elif op.name == FFT:
            decompose_fft(op)
        elif is_unmasked_jax_scatter(op):
            mask_out_of_bounds_updates(op)
        elif op.name == UNDEF:
            Rewriter().replace(op, [create_constant(Builder.create_before(op), 0, op.result.type)])
    eliminate_function_values(entry)
    lower_globals(copy, entry)
    infer_ranks(entry, argument_types or {})
    restore_result_signedness(copy, entry)
    emulate_integer_widths(copy, entry)
    remove_vector_elements(copy)
    pass_vectors_as_tensors(copy, [entry])
    return entry


def legalize_module(module: Op, function_name: str | None) -> Op:
    """Return the module of `legalize_function` for the function `function_name`."""
    *_, module = legalize_function(find_function(module, function_name)).iter_ancestors()
    return module


def _is_illegal(op: Op) -> bool:
    if has_illegal_vector_type(op) or get_encoded_result_types(op) or is_unmasked_jax_scatter(op):
        return True
    if (
        has_trait(op, Trait.BRANCH)
        or op.name in (_ALLOCA_SCOPE, ATTENTION, FFT, UNDEF, *GLOBAL_ACCESSES)
        or takes_descriptors(op)
    ):
        return True
    values = [*op.results, *(argument for region in op.regions for argument in region.entry.arguments)]
    return any(isinstance(value.type, UnrankedType | FunctionType) or get_emulated_type(value.type) for value in values)


def _inline_scope(scope: Op) -> None:
    """The scope has no effect, since every buffer is reclaimed after its last use."""
    builder = Builder.create_before(scope)
    for op in scope.body.without_terminator():
        builder.insert(op)
    Rewriter().replace(scope, scope.body.terminator.operands)
