"""Networks with random weights. Their depths, batch sizes, channel counts and sequence lengths are uncommon ones."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional


def build_convolution(input_channels, output_channels, size=3, stride=1, groups=1, activation=nn.ReLU):
    convolution = nn.Conv2d(input_channels, output_channels, size, stride, size // 2, groups=groups, bias=False)
    norm = nn.BatchNorm2d(output_channels)
    for statistic in (norm.running_mean, norm.bias):
        nn.init.normal_(statistic, std=0.1)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, norm, activation())


def build_classifier(channel_count):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channel_count, 100))


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class SqueezeExcite(nn.Sequential):
    def __init__(self, width):
        super().__init__(nn.Conv2d(width, width // 8, 1), nn.SiLU(), nn.Conv2d(width // 8, width, 1), nn.Sigmoid())

    def forward(self, x):
        return x * super().forward(x.mean((2, 3), keepdim=True))


class UNet(nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.encoder = nn.Sequential(build_convolution(*widths[:2]), build_convolution(widths[1], widths[1]))
        self.inner = None
        if len(widths) > 2:
            upsampler = nn.ConvTranspose2d(widths[2], widths[1], 2, 2)
            self.inner = nn.Sequential(nn.MaxPool2d(2), UNet(widths[1:]), upsampler)
            self.decoder = build_convolution(2 * widths[1], widths[1])

    def forward(self, x):
        x = self.encoder(x)
        return x if self.inner is None else self.decoder(torch.cat([x, self.inner(x)], 1))


class Attention(nn.Module):
    def __init__(self, width, head_count, is_causal):
        super().__init__()
        self.head_count, self.is_causal = head_count, is_causal
        self.projection, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        heads = (part.unflatten(-1, (self.head_count, -1)).transpose(1, 2) for part in self.projection(x).chunk(3, -1))
        attended = functional.scaled_dot_product_attention(*heads, is_causal=self.is_causal)
        return self.output(attended.transpose(1, 2).flatten(2))


class GatedMlp(nn.Module):
    def __init__(self, width, hidden_width):
        super().__init__()
        self.gate, self.up = (nn.Linear(width, hidden_width, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden_width, width, bias=False)

    def forward(self, x):
        return self.down(functional.silu(self.gate(x)) * self.up(x))


def build_plain_cnn():
    widths = 3, 24, 56, 104, 200
    stages = (
        nn.Sequential(build_convolution(narrow, wide), build_convolution(wide, wide), nn.MaxPool2d(2))
        for narrow, wide in pairwise(widths)
    )
    return nn.Sequential(*stages, build_classifier(widths[-1])), [torch.randn(2, 3, 80, 80)]


def build_bottleneck_cnn():
    layers = [build_convolution(3, 48, 5, 2)]
    for narrow, wide in pairwise((48, 192, 384, 768)):
        layers.append(build_convolution(narrow, wide, 1, 2))
        for _ in range(2):
            middle = wide // 4
            branch = build_convolution(wide, middle, 1), build_convolution(middle, middle)
            layers += Residual(*branch, build_convolution(middle, wide, 1, activation=nn.Identity)), nn.ReLU()
    return nn.Sequential(*layers, build_classifier(768)), [torch.randn(3, 3, 144, 144)]


def build_separable_cnn():
    def build_block(narrow, wide, stride):
        hidden = 4 * narrow
        return (
            build_convolution(narrow, hidden, 1, activation=nn.SiLU),
            build_convolution(hidden, hidden, 5, stride, hidden, nn.SiLU),
            SqueezeExcite(hidden),
            build_convolution(hidden, wide, 1, activation=nn.Identity),
        )

    layers = [build_convolution(3, 20, 3, 2)]
    for narrow, wide in pairwise((20, 40, 88, 168)):
        layers += *build_block(narrow, wide, 2), Residual(*build_block(wide, wide, 1))
    return nn.Sequential(*layers, build_classifier(168)), [torch.randn(1, 3, 176, 176)]


def build_encoder(batch_size, token_count, width, depth):
    layers = []
    for _ in range(depth):
        mlp = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        layers += (
            Residual(nn.LayerNorm(width), Attention(width, width // 64, False)),
            Residual(nn.LayerNorm(width), *mlp),
        )
    return nn.Sequential(*layers), [torch.randn(batch_size, token_count, width)]


def build_decoder(token_count, width, depth):
    layers = []
    for _ in range(depth):
        layers.append(Residual(nn.RMSNorm(width), Attention(width, width // 48, True)))
        layers.append(Residual(nn.RMSNorm(width), GatedMlp(width, width * 8 // 3)))
    return nn.Sequential(*layers), [torch.randn(1, token_count, width)]


NETWORKS = {
    "plain_cnn": build_plain_cnn,
    "bottleneck_cnn": build_bottleneck_cnn,
    "separable_cnn": build_separable_cnn,
    "unet": lambda: (UNet((3, 20, 40, 80)), [torch.randn(1, 3, 120, 88)]),
    "encoder_3x77": lambda: build_encoder(3, 77, 320, 3),
    "encoder_1x23": lambda: build_encoder(1, 23, 576, 4),
    "decoder_450": lambda: build_decoder(450, 288, 3),
}
