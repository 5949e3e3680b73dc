"""The ops of torch-mlir's tm_tensor dialect and of IREE's iree_linalg_ext dialect, most of which they share."""

from nestjit.dialects.linalg_ext import attention, fft, ops

_DEFINITION_MODULES = (attention, fft, ops)
"""Importing these defines their ops. The reference forces the import under `-X lazy_imports=all`."""
