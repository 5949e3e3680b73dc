"""Single operators, whose weights are arguments. Each case is a function and the shapes of its f32 inputs."""

from functools import partial

import torch
from torch.nn import functional


class Operator(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def build_operator(function, *shapes):
    return Operator(function), [torch.randn(shape) for shape in shapes]


_CASES = {
    "conv_strided": (partial(functional.conv2d, stride=2, padding=1), (2, 48, 45, 45), (72, 48, 3, 3)),
    "conv_5x5": (partial(functional.conv2d, padding=2), (1, 20, 70, 50), (36, 20, 5, 5)),
    "conv_pointwise": (functional.conv2d, (3, 200, 19, 19), (120, 200, 1, 1)),
    "conv_grouped": (partial(functional.conv2d, padding=1, groups=4), (1, 96, 30, 30), (96, 24, 3, 3)),
    "conv_1d": (partial(functional.conv1d, padding=3), (2, 80, 1000), (100, 80, 7)),
    "average_pool": (partial(functional.avg_pool2d, kernel_size=2), (4, 50, 90, 90)),
    "attention_causal": (partial(functional.scaled_dot_product_attention, is_causal=True), *[(2, 5, 700, 80)] * 3),
    "attention_cross": (functional.scaled_dot_product_attention, (1, 6, 900, 40), *[(1, 6, 77, 40)] * 2),
    "linear_few_rows": (functional.linear, (7, 1500), (2100, 1500)),
    "swiglu": (lambda x, gate, up: functional.silu(x @ gate) * (x @ up), (150, 500), (500, 1300), (500, 1300)),
    "log_softmax": (partial(functional.log_softmax, dim=1), (20, 300, 170)),
    "instance_norm": (functional.instance_norm, (3, 40, 75, 75)),
    "pairwise_distances": (lambda x, y: (x[:, None] - y).square().sum(-1).sqrt(), (700, 11), (900, 11)),
    "pixel_shuffle": (partial(functional.pixel_shuffle, upscale_factor=3), (1, 27, 150, 200)),
}
OPERATORS = {name: partial(build_operator, *case) for name, case in _CASES.items()}
