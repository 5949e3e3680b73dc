"""Front ends, which build unfused linalg from Python programs."""
