"""Where a wrong result comes from: a stage of a pipeline, a step of a script, or an intermediate value."""

from collections.abc import Sequence

import numpy as np

from nestjit.analysis.functions import find_function
from nestjit.benchmark.checking import compare_outputs
from nestjit.benchmark.inputs import collect_outputs
from nestjit.benchmark.oracle import Oracle, ReferenceCase
from nestjit.debugging.sanitizer import find_undefined_behavior
from nestjit.debugging.slicing import expose_values
from nestjit.debugging.steps import record_steps
from nestjit.ir.core import Op, Value
from nestjit.ir.dtypes import Array
from nestjit.ir.errors import ArgumentError, ExecutionError, NestjitError, UnsupportedError
from nestjit.ir.types import MemRefType, ShapedType, TensorType, get_element_type, get_shape
from nestjit.reference.interpreted_function import InterpretedFunction
from nestjit.transforms.buffer_aliases import resolve_buffer_aliases

_UNWRITTEN_VALUE = 97
"""The initial contents of an out-parameter, so that a missing write is a difference."""


def find_difference(oracle: Oracle, case: ReferenceCase, function: Op) -> str | None:
    """Return how `function` fails `case`, or None. It may take memrefs for tensors, and out-parameters for results.

    Raise `UnsupportedError` if it cannot be run, or if its signature does not correspond to the reference's.
    """
    reference, function = oracle.function, resolve_buffer_aliases(function)
    out_indices = _match_out_parameters(reference, function)
    buffers = [np.full_like(case.expected[index], _UNWRITTEN_VALUE) for index in out_indices]
    try:
        outputs = collect_outputs(function, InterpretedFunction(function, oracle.externs), case.arguments + buffers)
    except (ArgumentError, ExecutionError) as error:
        return str(error)
    agreement = oracle.check_outputs(case, _arrange_outputs(reference, function, out_indices, outputs))
    if agreement.difference:
        return str(agreement.difference)
    fault = find_undefined_behavior(function, case.arguments + buffers, oracle.externs)
    return str(fault) if fault and not find_undefined_behavior(reference, case.arguments, oracle.externs) else None


def _match_out_parameters(reference: Op, function: Op) -> list[int]:
    """Return the indices of the results of `reference` that the trailing parameters of `function` stand for."""
    parameters, results = reference.body.arguments, reference.body.terminator.operands
    out_parameters = function.body.arguments[len(parameters) :]
    out_indices = [index for index, value in enumerate(results) if isinstance(value.type, ShapedType)]
    out_indices = out_indices[: len(out_parameters)]
    kept_results = [value for index, value in enumerate(results) if index not in out_indices]
    expected = [*parameters, *(results[index] for index in out_indices), *kept_results]
    actual = [*function.body.arguments, *function.body.terminator.operands]
    if list(map(_describe_elements, expected)) != list(map(_describe_elements, actual)) or len(out_indices) != len(
        out_parameters
    ):
        types = (op.attributes["function_type"] for op in (function, reference))
        raise UnsupportedError("its type {} does not correspond to {}".format(*types), function.location)
    return out_indices


def _describe_elements(value: Value) -> tuple[object, int]:
    return get_element_type(value.type), len(get_shape(value.type))


def _arrange_outputs(reference: Op, function: Op, out_indices: list[int], outputs: Sequence[Array]) -> list[Array]:
    """Return the `outputs` of `function` as those of `reference`: its results, and then its memref arguments."""
    result_count, parameter_count = len(function.body.terminator.operands), len(reference.body.arguments)
    memref_indices = (
        index for index, value in enumerate(function.body.arguments) if isinstance(value.type, MemRefType)
    )
    results, memrefs = list(outputs[:result_count]), dict(zip(memref_indices, outputs[result_count:]))
    for position, index in enumerate(out_indices, parameter_count):
        results.insert(index, memrefs[position])
    parameters = enumerate(reference.body.arguments)
    return results + [memrefs[index] for index, value in parameters if isinstance(value.type, MemRefType)]


def locate_difference(oracle: Oracle, case: ReferenceCase, module: Op, name: str, schedule: str | Op) -> str | None:
    """Return where `name` in `module` first departs from the reference under `schedule`, if that can be found."""
    try:
        function = find_function(module, name)
        if find_difference(oracle, case, function):
            return _find_first_wrong_value(oracle, case, function)
        if isinstance(schedule, Op) or schedule == "script":
            steps = record_steps(module, schedule if isinstance(schedule, Op) else None, lambda snapshot: snapshot)
            for number, step in enumerate(steps, 1):
                if step.changed and find_difference(oracle, case, find_function(step.after, name)):
                    return f"the first wrong step is step {number}, {step.title}"
    except NestjitError:
        pass
    return None


def _collect_named_tensors(function: Op) -> dict[tuple[str, object], Value]:
    values = (value for op in function.body if op.name != "tensor.empty" for value in op.results)
    return {(value.name, value.type): value for value in values if value.name and isinstance(value.type, TensorType)}


def _find_first_wrong_value(oracle: Oracle, case: ReferenceCase, function: Op) -> str | None:
    """Compare the intermediate tensors that have the same name and type in both functions."""
    expected, actual = map(_collect_named_tensors, (oracle.function, function))
    # Numbered values correspond only as long as the same kinds of ops define them.
    is_aligned = [op.name for op in oracle.function.body] == [op.name for op in function.body]
    keys = [key for key in actual if key in expected and (is_aligned or not key[0].isdecimal())]
    if not keys:
        return None
    value_oracle = Oracle(expose_values(oracle.function, [expected[key] for key in keys]), oracle.externs)
    value_case = value_oracle.create_case(case.arguments, None)
    exposed = expose_values(function, [actual[key] for key in keys])
    outputs = collect_outputs(exposed, InterpretedFunction(exposed, oracle.externs), case.arguments)
    for key, output, expected_output, tolerance in zip(keys, outputs, value_case.expected, value_oracle.tolerances):
        if compare_outputs([output], [expected_output], tolerance).difference:
            op = actual[key].producer
            assert op is not None
            return f"the first value that differs is %{key[0]}, from {op.name} at {op.location}"
    return None
