"""The reference interpreter: each op's semantics in NumPy. It shares no tiling, bufferization or simplifier code."""
