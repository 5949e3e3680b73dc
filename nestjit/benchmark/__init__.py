"""The implementation of `compare` and `sweep`: input generation, output checking, timing and reports."""
