"""Operators against eager PyTorch, on every dtype with extreme values, and on random graphs."""

import random

import pytest

import nestjit
from tests.frontends.torch.comparing import (
    FLOAT_DTYPES,
    INTEGER_DTYPES,
    F,
    assert_matches_eager,
    create_extreme_values,
    interpret_function,
    torch,
)

DTYPES = [torch.bool, *INTEGER_DTYPES, *FLOAT_DTYPES]


def apply_all(names):
    return lambda *operands: [getattr(torch, name)(*operands) for name in names.split()]


def create_normal(*shapes, requires_grad=False):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, requires_grad=requires_grad) for shape in shapes]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
class TestExtremeValues:
    def test_casts(self, dtype):
        assert_matches_eager(lambda x: [x.to(target) for target in DTYPES], create_extreme_values(dtype))

    def test_unary_operators(self, dtype):
        names = "sqrt log1p tanh sigmoid isnan isfinite isinf logical_not sign"
        names += "" if dtype == torch.bool else " abs neg relu floor round trunc square"
        assert_matches_eager(apply_all(names), create_extreme_values(dtype))

    def test_binary_operators(self, dtype):
        names, values = "add mul div maximum minimum fmax eq ne lt ge logical_xor", create_extreme_values(dtype)
        names += " bitwise_right_shift bitwise_left_shift bitwise_xor" * (dtype in INTEGER_DTYPES)
        assert_matches_eager(apply_all(names), values[:, None], values)

    def test_scalar_operands(self, dtype):
        def apply_operators(x):
            return x / 255, x * 3, x + 100, x > 100, x == x, x // 3.0, (x + 0) % -7.0, x.clamp(1, 120), (x + 0) // 7

        assert_matches_eager(apply_operators, create_extreme_values(dtype))

    def test_reductions(self, dtype):
        def reduce_rows(x):
            return *x.max(1), *x.min(1), x.any(1), x.all(1), *x.sort(stable=True), *x.sort(stable=True, descending=True)

        values = create_extreme_values(dtype)
        rows = values[torch.randint(len(values), (12, 5), generator=torch.Generator().manual_seed(0))]
        assert_matches_eager(reduce_rows, rows)
        if not dtype.is_floating_point:
            assert_matches_eager(lambda x: (x.sum(1), x.prod(1), x.cumsum(1), *x.cummax(1)), rows)


@pytest.mark.parametrize("dtype", INTEGER_DTYPES, ids=str)
def test_integer_contractions_wrap(dtype):
    def contract(x):
        products = [x @ x.T, x[None].bmm(x.T[None]), F.conv2d(x[None, None], x[None, None, :2, :2], x[0, :1])]
        return [*products, torch._int_mm(x, x.T)] if dtype == torch.int8 else products

    assert_matches_eager(contract, create_extreme_values(dtype)[:10].repeat(2).view(4, 5))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64], ids=str)
def test_integer_pooling(dtype):
    def pool_images(x):
        maxima = [F.max_pool2d(x[0], 2, 1, 1), F.max_pool3d(x, 2, 1, 1, (1, 2, 2))]
        return [*maxima, F.avg_pool2d(x[0] % 99, 2), F.avg_pool3d(x % 99, 2)] if dtype == torch.int64 else maxima

    assert_matches_eager(pool_images, create_extreme_values(dtype)[:9].repeat(2).view(1, 1, 2, 3, 3))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8], ids=str)
def test_scalars_outside_the_range_of_the_dtype(dtype):
    def apply_operators(x):
        return x.clamp(-200, 300), x.clamp(max=256), x > -1, x < 300, x == 256, x + 300, x // 300, x % 300, x / -300

    assert_matches_eager(apply_operators, create_extreme_values(dtype))


def test_complex_operands_are_not_treated_as_integers():
    z = torch.complex(*create_normal((3, 3), (3, 3)))
    assert_matches_eager(lambda z: (torch.addmm(z, z, z, beta=0.5, alpha=0.25), z.sgn()), z)
    with pytest.raises(nestjit.UnsupportedError, match="complex operands"):
        interpret_function(torch.prod)(z)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32], ids=str)
def test_wide_unsigned_casts(dtype):
    values = torch.tensor([0, 1, 1 << 15, 1 << 31, -1]).to(dtype)
    assert_matches_eager(lambda x: (x.long(), x.float() / 3, (x.double() * 0.75).to(dtype), x.to(torch.uint8)), values)


@pytest.mark.parametrize("dtype", INTEGER_DTYPES, ids=str)
def test_integer_division(dtype):
    def divide(x, y):
        return x // y, x % y, x.fmod(y), torch.div(x, y, rounding_mode="trunc")

    values = create_extreme_values(dtype)
    assert_matches_eager(divide, values[:, None], values[(values != 0) & (values != -1)])


LAYERS = {
    "convolution": (lambda x, w, b: F.conv2d(x, w, b, 2, 1, groups=2), [(2, 4, 7, 6), (6, 2, 3, 2), (6,)]),
    "convolution_1d": (lambda x, w: F.conv1d(x, w, padding=2, dilation=2), [(2, 3, 9), (4, 3, 3)]),
    "transposed": (lambda x, w: F.conv_transpose2d(x, w, None, 2, 2, 1, groups=2), [(2, 4, 4, 3), (4, 3, 2, 3)]),
    "max_pool": (lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True), [(2, 3, 8, 6)]),
    "average_pool": (lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False), [(2, 3, 8, 6)]),
    "adaptive_pools": (lambda x: (F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_max_pool2d(x, 3)), [(2, 3, 8, 7)]),
    "attention": (
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True, enable_gqa=True),
        [(2, 4, 5, 8), (2, 2, 6, 8), (2, 2, 6, 8)],
    ),
    "norms": (lambda x, w: F.group_norm(x, 2).sin() + F.layer_norm(x, (5,), w), [(3, 4, 5), (5,)]),
    "cross_entropy": (
        lambda x, w: F.cross_entropy(x, torch.arange(5) % 3, w.detach().abs(), ignore_index=1) + w.sum(),
        [(5, 3), (3,)],
    ),
    "slices": (lambda x: x[0] * x[1] + x[2].flip(0) + x[:, 1:4:2].sum(), [(3, 4, 5)]),
    "indexing": (lambda x: (x[:, torch.arange(6) % 4 - 2], x[torch.arange(2), :, torch.arange(2) + 1]), [(3, 4, 5)]),
    "scatters": (
        lambda x, y: (x.index_add(1, torch.arange(6) % 4, y), x.scatter_reduce(1, y.argsort() % 4, y, "amax")),
        [(3, 4), (3, 6)],
    ),
    "edges": (lambda x, y: F.mish(F.pad(x, (1, 2), mode="replicate")).sum() * torch.cdist(x, y), [(4, 7), (3, 7)]),
    "weight_norm": (lambda direction, gain: torch._weight_norm(direction, gain, 0), [(4, 7), (4, 1)]),
    "windows": (lambda x: (x.unfold(1, 3, 2), x.diagonal(1), x.roll(2, 1), F.pad(x, (2, -1))), [(4, 7)]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer_and_its_gradients(name):
    function, shapes = LAYERS[name]
    assert_matches_eager(function, *create_normal(*shapes, requires_grad=True))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[torch.arange(x.shape[0]), :, x[:, 0, 0].argsort() - 3],
        lambda x: F.pad(x, (-1, -2, 1, 1), value=2),
    ],
    ids=["two indices", "pad"],
)
def test_gradients_with_dynamic_sizes(function):
    [x] = create_normal((4, 6, 5), requires_grad=True)
    assert_matches_eager(function, x, compiled=interpret_function(function, dynamic=True))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: F.silu(x) * y,
        lambda x, y: x.masked_scatter(y[0] > 0, y),
        lambda x, y: F.grid_sample(x, y[..., :2], align_corners=False),
        lambda x, y: F.grid_sample(x, y[..., :2], padding_mode="border", align_corners=True),
    ],
    ids=["silu", "masked_scatter", "grid_sample", "grid_sample with border"],
)
def test_gradients_that_pytorch_does_not_decompose(function):
    assert_matches_eager(function, *create_normal((2, 3, 4, 5), (2, 3, 4, 5), requires_grad=True))


INFERENCE_CASES = {
    "pairwise_distances": lambda x, y: (F.pdist(x), F.pdist(y, 1)),
    "fourier": lambda x, y: (torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(y).conj(), 7), torch.fft.fft2(x)),
    "searches": lambda x, y: (
        torch.searchsorted(x.sort().values, y),
        torch.bucketize(y, x[0].sort().values, right=True),
    ),
    "order_statistics": lambda x, _: (*x.median(1), *x.kthvalue(2, 0), *x.topk(3), x.logcumsumexp(1)),
    "masks": lambda x, y: (x.masked_scatter(y > 0, y), x.index_put((y > 0,), y[0, 0], accumulate=True)),
    "bags": lambda x, _: [
        F.embedding_bag(torch.arange(7) % 4, x, torch.arange(3) * 3, mode=m) for m in ("mean", "max")
    ],
    "probabilities": lambda x, y: (F.binary_cross_entropy(x.sigmoid(), y.sigmoid()), torch.cdist(x, y, 1)),
    "empty": lambda x, y: (torch.cat([x[:0], y]), x[:0].sum(0), x[:, :0] @ y[:0], x[:0] * 2),
    "masked_attention": lambda x, y: F.scaled_dot_product_attention(*[x[None, None]] * 3, (y[:, :1] > 0).expand(4, 4)),
    "complex": lambda x, y: ((z := torch.complex(x, y)) / (z + 2), z.exp(), z**2, torch.where(x > 0, z, 0), z @ z.mT),
    "foreach": lambda x, y: (torch._foreach_add([x, y], [y, x], alpha=3), torch._foreach_norm([x, y])),
    "quantization": lambda x, _: (torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15), x.histc(5, -1, 1)),
    "integer_powers": lambda x, y: ((x * 9).long() ** (y * 40).long(), 3 ** (y * 9).char(), (x * 9).int() ** 7),
    "overlapping_update": lambda x, y: x.as_strided_scatter(y[:2, :3], (2, 3), (1, 4), 2),
    "cast_chains": lambda x, _: ((x * 99).bfloat16().float(), (x * 999).long().char().float(), x.bool().double()),
}


@pytest.mark.parametrize("name", INFERENCE_CASES)
def test_inference(name):
    assert_matches_eager(INFERENCE_CASES[name], *create_normal((4, 7), (4, 7)))


@pytest.mark.parametrize("indices", [[0, 4], [0, -5]], ids=["too large", "too small"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[:, i],
        lambda x, i: x.index_select(1, i),
        lambda x, i: x.index_add(1, i, x[:, :2]),
        lambda x, i: x[:2].scatter(1, i[None], 1.0),
        lambda x, i: F.cross_entropy(x[:2], i),
    ],
)
def test_index_out_of_bounds_raises(function, indices):
    with pytest.raises(nestjit.ExecutionError):
        interpret_function(function)(torch.ones(3, 4), torch.tensor(indices))


def _draw_step(rng):
    """Return an exact operator on two tensors of rank 3."""
    dimension, dtype, shift = rng.randrange(3), rng.choice(DTYPES), rng.randrange(-3, 4)
    return rng.choice(
        [
            lambda x, _: x.to(dtype),
            lambda x, _: x.transpose(dimension, 1),
            lambda x, _: x.flip(dimension),
            lambda x, _: x.roll(shift, dimension),
            lambda x, _: x[:, :: abs(shift) + 1],
            lambda x, _: x.reshape(x.shape[2], x.shape[0], -1),
            lambda x, _: torch.cat([x.narrow(dimension, 0, 1), x], dimension),
            lambda x, _: F.pad(x, (1, 0, 0, 2), value=1),
            lambda x, _: x.repeat(1, 2, 1),
            lambda x, y: x + y.amax(),
            lambda x, y: torch.where(x > shift, x, y[:1, :1, :1]),
            lambda x, _: torch.maximum(x, x.amin(dimension, keepdim=True) * 2),
            lambda x, _: x == x.flip(dimension),
            lambda x, _: x.slice_scatter(x[:, :1] * 3, 1, 0, 1),
        ]
    )


@pytest.mark.parametrize("seed", range(24))
def test_random_graph(seed):
    rng = random.Random(seed)
    steps = [_draw_step(rng) for _ in range(7)]

    def apply_steps(x):
        values = [x]
        for step in steps:
            values.append(step(values[-1], x))
        return values[1:]

    x = torch.randint(0, 40, (3, 4, 5), generator=torch.Generator().manual_seed(seed)).to(rng.choice(DTYPES))
    compiled = interpret_function(apply_steps, dynamic=seed % 4 == 0)
    assert_matches_eager(apply_steps, x.permute(rng.sample(range(3), 3)), compiled=compiled)
