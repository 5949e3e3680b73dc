"""The Numba intrinsics that kernels are written in: vector values, memory accesses and arithmetic."""
