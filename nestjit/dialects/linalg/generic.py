"""The structured ops with an explicit body: generic, map and reduce."""

from typing import Any

from nestjit.dialects.constraints import (
    AFFINE_MAP_ATTR,
    ANY_SHAPED,
    DENSE_I64_ARRAY_ATTR,
    INDEX_TYPE,
    NON_NEGATIVE_I64_ATTR,
    STR_ATTR,
    array_attr_of,
    require,
)
from nestjit.dialects.definition import (
    DEFINITIONS,
    IndexingInfo,
    OperationState,
    ValueGroup,
    define_op,
    dialect_enum_cases,
    enum_attr,
    optional_attr,
    variadic,
)
from nestjit.dialects.linalg.structured_base import (
    INS_FORMAT,
    OPERANDS_FORMAT,
    OUTS_FORMAT,
    define_structured,
    get_output_rank,
    get_structured_operands,
)
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import Dictionary, as_integers
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Region, Value
from nestjit.ir.types import get_element_type

_ITERATOR_TYPES = dialect_enum_cases("linalg.iterator_type", ["parallel", "reduction"])


def build_generic_attributes(loops: IndexingInfo) -> dict[str, Any]:
    """Return the attributes of a linalg.generic that has `loops`."""
    maps, is_reduction = loops
    iterators = tuple(
        _ITERATOR_TYPES["reduction" if is_reduction_loop else "parallel"] for is_reduction_loop in is_reduction
    )
    return {"indexing_maps": maps, "iterator_types": iterators}


def _get_generic_loops(op: Op) -> IndexingInfo:
    attributes: dict[str, Any] = op.attributes
    return attributes["indexing_maps"], tuple([each.body == "reduction" for each in attributes["iterator_types"]])


def _parse_generic(state: OperationState) -> None:
    traits = state.temporaries.pop("_traits")
    require(isinstance(traits, Dictionary), "expected a dictionary with 'indexing_maps' and 'iterator_types'")
    assert isinstance(traits, Dictionary)
    state.attributes.update(traits.entries)
    iterators = state.attributes.get("iterator_types")
    if isinstance(iterators, tuple):
        state.attributes["iterator_types"] = tuple(
            _ITERATOR_TYPES.get(iterator, iterator) if isinstance(iterator, str) else iterator for iterator in iterators
        )


def _print_generic(op: Op, state: OperationState) -> None:
    state.attributes["iterator_types"] = tuple(iterator.body for iterator in op.get_attribute("iterator_types", tuple))
    names = [name for name in DEFINITIONS[op.name].properties if name in state.attributes]
    state.temporaries["_traits"] = Dictionary(tuple((name, state.attributes.pop(name)) for name in names))


def _get_argument_names(op: Op, output_name: str) -> list[str]:
    return ["in"] * len(op.get_mixed_values("inputs")) + [output_name] * len(op.get_mixed_values("outputs"))


define_structured(
    "linalg.generic",
    f"$_traits{INS_FORMAT}(?{OUTS_FORMAT}?)(? attrs = $attributes:dictionary?) $body:region(? -> $results:results?)",
    variadic(),
    variadic(ANY_SHAPED),
    {
        "indexing_maps": array_attr_of(AFFINE_MAP_ATTR),
        "iterator_types": array_attr_of(enum_attr(_ITERATOR_TYPES).constraint),
        "doc": optional_attr(STR_ATTR),
        "library_call": optional_attr(STR_ATTR),
    },
    _get_generic_loops,
    on_parse=_parse_generic,
    on_print=_print_generic,
    argument_names=lambda op: _get_argument_names(op, "out"),
)


def _require_structured_parent(op: Op) -> None:
    require(op.parent_op and has_trait(op.parent_op, Trait.STRUCTURED), "expected a structured linalg op as its parent")


define_op(
    "linalg.yield", "$operands $attributes(? : $operands:types?)", {"operands": variadic()},
    traits={Trait.TERMINATOR}, verify=_require_structured_parent, pure=True,
)  # fmt: skip
define_op(
    "linalg.index", "$dim:integer $attributes : $results:type", None, INDEX_TYPE, {"dim": NON_NEGATIVE_I64_ATTR},
    verify=_require_structured_parent, pure=True,
)  # fmt: skip


# The short form of map and reduce, `{ arith.addf }`, names the payload: the single op of the body.


def _get_payload_operands(name: str, arguments: list[Value]) -> list[Value]:
    return arguments[:-1] if name == "linalg.map" else arguments[-1:] + arguments[:-1]


def _parse_payload(state: OperationState) -> None:
    if "_payload" not in state.temporaries:
        return
    name, attributes = state.temporaries.pop("_payload"), state.temporaries.pop("_payload_attributes", Dictionary(()))
    operands = [
        operand
        for group in ("inputs", "outputs")
        for operand in state.operands.get(group, ())
        if isinstance(operand, Value)
    ]
    require(operands, "expected at least 1 operand, but got 0")
    require(not state.regions, "expected either a short-form payload or a region, but got both")
    require(name in DEFINITIONS, "has the unregistered payload op '{}'", name)
    assert isinstance(name, str) and isinstance(attributes, Dictionary)
    body = Block(get_element_type(operand.type) for operand in operands)
    builder = Builder(body, location=state.location)
    payload = {"operands": _get_payload_operands(state.name, body.arguments)}
    result = builder.create_value(name, payload, body.arguments[-1].type, dict(attributes.entries))
    builder.create("linalg.yield", {"operands": result})
    state.regions.append(Region([body]))


def _print_payload(op: Op, state: OperationState) -> None:
    payload, *following_ops = op.body
    is_single_op = len(following_ops) == 1 and has_trait(payload, Trait.ELEMENTWISE) and len(payload.results) == 1
    is_yielded = is_single_op and following_ops[0].operands == payload.results and not following_ops[0].attributes
    if is_yielded and payload.operands == _get_payload_operands(op.name, op.body.arguments):
        state.regions.clear()
        state.temporaries["_payload"] = payload.name
        if attributes := DEFINITIONS[payload.name].drop_defaults(payload.attributes):
            state.temporaries["_payload_attributes"] = Dictionary(tuple(attributes.items()))


def _build_payload_format(clause_format: str) -> str:
    short_form, body = (
        "(? { $_payload:word(? $_payload_attributes:entries?) }?)",
        "(?\n  ($body:arguments) $body:region?)",
    )
    return f"{short_form}{OPERANDS_FORMAT}{clause_format} $attributes{body}"


def _get_map_loops(op: Op) -> IndexingInfo:
    rank = get_output_rank(op)
    return (AffineMap.create_identity(rank),) * len(get_structured_operands(op)), (False,) * rank


def _add_output_argument(op: Op) -> None:
    """Up to LLVM 21, the body of a map has no argument for the output."""
    if len(op.body.arguments) == len(op.get_mixed_values("inputs")):
        op.body.add_argument(get_element_type(op.get_operand("outputs").type))


def check_dimensions(op: Op, rank: int) -> None:
    dimensions = as_integers(op.attributes["dimensions"])
    is_valid = len(set(dimensions)) == len(dimensions) and all(0 <= dimension < rank for dimension in dimensions)
    require(is_valid, "expected distinct dimensions in [0, {}), but got {}", rank, dimensions)


def build_projection_map(op: Op, rank: int) -> AffineMap:
    dimensions = as_integers(op.attributes["dimensions"])
    return AffineMap.create_projection(rank, (dimension for dimension in range(rank) if dimension not in dimensions))


def _check_reduce(op: Op) -> None:
    input_count, output_count = len(op.get_mixed_values("inputs")), len(op.get_mixed_values("outputs"))
    require(input_count == output_count, "expected {} output(s), one per input, but got {}", input_count, output_count)
    check_dimensions(op, op.get_values("inputs")[0].shaped_type.rank)


def _get_reduce_loops(op: Op) -> IndexingInfo:
    rank, input_count = op.get_values("inputs")[0].shaped_type.rank, len(op.get_mixed_values("inputs"))
    dimensions = as_integers(op.attributes["dimensions"])
    maps = (AffineMap.create_identity(rank),) * input_count + (build_projection_map(op, rank),) * input_count
    return maps, tuple(dimension in dimensions for dimension in range(rank))


_PAYLOAD_FIELDS: dict[str, Any] = {
    "on_parse": _parse_payload,
    "on_print": _print_payload,
    "argument_names": lambda op: _get_argument_names(op, "init"),
}
define_structured(
    "linalg.map", _build_payload_format(""), variadic(ANY_SHAPED), ValueGroup(ANY_SHAPED), {}, _get_map_loops,
    finalize=_add_output_argument, result_names="mapped", **_PAYLOAD_FIELDS,
)  # fmt: skip
define_structured(
    "linalg.reduce", _build_payload_format(" dimensions = [$dimensions:integers]"),
    variadic(ANY_SHAPED, min_count=1), variadic(ANY_SHAPED, min_count=1), {"dimensions": DENSE_I64_ARRAY_ATTR},
    _get_reduce_loops, _check_reduce,
    split_operands=lambda count: [count // 2, count - count // 2], result_names="reduced", **_PAYLOAD_FIELDS,
)  # fmt: skip
