"""From the loop-nest AST to running code: the Python emitter, Numba, the kernel cache and threads."""
