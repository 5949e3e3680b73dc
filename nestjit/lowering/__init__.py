"""From IR to the loop-nest AST: a loop nest for each op, and a buffer for each tensor that needs one."""
