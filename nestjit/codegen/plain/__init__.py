"""The loop-nest AST as an ordinary Numba module, with arrays and subscripts, which does not import nestjit."""
