"""The rewrites that `fastmath=True` allows: they change rounding, or assume finite values."""
