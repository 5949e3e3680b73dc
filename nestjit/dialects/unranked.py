"""The variants of tensor and memref ops that have an unranked operand or result.

A variant has the syntax of its ranked op, but a name of its own and none of its traits, so every rewrite may assume
that `tensor.cast` and the others are ranked. `nestjit.transforms.legalize` removes the variants before a function runs.
"""

from collections.abc import Callable
from dataclasses import replace

from nestjit.dialects import bufferization, func, memref, tensor
from nestjit.dialects.constraints import (
    ANY_MEMREF,
    ANY_SHAPED,
    ANY_TENSOR,
    MEMREF_OF_ANY_RANK,
    TENSOR_OF_ANY_RANK,
    require,
)
from nestjit.dialects.definition import DEFINITIONS, UNRANKED_VARIANTS, ValueGroup
from nestjit.dialects.memref_views import check_reshape_operands, check_same_memory_space
from nestjit.dialects.shaped import check_same_element_type, get_container_type
from nestjit.ir.core import Op
from nestjit.ir.types import UnrankedType

_RANKED_DEFINITION_MODULES = (bufferization, func, memref, tensor)
"""Importing these defines the ranked ops. The reference forces the import under `-X lazy_imports=all`."""
_CONSTRAINTS_OF_ANY_RANK = {
    ANY_TENSOR: TENSOR_OF_ANY_RANK,
    ANY_MEMREF: MEMREF_OF_ANY_RANK,
    ANY_SHAPED: TENSOR_OF_ANY_RANK | MEMREF_OF_ANY_RANK,
}


def _verify_element_types(op: Op) -> None:
    check_same_element_type(*map(get_container_type, (*op.operands, *op.results)))


def _verify_memref_cast(op: Op) -> None:
    require(not _is_fully_unranked(op), "cannot cast between two unranked memrefs")
    _verify_element_types(op)
    check_same_memory_space(op)


def _verify_conversion(op: Op) -> None:
    require(_is_fully_unranked(op), "expected both types to be ranked, or both to be unranked")
    _verify_element_types(op)


def _is_fully_unranked(op: Op) -> bool:
    return all(isinstance(value.type, UnrankedType) for value in (*op.operands, *op.results))


def _allow_any_rank(group: ValueGroup) -> ValueGroup:
    return replace(group, constraint=_CONSTRAINTS_OF_ANY_RANK.get(group.constraint, group.constraint))


def _define_variants(names: str, verify: Callable[[Op], None] | None = None) -> None:
    for name in names.split():
        ranked = DEFINITIONS[name]
        variant = UNRANKED_VARIANTS[name] = f"{name}_unranked"
        DEFINITIONS[variant] = replace(
            ranked,
            name=variant,
            variant_of=name,
            operands={key: _allow_any_rank(group) for key, group in ranked.operands.items()},
            results=_allow_any_rank(ranked.results),
            traits=frozenset(),
            verify=verify,
            may_fault=True,
        )


_define_variants("tensor.dim tensor.rank memref.dim memref.rank memref.dealloc shape.shape_of")
_define_variants("tensor.cast memref.copy", _verify_element_types)
_define_variants("memref.cast", _verify_memref_cast)
_define_variants("tensor.reshape", check_reshape_operands)
_define_variants("bufferization.to_tensor bufferization.to_buffer", _verify_conversion)
