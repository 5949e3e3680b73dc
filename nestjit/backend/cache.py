"""The disk cache of kernels' object files. On any failure to read or write it, the kernel is compiled instead."""

import contextlib
import hashlib
import sys
from functools import cache
from pathlib import Path

import llvmlite
import numba

from nestjit.support.atomic_write import write_atomically
from nestjit.support.cache_directory import get_cache_directory, mark_entry_used, reserve_cache_space
from nestjit.target.host import get_llvm_target

MAX_CACHE_BYTES = 256 << 20
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_CODE_GENERATING_PACKAGES = ("backend", "ir", "loop_ir", "runtime", "target")
_RUNTIME_ONLY_SETTINGS = frozenset(
    {"CACHE_DIR", "NUMBA_DEFAULT_NUM_THREADS", "NUMBA_NUM_THREADS", "THREADING_LAYER", "THREADING_LAYER_PRIORITY"}
)
"""All of Numba's other settings are part of the key, including any that a later release adds."""


def compute_environment_key() -> str:
    """Return everything that a kernel's machine code depends on, apart from the kernel's own code."""
    numba.config.reload_config()
    settings = vars(numba.config)
    code_settings = [
        (name, settings[name]) for name in sorted(settings.keys() - _RUNTIME_ONLY_SETTINGS) if name.isupper()
    ]
    return repr(
        (_hash_code_generator(), sys.version, numba.__version__, llvmlite.__version__, get_llvm_target(), code_settings)
    )


@cache
def _hash_code_generator() -> str:
    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    for path in sorted(path for name in _CODE_GENERATING_PACKAGES for path in (package / name).rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _get_entry_path(symbol: str) -> Path:
    return get_cache_directory() / "kernels" / symbol


def _compute_checksum(symbol: str, object_file: bytes) -> bytes:
    return hashlib.sha256(symbol.encode() + object_file).digest()


def read_object_file(symbol: str) -> bytes | None:
    """Return the cached object file that defines `symbol`, or None if it is missing or corrupt."""
    path = _get_entry_path(symbol)
    try:
        content = path.read_bytes()
    except OSError:
        return None
    mark_entry_used(path)
    object_file = content[_CHECKSUM_BYTES:]
    return object_file if content[:_CHECKSUM_BYTES] == _compute_checksum(symbol, object_file) else None


def write_object_file(symbol: str, object_file: bytes) -> None:
    path, content = _get_entry_path(symbol), _compute_checksum(symbol, object_file) + object_file
    with contextlib.suppress(OSError):
        reserve_cache_space(path.parent, len(content), MAX_CACHE_BYTES)
        with write_atomically(path) as stream:
            stream.write(content)
