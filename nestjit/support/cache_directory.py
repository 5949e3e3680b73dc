"""The location and the entries of the disk cache."""

import contextlib
import os
import re
from collections import Counter
from pathlib import Path

lazy import platformdirs

_ENTRY_PATTERN = r"nestjit_[0-9a-f]{32}|\.nestjit-[0-9a-f]{16}\.partial"
"""A kernel or a record, which may be partially written."""
_EVICTIONS_PER_CAPACITY = 16
"""A process evicts again after it has written this fraction of the capacity, for which each eviction leaves space."""

_free_bytes = Counter[Path]()
"""For each directory, how much this process may write before its next eviction."""


def get_cache_directory() -> Path:
    return Path(os.environ.get("NESTJIT_CACHE_DIR") or platformdirs.user_cache_dir("nestjit"))


def list_cache_entries() -> list[Path]:
    """Return the files that match nestjit's naming, since the directory may also hold the user's files."""
    directory = get_cache_directory()
    return [Path(entry) for name in ("kernels", "functions") for entry in _list_entries(directory / name)]


def mark_entry_used(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


def reserve_cache_space(directory: Path, byte_count: int, max_bytes: int) -> None:
    """Create `directory`, and evict entries so that it stays within `max_bytes` after `byte_count` more are written."""
    directory.mkdir(parents=True, exist_ok=True, mode=0o700)
    if byte_count > _free_bytes[directory]:
        _free_bytes[directory] = max(byte_count, max_bytes // _EVICTIONS_PER_CAPACITY)
        _evict_entries(directory, max_bytes - _free_bytes[directory])
    _free_bytes[directory] -= byte_count


def _evict_entries(directory: Path, max_bytes: int) -> None:
    """Delete the least recently used entries until the rest fit in `max_bytes`."""
    entries = []
    for entry in _list_entries(directory):
        with contextlib.suppress(FileNotFoundError):  # Another process may be evicting too.
            entries.append((entry.stat(), entry.path))
    total_bytes = 0
    for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime, reverse=True):
        total_bytes += status.st_size
        if total_bytes > max_bytes:
            Path(path).unlink(missing_ok=True)


def _list_entries(directory: Path) -> list[os.DirEntry[str]]:
    """A process's first write lists the whole cache, and `scandir` needs no system call for each file's type."""
    is_match = re.compile(_ENTRY_PATTERN).fullmatch
    try:
        with os.scandir(directory) as entries:
            return [entry for entry in entries if is_match(entry.name) and entry.is_file()]
    except OSError:
        return []
