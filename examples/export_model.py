"""Export a pretrained model with torch-mlir, or time PyTorch on the same input.

    pip install torch torchvision torch-mlir timm transformers
    python examples/export_model.py resnet18 --folder exports
    nestjit run exports/resnet18.mlir --inputs exports/resnet18.npz --profile
    python examples/export_model.py resnet18 --time

MODEL.mlir holds the weights. MODEL.npz holds the inputs (arg0, ...) and PyTorch's results (out0, ...).
"""

import argparse
import statistics
import timeit
from pathlib import Path

import numpy as np
import torch
lazy import timm
lazy from torch_mlir import fx
lazy from transformers import AutoModel, AutoTokenizer

ModelAndInputs = tuple[torch.nn.Module, tuple[torch.Tensor, ...]]


def load_resnet18() -> ModelAndInputs:
    """Return ResNet-18, which computes ImageNet class scores, and one 224 x 224 input image."""
    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    return timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True), (image,)


class SentenceEmbedding(torch.nn.Module):
    """Mean-pools the hidden states of `encoder` over non-padding tokens, and L2-normalizes the result."""

    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state
        weights = mask.unsqueeze(-1).to(states.dtype)
        return torch.nn.functional.normalize((states * weights).sum(1) / weights.sum(1), dim=1)


def load_minilm() -> ModelAndInputs:
    """Return MiniLM, which computes a sentence embedding, and one input sentence padded to 128 tokens."""
    model_name = "sentence-transformers/all-MiniLM-L6-v2"
    sentence = "Fusing two loops keeps the values between them in the cache."
    batch = AutoTokenizer.from_pretrained(model_name)(
        sentence, padding="max_length", max_length=128, return_tensors="pt"
    )
    encoder = AutoModel.from_pretrained(model_name, add_pooling_layer=False)
    return SentenceEmbedding(encoder), (batch["input_ids"], batch["attention_mask"])


MODELS = {"resnet18": load_resnet18, "minilm": load_minilm}


def export_model(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], output_stem: Path) -> None:
    # torch-mlir looks for every buffer in the state dict, which holds only the persistent ones.
    for layer in model.modules():
        for name, buffer in list(layer.named_buffers(recurse=False)):
            layer.register_buffer(name, buffer, persistent=True)
    module = fx.export_and_import(model, *inputs, output_type="linalg-on-tensors")
    output_stem.parent.mkdir(parents=True, exist_ok=True)
    output_stem.with_suffix(".mlir").write_text(str(module))
    arguments = {f"arg{index}": tensor.numpy() for index, tensor in enumerate(inputs)}
    np.savez(output_stem.with_suffix(".npz"), **arguments, out0=model(*inputs).numpy())


def measure_median_seconds(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> float:
    with torch.inference_mode():
        durations = timeit.repeat(lambda: model(*inputs), number=1, repeat=110)
    return statistics.median(durations[10:])  # skip the warm-up calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument(
        "--folder", dest="output_directory", type=Path, default=Path(), help="output directory (default: .)"
    )
    parser.add_argument("--time", action="store_true", help="time PyTorch, and export nothing")
    options = parser.parse_args()
    model, inputs = MODELS[options.model]()
    model.eval().requires_grad_(False)
    if options.time:
        milliseconds = 1e3 * measure_median_seconds(model, inputs)
        print(f"{milliseconds:.2f} ms in PyTorch {torch.__version__}, on {torch.get_num_threads()} threads")
    else:
        export_model(model, inputs, options.output_directory / options.model)


if __name__ == "__main__":
    main()
