"""Buffer assignment: the views that represent tensors and memrefs, and the destination of each result."""
