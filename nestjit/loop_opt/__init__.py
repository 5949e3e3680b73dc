"""The passes on the loop-nest AST. `pipeline.py` lists them in order."""
