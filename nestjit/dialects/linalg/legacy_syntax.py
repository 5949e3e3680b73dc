"""Named ops that LLVM has removed. The parser upgrades each to its replacement."""

from nestjit.dialects.definition import dialect_enum_cases, enum_attr, repeated
from nestjit.dialects.linalg.bodies import BINARY_FUNCTIONS, UNARY_FUNCTIONS, build_cast, build_function
from nestjit.dialects.linalg.named import (
    CAST_PROPERTIES,
    build_multiply_accumulate,
    convert_to_generic,
    create_loops_getter,
    define_named_op,
    get_elementwise_loops,
    has_unsigned_cast,
)
from nestjit.dialects.linalg.notation import parse_loops
from nestjit.dialects.linalg.structured_base import SHAPED_OR_SCALAR, get_structured_operands
from nestjit.ir.attributes import DialectAttr
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import get_element_type

_TRANSPOSED_MATMULS = {
    "matmul_transpose_a": "mnk: C[m,n] += A[k,m] * B[k,n]",
    "matmul_transpose_b": "mnk: C[m,n] += A[m,k] * B[n,k]",
    "batch_matmul_transpose_a": "bmnk: C[b,m,n] += A[b,k,m] * B[b,k,n]",
    "batch_matmul_transpose_b": "bmnk: C[b,m,n] += A[b,m,k] * B[b,n,k]",
}


def _upgrade_to_matmul(op: Op) -> None:
    op.attributes["indexing_maps"], _ = parse_loops(_TRANSPOSED_MATMULS[op.name.removeprefix("linalg.")])
    op.name = op.name.partition("_transpose")[0]


def _get_function_name(op: Op) -> str:
    if "fun" in op.attributes:
        return str(op.get_attribute("fun", DialectAttr).body)
    return "exp" if op.name == "linalg.elemwise_unary" else "add"


def _build_elemwise_body(op: Op, builder: Builder, inputs: list[Value], output: Value) -> Value:
    return build_function(
        builder,
        _get_function_name(op),
        *(build_cast(builder, value, output.type, has_unsigned_cast(op)) for value in inputs),
    )


def _upgrade_to_elementwise(op: Op) -> None:
    if len({get_element_type(operand.type) for operand in get_structured_operands(op)}) > 1:
        convert_to_generic(op)  # linalg.elementwise does not cast
        return
    kind, (maps, _) = DialectAttr("linalg.elementwise_kind", _get_function_name(op)), get_elementwise_loops(op)
    discardable = {name: value for name, value in op.attributes.items() if name not in ("fun", "cast")}
    op.name, op.attributes = "linalg.elementwise", discardable | {"kind": kind, "indexing_maps": maps}


for _name, _spec in _TRANSPOSED_MATMULS.items():
    define_named_op(
        _name,
        repeated(2, SHAPED_OR_SCALAR),
        create_loops_getter(_spec),
        build_multiply_accumulate,
        CAST_PROPERTIES,
        upgrade=_upgrade_to_matmul,
    )
for _name, _arity, _functions in ("unary", 1, UNARY_FUNCTIONS), ("binary", 2, tuple(BINARY_FUNCTIONS)):
    define_named_op(
        f"elemwise_{_name}",
        repeated(_arity, SHAPED_OR_SCALAR),
        get_elementwise_loops,
        _build_elemwise_body,
        {"fun": enum_attr(dialect_enum_cases(f"linalg.{_name}_fn", _functions), is_required=False), **CAST_PROPERTIES},
        upgrade=_upgrade_to_elementwise,
    )
