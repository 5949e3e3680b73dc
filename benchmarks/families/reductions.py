"""Reductions over each axis, argmax and softmax."""

import math
from functools import partial
from typing import Any

from benchmarks.families.family import EXACT_SUM_SAMPLERS, FLOATS, MATRIX_SIZES, Family, compute_tolerance
from benchmarks.programs import Program, create_normal_sampler, create_uniform_sampler
from benchmarks.writer import Shape, Writer

_COMBINERS = {
    # Peer function name: (float combiner, integer combiner, initial value, input samplers).
    "sum": ("addf", "addi", 0, EXACT_SUM_SAMPLERS),
    "amax": ("maximumf", "maxsi", -128, [create_normal_sampler(20)]),
    "amin": ("minimumf", "minsi", 127, [create_normal_sampler(20)]),
    "prod": ("mulf", "muli", 1, [create_uniform_sampler(0.95, 1.05)]),
    "any": (None, "ori", 0, [lambda rng, shape: rng.random(shape) < 1 / max(shape)]),
}


def _drop_axes(shape: Shape, axes: Shape) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def build_reduction(function_name: str, axes: Shape, writer: Writer, *shape: int, result_element: str = "") -> Program:
    float_combiner, integer_combiner, initial_value, samplers = _COMBINERS[function_name]
    combiner = f"arith.{float_combiner if 'f' in writer.element else integer_combiner}"
    x, output = writer.add_argument(*shape), writer.emit_fill(initial_value, _drop_axes(shape, axes), result_element)
    if result_element:
        extension = (
            f"%w = arith.{'extf' if 'f' in result_element else 'extsi'} %a : {writer.element} to {result_element}"
        )
        header = f"dimensions = {list(axes)} (%a: {writer.element}, %out: {result_element})"
        body = f"{extension}\n%r = {combiner} %w, %out : {result_element}\nlinalg.yield %r : {result_element}"
        result = writer.emit_named_op("reduce", [x], output, f"{header} {{ {body} }}")
    else:
        result = writer.emit_named_op(f"reduce {{ {combiner} }}", [x], output, f"dimensions = {list(axes)}")
    axis = axes if len(axes) > 1 else axes[0]

    def compute_reference(xp: Any, x: Any) -> Any:
        if function_name == "sum":
            return xp.sum(x, axis, dtype=xp.types[output.element])
        return getattr(xp, function_name)(x, axis)

    return Program(
        writer,
        result,
        compute_reference,
        tolerance=100 * compute_tolerance(writer.element) if function_name == "prod" else 0,
        samplers=samplers,
    )


def build_argmax(axis: int, writer: Writer, *shape: int) -> Program:
    """Build an argmax in the form that torch-mlir emits, with the maximum and its index as two outputs."""
    x, result_shape, loops = writer.add_argument(*shape), _drop_axes(shape, (axis,)), "ijk"[: len(shape)]
    is_float = "f" in writer.element
    maximum_op, comparison = ("maximumf", "cmpf ogt") if is_float else ("maxsi", "cmpi sgt")
    body = f"%at = linalg.index {len(result_shape)} : index; %place = arith.index_cast %at : index to i64;"
    body += f"%k = arith.{maximum_op} %a, %kept : {writer.element};"
    body += f" %wins = arith.{comparison}, %a, %kept : {writer.element};"
    body += "%r = arith.select %wins, %place, %out"
    spec = f"{loops}->{loops.replace(loops[axis], '')}"
    maximum_init = writer.emit_fill(-math.inf if is_float else -128, result_shape)
    result = writer.emit_generic(spec, [x], writer.emit_fill(0, result_shape, "i64"), body, maximum_init)
    return Program(writer, result, lambda xp, x: xp.argmax(x, axis), tolerance=0, samplers=[create_normal_sampler(20)])


def build_softmax(axis: int, writer: Writer, *shape: int) -> Program:
    result = writer.emit_named_op(f"softmax dimension({axis})", [writer.add_argument(*shape)], writer.emit_empty(shape))
    # All engines accumulate f16 and bf16 in f32, but differ in summation order and in rounding the other ops.
    return Program(
        writer,
        result,
        lambda xp, x: xp.softmax(x, axis),
        tolerance=(4 if "16" in writer.element else 16) * compute_tolerance(writer.element),
    )


_VECTOR, _RANK3 = ((280,), (2_100_000,)), ((6, 7, 8), (120, 128, 136))
_TALL, _WIDE, _NCHW = ((90, 3), (700_000, 3)), ((3, 90), (3, 700_000)), ((2, 4, 5, 7), (80, 512, 7, 7))
_SUM_TYPES, _MAX_TYPES = "f32 f64 f16_f32 bf16_f32 i8_i32 i32 i64", "f32 f64 f16 i8 i32"


def _create_reduction_family(
    function_name: str, axes: str, elements: str, sizes: tuple[Shape, Shape] = MATRIX_SIZES, variant: str = ""
) -> Family:
    builder = partial(build_reduction, function_name, tuple(map(int, axes)))
    return Family(f"linalg.reduce-{function_name}-rank{len(sizes[0])}-over{axes}{variant}", builder, elements, sizes)


FAMILIES = [
    *(_create_reduction_family("sum", axes, _SUM_TYPES + " f16") for axes in "01"),
    *(_create_reduction_family("amax", axes, _MAX_TYPES) for axes in "01"),
    *(_create_reduction_family(function_name, axes, "f32") for function_name in ("amin", "prod") for axes in "01"),
    *(_create_reduction_family("any", axes, "i1") for axes in "01"),
    _create_reduction_family("sum", "0", _SUM_TYPES, _VECTOR),
    _create_reduction_family("amax", "0", _MAX_TYPES, _VECTOR),
    _create_reduction_family("sum", "01", "f32"),
    *(_create_reduction_family("sum", axes, "f32 f64", _RANK3) for axes in ("0", "1", "2", "01", "02", "12")),
    *(_create_reduction_family("amax", axes, "f32", _RANK3) for axes in "012"),
    *(_create_reduction_family("sum", axes, "f32", _NCHW) for axes in ("1", "23", "023")),
    *(
        _create_reduction_family(function_name, axes, "f32", _TALL, "-tall")
        for function_name in ("sum", "amax")
        for axes in "01"
    ),
    *(
        _create_reduction_family(function_name, axes, "f32", _WIDE, "-flat")
        for function_name in ("sum", "amax")
        for axes in "01"
    ),
    Family("argmax-rank1", partial(build_argmax, 0), "f32 f64 i32", _VECTOR),
    *(Family(f"argmax-rank2-over{axis}", partial(build_argmax, axis), _MAX_TYPES) for axis in (0, 1)),
    Family("argmax-rank2-over1-tall", partial(build_argmax, 1), "f32", ((28, 10), (210_000, 10))),
    Family("argmax-rank3-over1", partial(build_argmax, 1), "f32", _RANK3),
    Family("linalg.softmax-rank2-over1", partial(build_softmax, 1), FLOATS, ((14, 20), (16_000, 128))),
    Family("linalg.softmax-rank2-over1-long", partial(build_softmax, 1), "f32", ((2, 140), (40, 50_000))),
    Family("linalg.softmax-rank2-over1-tall", partial(build_softmax, 1), "f32", ((28, 10), (210_000, 10))),
    Family("linalg.softmax-rank2-over0", partial(build_softmax, 0), "f32 f64"),
    Family("linalg.softmax-rank3-over1", partial(build_softmax, 1), "f32", _RANK3),
]
