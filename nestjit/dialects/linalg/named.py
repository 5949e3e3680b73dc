"""The structured ops whose name implies their body."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from nestjit.dialects.constraints import (
    AFFINE_MAP_ATTR,
    ANY_SCALAR,
    ANY_SHAPED,
    DENSE_I64_ARRAY_ATTR,
    INTEGER_ELEMENTS_ATTR,
    Constraint,
    array_attr_of,
    require,
)
from nestjit.dialects.definition import (
    DEFINITIONS,
    IndexingInfo,
    OperationState,
    Property,
    ValueGroup,
    dialect_enum_cases,
    enum_attr,
    get_property,
    optional_attr,
    repeated,
    variadic,
)
from nestjit.dialects.linalg import notation
from nestjit.dialects.linalg.bodies import (
    ARITIES,
    NAMED_OP_FUNCTIONS,
    BodyBuilder,
    are_bodies_equivalent,
    build_body,
    build_cast,
    build_function,
)
from nestjit.dialects.linalg.generic import build_generic_attributes, build_projection_map, check_dimensions
from nestjit.dialects.linalg.structured_base import (
    OPERANDS_FORMAT,
    SHAPED_OR_SCALAR,
    define_structured,
    get_output_rank,
    get_structured_operands,
    get_tensor_output_types,
)
from nestjit.ir.affine import AffineMap, Dim
from nestjit.ir.attributes import Attribute, DenseElements, DialectAttr, as_integers
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import get_element_type, get_shape

NAMED_FORMAT = f" $attributes{OPERANDS_FORMAT} $attributes(? -> $results:results?)"
_FORMAT_WITH_MAPS = f"(? indexing_maps = $indexing_maps?){NAMED_FORMAT}"
CAST_PROPERTIES = {
    "cast": enum_attr(dialect_enum_cases("linalg.type_fn", ["cast_signed", "cast_unsigned"]), is_required=False)
}
_BODY_BUILDERS: dict[str, BodyBuilder] = {}


def create_named_op(
    builder: Builder,
    name: str,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    attributes: Mapping[str, Attribute] | None = None,
) -> Op:
    """Create a named op, such as "linalg.fill", with its body and results."""
    op = builder.create(name, {"inputs": inputs, "outputs": outputs}, (), attributes)
    op.set_regions([build_body(op, _BODY_BUILDERS[name])])
    for type_ in get_tensor_output_types(op):
        op.add_result(type_)
    return op


def define_named_op(
    name: str,
    inputs: ValueGroup,
    get_loops: Callable[[Op], IndexingInfo],
    body_builder: BodyBuilder,
    properties: Mapping[str, Constraint | Property] | None = None,
    *,
    format: str = NAMED_FORMAT,
    check: Callable[[Op], None] = lambda _: None,
    get_default_maps: Callable[[Op], tuple[AffineMap, ...]] | None = None,
    upgrade: Callable[[Op], None] = lambda _: None,
    forces_segment_sizes: bool = True,
    **fields: Any,
) -> None:
    def finalize_op(op: Op) -> None:
        op.attributes.pop("linalg.memoized_indexing_maps", None)
        check(op)
        if get_default_maps and op.attributes.get("indexing_maps") == get_default_maps(op):
            del op.attributes["indexing_maps"]
        body = build_body(op, body_builder)
        if op.body.is_empty:
            op.set_regions([body])
        elif not are_bodies_equivalent(op.body, body):
            # The generic form can specify any body, which takes precedence over the op's name.
            convert_to_generic(op)
            return
        upgrade(op)

    def elide_default_maps(op: Op, state: OperationState) -> None:
        if get_default_maps and op.attributes.get("indexing_maps") == get_default_maps(op):
            del state.attributes["indexing_maps"]

    def get_implied_properties(op: Op) -> dict[str, Attribute]:
        return {"indexing_maps": get_default_maps(op)} if get_default_maps else {}

    _BODY_BUILDERS[f"linalg.{name}"] = body_builder
    define_structured(
        f"linalg.{name}", format, inputs, ValueGroup(ANY_SHAPED), properties or {}, get_loops, check,
        finalize=finalize_op, on_print=elide_default_maps, get_implied_properties=get_implied_properties,
        forces_segment_sizes=forces_segment_sizes, **fields,
    )  # fmt: skip


def convert_to_generic(op: Op) -> None:
    definition = DEFINITIONS[op.name]
    assert definition.get_loops is not None
    discardable = {name: value for name, value in op.attributes.items() if name not in definition.properties}
    op.name, op.attributes = "linalg.generic", discardable | build_generic_attributes(definition.get_loops(op))


def has_unsigned_cast(op: Op) -> bool:
    return get_property(op, "cast") == DialectAttr("linalg.type_fn", "cast_unsigned")


# Contractions, convolutions and poolings


def build_multiply_accumulate(op: Op, builder: Builder, inputs: list[Value], output: Value) -> Value:
    operands = []
    for index in 0, 1:
        operand = build_cast(builder, inputs[index], output.type, has_unsigned_cast(op))
        if len(inputs) == 4:
            operand = build_function(builder, "sub", operand, build_cast(builder, inputs[index + 2], output.type))
        operands.append(operand)
    return build_function(builder, "add", output, build_function(builder, "mul", *operands))


def _build_pooling_body(reduction: str, _: Op, builder: Builder, inputs: list[Value], output: Value) -> Value:
    function = {"sum": "add", "max": "max_signed", "min": "min_signed"}.get(reduction, reduction)
    return build_function(
        builder, function, output, build_cast(builder, inputs[0], output.type, "unsigned" in reduction)
    )


def _create_input_group(spec: str) -> ValueGroup:
    return repeated(len(notation.parse_subscripts(spec)) - 1, SHAPED_OR_SCALAR)


def _define_strided(name: str, spec: str, body_builder: BodyBuilder) -> None:
    window_rank = notation.count_window_dims(spec)

    def is_valid_window_attribute(attribute: DenseElements) -> bool:
        return (
            INTEGER_ELEMENTS_ATTR.accepts(attribute)
            and attribute.type.shape == (window_rank,)
            and min(as_integers(attribute)) > 0
        )

    def get_loops(op: Op) -> IndexingInfo:
        return notation.parse_loops(
            spec, *(as_integers(op.attributes.get(key, ())) for key in ("strides", "dilations"))
        )

    window_property = optional_attr(
        Constraint(
            f"a dense attribute of {window_rank} positive integer(s), such as dense<1> : tensor<{window_rank}xi64>",
            is_valid_window_attribute,
        )
    )
    define_named_op(
        name,
        _create_input_group(spec),
        get_loops,
        body_builder,
        {"strides": window_property, "dilations": window_property},
    )


def _check_projected_permutations(op: Op) -> None:
    maps = op.attributes.get("indexing_maps")
    if isinstance(maps, tuple):
        require(len(maps) == 3, "expected 3 indexing maps, but got {}", len(maps))
        for map_ in maps:
            require(
                isinstance(map_, AffineMap) and map_.positions is not None,
                "expected a projected permutation map, but got {}",
                map_,
            )


def _define_matmul(name: str, spec: str) -> None:
    def get_loops(op: Op) -> IndexingInfo:
        maps, is_reduction = notation.parse_loops(spec)
        return op.get_attribute("indexing_maps", tuple) if "indexing_maps" in op.attributes else maps, is_reduction

    def check_maps(op: Op) -> None:
        _check_projected_permutations(op)
        maps, is_reduction = get_loops(op)
        parallel_loops = {loop for loop, is_reduction_loop in enumerate(is_reduction) if not is_reduction_loop}
        require(
            maps[-1].used_dims == parallel_loops,
            "expected an output map that uses exactly the parallel dimensions {}, but got {}",
            sorted(parallel_loops),
            maps[-1],
        )

    define_named_op(
        name, _create_input_group(spec), get_loops, build_multiply_accumulate,
        {"indexing_maps": optional_attr(array_attr_of(AFFINE_MAP_ATTR)), **CAST_PROPERTIES},
        format=_FORMAT_WITH_MAPS, check=check_maps, get_default_maps=lambda _: notation.parse_loops(spec)[0],
    )  # fmt: skip


def _get_contract_loops(op: Op) -> IndexingInfo:
    maps = op.get_attribute("indexing_maps", tuple)
    return maps, tuple(Dim(loop) not in maps[-1].results for loop in range(maps[-1].dim_count))


def create_loops_getter(spec: str) -> Callable[[Op], IndexingInfo]:
    return lambda _: notation.parse_loops(spec)


for _name, _spec in notation.MATMUL_SPECS.items():
    _define_matmul(_name, _spec)
for _name, _spec in notation.FIXED_MAP_SPECS.items():
    define_named_op(_name, _create_input_group(_spec), create_loops_getter(_spec), build_multiply_accumulate)
for _name, _spec in notation.STRIDED_SPECS.items():
    _define_strided(_name, _spec, build_multiply_accumulate)
for _layout, (_reductions, _spec) in notation.POOLING_SPECS.items():
    for _reduction in _reductions.split():
        _define_strided(f"pooling_{_layout}_{_reduction}", _spec, partial(_build_pooling_body, _reduction))
define_named_op(
    "contract", repeated(2, SHAPED_OR_SCALAR), _get_contract_loops, build_multiply_accumulate,
    {"indexing_maps": array_attr_of(AFFINE_MAP_ATTR), **CAST_PROPERTIES},
    format=_FORMAT_WITH_MAPS, check=_check_projected_permutations,
)  # fmt: skip


# Elementwise ops


def get_elementwise_loops(op: Op) -> IndexingInfo:
    """Return the loops of an elementwise op. An operand of rank 0 is broadcast."""
    rank = get_output_rank(op)
    maps = (
        AffineMap.create_projection(rank, range(rank if get_shape(operand.type) else 0))
        for operand in get_structured_operands(op)
    )
    return tuple(maps), (False,) * rank


def _build_function_body(function: str, _: Op, builder: Builder, inputs: list[Value], __: Value) -> Value:
    return build_function(builder, function, *inputs)


def _build_copy_body(op: Op, builder: Builder, inputs: list[Value], output: Value) -> Value:
    return build_cast(builder, inputs[0], output.type, has_unsigned_cast(op))


def _convert_fill_value(op: Op) -> None:
    """Insert an explicit cast for the value, which linalg.fill casts implicitly up to LLVM 21."""
    value, target = op.get_operand("inputs"), get_element_type(op.get_operand("outputs").type)
    if value.type != target:
        op.set_operands(inputs=build_cast(Builder.create_before(op), value, target))
        op.set_regions([build_body(op, _build_copy_body)])


def _get_elementwise_kind(op: Op) -> str:
    return str(op.get_attribute("kind", DialectAttr).body)


def _get_identity_maps(op: Op) -> tuple[AffineMap, ...]:
    return (AffineMap.create_identity(get_output_rank(op)),) * len(get_structured_operands(op))


def _get_explicit_or_identity_loops(op: Op) -> IndexingInfo:
    maps = op.get_attribute("indexing_maps", tuple) if "indexing_maps" in op.attributes else _get_identity_maps(op)
    return maps, (False,) * get_output_rank(op)


def _check_arity(op: Op) -> None:
    kind, input_count = _get_elementwise_kind(op), len(op.get_mixed_values("inputs"))
    require(input_count == ARITIES[kind], "expected {} input(s) for '{}', but got {}", ARITIES[kind], kind, input_count)


for _name, _function_name in NAMED_OP_FUNCTIONS.items():
    define_named_op(
        _name.removeprefix("linalg."),
        repeated(ARITIES[_function_name], SHAPED_OR_SCALAR),
        get_elementwise_loops,
        partial(_build_function_body, _function_name),
    )
define_named_op("copy", ValueGroup(SHAPED_OR_SCALAR), get_elementwise_loops, _build_copy_body, CAST_PROPERTIES)
define_named_op("fill", ValueGroup(ANY_SCALAR), get_elementwise_loops, _build_copy_body, upgrade=_convert_fill_value)
define_named_op(
    "elementwise",
    variadic(SHAPED_OR_SCALAR),
    _get_explicit_or_identity_loops,
    lambda op, builder, inputs, _: build_function(builder, _get_elementwise_kind(op), *inputs),
    {
        "kind": enum_attr(dialect_enum_cases("linalg.elementwise_kind", ARITIES)),
        "indexing_maps": optional_attr(array_attr_of(AFFINE_MAP_ATTR)),
    },
    format=f"$kind:elementwise_kind{_FORMAT_WITH_MAPS}",
    check=_check_arity,
    get_default_maps=_get_identity_maps,
)


# Data movement ops


def _forward_input(_: Op, __: Builder, inputs: list[Value], ___: Value) -> Value:
    return inputs[0]


def _check_permutation(op: Op) -> None:
    permutation, rank = as_integers(op.attributes["permutation"]), get_output_rank(op)
    require(
        sorted(permutation) == list(range(rank)),
        "expected a permutation of {} dimensions, but got {}",
        rank,
        permutation,
    )


def _get_transpose_loops(op: Op) -> IndexingInfo:
    permutation, rank = as_integers(op.attributes["permutation"]), get_output_rank(op)
    return (AffineMap.create_projection(rank, map(permutation.index, range(rank))), AffineMap.create_identity(rank)), (
        False,
    ) * rank


def _get_broadcast_loops(op: Op) -> IndexingInfo:
    rank = get_output_rank(op)
    return (build_projection_map(op, rank), AffineMap.create_identity(rank)), (False,) * rank


define_named_op(
    "transpose", ValueGroup(ANY_SHAPED), _get_transpose_loops, _forward_input, {"permutation": DENSE_I64_ARRAY_ATTR},
    format=f" $attributes{OPERANDS_FORMAT} permutation = [$permutation:integers] $attributes",
    check=_check_permutation, result_names="transposed", forces_segment_sizes=False,
)  # fmt: skip
define_named_op(
    "broadcast", ValueGroup(ANY_SHAPED), _get_broadcast_loops, _forward_input, {"dimensions": DENSE_I64_ARRAY_ATTR},
    format=f" $attributes{OPERANDS_FORMAT} dimensions = [$dimensions:integers] $attributes",
    check=lambda op: check_dimensions(op, get_output_rank(op)), result_names="broadcasted",
    forces_segment_sizes=False,
)  # fmt: skip
