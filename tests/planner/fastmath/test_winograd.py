"""Winograd convolution under `fastmath`."""

import numpy as np
import pytest

import nestjit
from nestjit.loop_ir.ast import Once
from tests.compiling import find_loop_nodes, override_target

NHWC, NCHW = "nhwc_hwcf", "nchw_fchw"


@pytest.fixture
def narrow_vectors(monkeypatch):
    """With wider vectors, a small convolution is too quick for Winograd to be selected."""
    override_target(monkeypatch, vector_bytes=32)


def format_type(shape):
    return f"tensor<{'x'.join(map(str, shape))}xf32>"


def build_convolution(layout, height, width, *, batch_size=1, channels=(32, 32), stride=1, dilation=1, margin=0):
    """Return a convolution that adds to its third argument, followed by a square, and arguments for it."""
    image_sizes = [(size - 1) * stride + 2 * dilation + 1 + margin for size in (height, width)]
    if layout == NHWC:
        shapes = [batch_size, *image_sizes, channels[0]], [3, 3, *channels], [batch_size, height, width, channels[1]]
    else:
        shapes = (
            [batch_size, channels[0], *image_sizes],
            [*reversed(channels), 3, 3],
            [batch_size, channels[1], height, width],
        )
    image, filter_, output = map(format_type, shapes)
    source = f"""
    func.func @main(%x: {image}, %w: {filter_}, %init: {output}) -> {output} {{
      %y = linalg.conv_2d_{layout}
          {{strides = dense<{stride}> : vector<2xi64>, dilations = dense<{dilation}> : vector<2xi64>}}
          ins(%x, %w : {image}, {filter_}) outs(%init : {output}) -> {output}
      %z = linalg.square ins(%y : {output}) outs(%init : {output}) -> {output}
      return %z : {output}
    }}"""
    rng = np.random.default_rng(0)
    return source, [rng.standard_normal([2 if size == "?" else size for size in shape], np.float32) for shape in shapes]


def assert_close_to_interpreter(compiled, source, arguments):
    expected = nestjit.interpret(source)(*arguments)
    np.testing.assert_allclose(compiled(*arguments), expected, atol=5e-5 * np.abs(expected).max())


@pytest.mark.usefixtures("narrow_vectors")
@pytest.mark.parametrize(
    ("layout", "schedule", "height", "width", "options", "algorithm"),
    [
        (NHWC, "auto", 24, 24, {}, "F(4x4, 3x3)"),
        (NHWC, "auto", 23, 26, {"channels": (37, 43), "margin": 2}, "F(4x4, 3x3)"),
        (NCHW, "auto", 27, 22, {"batch_size": 2}, "F(4x4, 3x3)"),
        (NCHW, "unfused", 24, 23, {}, "F(4x4, 3x3)"),
        (NHWC, "auto", 23, 24, {"batch_size": "?"}, "F(4x4, 3x3)"),
        (NHWC, "auto", 2, 41, {"batch_size": 3, "channels": (128, 128)}, "F(2x2, 3x3)"),
    ],
)
def test_matches_interpreter(layout, schedule, height, width, options, algorithm):
    source, arguments = build_convolution(layout, height, width, **options)
    compiled = nestjit.jit(source, schedule=schedule, fastmath=True)
    assert f"as Winograd {algorithm}" in compiled.explain()
    assert ("fused linalg.square (line 6) into the output transform" in compiled.explain()) == (layout == NHWC)
    assert_close_to_interpreter(compiled, source, arguments)
    if options.get("batch_size") == "?":
        image, filter_, init = arguments
        assert compiled(image[:0], filter_, init[:0]).shape == init[:0].shape
        with pytest.raises(nestjit.ArgumentError):
            compiled(image[:1], filter_, init)


@pytest.mark.parametrize("options", [{"stride": 2}, {"dilation": 2}, {"channels": (3, 4)}, {"batch_size": 0}])
def test_keeps_direct_convolution(options):
    source, _ = build_convolution(NHWC, 24, 24, **options)
    assert "as Winograd" not in nestjit.jit(source, fastmath=True).explain()


def test_requires_fastmath():
    source, _ = build_convolution(NHWC, 24, 24)
    assert "Winograd" not in nestjit.jit(source).explain()


@pytest.mark.parametrize("schedule", ["auto", "unfused"])
def test_generic_convolution_with_constant_filter_is_prepacked(schedule):
    rng = np.random.default_rng(0)
    weights, image = rng.standard_normal((48, 3, 32, 3), np.float32), rng.standard_normal((42, 41, 32), np.float32)
    source = f"""
    func.func @main(%x: tensor<42x41x32xf32>) -> tensor<39x40x48xf32> {{
      %w = arith.constant dense<"0x{weights.tobytes().hex()}"> : tensor<48x3x32x3xf32>
      %zero = arith.constant 0.0 : f32
      %empty = tensor.empty() : tensor<39x40x48xf32>
      %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<39x40x48xf32>) -> tensor<39x40x48xf32>
      %y = linalg.generic {{
          indexing_maps = [affine_map<(f, h, w, c, i, j) -> (f, j, c, i)>,
                           affine_map<(f, h, w, c, i, j) -> (i + h, w + j, c)>,
                           affine_map<(f, h, w, c, i, j) -> (w, h, f)>],
          iterator_types = ["parallel", "parallel", "parallel", "reduction", "reduction", "reduction"]}}
          ins(%w, %x : tensor<48x3x32x3xf32>, tensor<42x41x32xf32>) outs(%init : tensor<39x40x48xf32>) {{
        ^bb0(%a: f32, %b: f32, %sum: f32):
          %product = arith.mulf %a, %b : f32
          %next = arith.addf %product, %sum : f32
          linalg.yield %next : f32
      }} -> tensor<39x40x48xf32>
      return %y : tensor<39x40x48xf32>
    }}"""
    compiled = nestjit.jit(source, schedule=schedule, fastmath=True)
    assert "as Winograd F(4x4, 3x3)" in compiled.explain()
    assert find_loop_nodes(compiled, Once)
    for scale in (1, 2):
        assert_close_to_interpreter(compiled, source, [image * scale])


@pytest.mark.usefixtures("narrow_vectors")
@pytest.mark.parametrize(("padding", "pad_count"), [(0.0, 1), (1.0, 2)])
def test_extends_only_zero_padding(padding, pad_count):
    source, (image, *arguments) = build_convolution(NHWC, 23, 23)
    source = source.replace("%x: tensor<1x25x25x32xf32>", "%unpadded: tensor<1x23x22x32xf32>").replace(
        "%y =",
        f"""%padding = arith.constant {padding} : f32
      %x = tensor.pad %unpadded low[0, 1, 2, 0] high[0, 1, 1, 0] {{
        ^bb0(%n: index, %h: index, %v: index, %c: index):
          tensor.yield %padding : f32
      }} : tensor<1x23x22x32xf32> to tensor<1x25x25x32xf32>
      %y =""",
    )
    compiled = nestjit.jit(source, fastmath=True)
    assert "as Winograd" in compiled.explain()
    assert str(compiled.ir).count("tensor.pad") == pad_count
    assert_close_to_interpreter(compiled, source, [image[:, :23, :22].copy(), *arguments])
