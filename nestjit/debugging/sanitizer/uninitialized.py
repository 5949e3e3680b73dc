"""Detection of uninitialized and poison data in the outputs, by running again with other values in its place.

Unlike taint tracking, this needs no rule for each op, and does not report data that a select or a slice discards.
"""

import contextlib
import functools
import math
import zlib
from collections.abc import Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from nestjit.debugging.sanitizer.execution import (
    Instrument,
    Observation,
    OpLimitError,
    Runner,
    UndefinedBehaviorError,
    describe_op,
)
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.structured import as_structured_op
from nestjit.dialects.vector.values import POISON_INDEX
from nestjit.ir.attributes import as_integers
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.errors import NestjitError
from nestjit.ir.types import MemRefType, get_lane_type
from nestjit.reference.frame import FaultError, Frame, Handler, Results
from nestjit.reference.memory import compute_result_shape

_FLOAT_PATTERN_COUNT = 2
_INTEGER_PATTERN_COUNT = 3
_INVERSION_PATTERN = 1
_MIN_OP_LIMIT = 10_000
_MIN_SIZE_LIMIT = 1 << 20


def _create_garbage(dtype: np.dtype[Any], pattern: int) -> Array:
    """Return an extreme value of `dtype`. An infinity changes a sum or a product, and also a minimum or a maximum."""
    if dtype.kind == "b":
        return np.array(True)
    if dtype.kind in "iu":
        sign_bit = 1 << 8 * dtype.itemsize - 1
        return np.array([sign_bit - 1, sign_bit, 2 * sign_bit - 1][pattern], np.uint64).astype(dtype)
    infinity = -math.inf if pattern else math.inf
    return np.array(complex(infinity, infinity) if dtype.kind == "c" else infinity).astype(dtype)


def _get_element_dtype(source: Op) -> np.dtype[Any]:
    return get_dtype(get_lane_type(source.result.type))


def _create_injector(sources: Sequence[Op], pattern: int) -> Instrument:
    """Return an instrument that fills the undefined elements of the results of `sources` with garbage."""
    garbage = {source: _create_garbage(_get_element_dtype(source), pattern) for source in sources}

    def instrument(op: Op, handler: Handler) -> Handler:
        def run_source(op: Op, frame: Frame) -> Results:
            global_count = len(frame.program.globals)
            [result] = handler(op, frame)
            if op.name == "memref.get_global":
                if len(frame.program.globals) > global_count and result.flags.writeable:  # This op has allocated it.
                    result[...] = garbage[op]
            elif op.name == "vector.shuffle":
                result[np.equal(as_integers(op.attributes["mask"]), POISON_INDEX)] = garbage[op]
            elif op.name == "memref.realloc":
                result[frame.get_operand(op, "source").size :] = garbage[op]
            elif isinstance(op.result.type, MemRefType):
                result[...] = garbage[op]
            else:
                result = np.broadcast_to(garbage[op], result.shape)[()]
            return [result]

        def run_reduction(op: Op, frame: Frame) -> Results:
            return [
                np.invert(result) if index in indices else result for index, result in enumerate(handler(op, frame))
            ]

        # The data often hides the initial value of an integer reduction such as `any`, so its result is inverted.
        indices = _find_integer_accumulators(op, garbage.keys()) if pattern == _INVERSION_PATTERN else []
        return run_source if op in garbage else run_reduction if indices else handler

    return instrument


def _find_integer_accumulators(op: Op, sources: Set[Op]) -> list[int]:
    """Return the outputs of `op` that are integer tensors from `sources`, and that it combines with its inputs."""
    if (view := as_structured_op(op)) is None or not op.results:
        return []
    return [
        index
        for index, init in enumerate(view.outputs)
        if init.producer in sources and get_dtype(init.type).kind in "biu" and view.find_combiner(index)
    ]


def _instrument_allocation_size(op: Op, handler: Handler, limit: int) -> Handler:
    """Make `op` fault if it has more than `limit` elements, so that a garbage size cannot exhaust the memory."""

    def run_allocation(op: Op, frame: Frame) -> Results:
        if math.prod(shape := compute_result_shape(op, frame)) > limit:
            raise FaultError(f"{op.name} gets the shape {shape}")
        return handler(op, frame)

    return run_allocation if op.get_values("dynamic_sizes") else handler


class _Symptom(NamedTuple):
    description: str
    output_name: str | None = None


def check_uninitialized_data(runner: Runner, baseline: Observation, sources: Sequence[Op]) -> None:
    """Raise `UndefinedBehaviorError` if the outputs depend on the data of `sources`, which is zero in `baseline`."""
    outputs, max_op_count = dict(baseline.outputs), max(2 * baseline.op_count, _MIN_OP_LIMIT)

    limit_size = functools.partial(_instrument_allocation_size, limit=max(baseline.max_dynamic_size, _MIN_SIZE_LIMIT))

    def find_symptom(sources: Sequence[Op], pattern: int) -> _Symptom | None:
        try:
            observation = runner.run([_create_injector(sources, pattern), limit_size], max_op_count)
        except OpLimitError:
            return _Symptom("determines how long the function runs")
        except NestjitError as error:
            return _Symptom(f"can cause a fault at {error.location}: {error.message}")
        for name, expected in outputs.items():
            if (elements := _describe_difference(observation.outputs[name], expected)) is not None:
                return _Symptom(f"reaches {elements}{name}", name)
        return None

    has_integers = any(_get_element_dtype(source).kind in "iu" for source in sources)
    for pattern in range(_INTEGER_PATTERN_COUNT if has_integers else _FLOAT_PATTERN_COUNT):
        if (symptom := find_symptom(sources, pattern)) is not None and symptom.output_name:
            # An output that depends on a clock, an address or the state of an extern differs between any two runs.
            for name, output in runner.run().outputs.items():
                if name in outputs and _describe_difference(output, outputs[name]) is not None:
                    del outputs[name]
            if symptom.output_name not in outputs:
                symptom = find_symptom(sources, pattern)
        if symptom is None:
            continue
        while len(sources) > 1:
            halves = sources[: len(sources) // 2], sources[len(sources) // 2 :]
            candidates = ((half, find_symptom(half, pattern)) for half in halves)
            if (found := next(((half, result) for half, result in candidates if result), None)) is None:
                break
            sources, symptom = found
        reader = _find_first_reader(runner, [_create_injector(sources, pattern), limit_size], max_op_count)
        raise _create_error(sources, reader, runner.function, symptom)


def _describe_difference(actual: Array, expected: Array) -> str | None:
    """Return None if the arrays are bitwise equal, and otherwise a prefix such as "3 of 8 elements of "."""
    if actual.shape == expected.shape and actual.tobytes() == expected.tobytes():
        return None
    if actual.shape != expected.shape or not expected.ndim:
        return ""
    raw_dtype = f"V{expected.itemsize}"
    return f"{np.count_nonzero(actual.view(raw_dtype) != expected.view(raw_dtype))} of {expected.size} elements of "


def _create_error(sources: Sequence[Op], reader: Op | None, function: Op, symptom: _Symptom) -> UndefinedBehaviorError:
    is_poison = sources[0].name.startswith(("ub.", "vector."))
    data = f"{'poison' if is_poison else 'uninitialized data'} from {' or '.join(map(describe_op, sources))}"
    if reader is None:
        return UndefinedBehaviorError.from_op(function.body.terminator, f"{data} {symptom.description}")
    return UndefinedBehaviorError.from_op(reader, f"{reader.name} reads {data}, which {symptom.description}")


def _find_first_reader(runner: Runner, injectors: list[Instrument], max_op_count: int) -> Op | None:
    """Return the first load or computation whose outputs the garbage of `injectors` changes."""
    expected, actual = (_trace_readers(runner, instruments, max_op_count) for instruments in ([], injectors))
    return next((lhs[0] for lhs, rhs in zip(expected, actual) if lhs != rhs), None)


def _trace_readers(runner: Runner, instruments: list[Instrument], max_op_count: int) -> list[tuple[Op, int]]:
    """Return each load and computation that runs, with a checksum of its outputs."""
    trace: list[tuple[Op, int]] = []
    traits = Trait.STRUCTURED, Trait.LINALG_EXT, Trait.ELEMENTWISE, Trait.LOAD, Trait.VECTOR_LOAD, Trait.MASKABLE

    def instrument(op: Op, handler: Handler) -> Handler:
        def run_reader(op: Op, frame: Frame) -> Results:
            results = handler(op, frame)
            outputs = results if op.results else frame.get_operands(op, "outputs")
            trace.append((op, zlib.crc32(b"".join(np.asarray(output).tobytes() for output in outputs))))
            return results

        is_reader = op.name == "tensor.extract" or any(has_trait(op, trait) for trait in traits)
        # Within a body, the enclosing op is the reader: the op that has the data as its operand.
        is_in_body = any(has_trait(ancestor, Trait.DESTINATION_STYLE) for ancestor in op.iter_ancestors())
        is_copy = has_trait(op, Trait.VECTOR_STORE) or any(isinstance(value.type, MemRefType) for value in op.results)
        return run_reader if is_reader and not is_in_body and not is_copy else handler

    with contextlib.suppress(NestjitError, OpLimitError):
        runner.run([*instruments, instrument], max_op_count)
    return trace
