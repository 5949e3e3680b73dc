"""One-shot bufferization, which rewrites tensors as memrefs by the in-place analysis, and the rewrites around it."""

from nestjit.transforms.bufferize.allocations import (
    convert_all_empties_to_alloc_tensors,
    convert_empty_to_alloc_tensor,
    create_alloca_patterns,
    eliminate_empty_tensors,
    hoist_allocations,
    insert_deallocations,
)
from nestjit.transforms.bufferize.buffers import BufferizationOptions
from nestjit.transforms.bufferize.driver import bufferize

__all__ = [
    "BufferizationOptions",
    "bufferize",
    "convert_all_empties_to_alloc_tensors",
    "convert_empty_to_alloc_tensor",
    "create_alloca_patterns",
    "eliminate_empty_tensors",
    "hoist_allocations",
    "insert_deallocations",
]
