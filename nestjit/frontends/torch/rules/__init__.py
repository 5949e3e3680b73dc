"""Rules that rewrite ATen operators into primitives. Importing this package registers them all."""

from nestjit.frontends.torch.rules import (
    complex_numbers,
    contractions,
    foreach,
    indexing,
    layers,
    pooling,
    reductions,
    searching,
    views,
)

__all__ = [
    "complex_numbers",
    "contractions",
    "foreach",
    "indexing",
    "layers",
    "pooling",
    "reductions",
    "searching",
    "views",
]
