"""PyTorch networks and operators with untuned sizes, timed beside the CPU inference engines."""
