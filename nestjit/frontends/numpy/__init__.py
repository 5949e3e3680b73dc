"""The NumPy front end, which traces a Python function on arrays into unfused linalg."""
