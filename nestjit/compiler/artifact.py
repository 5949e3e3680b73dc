"""The result of compilation, as plain data."""

from dataclasses import dataclass

from nestjit.loop_ir.ast import Origin
from nestjit.runtime.abi import FunctionAbi, Signature


@dataclass(frozen=True)
class Artifact:
    """It refers to no op, machine code or source text, so it can be stored and loaded in another process."""

    signature: Signature
    abi: FunctionAbi
    source: str
    """The Python module that defines the kernels."""
    kernel_names: tuple[str, ...]
    """The kernel in `source` of each MLIR function, with the entry last."""
    remarks: tuple[str, ...] = ()
    """The planner's decisions and their reasons."""
    profiled_ops: tuple[Origin, ...] = ()
    """In an instrumented artifact, the op that each counter measures."""
