"""Making the `tbb` wheel's library visible to Numba."""

import contextlib
import os
import sys
lazy import ctypes

_LIBRARY_NAME = "libtbb.so.12"


def preload_tbb() -> None:
    """Load TBB by its path, after which Numba's `dlopen` by name finds it.

    The wheel installs it in `<prefix>/lib`, two levels above site-packages, which the dynamic loader does not search.
    Numba selects its threading layer once, so this must run before any `prange` or `numba.set_num_threads`.
    """
    for directory in sys.path:
        path = os.path.join(directory, os.pardir, os.pardir, _LIBRARY_NAME)
        if os.path.basename(directory) in ("site-packages", "dist-packages") and os.path.isfile(path):
            with contextlib.suppress(OSError):
                ctypes.CDLL(path)
                return
