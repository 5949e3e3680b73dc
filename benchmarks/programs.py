"""Benchmark programs, each as unfused MLIR and as a function over an array library's namespace."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.writer import Tensor, Writer

DTYPES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16, "f32": np.float32, "f64": np.float64, "i1": np.bool_}
DTYPES |= {"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}
ADD, MUL, SUB, DIV = (f"%r = arith.{name} %a, %b" for name in ("addf", "mulf", "subf", "divf"))
SUM, MAX = "%r = arith.addf %a, %out", "%r = arith.maximumf %a, %out"
PRODUCT = "%p = arith.mulf %a, %b; %r = arith.addf %out, %p"

Sampler = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]


def create_uniform_sampler(low: float, high: float) -> Sampler:
    return lambda rng, shape: rng.uniform(low, high, shape)


def create_integer_sampler(low: int, high: int) -> Sampler:
    return lambda rng, shape: rng.integers(low, high + 1, shape)


def create_normal_sampler(standard_deviation: float = 1) -> Sampler:
    return lambda rng, shape: rng.normal(0, standard_deviation, shape)


@dataclass
class Program:
    writer: Writer
    result: Tensor
    reference: Callable[..., Any]
    """The same computation for a peer. Takes a namespace from `benchmarks.engines`, followed by the arguments."""
    flops: int = 0
    tolerance: float = 2e-4
    """The maximum error, relative to the largest magnitude in the result."""
    name: str = ""
    samplers: Sequence[Sampler] = (create_normal_sampler(),)
    """One sampler per argument, cycled if there are more arguments."""

    @property
    def mlir(self) -> str:
        return self.writer.format_function(self.result)

    def generate_inputs(self) -> list[np.ndarray]:
        rng = np.random.default_rng(7)
        argument_samplers = zip(self.writer.arguments, itertools.cycle(self.samplers))
        return [sample(rng, argument.shape).astype(DTYPES[argument.element]) for argument, sample in argument_samplers]


def build_dual_int8(writer: Writer, batch_size: int, m: int, n: int, k: int) -> Program:
    x, first_weights, second_weights = (
        writer.add_argument(batch_size, row_count, k, element="i8") for row_count in (m, n, n)
    )
    body = "%x = arith.extsi %a : i8 to i32; %y = arith.extsi %b : i8 to i32;"
    body += "%p = arith.muli %x, %y; %r = arith.addi %out, %p"
    products = [
        writer.emit_generic("bmk,bnk->bmn", [x, weights], writer.emit_fill(0, (batch_size, m, n), "i32"), body)
        for weights in (first_weights, second_weights)
    ]
    cast = "%{0}f = arith.sitofp %{0} : i32 to f32; %{0}h = arith.truncf %{0}f : f32 to f16;"
    casts = cast.format("a") + cast.format("b")
    result = writer.emit_map("bmn,bmn->bmn", products, casts + "%r = arith.addf %ah, %bh", "f16")

    def compute_reference(xp: Any, x: Any, first_weights: Any, second_weights: Any) -> Any:
        return xp.half(xp.int8_bmm(x, first_weights)) + xp.half(xp.int8_bmm(x, second_weights))

    return Program(
        writer,
        result,
        compute_reference,
        4 * batch_size * m * n * k,
        tolerance=0,
        samplers=[create_integer_sampler(-9, 9)],
    )


def build_add_mul(writer: Writer, m: int, n: int) -> Program:
    a, b, c = (writer.add_argument(m, n) for _ in range(3))
    result = writer.emit_map("ij,ij->ij", [writer.emit_map("ij,ij->ij", [a, b], ADD), c], MUL)
    return Program(writer, result, lambda xp, a, b, c: (a + b) * c, tolerance=2e-3 if writer.element == "f16" else 1e-6)


def build_transpose_add_mul(writer: Writer, m: int, n: int) -> Program:
    a, b, c = writer.add_argument(m, n), writer.add_argument(n, m), writer.add_argument(m, n)
    return Program(
        writer,
        writer.emit_map("ij,ij->ij", [writer.emit_map("ij,ji->ij", [a, b], ADD), c], MUL),
        lambda xp, a, b, c: (a + b.T) * c,
    )


def build_abs_expand_exp(writer: Writer, m: int, group_count: int, n: int) -> Program:
    magnitudes = writer.emit_map("ij->ij", [writer.add_argument(m, group_count * n)], "%r = math.absf %a")
    shape = m, group_count, n
    expand = (
        f"tensor.expand_shape {magnitudes.name} [[0], [1, 2]] output_shape {list(shape)} : {magnitudes.type} into $T"
    )
    result = writer.emit_map("ijk->ijk", [writer.emit_op(expand, shape)], "%r = math.exp %a")
    return Program(writer, result, lambda xp, x: xp.exp(xp.abs(x).reshape(m, group_count, n)), tolerance=1e-6)


def build_matmul(writer: Writer, m: int, n: int, k: int) -> Program:
    result = writer.emit_named_op(
        "matmul", [writer.add_argument(m, k), writer.add_argument(k, n)], writer.emit_fill(0, (m, n))
    )
    return Program(writer, result, lambda xp, lhs, rhs: lhs @ rhs, 2 * m * n * k)


def build_matmul_nt(writer: Writer, m: int, n: int, k: int) -> Program:
    result = writer.emit_generic(
        "mk,nk->mn", [writer.add_argument(m, k), writer.add_argument(n, k)], writer.emit_fill(0, (m, n)), PRODUCT
    )
    return Program(writer, result, lambda xp, lhs, rhs: lhs @ rhs.T, 2 * m * n * k)


def build_matmul_tn(writer: Writer, m: int, n: int, k: int) -> Program:
    result = writer.emit_generic(
        "km,kn->mn", [writer.add_argument(k, m), writer.add_argument(k, n)], writer.emit_fill(0, (m, n)), PRODUCT
    )
    return Program(writer, result, lambda xp, lhs, rhs: lhs.T @ rhs, 2 * m * n * k)


def build_batch_matmul(writer: Writer, batch_size: int, m: int, n: int, k: int) -> Program:
    result = writer.emit_named_op(
        "batch_matmul",
        [writer.add_argument(batch_size, m, k), writer.add_argument(batch_size, k, n)],
        writer.emit_fill(0, (batch_size, m, n)),
    )
    return Program(writer, result, lambda xp, lhs, rhs: lhs @ rhs, 2 * batch_size * m * n * k)


def build_linear_gelu(writer: Writer, m: int, n: int, k: int) -> Program:
    product = build_matmul(writer, m, n, k)
    biased = writer.emit_map("ij,j->ij", [product.result, writer.add_argument(n)], ADD)
    half, one, sqrt_half = (writer.emit_constant(value) for value in (0.5, 1, 0.5**0.5))
    body = f"%s = arith.mulf %a, {sqrt_half}; %e = math.erf %s; %p = arith.addf %e, {one}; %h = arith.mulf %a, {half};"
    result = writer.emit_map("ij->ij", [biased], body + "%r = arith.mulf %h, %p")
    return Program(writer, result, lambda xp, a, b, c: xp.gelu(a @ b + c), product.flops)


def _emit_softmax(writer: Writer, x: Tensor) -> Tensor:
    dimensions = "hij"[-len(x.shape) :]
    reduction_spec, broadcast_spec = f"{dimensions}->{dimensions[:-1]}", f"{dimensions},{dimensions[:-1]}->{dimensions}"
    shifted = writer.emit_map(
        broadcast_spec,
        [x, writer.emit_generic(reduction_spec, [x], writer.emit_fill(-math.inf, x.shape[:-1]), MAX)],
        SUB,
    )
    exponentials = writer.emit_map(f"{dimensions}->{dimensions}", [shifted], "%r = math.exp %a")
    return writer.emit_map(
        broadcast_spec,
        [exponentials, writer.emit_generic(reduction_spec, [exponentials], writer.emit_fill(0, x.shape[:-1]), SUM)],
        DIV,
    )


def build_softmax(writer: Writer, m: int, n: int) -> Program:
    return Program(writer, _emit_softmax(writer, writer.add_argument(m, n)), lambda xp, x: xp.softmax(x))


def build_layernorm(writer: Writer, m: int, n: int) -> Program:
    x, gain, bias = writer.add_argument(m, n), writer.add_argument(n), writer.add_argument(n)

    def emit_mean(source: Tensor) -> Tensor:
        return writer.emit_map(
            "i->i",
            [writer.emit_generic("ij->i", [source], writer.emit_fill(0, (m,)), SUM)],
            f"%r = arith.divf %a, {writer.emit_constant(n)}",
        )

    centered = writer.emit_map("ij,i->ij", [x, emit_mean(x)], SUB)
    variance = emit_mean(writer.emit_map("ij,ij->ij", [centered, centered], MUL))
    scale = writer.emit_map("i->i", [variance], f"%s = arith.addf %a, {writer.emit_constant(1e-5)}; %r = math.rsqrt %s")
    scaled = writer.emit_map("ij,j->ij", [writer.emit_map("ij,i->ij", [centered, scale], MUL), gain], MUL)
    return Program(writer, writer.emit_map("ij,j->ij", [scaled, bias], ADD), lambda xp, *arrays: xp.layernorm(*arrays))


def build_attention(writer: Writer, head_count: int, length: int, head_size: int) -> Program:
    query, key, value = (writer.add_argument(head_count, length, head_size) for _ in range(3))
    scores = writer.emit_generic(
        "hid,hjd->hij", [query, key], writer.emit_fill(0, (head_count, length, length)), PRODUCT
    )
    scaled = writer.emit_map("hij->hij", [scores], f"%r = arith.mulf %a, {writer.emit_constant(head_size**-0.5)}")
    result = writer.emit_named_op(
        "batch_matmul", [_emit_softmax(writer, scaled), value], writer.emit_fill(0, (head_count, length, head_size))
    )
    return Program(
        writer, result, lambda xp, *arrays: xp.attention(*arrays), 4 * head_count * length * length * head_size
    )


def build_conv_relu(writer: Writer, output_size: int, channel_count: int, filter_count: int, stride: int) -> Program:
    x = writer.add_argument(1, *[(output_size - 1) * stride + 3] * 2, channel_count)
    weights = writer.add_argument(3, 3, channel_count, filter_count)
    op_name = f"conv_2d_nhwc_hwcf {{strides = dense<{stride}> : tensor<2xi64>}}"
    convolved = writer.emit_named_op(
        op_name, [x, weights], writer.emit_fill(0, (1, output_size, output_size, filter_count))
    )
    result = writer.emit_map("nhwc->nhwc", [convolved], f"%r = arith.maximumf %a, {writer.emit_constant(0)}")
    return Program(
        writer,
        result,
        lambda xp, x, weights: xp.relu(xp.conv(x, weights, stride)),
        18 * output_size * output_size * channel_count * filter_count,
    )


def build_column_norms(writer: Writer, m: int, n: int) -> Program:
    x = writer.add_argument(m, n)
    sums_of_squares = writer.emit_generic(
        "ij->j", [writer.emit_map("ij,ij->ij", [x, x], MUL)], writer.emit_fill(0, (n,)), SUM
    )
    return Program(
        writer, writer.emit_map("j->j", [sums_of_squares], "%r = math.sqrt %a"), lambda xp, x: xp.sqrt((x * x).sum(0))
    )


def build_dot(writer: Writer, n: int) -> Program:
    result = writer.emit_named_op("dot", [writer.add_argument(n), writer.add_argument(n)], writer.emit_fill(0, ()))
    return Program(writer, result, lambda xp, lhs, rhs: lhs @ rhs, 2 * n, 1e-2)


def build_nearest(writer: Writer, m: int, n: int, feature_count: int) -> Program:
    """Build the squared distance from each of `m` points to its nearest neighbor among `n` points."""
    differences = writer.emit_map(
        "ik,jk->ijk", [writer.add_argument(m, feature_count), writer.add_argument(n, feature_count)], SUB
    )
    distances = writer.emit_generic(
        "ijk->ij", [writer.emit_map("ijk,ijk->ijk", [differences] * 2, MUL)], writer.emit_fill(0, (m, n)), SUM
    )
    result = writer.emit_generic("ij->i", [distances], writer.emit_fill(1e30, (m,)), "%r = arith.minimumf %a, %out")
    return Program(
        writer,
        result,
        lambda xp, lhs, rhs: xp.amin(((lhs[:, None] - rhs[None]) ** 2).sum(2), 1),
        3 * m * n * feature_count,
    )


def build_swiglu(writer: Writer, m: int, n: int) -> Program:
    one = writer.emit_constant(1)
    gate = f"%n = arith.negf %a; %e = math.exp %n; %d = arith.addf %e, {one}; %r = arith.divf %a, %d"
    result = writer.emit_map(
        "ij,ij->ij", [writer.emit_map("ij->ij", [writer.add_argument(m, n)], gate), writer.add_argument(m, n)], MUL
    )
    return Program(writer, result, lambda xp, a, b: a / (xp.exp(-a) + 1) * b)


def build_blur(writer: Writer, m: int, n: int) -> Program:
    def emit_average(source: Tensor, shape: tuple[int, int], is_vertical: bool) -> Tensor:
        slice_specs = (
            f"[{offset * is_vertical}, {offset * (1 - is_vertical)}] [{shape[0]}, {shape[1]}] [1, 1]"
            for offset in range(3)
        )
        slices = [
            writer.emit_op(f"tensor.extract_slice {source.name}{slice_spec} : {source.type} to $T", shape)
            for slice_spec in slice_specs
        ]
        body = f"%s = arith.addf %a, %b; %t = arith.addf %s, %c; %r = arith.mulf %t, {writer.emit_constant(1 / 3)}"
        return writer.emit_map("ij,ij,ij->ij", slices, body)

    def compute_reference(xp: Any, x: Any) -> Any:
        row_averages = (x[:, :-2] + x[:, 1:-1] + x[:, 2:]) * (1 / 3)
        return (row_averages[:-2] + row_averages[1:-1] + row_averages[2:]) * (1 / 3)

    return Program(
        writer,
        emit_average(emit_average(writer.add_argument(m + 2, n + 2), (m + 2, n), False), (m, n), True),
        compute_reference,
    )
