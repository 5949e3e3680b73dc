"""The expected outputs of a function, computed by the interpreter, and the tolerances for matching them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nestjit.benchmark.checking import Agreement, compare_outputs
from nestjit.benchmark.inputs import collect_outputs, generate_inputs
from nestjit.benchmark.options import check_integer, check_number
from nestjit.benchmark.shapes import Shapes
from nestjit.benchmark.tolerances import compute_default_tolerances
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array
from nestjit.ir.errors import ArgumentError, ExecutionError
from nestjit.reference.interpreted_function import InterpretedFunction
from nestjit.semantics.arguments import Externs, convert_arguments
from nestjit.support.program_output import redirect_output
from nestjit.transforms.buffer_aliases import resolve_buffer_aliases


@dataclass(frozen=True)
class ReferenceCase:
    """Arguments, and the outputs of the untransformed function for them."""

    arguments: list[Array]
    expected: list[Array]
    perturbed_outputs: dict[float, list[Array] | None] = field(default_factory=dict)
    """A cache of the outputs for perturbed arguments, by relative perturbation. None stands for a failed run."""


class Oracle:
    """Creates test cases for `function`, and checks outputs. `tolerance` overrides the default of every output."""

    def __init__(self, function: Op, externs: Externs | None = None, tolerance: float | None = None, seed: int = 0):
        if tolerance is not None:
            check_number("tolerance", tolerance)
        check_integer("seed", seed, 0)
        self.function = resolve_buffer_aliases(function)
        self.externs, self._tolerance, self._seed = externs, tolerance, seed

    @functools.cached_property
    def tolerances(self) -> tuple[float, ...]:
        """The relative tolerance of each result, and then of each memref argument."""
        defaults = compute_default_tolerances(self.function)
        return defaults if self._tolerance is None else (float(self._tolerance),) * len(defaults)

    @redirect_output()
    def create_case(self, inputs: Sequence[object] | None, shapes: Shapes | None) -> ReferenceCase:
        """Run the interpreter on `inputs`, or else on seeded inputs with the dynamic sizes `shapes`."""
        if inputs is None:
            return ReferenceCase(*generate_inputs(self.function, self._create_interpreter, shapes, self._seed))
        arguments = convert_inputs(self.function, inputs)
        return ReferenceCase(arguments, collect_outputs(self.function, self._create_interpreter(), arguments))

    def check_outputs(self, case: ReferenceCase, outputs: Sequence[Array]) -> Agreement:
        return compare_outputs(
            outputs, case.expected, self.tolerances, functools.partial(self._get_perturbed_output, case)
        )

    def _create_interpreter(self) -> InterpretedFunction:
        """Return a new interpreter. Each run needs its own, because an interpreter retains the contents of globals."""
        return InterpretedFunction(self.function, self.externs)

    @redirect_output()
    def _get_perturbed_output(self, case: ReferenceCase, index: int) -> Array | None:
        tolerance = self.tolerances[index]
        if tolerance not in case.perturbed_outputs:
            rng = np.random.default_rng(self._seed)
            arguments = [_perturb_floats(argument, tolerance, rng) for argument in case.arguments]
            try:
                case.perturbed_outputs[tolerance] = collect_outputs(
                    self.function, self._create_interpreter(), arguments
                )
            except ArgumentError, ExecutionError:
                case.perturbed_outputs[tolerance] = None
        outputs = case.perturbed_outputs[tolerance]
        return outputs[index] if outputs and outputs[index].shape == case.expected[index].shape else None


def convert_inputs(function: Op, inputs: Sequence[object]) -> list[Array]:
    """Return contiguous arguments, so that no timed call starts by copying a strided array."""
    if not isinstance(inputs, Sequence):
        raise ArgumentError(f"inputs must be a list with one value per argument, got {type(inputs).__name__}")
    arguments = convert_arguments(function, inputs)
    try:
        return [np.require(array, requirements=["C", "A"]) for array in arguments]
    except MemoryError:
        raise ExecutionError("cannot allocate contiguous copies of the inputs", function.location) from None


def _perturb_floats(array: Array, relative_change: float, rng: np.random.Generator) -> Array:
    if array.dtype.kind in "biu":
        return array
    return np.asarray(array * rng.uniform(1 - relative_change, 1 + relative_change, array.shape)).astype(array.dtype)
