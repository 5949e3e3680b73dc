"""`compare` and `sweep`: checking the variants of a function against the interpreter, and timing them."""

import contextlib
import functools
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from nestjit.api.jit import check_fastmath, check_threads
from nestjit.api.module import ModuleSource, as_module
from nestjit.api.variants import VariantSources, resolve_variants
from nestjit.benchmark.loading import load_report
from nestjit.benchmark.oracle import Oracle, ReferenceCase
from nestjit.benchmark.outputs import Report, Sweep
from nestjit.benchmark.runner import BenchmarkRunner
from nestjit.benchmark.shapes import Shapes, bind_default_size, resolve_shapes
from nestjit.ir.errors import ArgumentError
from nestjit.runtime.threading_layer import get_max_thread_count, resolve_thread_count
from nestjit.semantics.arguments import Externs
from nestjit.support.progress import show_progress
from nestjit.transforms.legalize import legalize_module
lazy from nestjit.api.traced import trace_with_inputs

__all__ = ["Report", "Sweep", "compare", "load_report", "sweep"]

_PROGRESS_STEPS = 100


def compare(
    source: ModuleSource | Callable[..., Any],
    name: str | None = None,
    *,
    variants: VariantSources | None = None,
    baseline: str | None = None,
    inputs: Sequence[object] | None = None,
    shapes: Shapes | None = None,
    threads: int | None = None,
    externs: Externs | None = None,
    seconds: float = 1.0,
    tolerance: float | None = None,
    seed: int = 0,
    fastmath: bool = False,
    profile: bool = False,
) -> Report:
    """Check each variant of a function against the interpreter's outputs for `source` as written, and time it.

    `variants` is a list, or a mapping from names, of schedules, modules and callables. It defaults to every applicable
    schedule. Speedups are relative to `baseline`, which defaults to the first matching variant. `inputs` are never
    modified. They default to seeded values, whose dynamic sizes `shapes` specifies. Each variant is timed for about
    `seconds`. `fastmath` applies to every variant that nestjit compiles. A Python function is traced for `inputs`.
    With `profile`, `unfused` and `auto` are also profiled, to measure the time that each fusion group saves.
    """
    if callable(source):
        source, inputs = trace_with_inputs(source, inputs)
    runner = _create_runner(source, name, variants, baseline, externs, seconds, tolerance, seed, fastmath)
    threads = _resolve_threads(threads)
    with _track_progress(runner, 1) as on_progress:
        case = runner.oracle.create_case(inputs, shapes)
        report = runner.run_case(case, threads, functools.partial(on_progress, 0))
        return runner.add_fusion_savings(report, case, profile)


def sweep(
    source: ModuleSource,
    name: str | None = None,
    *,
    sizes: Iterable[int] | None = None,
    threads: Iterable[int] | int | None = None,
    variants: VariantSources | None = None,
    baseline: str | None = None,
    inputs: Sequence[object] | Callable[[int], Sequence[object]] | None = None,
    shapes: Shapes | Callable[[int], Shapes] | None = None,
    externs: Externs | None = None,
    seconds: float = 0.5,
    tolerance: float | None = None,
    seed: int = 0,
    fastmath: bool = False,
) -> Sweep:
    """Run `compare` for each of `sizes`, or for each thread count in the list `threads`.

    A size applies to every dynamic dimension that `shapes` does not specify. `shapes` or `inputs` may also be a
    function of the size or of the thread count. No variant is recompiled for another size.
    """
    runner = _create_runner(source, name, variants, baseline, externs, seconds, tolerance, seed, fastmath)

    def get_point_shapes(point: int) -> Shapes | None:
        return shapes(point) if callable(shapes) else shapes if sizes is None else bind_default_size(shapes, point)

    @functools.lru_cache(maxsize=1)
    def create_point_case(point: int) -> ReferenceCase:
        return runner.oracle.create_case(inputs(point) if callable(inputs) else inputs, get_point_shapes(point))

    if sizes is None and isinstance(threads, Iterable):
        over, points = "threads", _validate_points("threads", threads, 1)
        if points[-1] > get_max_thread_count():
            raise ArgumentError(f"threads must be at most {get_max_thread_count()} on this host, got {points[-1]}")
        has_single_case = not (callable(inputs) or callable(shapes))
        settings = [
            (points[0] if has_single_case else thread_count, _resolve_threads(thread_count)) for thread_count in points
        ]
    elif sizes is not None and not isinstance(threads, Iterable):
        over, points = "size", _validate_points("sizes", sizes, 0)
        if inputs is not None and not callable(inputs):
            raise ArgumentError("inputs has fixed sizes; in a size sweep, omit it or pass a function of the size")
        if inputs is None:
            _check_shapes_vary(runner, [get_point_shapes(size) for size in points])
        settings = [(size, _resolve_threads(threads)) for size in points]
    else:
        raise ArgumentError("sweep requires exactly one list: either sizes=[64, 128, ...] or threads=[1, 2, ...]")

    with _track_progress(runner, len(points)) as on_progress:
        reports = [
            runner.run_case(create_point_case(point), thread_count, functools.partial(on_progress, finished_count))
            for finished_count, (point, thread_count) in enumerate(settings)
        ]
    return Sweep(over, dict(zip(points, reports)))


def _create_runner(
    source: ModuleSource,
    name: str | None,
    variants: VariantSources | None,
    baseline: str | None,
    externs: Externs | None,
    seconds: float,
    tolerance: float | None,
    seed: int,
    fastmath: bool,
) -> BenchmarkRunner:
    check_fastmath(fastmath)
    module = as_module(source, frozenset(externs or ()))
    oracle = Oracle(module.function(name), externs, tolerance, seed)
    specs = resolve_variants(module, name, variants, frozenset(externs or ()))
    return BenchmarkRunner(legalize_module(module.op, name), oracle, specs, baseline, seconds, fastmath)


def _resolve_threads(threads: int | None) -> int | None:
    check_threads(threads, "; to try several, use sweep" if isinstance(threads, Iterable) else "")
    return threads and resolve_thread_count(int(threads))


def _validate_points(option: str, values: Iterable[int], minimum: int) -> list[int]:
    points = list(values) if isinstance(values, Iterable) else []
    if not points or not all(isinstance(point, numbers.Integral) and point >= minimum for point in points):
        raise ArgumentError(f"{option} must be a non-empty list of integers >= {minimum}, got {values!r}")
    return sorted(set(map(int, points)))


def _check_shapes_vary(runner: BenchmarkRunner, shapes: Sequence[Shapes | None]) -> None:
    resolved = {tuple(resolve_shapes(runner.oracle.function, point_shapes)) for point_shapes in shapes}
    if len(shapes) > 1 and len(resolved) == 1:
        raise ArgumentError(
            "every size would generate the same inputs, because no dynamic size is unspecified\n"
            "To sweep an integer argument %n, pass --shape n=? (in Python, shapes={'n': None}).",
            runner.oracle.function.location,
        )


@contextlib.contextmanager
def _track_progress(runner: BenchmarkRunner, point_count: int) -> Iterator[Callable[[int, float], None]]:
    """Yield a progress callback. It takes the number of finished points and the completed fraction of the next."""
    reported_steps = 0

    def report_progress(finished_count: int, fraction: float) -> None:
        nonlocal reported_steps
        completed_steps = int(_PROGRESS_STEPS * (finished_count + fraction) / point_count)
        advance(completed_steps - reported_steps)
        reported_steps = completed_steps

    with show_progress(f"Comparing @{runner.function_name}", _PROGRESS_STEPS) as advance:
        yield report_progress
