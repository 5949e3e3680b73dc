"""Loading the `main` of `numba_source`, compiled or as ordinary Python."""

from unittest import mock

import numba
import numpy as np

import nestjit


def load_main(source, *, is_compiled=False):
    """Return `main`, with the module's exceptions translated to those of nestjit."""
    namespace = {"__name__": "emitted"}
    with mock.patch.object(numba.config, "DISABLE_JIT", not is_compiled):
        exec(source, namespace)

    def call_main(*args, **keywords):
        try:
            with np.errstate(all="ignore"):
                return namespace["main"](*args, **keywords)
        except namespace.get("CheckError", ()) as error:
            raise getattr(nestjit, type(error).__name__)(str(error)) from None

    return call_main


def create_plain_function(text, schedule="auto", *, is_compiled=False):
    return load_main(nestjit.jit(text, schedule=schedule).numba_source, is_compiled=is_compiled)
