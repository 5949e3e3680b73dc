"""Checking and timing the variants of one function, for each size and thread count."""

import contextlib
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from nestjit.analysis.functions import find_function
from nestjit.benchmark.checking import Agreement
from nestjit.benchmark.counting import WorkCounter
from nestjit.benchmark.environment import describe_environment
from nestjit.benchmark.fusion_matching import measure_fusion_savings
from nestjit.benchmark.inputs import collect_outputs, copy_arguments
from nestjit.benchmark.localization import locate_difference
from nestjit.benchmark.options import check_number
from nestjit.benchmark.oracle import Oracle, ReferenceCase
from nestjit.benchmark.outputs import Report
from nestjit.benchmark.report import Variant
from nestjit.benchmark.timing import time_variants
from nestjit.benchmark.undefined_behavior import require_defined_behavior, require_defined_behavior_after_script
from nestjit.compiler.dispatcher import Dispatcher
from nestjit.compiler.module_handle import ModuleHandle
from nestjit.compiler.options import CompileOptions
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array
from nestjit.ir.errors import ArgumentError
from nestjit.ir.types import ShapedType
from nestjit.semantics.arguments import describe_argument
from nestjit.support.program_output import redirect_output

_CHECK_PROGRESS_FRACTION = 0.3


@dataclass(frozen=True)
class ProgramVariant:
    """A variant that nestjit compiles."""

    load: Callable[[], tuple[Op, str, str | Op]]
    """Returns the module, the function's name and the schedule. An error in it fails only this variant."""
    is_reference_program: bool
    """Whether the module is that of the oracle, so that only the schedule differs."""


type VariantSpec = ProgramVariant | Callable[..., Any]


class _CompiledVariant(NamedTuple):
    dispatcher: Dispatcher
    compile_seconds: float
    module: Op
    function_name: str


class BenchmarkRunner:
    """Compares `variants` of the function of `oracle`, which is in `module`, and times each for about `seconds`."""

    def __init__(
        self,
        module: Op,
        oracle: Oracle,
        variants: Mapping[str, VariantSpec],
        baseline: str | None,
        seconds: float,
        fastmath: bool = False,
    ) -> None:
        if baseline is not None and baseline not in variants:
            names = ", ".join(map(repr, variants))
            raise ArgumentError(f"baseline must be one of the variants {names}, got {baseline!r}")
        check_number("seconds", seconds)
        self.oracle, self._variants, self._baseline, self._seconds = oracle, variants, baseline, seconds
        self._fastmath = fastmath
        self.function_name = oracle.function.get_attribute("sym_name", str)
        self._work_counter = WorkCounter(module, self.function_name, oracle.externs)
        self._compiled_variants: dict[tuple[str, int | None], _CompiledVariant] = {}

    @redirect_output()
    def run_case(self, case: ReferenceCase, thread_count: int | None, on_progress: Callable[[float], None]) -> Report:
        """Check and time every variant. `on_progress` receives the completed fraction."""
        require_defined_behavior(self.oracle.function, case.arguments, self.oracle.externs)
        variants, callables = dict[str, Variant](), dict[str, Callable[..., Any]]()
        for checked_count, name in enumerate(self._variants, 1):
            try:
                variants[name], callables[name] = self._check_variant(name, case, thread_count)
            except Exception as error:
                variants[name] = Variant(name, error=error)
            on_progress(_CHECK_PROGRESS_FRACTION * checked_count / len(self._variants))
        work = self._work_counter.count_work(case.arguments, case.expected)

        def record_failure(name: str, error: Exception) -> None:
            variants[name] = Variant(name, error=error)

        # The BLAS and OpenMP libraries behind a callable get no more threads than the compiled variants.
        with threadpool_limits(thread_count) if thread_count else contextlib.nullcontext():
            timings = time_variants(
                callables,
                functools.partial(copy_arguments, self.oracle.function, case.arguments),
                self._seconds,
                on_round=lambda fraction: on_progress(
                    _CHECK_PROGRESS_FRACTION + (1 - _CHECK_PROGRESS_FRACTION) * fraction
                ),
                on_failure=record_failure,
            )
        return Report(
            self.function_name,
            _describe_arguments(self.oracle.function, case.arguments),
            tuple(replace(variant, timing=timings.get(name)) for name, variant in variants.items()),
            max(self.oracle.tolerances, default=0.0),
            describe_environment(thread_count),
            work,
            self._baseline,
            self.oracle.tolerances,
        ).add_rates()

    def add_fusion_savings(self, report: Report, case: ReferenceCase, should_profile: bool) -> Report:
        """Return `report` with what fusion saved, if it has matching `unfused` and `auto` variants of the program."""
        variants_by_schedule = {
            compiled.dispatcher.options.schedule: (compiled.dispatcher, timing.median)
            for (name, _), compiled in self._compiled_variants.items()
            if isinstance(spec := self._variants[name], ProgramVariant) and spec.is_reference_program
            if report[name].matches and (timing := report[name].timing)
        }
        if not variants_by_schedule.keys() >= {"unfused", "auto"}:
            return report
        (unfused, unfused_seconds), (fused, fused_seconds) = (
            variants_by_schedule["unfused"],
            variants_by_schedule["auto"],
        )
        savings = measure_fusion_savings(
            unfused, fused, case.arguments, (unfused_seconds, fused_seconds), should_profile
        )
        return replace(report, fusion_savings=savings)

    def _check_variant(
        self, name: str, case: ReferenceCase, thread_count: int | None
    ) -> tuple[Variant, Callable[..., Any]]:
        spec = self._variants[name]
        run: Callable[..., Any]
        if callable(spec):
            run, compile_seconds = spec, None
        else:
            run, compile_seconds, module, function_name = self._compile_variant(name, spec, thread_count)
            if not spec.is_reference_program:
                require_defined_behavior(find_function(module, function_name), case.arguments, self.oracle.externs)
            require_defined_behavior_after_script(run, function_name, case.arguments, self.oracle.externs)
        if isinstance(run, Dispatcher):
            run.release_memory()  # Earlier calls may have allocated for larger shapes.
        if callable(spec):
            output_agreement = self._check_callable(run, case)
        else:
            output_agreement = self.oracle.check_outputs(
                case, collect_outputs(self.oracle.function, run, case.arguments)
            )
            if output_agreement.difference and (origin := locate_difference(self.oracle, case, *spec.load())):
                output_agreement = replace(output_agreement, difference=f"{output_agreement.difference}; {origin}")
        return Variant(name, output_agreement, None, compile_seconds, getattr(run, "temporary_bytes", None)), run

    def _compile_variant(self, name: str, spec: ProgramVariant, thread_count: int | None) -> _CompiledVariant:
        """Compile once for all sizes, unless earlier calls may have modified the program's globals."""
        key = name, thread_count
        if key not in self._compiled_variants or _has_mutable_globals(self._compiled_variants[key].dispatcher):
            module, function_name, schedule = spec.load()
            start = time.perf_counter()
            options = CompileOptions(schedule, thread_count, fastmath=self._fastmath)
            dispatcher = Dispatcher(ModuleHandle.from_op(module), function_name, options, self.oracle.externs)
            self._compiled_variants[key] = _CompiledVariant(
                dispatcher.compile(), time.perf_counter() - start, module, function_name
            )
        return self._compiled_variants[key]

    def _check_callable(self, run: Callable[..., Any], case: ReferenceCase) -> Agreement:
        """Call `run` on copies, because a write to a tensor would corrupt the inputs of the other variants."""
        function, copies = self.oracle.function, [array.copy() for array in case.arguments]
        outputs = collect_outputs(function, run, copies)
        for index, (copy, original) in enumerate(zip(copies, case.arguments)):
            if copy.tobytes() != original.tobytes():
                raise ArgumentError(f"the callable writes to tensor {describe_argument(function, index)}")
        return self.oracle.check_outputs(case, outputs)


def _has_mutable_globals(dispatcher: Dispatcher) -> bool:
    ops = dispatcher.compilation.scheduled.module.walk()
    return any(op.name == "memref.global" and "constant" not in op.attributes for op in ops)


def _describe_arguments(function: Op, arguments: Sequence[Array]) -> tuple[str, ...]:
    types = [parameter.type for parameter in function.body.arguments]
    return tuple(
        str(type_.with_shape(array.shape)) if isinstance(type_, ShapedType) else f"{array[()]!s} : {type_}"
        for type_, array in zip(types, arguments)
    )
