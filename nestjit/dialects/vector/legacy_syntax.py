"""The vector ops that LLVM has removed. The parser upgrades each to current ops."""

from nestjit.dialects.constraints import ANY_SCALAR, INTEGER_OR_INDEX, positive_attr, require
from nestjit.dialects.definition import define_op, optional, same_type_as
from nestjit.dialects.vector.constraints import ANY_VECTOR
from nestjit.dialects.vector.reductions import ITERATOR_TYPES
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import DenseArray, DenseElements, as_integer
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import I32, INDEX, VectorType, get_byte_size, get_lane_type


def _upgrade_splat(op: Op) -> None:
    op.name = "vector.broadcast"


def _upgrade_element_access(op: Op) -> None:
    op.name = op.name.removesuffix("element")
    for position in op.get_values("position"):
        if position.type != INDEX:
            index = Builder.create_before(op).create_value("arith.index_cast", {"operands": position}, INDEX)
            op.set_operands(position=index)


def _reshape_vector(op: Op, vector: Value, *size_names: str) -> Value:
    """Return `vector` as a matrix whose sizes are the attributes `size_names` of `op`."""
    type_ = VectorType(tuple(as_integer(op.attributes[name]) for name in size_names), get_lane_type(vector.type))
    return Builder.create_before(op).create_value("vector.shape_cast", {"source": vector}, type_)


def _convert_to_shape_cast(op: Op, source: Value) -> None:
    op.set_operands(**dict.fromkeys(op.groups, ()))
    op.set_operands(source=source)
    op.name, op.attributes = "vector.shape_cast", {}


def _upgrade_flat_transpose(op: Op) -> None:
    # The matrices of LLVM's intrinsics are column-major.
    matrix = _reshape_vector(op, op.get_operand("source"), "columns", "rows")
    assert isinstance(matrix.type, VectorType)
    transposed_type, attributes = matrix.type.with_shape(matrix.type.shape[::-1]), {"permutation": DenseArray((1, 0))}
    _convert_to_shape_cast(
        op, Builder.create_before(op).create_value("vector.transpose", {"source": matrix}, transposed_type, attributes)
    )


def _upgrade_matrix_multiply(op: Op) -> None:
    require(len(op.results) == 1, "expected 1 result, but got {}", len(op.results))
    builder = Builder.create_before(op)
    operands = {
        "lhs": _reshape_vector(op, op.get_operand("lhs"), "lhs_columns", "lhs_rows"),
        "rhs": _reshape_vector(op, op.get_operand("rhs"), "rhs_columns", "lhs_columns"),
        "acc": _reshape_vector(op, _create_zeros(builder, op.result), "rhs_columns", "lhs_rows"),
    }
    attributes = {
        "indexing_maps": tuple(AffineMap.create_projection(3, loops) for loops in ((2, 1), (0, 2), (0, 1))),
        "iterator_types": tuple(ITERATOR_TYPES[name] for name in ("parallel", "parallel", "reduction")),
    }
    _convert_to_shape_cast(op, builder.create_value("vector.contract", operands, operands["acc"].type, attributes))


def _create_zeros(builder: Builder, prototype: Value) -> Value:
    type_ = prototype.type
    require(isinstance(type_, VectorType), "expected a vector result, but got {}", type_)
    assert isinstance(type_, VectorType)
    zeros = DenseElements(type_, bytes(get_byte_size(type_.element)), is_splat=True)
    return builder.create_value("arith.constant", {}, type_, {"value": zeros})


_SIZE = positive_attr(I32)
_POSITION = optional(INTEGER_OR_INDEX)
define_op(
    "vector.splat", "$source $attributes : $results:type", {"source": ANY_SCALAR}, ANY_VECTOR, finalize=_upgrade_splat
)
define_op(
    "vector.extractelement", "$source[(?$position : $position:type?)] $attributes : $source:type",
    {"source": ANY_VECTOR, "position": _POSITION}, ANY_SCALAR,
    infer_types=lambda op: [get_lane_type(op.get_operand("source").type)], finalize=_upgrade_element_access,
)  # fmt: skip
define_op(
    "vector.insertelement", "$value, $dest[(?$position : $position:type?)] $attributes : $dest:type",
    {"value": ANY_SCALAR, "dest": ANY_VECTOR, "position": _POSITION}, ANY_VECTOR,
    infer_types=same_type_as("dest"), finalize=_upgrade_element_access,
)  # fmt: skip
define_op(
    "vector.flat_transpose", "$source $attributes : $source:type -> $results:type", {"source": ANY_VECTOR}, ANY_VECTOR,
    dict.fromkeys(("rows", "columns"), _SIZE), finalize=_upgrade_flat_transpose,
)  # fmt: skip
define_op(
    "vector.matrix_multiply", "$lhs, $rhs $attributes : $operands:signature", {"lhs": ANY_VECTOR, "rhs": ANY_VECTOR},
    ANY_VECTOR, dict.fromkeys(("lhs_rows", "lhs_columns", "rhs_columns"), _SIZE), finalize=_upgrade_matrix_multiply,
)  # fmt: skip
