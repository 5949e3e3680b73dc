"""`torch.compile(backend="nestjit")`, with compiled code."""

import copy

import pytest

import nestjit
from tests.frontends.torch.comparing import F, assert_matches_eager, compile_with_backend, record_functions, torch
from tests.processes import run_python


@pytest.fixture(autouse=True)
def seeded_generator():
    torch.manual_seed(0)


def test_entry_point_needs_no_import():
    source = """
        import torch
        print(torch.compile(lambda image: image / 255, backend="nestjit")(torch.tensor([255], dtype=torch.uint8)))
    """
    assert run_python(source) == "tensor([1.])"


def test_training_matches_eager_and_updates_running_statistics():
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(36, 3))
    reference, images = copy.deepcopy(model), torch.randn(4, 2, 5, 5)
    for forward in (compile_with_backend(model), reference):
        F.cross_entropy(forward(images), torch.arange(4) % 3).backward()
    torch.testing.assert_close(model.state_dict(), reference.state_dict())
    torch.testing.assert_close([x.grad for x in model.parameters()], [x.grad for x in reference.parameters()])


def test_strided_convolution_and_pooling_gradients_serve_odd_and_even_dynamic_sizes():
    layer = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, stride=2, padding=1), torch.nn.MaxPool2d(2)).double()
    compiled = compile_with_backend(layer, dynamic=True)
    for height, width in [(9, 10), (12, 11)]:
        x = torch.randn(2, 3, height, width, dtype=torch.float64, requires_grad=True)
        gradients = [torch.autograd.grad(f(x).sin().sum(), [x, *layer.parameters()]) for f in (compiled, layer)]
        torch.testing.assert_close(*gradients)


def test_dynamic_sizes_compile_once():
    def function(x, scale):
        rows = x.flatten(0, 1)
        return (rows[1:] - rows[:-1]).softmax(-1) * scale / x.shape[0] ** 0.5, torch.arange(x.shape[1])

    compiled = compile_with_backend(function, dynamic=True)
    with record_functions() as records:
        for shape, scale in [((3, 4, 5), 7), ((6, 2, 19), -2), ((2, 9, 40), 11)]:
            x = torch.randn(shape)
            torch.testing.assert_close(compiled(x, scale), function(x, scale))
    assert len(records) == 1


@pytest.mark.parametrize(
    "create_input",
    [
        lambda: torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        lambda: torch.randn(5, 4).bfloat16().T,
        lambda: torch.randn(6, 9)[1::2, 2:7],
        lambda: torch.randn(4, 1).expand(4, 5),
        lambda: torch.randn(4, 5, dtype=torch.complex64).conj(),
        lambda: torch.randn(4, 5, dtype=torch.complex64).conj().imag,
        lambda: torch.randn(0, 5),
        lambda: torch.tensor(3.0),
    ],
    ids=["channels last", "transposed", "sliced", "broadcast", "conjugate", "negated", "empty", "scalar"],
)
def test_results_have_eager_strides(create_input):
    x = create_input()
    torch.testing.assert_close(compile_with_backend(lambda x: x * 2 + x)(x), x * 2 + x, check_stride=True)


def test_channels_last_operator_transposes_nothing():
    with record_functions() as records:
        compile_with_backend(F.relu)(torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last))
    assert "transpose" not in records[0].getMessage()


def test_results_alias_as_in_eager_mode():
    def function(x):
        y = x + 1
        return y, y[1], x.T, x.clone(), x + 1

    x = torch.zeros(3, 4)
    y, row, transposed, cloned, repeated = compile_with_backend(function)(x)
    row += 1
    transposed += 5
    assert [tensor.sum().item() for tensor in (y, x, cloned, repeated)] == [16, 60, 0, 12]


@pytest.mark.parametrize("by_index", [False, True], ids=["slice", "index_copy"])
def test_cache_is_updated_in_its_own_memory(by_index):
    def update_cache(cache, key, position):
        cache.index_copy_(2, position, key) if by_index else cache[:, :, 5:6].copy_(key)
        return key @ cache.mT

    compiled = compile_with_backend(update_cache)
    with record_functions() as records:
        inputs = torch.randn(1, 2, 12, 8), torch.randn(1, 2, 1, 8), torch.tensor([5])
        assert_matches_eager(update_cache, *inputs, compiled=compiled)
    assert records[0].function.artifact.abi.result_aliases == {1: 0}


def test_updates_read_the_old_values():
    def swap_rows(x, y):
        old = x.clone()
        x.copy_(y)
        y.copy_(old.flip(0))
        return old

    compiled = compile_with_backend(swap_rows)
    assert_matches_eager(swap_rows, torch.randn(3, 4), torch.randn(4, 3).T, compiled=compiled)
    base = torch.randn(6, 4)
    expected = base.clone()
    torch.testing.assert_close(compiled(base[::2], base[1::2]), swap_rows(expected[::2], expected[1::2]))
    torch.testing.assert_close(base, expected)


def test_inputs_stay_resizable():
    x = torch.ones(4)
    compile_with_backend(torch.neg)(x)
    assert x.resize_(100)[:4].tolist() == [1] * 4


@pytest.mark.parametrize("freezing", [False, True])
def test_each_module_and_each_update_of_a_weight_is_seen(freezing):
    first, second, x = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8), torch.randn(2, 8)
    compiled = compile_with_backend(lambda layer, x: layer(x), freezing=freezing)
    with torch.no_grad(), record_functions() as records:
        for layer in (first, second, first):
            torch.testing.assert_close(compiled(layer, x), layer(x))
        assert [len(record.function.artifact.signature.type.inputs) for record in records] == (
            [1, 1] if freezing else [3]
        )
        first.weight.mul_(2)
        torch.testing.assert_close(compiled(first, x), first(x))


def test_fallback_is_reported_with_its_line():
    def function(x):
        return torch.linalg.matrix_exp((x * 2).T)[1:] + x[1:]

    x = torch.randn(3, 3) / 4
    with pytest.warns(nestjit.NestjitWarning, match=r"aten\.linalg_matrix_exp\.default at .*test_backend\.py:\d+"):
        assert_matches_eager(function, x, compiled=compile_with_backend(function, fallback=True))
    with pytest.raises(RuntimeError, match=r"fallback is False(.|\n)*linalg_matrix_exp"):
        compile_with_backend(function)(x)


@pytest.mark.filterwarnings("ignore::nestjit.NestjitWarning")
class TestFallback:
    def test_sizes_that_depend_on_data(self):
        def function(x):
            return (x * 2)[x > 0].exp().sum() + x

        assert_matches_eager(function, torch.randn(9), compiled=compile_with_backend(function, fallback=True))

    def test_operator_that_torch_mlir_rejects(self):
        def function(x, weight):
            return F.conv3d(x + 1, weight) * 2

        inputs = torch.randint(9, (1, 2, 3, 3, 3)), torch.randint(9, (2, 2, 2, 2, 2))
        assert_matches_eager(function, *inputs, compiled=compile_with_backend(function, fallback=True))

    def test_dropout_draws_eager_masks_outside_the_region(self):
        def function(x):
            return F.dropout(F.dropout(x.sin(), 0.3).T.exp(), 0.5)

        results = []
        with record_functions() as records:
            for candidate in (compile_with_backend(function, fallback=True), function):
                torch.manual_seed(1)
                results.append(candidate(torch.ones(6, 7)))
        torch.testing.assert_close(*results)
        assert len(records) == 1


def test_failed_checks_raise_runtime_errors():
    with pytest.raises(RuntimeError, match="out of bounds"):
        compile_with_backend(lambda x, index: x[index])(torch.ones(3), torch.tensor([3]))
    with pytest.raises(RuntimeError, match="Class values"):
        compile_with_backend(lambda index: F.one_hot(index, 3))(torch.tensor([3]))


def test_options_reach_the_compiler():
    with record_functions() as records:
        compile_with_backend(torch.neg, schedule="unfused", threads=1, fastmath=True)(torch.ones(3))
    assert records[0].getMessage().startswith("@main under unfused with fastmath, on up to 1 thread")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freeze": True}, "unknown option 'freeze'"),
        ({"threads": 0}, "threads must be"),
        ({"fallback": "no"}, "fallback must be True or False"),
        ({"schedule": "fast"}, "unknown schedule 'fast'"),
    ],
)
def test_invalid_option(options, message):
    with pytest.raises(RuntimeError, match=message):
        compile_with_backend(torch.neg, **options)(torch.ones(3))
