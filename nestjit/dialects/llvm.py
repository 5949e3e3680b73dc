"""The one op of the llvm dialect that Polygeist emits for numeric C code: the value of an uninitialized variable."""

from nestjit.dialects.constraints import ANY_SCALAR
from nestjit.dialects.definition import define_op

UNDEF = "llvm.mlir.undef"

define_op(UNDEF, "$attributes : $results:type", results=ANY_SCALAR, pure=True)
