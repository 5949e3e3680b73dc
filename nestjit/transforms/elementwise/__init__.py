"""Elementwise fusion: a consumer computes its producer's elements inline, so that tensor is never materialized."""

from nestjit.transforms.elementwise.fusion import ElementwiseFusion, fuse_elementwise, fuse_producers
from nestjit.transforms.elementwise.greedy import fuse_elementwise_ops
from nestjit.transforms.elementwise.operands import remove_unused_outputs

__all__ = ["ElementwiseFusion", "fuse_elementwise", "fuse_elementwise_ops", "fuse_producers", "remove_unused_outputs"]
