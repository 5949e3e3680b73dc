"""IR rewrites. Each preserves the program's semantics, or raises `TransformError` with the reason for the failure."""
