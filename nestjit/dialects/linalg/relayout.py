"""The linalg ops that are not structured ops: pack, unpack and softmax."""

from nestjit.dialects.constraints import (
    ANY_FLOAT,
    ANY_SCALAR,
    ANY_SHAPED,
    ANY_TENSOR,
    DENSE_I64_ARRAY_ATTR,
    NON_NEGATIVE_I64_ATTR,
    require,
    require_types,
)
from nestjit.dialects.definition import (
    Property,
    define_op,
    mixed_index_list,
    optional,
    optional_attr,
    variadic,
)
from nestjit.dialects.linalg.structured_base import get_tensor_output_types, has_no_memrefs
from nestjit.dialects.shaped import (
    are_shapes_compatible,
    check_compatible_types,
    check_same_element_type,
    has_dynamic_size,
)
from nestjit.dialects.slices import get_static_sizes
from nestjit.dialects.traits import Trait
from nestjit.ir.attributes import as_integer, as_integers
from nestjit.ir.core import Op
from nestjit.ir.types import ShapedType, TensorType, Type


def _check_layout(op: Op, unpacked: ShapedType, packed: ShapedType) -> None:
    check_same_element_type(unpacked, packed)
    require(type(unpacked) is type(packed), "expected either tensor or memref operands, but got both")
    inner_dims, tile_sizes = (
        as_integers(op.attributes["inner_dims_pos"]),
        get_static_sizes(op.get_mixed_values("inner_tiles")),
    )
    outer_permutation = as_integers(op.attributes.get("outer_dims_perm", ())) or tuple(range(unpacked.rank))
    is_valid = len(set(inner_dims)) == len(inner_dims) and set(inner_dims) <= set(range(unpacked.rank))
    require(is_valid, "expected inner_dims_pos to be distinct dimensions of {}, but got {}", unpacked, inner_dims)
    require(
        sorted(outer_permutation) == list(range(unpacked.rank)),
        "expected outer_dims_perm to be a permutation, but got {}",
        outer_permutation,
    )
    require(
        len(tile_sizes) == len(inner_dims),
        "expected {} tile size(s) for inner_dims_pos, but got {}",
        len(inner_dims),
        len(tile_sizes),
    )
    require(
        all(tile_size is None or tile_size > 0 for tile_size in tile_sizes),
        "expected positive tile sizes, but got {}",
        tile_sizes,
    )
    outer_sizes = list(unpacked.shape)
    for inner_dim, tile_size in zip(inner_dims, tile_sizes):
        size = outer_sizes[inner_dim]
        outer_sizes[inner_dim] = None if size is None or tile_size is None else -(-size // tile_size)
        if (
            op.name == "linalg.pack"
            and not op.get_mixed_values("padding_value")
            and size is not None
            and tile_size is not None
        ):
            require(
                size % tile_size == 0,
                "requires a padding_value, since tile size {} does not divide dimension size {}",
                tile_size,
                size,
            )
    expected = (*(outer_sizes[dimension] for dimension in outer_permutation), *tile_sizes)
    require(
        are_shapes_compatible(expected, packed.shape),
        "expected {} to pack to shape {}, but got {}",
        unpacked,
        expected,
        packed,
    )


def _verify_pack(op: Op) -> None:
    source = op.get_operand("source").shaped_type
    _check_layout(op, source, op.get_operand("dest").shaped_type)
    if op.get_mixed_values("padding_value"):
        require_types(op.get_values("padding_value"), [source.element], "'padding_value' operands")


def _infer_result_types(op: Op) -> list[Type]:
    return [value.type for value in op.get_values("dest") if isinstance(value.type, TensorType)]


def _verify_softmax(op: Op) -> None:
    source, dest = op.get_operand("inputs").shaped_type, op.get_operand("outputs").shaped_type
    check_compatible_types(source, dest)
    require(type(source) is type(dest), "expected either tensor or memref operands, but got both")
    require(ANY_FLOAT.accepts(source.element), "expected a float element type, but got {}", source)
    dimension = as_integer(op.attributes["dimension"])
    require(dimension < source.rank, "expected a dimension below the rank {}, but got {}", source.rank, dimension)


_LAYOUT_PROPERTIES = {
    "outer_dims_perm": optional_attr(DENSE_I64_ARRAY_ATTR),
    "inner_dims_pos": Property(DENSE_I64_ARRAY_ATTR),
}
_LAYOUT_FORMAT = (
    "(? outer_dims_perm = [$outer_dims_perm:integers]?) inner_dims_pos = [$inner_dims_pos:integers]"
    " inner_tiles = [$inner_tiles] into $dest $attributes : $source:type -> $dest:type"
)
define_op(
    "linalg.pack",
    f"$source(? padding_value($padding_value : $padding_value:type)?){_LAYOUT_FORMAT}",
    {
        "source": ANY_SHAPED,
        "dest": ANY_SHAPED,
        "padding_value": optional(ANY_SCALAR),
        "inner_tiles": mixed_index_list("static_inner_tiles"),
    },
    optional(ANY_TENSOR),
    _LAYOUT_PROPERTIES,
    infer_types=_infer_result_types,
    verify=_verify_pack,
    result_names="pack",
    traits={Trait.RELAYOUT, Trait.DESTINATION_STYLE},
    pure=has_no_memrefs,
    may_fault=lambda op: has_dynamic_size(op) or bool(op.get_values("inner_tiles")),
)
define_op(
    "linalg.unpack",
    f"$source{_LAYOUT_FORMAT}",
    {"source": ANY_SHAPED, "dest": ANY_SHAPED, "inner_tiles": mixed_index_list("static_inner_tiles")},
    optional(ANY_TENSOR),
    _LAYOUT_PROPERTIES,
    infer_types=_infer_result_types,
    verify=lambda op: _check_layout(op, op.get_operand("dest").shaped_type, op.get_operand("source").shaped_type),
    result_names="unpack",
    traits={Trait.RELAYOUT, Trait.DESTINATION_STYLE},
    pure=has_no_memrefs,
    may_fault=lambda op: has_dynamic_size(op) or bool(op.get_values("inner_tiles")),
)
define_op(
    "linalg.softmax",
    "$attributes dimension($dimension:integer) ins($inputs : $inputs:type) outs($outputs : $outputs:type)"
    "(? -> $results:types?)",
    {"inputs": ANY_SHAPED, "outputs": ANY_SHAPED},
    variadic(ANY_TENSOR),
    {"dimension": NON_NEGATIVE_I64_ATTR},
    infer_types=get_tensor_output_types,
    verify=_verify_softmax,
    traits={Trait.DESTINATION_STYLE},
    pure=has_no_memrefs,
    may_fault=has_dynamic_size,
)
