"""The tensor dialect."""

from nestjit.dialects.constraints import (
    ANY,
    ANY_SCALAR,
    ANY_TENSOR,
    INDEX_TYPE,
    INTEGER_OR_INDEX,
    NON_NEGATIVE_I64_ATTR,
    require,
    require_types,
)
from nestjit.dialects.definition import (
    OPTIONAL_UNIT_ATTR,
    ValueGroup,
    define_op,
    element_type_of,
    mixed_index_list,
    same_type_as,
    variadic,
)
from nestjit.dialects.regions import check_region, define_terminator
from nestjit.dialects.shaped import (
    are_shapes_compatible,
    check_access,
    check_compatible_types,
    check_dynamic_sizes,
    check_same_element_type,
    define_shape_ops,
    has_dynamic_size,
    multiply_sizes,
)
from nestjit.dialects.slices import SLICE_FORMAT, SLICE_OPERANDS, check_slice, get_static_sizes, may_be_out_of_bounds
from nestjit.dialects.traits import Trait
from nestjit.ir.attributes import as_integer
from nestjit.ir.core import Op
from nestjit.ir.types import INDEX, ScalarType, Shape

_DYNAMIC_SIZES = {"dynamic_sizes": variadic(INDEX_TYPE)}
_CAST_FORMAT = "$source $attributes : $source:type to $results:type"


def _sum_sizes(sizes: Shape) -> int | None:
    return None if None in sizes else sum(size or 0 for size in sizes)


def _verify_splat(op: Op) -> None:
    check_dynamic_sizes(op)
    require_types(op.get_values("value"), [op.result.shaped_type.element], "operands")


def _verify_from_elements(op: Op) -> None:
    type_, element_count = op.result.shaped_type, len(op.get_mixed_values("elements"))
    require(
        multiply_sizes(type_.shape) == element_count,
        "expected {} elements for {}, but got {}",
        multiply_sizes(type_.shape),
        type_,
        element_count,
    )
    require_types(op.get_values("elements"), [type_.element] * element_count, "operands")


def _check_element_body(op: Op) -> None:
    check_region(op.body, [INDEX] * op.result.shaped_type.rank, [op.result.shaped_type.element])


def _verify_generate(op: Op) -> None:
    check_dynamic_sizes(op)
    _check_element_body(op)


def _verify_pad(op: Op) -> None:
    source, result = op.get_operand("source").shaped_type, op.result.shaped_type
    low, high = get_static_sizes(op.get_mixed_values("low")), get_static_sizes(op.get_mixed_values("high"))
    require(
        len(low) == len(high) == source.rank,
        "expected {} low and high padding sizes, but got {} and {}",
        source.rank,
        len(low),
        len(high),
    )
    check_same_element_type(source, result)
    expected = tuple(map(_sum_sizes, zip(low, source.shape, high)))
    is_valid = len(expected) == result.rank and all(
        size in (None, result_size) for size, result_size in zip(expected, result.shape)
    )
    require(is_valid, "expected a result of shape {}, but got {}", expected, result)
    _check_element_body(op)


def _verify_concat(op: Op) -> None:
    result, concat_dim = op.result.shaped_type, as_integer(op.attributes["dim"])
    require(
        concat_dim < result.rank,
        "expected a concatenation dimension below the rank {}, but got {}",
        result.rank,
        concat_dim,
    )
    inputs = [value.shaped_type for value in op.get_values("inputs")]
    for type_ in inputs:
        check_same_element_type(type_, result)
        require(type_.rank == result.rank, "expected equal ranks, but got {} and {}", type_, result)
    for dimension, result_size in enumerate(result.shape):
        sizes = tuple(type_.shape[dimension] for type_ in inputs)
        required_sizes = {result_size, _sum_sizes(sizes)} if dimension == concat_dim else {result_size, *sizes}
        require(
            len(required_sizes - {None}) <= 1,
            "result dimension {} of {} is incompatible with the input sizes {}",
            dimension,
            result,
            sizes,
        )


def _verify_reshape(op: Op) -> None:
    source, shape, result = (
        op.get_operand("source").shaped_type,
        op.get_operand("shape").shaped_type,
        op.result.shaped_type,
    )
    check_same_element_type(source, result)
    is_valid = shape.shape == (result.rank,) and INTEGER_OR_INDEX.accepts(shape.element)
    require(is_valid, "expected a shape operand of {} integers, but got {}", result.rank, shape)
    require(
        are_shapes_compatible((multiply_sizes(source.shape),), (multiply_sizes(result.shape),)),
        "expected equal element counts, but got {} and {}",
        source,
        result,
    )


def _verify_bitcast(op: Op) -> None:
    source, result = op.get_operand("source").shaped_type, op.result.shaped_type
    widths = [
        element.width
        for element in (source.element, result.element)
        if isinstance(element, ScalarType) and element != INDEX
    ]
    is_valid = len(widths) == 2 and widths[0] == widths[1] and are_shapes_compatible(source.shape, result.shape)
    require(is_valid, "operand type {} and result type {} are cast incompatible", source, result)


def _verify_cast(op: Op) -> None:
    check_compatible_types(op.get_operand("source").shaped_type, op.result.shaped_type)


def _verify_insert_slice(op: Op) -> None:
    check_slice(op, op.get_operand("dest").shaped_type, op.get_operand("source").shaped_type)


define_shape_ops("tensor", ANY_TENSOR, ("collapsed", "expanded"))
define_terminator("tensor.yield", "$operands $attributes : $operands:types", "tensor.generate tensor.pad")
define_op(
    "tensor.empty", "($dynamic_sizes) $attributes : $results:type", _DYNAMIC_SIZES, ANY_TENSOR,
    verify=check_dynamic_sizes, pure=True, may_fault=has_dynamic_size, traits={Trait.DYNAMIC_SIZES},
)  # fmt: skip
define_op(
    "tensor.splat", "$value(?[$dynamic_sizes]?) $attributes : $results:type",
    {"value": ANY_SCALAR, **_DYNAMIC_SIZES}, ANY_TENSOR,
    verify=_verify_splat, result_names="splat", pure=True, may_fault=has_dynamic_size, traits={Trait.DYNAMIC_SIZES},
)  # fmt: skip
define_op(
    "tensor.from_elements", "$elements $attributes : $results:type", {"elements": variadic()}, ANY_TENSOR,
    verify=_verify_from_elements, result_names="from_elements", pure=True,
)  # fmt: skip
define_op(
    "tensor.generate", "$dynamic_sizes $body:region $attributes : $results:type", _DYNAMIC_SIZES, ANY_TENSOR,
    regions=1, terminator="tensor.yield", traits={Trait.DYNAMIC_SIZES},
    verify=_verify_generate, result_names="generated", pure=True, may_fault=has_dynamic_size,
)  # fmt: skip
define_op(
    "tensor.pad",
    "$source(? nofold$nofold:unit?) low[$low] high[$high] $body:region $attributes : $source:type to $results:type",
    {"source": ANY_TENSOR, "low": mixed_index_list("static_low"), "high": mixed_index_list("static_high")},
    ANY_TENSOR, {"nofold": OPTIONAL_UNIT_ATTR},
    regions=1, terminator="tensor.yield", verify=_verify_pad, result_names="padded", pure=True,
    may_fault=lambda op: has_dynamic_size(op) or bool(op.get_values("low") or op.get_values("high")),
)  # fmt: skip
define_op(
    "tensor.concat", "dim($dim:integer) $inputs $attributes : $inputs:signature",
    {"inputs": variadic(ANY_TENSOR, min_count=1)}, ANY_TENSOR, {"dim": NON_NEGATIVE_I64_ATTR},
    verify=_verify_concat, result_names="concat", pure=True, may_fault=has_dynamic_size,
)  # fmt: skip
define_op(
    "tensor.reshape", "$source($shape) $attributes : $operands:signature",
    {"source": ANY_TENSOR, "shape": ANY_TENSOR}, ANY_TENSOR,
    verify=_verify_reshape, result_names="reshape", pure=True, may_fault=True,
)  # fmt: skip
define_op(
    "tensor.cast", _CAST_FORMAT, {"source": ANY_TENSOR}, ANY_TENSOR,
    verify=_verify_cast, result_names="cast", pure=True, traits={Trait.CAST_LIKE},
    may_fault=lambda op: not op.get_operand("source").shaped_type.is_static,
)  # fmt: skip
define_op(
    "tensor.bitcast", _CAST_FORMAT, {"source": ANY_TENSOR}, ANY_TENSOR,
    verify=_verify_bitcast, pure=True, may_fault=has_dynamic_size,
)  # fmt: skip
define_op(
    "tensor.extract", "$source[$indices] $attributes : $source:type",
    {"source": ANY_TENSOR, "indices": variadic(INDEX_TYPE)}, ANY,
    infer_types=element_type_of("source"), verify=check_access, result_names="extracted", pure=True,
    may_fault=lambda op: bool(op.get_mixed_values("indices")),
)  # fmt: skip
define_op(
    "tensor.insert", "$value into $dest[$indices] $attributes : $dest:type",
    {"value": ANY, "dest": ANY_TENSOR, "indices": variadic(INDEX_TYPE)}, ANY,
    infer_types=same_type_as("dest"), verify=check_access, result_names="inserted", pure=True, may_fault=True,
    traits={Trait.DESTINATION_STYLE},
)  # fmt: skip
define_op(
    "tensor.extract_slice", f"$source{SLICE_FORMAT} : $source:type to $results:type",
    {"source": ANY_TENSOR, **SLICE_OPERANDS}, ANY_TENSOR,
    verify=lambda op: check_slice(op, op.get_operand("source").shaped_type, op.result.shaped_type),
    result_names="extracted_slice", pure=True, may_fault=may_be_out_of_bounds, traits={Trait.EXTRACT_SLICE},
)  # fmt: skip
_INSERT_FORMAT = f"$source into $dest{SLICE_FORMAT} : $source:type into $dest:type"
_INSERT_OPERANDS = {"source": ValueGroup(ANY_TENSOR), "dest": ValueGroup(ANY_TENSOR), **SLICE_OPERANDS}
define_op(
    "tensor.insert_slice", _INSERT_FORMAT, _INSERT_OPERANDS, ANY,
    infer_types=same_type_as("dest"), verify=_verify_insert_slice, result_names="inserted_slice", pure=True,
    may_fault=may_be_out_of_bounds, traits={Trait.INSERT_SLICE, Trait.DESTINATION_STYLE},
)  # fmt: skip
define_op(
    "tensor.parallel_insert_slice", _INSERT_FORMAT, _INSERT_OPERANDS,
    verify=_verify_insert_slice, parents=("scf.forall.in_parallel",), may_fault=may_be_out_of_bounds,
    traits={Trait.INSERT_SLICE},
)  # fmt: skip
