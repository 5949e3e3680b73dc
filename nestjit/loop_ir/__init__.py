"""The loop-nest AST, with its builder, printer and verifier."""
