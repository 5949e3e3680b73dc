"""Making the aliasing between tensors and memrefs explicit, before a function is interpreted or scheduled.

In MLIR the result of `bufferization.to_tensor` lives in its memref: it observes later stores, and if it is `writable`,
updates of it write the memref. Everywhere else in nestjit a tensor is a value, and `to_tensor` and `to_buffer` copy.
This pass adds the memref accesses that give a program MLIR's behavior under those value semantics, or raises.
"""

from nestjit.transforms.buffer_aliases.rewrite import resolve_all_buffer_aliases, resolve_buffer_aliases

__all__ = ["resolve_all_buffer_aliases", "resolve_buffer_aliases"]
