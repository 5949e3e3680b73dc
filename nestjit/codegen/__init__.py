"""Python source from the loop-nest AST. It does not import Numba."""
