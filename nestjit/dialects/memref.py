"""The memref dialect."""

from itertools import pairwise

from nestjit.dialects.constraints import (
    AFFINE_MAP_ATTR,
    ANY,
    ANY_MEMREF,
    BOOL_ATTR,
    FLAT_SYMBOL_REF_ATTR,
    INDEX_TYPE,
    POWER_OF_TWO_I64_ATTR,
    STR_ATTR,
    VerificationFailure,
    power_of_two_attr,
    require,
)
from nestjit.dialects.definition import (
    OPTIONAL_UNIT_ATTR,
    define_op,
    element_type_of,
    mark_not_in_llvm22,
    optional_attr,
    same_type_as,
    variadic,
)
from nestjit.dialects.func import VISIBILITY_ATTR
from nestjit.dialects.shaped import (
    are_shapes_compatible,
    check_access,
    check_compatible_types,
    check_dynamic_sizes,
    check_same_element_type,
    define_shape_ops,
    get_reassociation,
    multiply_sizes,
)
from nestjit.dialects.slices import SLICE_FORMAT, SLICE_OPERANDS, check_slice, get_static_sizes, may_be_out_of_bounds
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import UNIT, DenseElements
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Symbol
from nestjit.ir.types import I32, MemRefType, Shape, StridedLayout, TensorType


def get_strides_and_offset(type_: MemRefType) -> tuple[Shape, int | None] | None:
    """Return the strides and offset in elements, with `None` for dynamic ones, or `None` for a non-strided layout."""
    layout = type_.layout
    if isinstance(layout, StridedLayout):
        return layout.strides, layout.offset
    if layout is None or layout == AffineMap.create_identity(type_.rank):
        # As in MLIR, the strides outside a zero-size dimension are dynamic.
        return tuple(multiply_sizes(type_.shape[inner_dim:]) or None for inner_dim in range(1, type_.rank + 1)), 0
    if len(layout.results) != 1:
        return None
    inputs = [Symbol(f"x{position}") for position in range(layout.dim_count + layout.symbol_count)]
    dims = inputs[: layout.dim_count]
    [address] = layout.apply([symbol.index for symbol in inputs])
    strides = [address.get_stride(dim) for dim in dims]
    if any(stride is None or not stride.symbols.isdisjoint(dims) for stride in strides):
        return None
    offset = address.substitute(dict.fromkeys(dims, 0))
    return tuple(stride.constant for stride in strides if stride is not None), offset.constant


def may_overlap_itself(type_: MemRefType) -> bool:
    """Return False if the static layout of `type_` gives each element an address of its own."""
    if type_.layout is None:
        return False
    if (layout := get_strides_and_offset(type_)) is None:
        return True
    dimensions = [(stride, size) for stride, size in zip(layout[0], type_.shape) if size != 1]
    span: int | None = 0
    for stride, size in sorted(dimensions, key=lambda dimension: abs(dimension[0] or 0)):
        if span is None or stride is None or abs(stride) <= span:
            return True
        span = None if size is None else span + abs(stride) * max(size - 1, 0)
    return False


def _get_memref_type(value: Value) -> MemRefType:
    assert isinstance(value.type, MemRefType)
    return value.type


def require_strided_layout(value: Value) -> tuple[Shape, int | None]:
    layout = get_strides_and_offset(_get_memref_type(value))
    if layout is None:
        raise VerificationFailure(f"expected a strided memref, but got {value.type}")
    return layout


def _multiply_sizes(lhs: int | None, rhs: int | None) -> int | None:
    return 0 if 0 in (lhs, rhs) else multiply_sizes((lhs, rhs))


def _check_same_memory_space(source: MemRefType, result: MemRefType) -> None:
    require(
        source.memory_space == result.memory_space, "expected equal memory spaces, but got {} and {}", source, result
    )


def _check_view(op: Op, dimensions: list[tuple[int | None, int | None]], offset: int | None) -> None:
    """Verify the static layout of the result type against `offset` and the (size, stride) pairs in `dimensions`."""
    source, result = _get_memref_type(op.get_operand("source")), _get_memref_type(op.result)
    _check_same_memory_space(source, result)
    declared_strides, declared_offset = require_strided_layout(op.result)
    declared = [stride for size, stride in zip(result.shape, declared_strides) if size != 1]
    actual = [stride for size, stride in dimensions if size != 1]
    is_valid = all(
        declared_value in (None, actual_value)
        for declared_value, actual_value in zip([declared_offset, *declared], [offset, *actual])
    )
    expected = StridedLayout(tuple(stride for _, stride in dimensions), offset)
    require(is_valid or 0 in result.shape, "expected a result with layout {}, but got {}", expected, result)


def _verify_subview(op: Op) -> None:
    source = op.get_operand("source")
    check_slice(op, source.shaped_type, op.result.shaped_type)
    strides, offset = require_strided_layout(source)
    offsets, sizes, steps = (get_static_sizes(op.get_mixed_values(name)) for name in SLICE_OPERANDS)
    for offset_term in map(_multiply_sizes, offsets, strides):
        offset = None if offset is None or offset_term is None else offset + offset_term
    _check_view(op, list(zip(sizes, map(_multiply_sizes, steps, strides))), offset)


def _check_reshape_layout(op: Op) -> None:
    source, result = _get_memref_type(op.get_operand("source")), _get_memref_type(op.result)
    (strides, offset), dimensions = require_strided_layout(op.get_operand("source")), []
    if source.layout is None and result.layout is None:
        _check_same_memory_space(source, result)
        return
    for group_index, group in enumerate(get_reassociation(op)):
        if has_trait(op, Trait.EXPAND_SHAPE):
            for dimension in group:
                inner_size = multiply_sizes(result.shape[dimension + 1 : group[-1] + 1])
                dimensions.append((result.shape[dimension], _multiply_sizes(strides[group_index], inner_size)))
        else:
            non_unit_dims = [dimension for dimension in group if source.shape[dimension] != 1] or [group[-1]]
            for outer_dim, inner_dim in pairwise(non_unit_dims):
                is_contiguous = are_shapes_compatible(
                    (strides[outer_dim],), (multiply_sizes((strides[inner_dim], source.shape[inner_dim])),)
                )
                require(
                    is_contiguous,
                    "cannot collapse non-contiguous dimensions {} and {} of {}",
                    outer_dim,
                    inner_dim,
                    source,
                )
            dimensions.append((result.shape[group_index], strides[non_unit_dims[-1]]))
    _check_view(op, dimensions, offset)


def _verify_transpose(op: Op) -> None:
    source, result, map_ = (
        _get_memref_type(op.get_operand("source")),
        _get_memref_type(op.result),
        op.get_attribute("permutation", AffineMap),
    )
    require(
        map_.is_permutation and map_.dim_count == source.rank,
        "expected a permutation map of rank {}, but got {}",
        source.rank,
        map_,
    )
    check_same_element_type(source, result)
    strides, offset = require_strided_layout(op.get_operand("source"))
    dimensions = [(source.shape[position], strides[position]) for position in map_.positions or ()]
    expected_shape = tuple(size for size, _ in dimensions)
    require(result.shape == expected_shape, "expected a result of shape {}, but got {}", expected_shape, result)
    _check_view(op, dimensions, offset)


def _verify_cast(op: Op) -> None:
    source, result = _get_memref_type(op.get_operand("source")), _get_memref_type(op.result)
    check_compatible_types(source, result)
    _check_same_memory_space(source, result)
    if source.layout != result.layout:
        (source_strides, source_offset), (result_strides, result_offset) = (
            require_strided_layout(op.get_operand("source")),
            require_strided_layout(op.result),
        )
        non_unit_dims = [dimension for dimension, sizes in enumerate(zip(source.shape, result.shape)) if 1 not in sizes]
        is_valid = are_shapes_compatible(
            (source_offset, *(source_strides[dim] for dim in non_unit_dims)),
            (result_offset, *(result_strides[dim] for dim in non_unit_dims)),
        )
        require(is_valid, "expected compatible layouts, but got {} and {}", source, result)


def _verify_alloc(op: Op) -> None:
    check_dynamic_sizes(op)
    layout = _get_memref_type(op.result).layout
    expected_count = layout.symbol_count if isinstance(layout, AffineMap) else 0
    if isinstance(layout, StridedLayout):
        expected_count = (layout.offset, *layout.strides).count(None)
    actual_count = len(op.get_mixed_values("symbols"))
    require(
        actual_count == expected_count,
        "expected {} symbol operand(s) for {}, but got {}",
        expected_count,
        op.result.type,
        actual_count,
    )


def _verify_global(op: Op) -> None:
    type_, initial_value = op.get_attribute("type", MemRefType), op.attributes.get("initial_value", UNIT)
    require(type_.is_static, "expected a static shape, but got {}", type_)
    is_valid = initial_value == UNIT or (
        isinstance(initial_value, DenseElements) and initial_value.type == TensorType(type_.shape, type_.element)
    )
    require(is_valid, "expected an initial value with the shape and element type of {}", type_)


def _verify_get_global(op: Op, global_: Op) -> None:
    require(global_.name == "memref.global", "expected a reference to a 'memref.global', but got '{}'", global_.name)
    global_type = global_.attributes.get("type")
    require(global_type == op.result.type, "expected the global's type {}, but got {}", global_type, op.result.type)


_ALIGNMENT = {"alignment": optional_attr(POWER_OF_TWO_I64_ATTR)}
_ACCESS_PROPERTIES = {"nontemporal": optional_attr(BOOL_ATTR), **_ALIGNMENT}
_INVARIANT = {"invariant": mark_not_in_llvm22(optional_attr(BOOL_ATTR))}
_SOURCE = {"source": ANY_MEMREF}
_VIEW_FORMAT = "$attributes : $source:type to $results:type"

define_shape_ops("memref", ANY_MEMREF, ("collapse_shape", "expand_shape"), _check_reshape_layout, {Trait.VIEW_LIKE})
for _name in "alloc", "alloca":
    define_op(
        f"memref.{_name}", "($dynamic_sizes)(?[$symbols]?) $attributes : $results:type",
        {"dynamic_sizes": variadic(INDEX_TYPE), "symbols": variadic(INDEX_TYPE)}, ANY_MEMREF, _ALIGNMENT,
        verify=_verify_alloc, result_names=_name, traits={Trait.ALLOCATION, Trait.DYNAMIC_SIZES},
    )  # fmt: skip
define_op("memref.dealloc", "$source $attributes : $source:type", _SOURCE)
define_op(
    "memref.load", "$source[$indices] $attributes : $source:type",
    {"source": ANY_MEMREF, "indices": variadic(INDEX_TYPE)}, ANY, _ACCESS_PROPERTIES | _INVARIANT,
    infer_types=element_type_of("source"), verify=check_access, traits={Trait.LOAD},
)  # fmt: skip
define_op(
    "memref.store", "$value, $dest[$indices] $attributes : $dest:type",
    {"value": ANY, "dest": ANY_MEMREF, "indices": variadic(INDEX_TYPE)}, None, _ACCESS_PROPERTIES,
    verify=check_access, traits={Trait.STORE},
)  # fmt: skip
define_op(
    "memref.copy", "$source, $dest $attributes : $source:type to $dest:type",
    {"source": ANY_MEMREF, "dest": ANY_MEMREF},
    verify=lambda op: check_compatible_types(op.get_operand("source").shaped_type, op.get_operand("dest").shaped_type),
)  # fmt: skip
define_op(
    "memref.cast", f"$source {_VIEW_FORMAT}", _SOURCE, ANY_MEMREF,
    verify=_verify_cast, result_names="cast", pure=True, may_fault=True, traits={Trait.VIEW_LIKE, Trait.CAST_LIKE},
)  # fmt: skip
define_op(
    "memref.subview", f"$source{SLICE_FORMAT} : $source:type to $results:type", {**_SOURCE, **SLICE_OPERANDS},
    ANY_MEMREF,
    verify=_verify_subview, result_names="subview", pure=True, may_fault=may_be_out_of_bounds,
    traits={Trait.VIEW_LIKE, Trait.EXTRACT_SLICE},
)  # fmt: skip
define_op(
    "memref.transpose", f"$source $permutation:map {_VIEW_FORMAT}", _SOURCE, ANY_MEMREF,
    {"permutation": AFFINE_MAP_ATTR},
    verify=_verify_transpose, result_names="transpose", pure=True, traits={Trait.VIEW_LIKE},
)  # fmt: skip
define_op(
    "memref.assume_alignment", "$source, $alignment:i32 $attributes : $source:type",
    _SOURCE, ANY, {"alignment": power_of_two_attr(I32)},
    infer_types=same_type_as("source"), result_names="assume_align", pure=True, traits={Trait.VIEW_LIKE},
)  # fmt: skip
define_op(
    "memref.global",
    "(? $sym_visibility:string?)(? constant$constant:unit?) $sym_name:symbol : $type:any"
    "(? = $initial_value:initializer?) $attributes",
    properties={
        "sym_name": STR_ATTR,
        "sym_visibility": VISIBILITY_ATTR,
        "type": ANY_MEMREF,
        "initial_value": optional_attr(ANY),
        "constant": OPTIONAL_UNIT_ATTR,
        **_ALIGNMENT,
    },
    verify=_verify_global,
    traits={Trait.SYMBOL},
)
define_op(
    "memref.get_global", "$name : $results:type $attributes", None, ANY_MEMREF, {"name": FLAT_SYMBOL_REF_ATTR},
    verify_symbol_use=("name", _verify_get_global), pure=True,
)  # fmt: skip
