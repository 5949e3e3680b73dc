"""The PyTorch front end: ATen graphs to linalg, through torch-mlir. Only this package imports PyTorch."""
