"""The op definitions of each dialect: syntax, verifier, traits and effects."""

from nestjit.dialects import (
    affine,
    arith,
    bufferization,
    builtin,
    cf,
    complex,
    func,
    linalg,
    linalg_ext,
    llvm,
    memory_management,
    memref,
    memref_views,
    ml_program,
    printing,
    scf,
    tensor,
    transform,
    unranked,
    util,
    vector,
)
from nestjit.dialects.definition import get_property, is_registered, is_terminator
from nestjit.dialects.effects import is_pure, is_speculatable
from nestjit.dialects.traits import Trait, has_trait
from nestjit.dialects.verifier import lookup_symbol, verify

__all__ = [
    "Trait",
    "get_property",
    "has_trait",
    "is_pure",
    "is_registered",
    "is_speculatable",
    "is_terminator",
    "lookup_symbol",
    "verify",
]

_DEFINITION_MODULES = (
    affine,
    arith,
    bufferization,
    builtin,
    complex,
    cf,
    func,
    linalg,
    linalg_ext,
    llvm,
    ml_program,
    util,
    memory_management,
    memref,
    memref_views,
    printing,
    scf,
    tensor,
    transform,
    unranked,
    vector,
)
"""Importing these defines their ops. The reference forces the import under `-X lazy_imports=all`."""
