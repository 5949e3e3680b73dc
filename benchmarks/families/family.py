"""An op family and the benchmark cases that it expands to."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes

from benchmarks.programs import DTYPES, Program, create_integer_sampler
from benchmarks.writer import Shape, Writer

FLOATS, INTEGERS = "f32 f64 f16 bf16", "i8 i16 i32 i64"
TYPES_BY_WIDTH = "i8 f16 f32 f64"
"""One element type per bit width, for data movement ops."""
MATRIX_SIZES = (14, 20), (1400, 1500)
NUMPY, PYTORCH = ("numpy",), ("pytorch",)
EXACT_SUM_SAMPLERS = [create_integer_sampler(-1, 1)]
"""Samples values whose sums are exact in any order, so a result must equal the peer's."""


@dataclass(frozen=True)
class Family:
    name: str
    builder: Callable[..., Program]
    """Takes a `Writer` and the sizes. For a type pair such as `i8_i32`, the second is passed as `result_element`."""
    elements: str
    sizes: tuple[Shape, Shape] = MATRIX_SIZES
    """The sizes of the small case and of the large case."""
    peers: tuple[str, ...] = NUMPY + PYTORCH

    def iter_cases(self) -> Iterator[Case]:
        for parameters in itertools.product(self.elements.split(), ("small", "large"), ("static", "dynamic")):
            yield Case(self, *parameters)


@dataclass(frozen=True)
class Case:
    family: Family
    element: str
    size_class: str
    shape_kind: str

    @property
    def name(self) -> str:
        return "-".join([self.family.name, self.element, self.size_class, self.shape_kind])

    def build_program(self) -> Program:
        source, _, target = self.element.partition("_")
        sizes = self.family.sizes[self.size_class == "large"]
        return self.family.builder(
            Writer(source, self.shape_kind == "dynamic"), *sizes, **({"result_element": target} if target else {})
        )


def compute_tolerance(element: str) -> float:
    """Return the relative tolerance between two correct implementations of a function on `element`.

    It is smaller in ULPs for 16-bit types, which are computed in a wider type and rounded once.
    """
    return float(ml_dtypes.finfo(DTYPES[element]).eps) * (1 if "16" in element else 4)


def get_accumulator_element(element: str) -> str:
    """Return the type in which a peer accumulates `element`. BLAS has only f32 and f64, both exact on these inputs."""
    return "f64" if element in ("f64", "i64") else "f32"


def wrap_unsigned(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the NumPy peer `function` so that it treats integer arguments as unsigned."""
    return lambda xp, *arrays: function(xp, *(x.view(f"u{x.itemsize}") for x in arrays)).view(arrays[0].dtype)
