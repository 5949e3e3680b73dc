"""The syntax and the verifiers of scan, scatter, sort and topk."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nestjit.dialects.constraints import (
    ANY_SHAPED,
    ANY_TENSOR,
    BOOL_ATTR,
    DENSE_I64_ARRAY_ATTR,
    INTEGER_OR_INDEX,
    NON_NEGATIVE_I64_ATTR,
    SIGNLESS_INTEGER,
    Constraint,
    require,
)
from nestjit.dialects.definition import Property, ValueGroup, define_op, optional_attr, variadic
from nestjit.dialects.linalg.structured_base import OPERANDS_FORMAT, get_tensor_output_types, has_no_memrefs
from nestjit.dialects.linalg_ext.operands import (
    ScatterOperands,
    format_size_mismatch,
    get_dimension,
    get_operands,
    iter_equal_dimensions,
)
from nestjit.dialects.regions import check_region, define_terminator
from nestjit.dialects.shaped import check_same_element_type, has_dynamic_size
from nestjit.dialects.traits import Trait
from nestjit.ir.core import Op, Value
from nestjit.ir.types import I1


def check_ranks(values: Sequence[Value], rank: int) -> None:
    for value in values:
        require(value.shaped_type.rank == rank, "expected an operand of rank {}, but got {}", rank, value.type)


def check_operand_kinds(op: Op) -> None:
    kinds = {type(value.type) for value in get_operands(op)}
    require(len(kinds) == 1, "expected either tensor or memref operands, but got both")


def _check_dimension(op: Op) -> None:
    rank = get_operands(op)[0].shaped_type.rank
    require(get_dimension(op) < rank, "expected a dimension below the rank {}, but got {}", rank, get_dimension(op))


def _check_integer_elements(value: Value, role: str, constraint: Constraint = SIGNLESS_INTEGER) -> None:
    require(constraint.accepts(value.shaped_type.element), "expected integer {}, but got {}", role, value.type)


def _check_static_sizes(op: Op) -> None:
    operands = get_operands(op)
    for pair in iter_equal_dimensions(op):
        sizes = [operands[position].shaped_type.shape[dimension] for position, dimension in pair]
        require(None in sizes or sizes[0] == sizes[1], format_size_mismatch(*pair), *sizes)


def _verify_scan(op: Op) -> None:
    source, output, accumulator = get_operands(op)
    _check_dimension(op)
    check_ranks([output], source.shaped_type.rank)
    check_ranks([accumulator], source.shaped_type.rank - 1)
    for value in output, accumulator:
        check_same_element_type(source.shaped_type, value.shaped_type)
    check_region(op.body, [source.shaped_type.element] * 2, [source.shaped_type.element])


def _verify_scatter(op: Op) -> None:
    scatter = ScatterOperands.from_op(op)
    updates, dest, dimension_map = scatter.updates.shaped_type, scatter.dest.shaped_type, scatter.dimension_map
    check_same_element_type(updates, dest)
    _check_integer_elements(scatter.indices, "indices", INTEGER_OR_INDEX)
    is_valid = len(set(dimension_map)) == len(dimension_map) and set(dimension_map) <= set(range(dest.rank))
    require(is_valid, "expected dimension_map to be distinct dimensions of {}, but got {}", dest, dimension_map)
    depth_shape = scatter.indices.shaped_type.shape[scatter.batch_rank :] or (1,)
    require(
        scatter.indices.shaped_type.rank >= scatter.batch_rank and depth_shape == (len(dimension_map),),
        "expected indices with {} batch dimension(s) and a last dimension of size {}, but got {}",
        scatter.batch_rank, len(dimension_map), scatter.indices.type,
    )  # fmt: skip
    window = scatter.window_dimensions
    require(
        0 <= window.start <= dest.rank and {*dimension_map, *window} == set(range(dest.rank)),
        "expected dimension_map {} and the last dimensions of {} to cover each dimension of {}",
        dimension_map, updates, dest,
    )  # fmt: skip
    for size, dimension in zip(updates.shape[scatter.batch_rank :], window):
        is_valid = size is None or (dest_size := dest.shape[dimension]) is None or size <= max(dest_size, 1)
        require(is_valid, "has updates of size {} for dimension {} of {}", size, dimension, dest)
    if scatter.mask is not None:
        check_ranks([scatter.mask], scatter.batch_rank)
        _check_integer_elements(scatter.mask, "mask elements")
    check_region(op.body, [dest.element] * 2, [dest.element])


def _verify_sort(op: Op) -> None:
    inputs, outputs = op.get_values("inputs"), op.get_values("outputs")
    require(len(inputs) in (0, len(outputs)), "expected {} input(s), but got {}", len(outputs), len(inputs))
    _check_dimension(op)
    check_ranks(get_operands(op), outputs[0].shaped_type.rank)
    for source, output in zip(inputs, outputs):
        check_same_element_type(source.shaped_type, output.shaped_type)
    check_region(op.body, [output.shaped_type.element for output in outputs for _ in range(2)], [I1])


def _verify_topk(op: Op) -> None:
    inputs, outputs = op.get_values("inputs"), op.get_values("outputs")
    _check_dimension(op)
    check_ranks(get_operands(op), outputs[0].shaped_type.rank)
    for source, output in zip(inputs, outputs):
        check_same_element_type(source.shaped_type, output.shaped_type)
    _check_integer_elements(outputs[1], "indices")
    check_region(op.body, [outputs[0].shaped_type.element] * 2, [I1])


def _define_ext_op(
    name: str,
    trait: Trait,
    clause_format: str,
    input_counts: tuple[int, float],
    output_count: int | None,
    properties: Mapping[str, Constraint | Property],
    check: Callable[[Op], None],
) -> None:
    """Define an op with `ins`, `outs` and a body. An `output_count` of None allows any positive count."""

    def verify_ext_op(op: Op) -> None:
        check_operand_kinds(op)
        check(op)
        _check_static_sizes(op)

    dialect = name.partition(".")[0]
    fields: dict[str, Any] = {"forces_segment_sizes": True}
    if dialect == "iree_linalg_ext" and output_count:
        fields = {"split_operands": lambda count: [count - output_count, output_count]}
    define_op(
        name,
        f"{clause_format}{OPERANDS_FORMAT} $body:region(? -> $results:types?)",
        {
            "inputs": ValueGroup(ANY_SHAPED, *input_counts),
            "outputs": ValueGroup(ANY_SHAPED, output_count or 1, output_count or math.inf),
        },
        variadic(ANY_TENSOR),
        properties,
        {trait, Trait.LINALG_EXT, Trait.DESTINATION_STYLE},
        regions=1,
        terminator=f"{dialect}.yield",
        infer_types=get_tensor_output_types,
        verify=verify_ext_op,
        pure=has_no_memrefs,
        may_fault=trait is Trait.SCATTER or has_dynamic_size,
        **fields,
    )


_DIMENSION = {"dimension": NON_NEGATIVE_I64_ATTR}
_DIMENSION_FORMAT = " $attributes dimension($dimension:integer)"
_SCAN_PROPERTIES = {**_DIMENSION, "inclusive": BOOL_ATTR}
_SCATTER_PROPERTIES = {"dimension_map": DENSE_I64_ARRAY_ATTR, "unique_indices": BOOL_ATTR}
_UNIQUE_FORMAT = " unique_indices($unique_indices:bool)"

_define_ext_op(
    "tm_tensor.scan", Trait.SCAN, "dimension($dimension:integer) inclusive($inclusive:bool) $attributes", (1, 1), 2,
    _SCAN_PROPERTIES, _verify_scan,
)  # fmt: skip
_define_ext_op(
    "iree_linalg_ext.scan", Trait.SCAN, f"{_DIMENSION_FORMAT} inclusive($inclusive:bool)", (1, 1), 2,
    _SCAN_PROPERTIES, _verify_scan,
)  # fmt: skip
_define_ext_op(
    "tm_tensor.scatter", Trait.SCATTER, f" $attributes{_UNIQUE_FORMAT}", (2, 2), 1, _SCATTER_PROPERTIES, _verify_scatter
)
_define_ext_op(
    "iree_linalg_ext.scatter", Trait.SCATTER, f" $attributes dimension_map = [$dimension_map:integers]{_UNIQUE_FORMAT}",
    (2, 3), 1, _SCATTER_PROPERTIES, _verify_scatter,
)  # fmt: skip
_define_ext_op("tm_tensor.sort", Trait.SORT, _DIMENSION_FORMAT, (0, 0), None, _DIMENSION, _verify_sort)
_define_ext_op(
    "iree_linalg_ext.sort", Trait.SORT, f"{_DIMENSION_FORMAT}(? is_stable($is_stable:bool)?)", (0, math.inf), None,
    {**_DIMENSION, "is_stable": optional_attr(BOOL_ATTR, False)}, _verify_sort,
)  # fmt: skip
for _dialect in "tm_tensor", "iree_linalg_ext":
    _define_ext_op(f"{_dialect}.topk", Trait.TOP_K, _DIMENSION_FORMAT, (1, 2), 2, _DIMENSION, _verify_topk)
    define_terminator(
        f"{_dialect}.yield", parents=" ".join(f"{_dialect}.{name}" for name in ("scan", "scatter", "sort", "topk"))
    )
