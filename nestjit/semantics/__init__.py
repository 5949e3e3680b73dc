"""The semantics of scalar ops and of Python values, shared by constant folding, the interpreter and the runtime."""
