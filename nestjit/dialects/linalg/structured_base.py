"""The operands, syntax and verifier shared by all structured ops."""

from collections.abc import Callable, Mapping
from typing import Any

from nestjit.dialects.constraints import ANY_SCALAR, ANY_SHAPED, ANY_TENSOR, Constraint, require
from nestjit.dialects.definition import IndexingInfo, Property, ValueGroup, define_op, variadic
from nestjit.dialects.regions import check_region
from nestjit.dialects.shaped import has_dynamic_size
from nestjit.dialects.structured import StructuredOp, as_structured_op
from nestjit.dialects.traits import Trait
from nestjit.ir import limits
from nestjit.ir.affine import Dim, evaluate_expression
from nestjit.ir.attributes import as_integer
from nestjit.ir.core import Op, Value
from nestjit.ir.errors import UnsupportedError, VerifyError
from nestjit.ir.types import MemRefType, TensorType, Type, get_element_type, get_shape

INS_FORMAT, OUTS_FORMAT = "(? ins($inputs : $inputs:types)?)", " outs($outputs : $outputs:types)"
OPERANDS_FORMAT = INS_FORMAT + OUTS_FORMAT
SHAPED_OR_SCALAR = ANY_SHAPED | ANY_SCALAR


def get_structured_operands(op: Op) -> tuple[Value, ...]:
    return op.get_values("inputs") + op.get_values("outputs")


def get_output_rank(op: Op) -> int:
    return op.get_values("outputs")[0].shaped_type.rank


def get_tensor_output_types(op: Op) -> list[Type]:
    return [output.type for output in op.get_values("outputs") if isinstance(output.type, TensorType)]


def has_no_memrefs(op: Op) -> bool:
    return not any(isinstance(operand.type, MemRefType) for operand in op.operands)


def define_structured(
    names: str,
    format: str,
    inputs: ValueGroup,
    outputs: ValueGroup,
    properties: Mapping[str, Constraint | Property],
    get_loops: Callable[[Op], IndexingInfo],
    check: Callable[[Op], None] = lambda _: None,
    **fields: Any,
) -> None:
    """Define structured ops. `check` runs before the shared verifier, and verifies the preconditions of `get_loops`."""

    def verify_structured(op: Op) -> None:
        check(op)
        view = as_structured_op(op)
        assert view is not None
        _check_maps(view)
        _check_sizes(view)
        _check_body(view)

    define_op(
        names,
        format,
        {"inputs": inputs, "outputs": outputs},
        variadic(ANY_TENSOR),
        properties,
        regions=1,
        terminator="linalg.yield",
        infer_types=get_tensor_output_types,
        verify=verify_structured,
        get_loops=get_loops,
        traits={Trait.STRUCTURED, Trait.DESTINATION_STYLE},
        pure=has_no_memrefs,
        may_fault=has_dynamic_size,
        **fields,
    )


def _check_maps(view: StructuredOp) -> None:
    operands, loop_count = view.operands, view.loop_count
    if loop_count > limits.MAX_LINALG_LOOPS:
        message = f"unsupported: the loop count {loop_count} exceeds the limit of {limits.MAX_LINALG_LOOPS}"
        raise UnsupportedError(message, view.op.location)
    type_classes = {type(operand.type) for operand in operands}
    require(not {TensorType, MemRefType} <= type_classes, "expected either tensor or memref operands, but got both")
    require(len(view.maps) == len(operands), "expected {} indexing maps, but got {}", len(operands), len(view.maps))
    bounded_loops: set[int] = set()
    for operand, map_ in zip(operands, view.maps):
        require(
            map_.dim_count == loop_count and not map_.symbol_count,
            "expected an indexing map with {} dimensions and no symbols, but got {}",
            loop_count,
            map_,
        )
        require(
            len(map_.results) == len(get_shape(operand.type)),
            "expected one indexing map result per dimension of {}, but got {}",
            operand.type,
            map_,
        )
        bounded_loops.update(result.position for result in map_.results if isinstance(result, Dim))
    missing_loops = [loop for loop in range(loop_count) if loop not in bounded_loops]
    require(
        not missing_loops,
        "cannot infer the trip counts of loops {}: no indexing map has them as a result",
        missing_loops,
    )


def _check_sizes(view: StructuredOp) -> None:
    """Bounds-check the first and last iteration if all trip counts are static, as MLIR does.

    All other cases are checked at run time.
    """
    trip_counts = [operand.shaped_type.shape[dimension] for operand, dimension in view.get_loop_bound_sources()]
    if None in trip_counts:
        return
    first_iteration, last_iteration = [0] * len(trip_counts), [(trip_count or 0) - 1 for trip_count in trip_counts]
    for operand, map_ in zip(view.operands, view.maps):
        for dimension, (result, size) in enumerate(zip(map_.results, get_shape(operand.type))):
            if size is None:
                continue
            if isinstance(result, Dim):
                expected = trip_counts[result.position]
                require(
                    size == expected,
                    "expected dimension {} of {} to be {}, but got {}",
                    dimension,
                    operand.type,
                    expected,
                    size,
                )
            elif size and all(trip_counts):
                for index in (
                    evaluate_expression(result, iteration).constant or 0
                    for iteration in (first_iteration, last_iteration)
                ):
                    require(
                        0 <= index < size,
                        "index {} is out of bounds for dimension {} of {}",
                        index,
                        dimension,
                        operand.type,
                    )


def _check_body(view: StructuredOp) -> None:
    element_types = [get_element_type(operand.type) for operand in view.operands]
    check_region(view.body, element_types, element_types[len(view.inputs) :])
    for op in view.body:
        if op.name == "linalg.index" and (dim := as_integer(op.attributes["dim"])) >= view.loop_count:
            message = f"'linalg.index' op expected a dim below the loop count {view.loop_count}, but got {dim}"
            raise VerifyError(message, op.location)
