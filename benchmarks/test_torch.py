"""The `torch.compile` back end beside eager PyTorch and Inductor: text generation, training and call overhead.

pip install -e ".[test,torch]" transformers
pytest benchmarks/test_torch.py
"""

import copy
import time

import pytest

import nestjit

torch = pytest.importorskip("torch")
pytest.importorskip("torch_mlir")

parametrize_backend = pytest.mark.parametrize("backend", ["eager", "inductor", "nestjit"])


def compile_for_backend(function, backend, **options):
    torch.compiler.reset()
    if backend == "eager":
        return function
    options |= {"fallback": False} if backend == "nestjit" else {}
    return torch.compile(function, backend=backend, fullgraph=True, options=options)


def run_first_call(benchmark, function):
    start = time.perf_counter()
    result = function()
    benchmark.extra_info["first_call_seconds"] = round(time.perf_counter() - start, 2)
    return result


@parametrize_backend
@pytest.mark.parametrize("freezing", [False, True], ids=["arguments", "frozen"])
def test_generate(benchmark, backend, freezing):
    """distilgpt2 generates 48 tokens after a prompt of 16, with a static cache."""
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    prompt = torch.randint(1000, 20000, (1, 16), generator=torch.Generator().manual_seed(0))
    options = {"max_new_tokens": 48, "min_new_tokens": 48, "do_sample": False, "cache_implementation": "static"}

    def generate_tokens():
        return model.generate(prompt, attention_mask=torch.ones_like(prompt), pad_token_id=0, **options)

    expected = generate_tokens()
    model.forward = compile_for_backend(model.forward, backend, freezing=freezing)
    assert torch.equal(run_first_call(benchmark, generate_tokens), expected)
    benchmark.group = "generate"
    assert torch.equal(benchmark.pedantic(generate_tokens, rounds=5, warmup_rounds=1), expected)


class LanguageModel(torch.nn.Module):
    def __init__(self, vocabulary_size=1024, width=128):
        super().__init__()
        layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
        self.embedding = torch.nn.Embedding(vocabulary_size, width)
        self.encoder = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = torch.nn.Linear(width, vocabulary_size)

    def forward(self, tokens, targets):
        mask = torch.nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        logits = self.head(self.encoder(self.embedding(tokens), mask, is_causal=True))
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


@parametrize_backend
def test_training_step(benchmark, backend):
    """Forward, backward and an eager SGD update, for two transformer layers on 8 sequences of 64 tokens."""
    torch.manual_seed(0)
    model, batch = LanguageModel(), torch.randint(1024, (2, 8, 64)).unbind()

    def create_step(model, forward):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

        def run_step():
            optimizer.zero_grad()
            loss = forward(*batch)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return run_step

    reference = copy.deepcopy(model)
    run_reference, run_step = create_step(reference, reference), create_step(model, compile_for_backend(model, backend))
    torch.testing.assert_close([run_first_call(benchmark, run_step), run_step()], [run_reference(), run_reference()])
    benchmark.group = "training step"
    benchmark(run_step)


@pytest.mark.parametrize("route", ["eager", "inductor", "nestjit", "jit on tensors", "jit on arrays"])
def test_call_overhead(benchmark, route):
    def add_and_scale(lhs, rhs):
        return (lhs + rhs) * 2

    operands = torch.ones(8), torch.ones(8)
    if route.startswith("jit"):
        function = nestjit.jit(nestjit.from_torch(add_and_scale, *operands))
        operands = [operand.numpy() for operand in operands] if route == "jit on arrays" else operands
    else:
        function = compile_for_backend(add_and_scale, route)
    assert function(*operands).tolist() == [4] * 8
    benchmark.group = "call overhead"
    benchmark(function, *operands)
