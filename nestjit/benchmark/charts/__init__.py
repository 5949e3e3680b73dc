"""Reports as matplotlib figures."""

from importlib.util import find_spec

from nestjit.ir.errors import UnsupportedError

if find_spec("matplotlib") is None:
    raise UnsupportedError("plotting requires matplotlib: pip install matplotlib")
