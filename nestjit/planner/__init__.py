"""The automatic schedule. It is derived from the program's structure and a model of the target, without timing."""
