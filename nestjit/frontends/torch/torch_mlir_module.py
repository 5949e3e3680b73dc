"""torch-mlir's own module objects. This does not import PyTorch."""

from torch_mlir import ir as mlir
from torch_mlir.passmanager import PassManager

from nestjit.ir.errors import UnsupportedError

_PIPELINES = (
    # Decomposed, these two would become `tensor.reshape` on dynamic sizes.
    "torchdynamo-export-to-torch-backend-pipeline{backend-legal-ops=aten.flatten.using_ints,aten.unflatten.int}",
    "torch-backend-to-linalg-on-tensors-backend-pipeline",
)


def print_linalg(module: mlir.Module) -> str:
    """Return the text of `module`. If it is in the torch dialect, lower a copy to linalg first."""
    operation = module.operation
    if any("!torch." in str(op.attributes["function_type"]) for op in module.body if "function_type" in op.attributes):
        operation = operation.clone(ip=False).operation
        try:
            PassManager.parse(f"builtin.module({','.join(_PIPELINES)})", module.context).run(operation)
        except mlir.MLIRError as error:
            diagnostic = error.error_diagnostics[0].message if error.error_diagnostics else error.message
            raise UnsupportedError(f"torch-mlir cannot lower it: {diagnostic[:200]}") from None
    return str(operation)
