"""Code generation for contractions: cache blocking, operand packing and register tiles."""
