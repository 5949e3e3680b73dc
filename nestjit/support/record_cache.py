"""The disk cache of records: trees of dataclasses, whose large byte strings are memory-mapped when they are read.

An entry holds its byte strings, a JSON index, the offset of that index, and a checksum of all of these. It is replaced
atomically and never modified, so processes need no lock. An entry that cannot be read or written is a cache miss.
"""

import contextlib
import json
import os
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from weakref import WeakValueDictionary

from nestjit.support.atomic_write import write_atomically
from nestjit.support.cache_directory import get_cache_directory, mark_entry_used, reserve_cache_space
from nestjit.support.digests import Bytes, checksum_chunk, combine_hashes, digest_buffers, digest_file, hash_chunk
from nestjit.support.mapped_files import map_file
from nestjit.support.records import EncodingError, RecordEncoder, decode_record

MAX_CACHE_BYTES = 4 << 30
_ALIGNMENT_BYTES = 128
_MIN_MAPPED_BYTES = 1 << 10
_MIN_BACKGROUND_BYTES = 8 << 20
_OFFSET_BYTES, _CHECKSUM_BYTES = 8, 64

_writers = WeakValueDictionary[Path, threading.Thread]()


class CacheEntry(NamedTuple):
    record: Any
    checksum: str


def compute_record_key(record: object, encoder: RecordEncoder | None = None) -> str:
    """Return a digest of `record` and of nestjit's own files. Raises `EncodingError` unless it is plain data."""
    encoder = encoder or RecordEncoder()
    text = json.dumps([_hash_package(), encoder.encode(record)])
    return digest_buffers([text.encode(), *encoder.buffers])


@cache
def _hash_package() -> str:
    hashes = []
    for directory, subdirectories, file_names in Path(__file__).parent.parent.walk():
        subdirectories[:] = sorted(set(subdirectories) - {"__pycache__"})
        for name in sorted(file_names):
            if name.endswith((".py", ".pyc", ".lark", ".json")):
                with open(os.path.join(directory, name), "rb", buffering=0) as stream:
                    hashes.append(hash_chunk(stream.read()))
    return combine_hashes(hashes)


def _get_entry_path(key: str) -> Path:
    return get_cache_directory() / "functions" / f"nestjit_{key[:32]}"


def read_cache_entry(key: str, buffers: Sequence[Bytes] = (), *, is_writable: bool = False) -> CacheEntry | None:
    """Return the entry `key`, or None. `buffers` equal those that it was written with.

    If `is_writable`, its byte strings are aligned, copy-on-write memoryviews.
    """
    _wait_for_write(path := _get_entry_path(key))
    with contextlib.suppress(OSError, ValueError, EncodingError), path.open("rb") as stream:
        byte_count = os.fstat(stream.fileno()).st_size - _CHECKSUM_BYTES
        content = map_file(stream, is_writable=is_writable)
        checksum = digest_file(stream, byte_count, checksum_chunk)
        if byte_count <= 0 or content[byte_count:] != checksum.encode():
            return None
        index_end = byte_count - _OFFSET_BYTES
        index_start = int.from_bytes(content[index_end:byte_count], "little")
        stored_key, extents, data = json.loads(bytes(content[index_start:index_end]))
        if stored_key == key:
            mark_entry_used(path)
            views = (content[start : start + size] for start, size in extents)
            sections = [view if is_writable or len(view) >= _MIN_MAPPED_BYTES else bytes(view) for view in views]
            return CacheEntry(decode_record(data, [*buffers, *sections]), checksum)
    return None


def write_cache_entry(key: str, record: object, buffers: Sequence[Bytes] = ()) -> str | None:
    """Store `record`, apart from those of its byte strings that are in `buffers`. Return the checksum, or None."""
    return _write_entry(_get_entry_path(key), key, record, buffers)


def _write_entry(path: Path, key: str, record: object, buffers: Sequence[Bytes] = ()) -> str | None:
    encoder = RecordEncoder(buffers)
    with contextlib.suppress(OSError, EncodingError):
        data = encoder.encode(record)
        sections, extents, end = encoder.buffers[len(buffers) :], [], 0
        for section in sections:
            extents.append((start := end + -end % _ALIGNMENT_BYTES, len(section)))
            end = start + len(section)
        index = json.dumps([key, extents, data], separators=(",", ":")).encode() + end.to_bytes(_OFFSET_BYTES, "little")
        byte_count = end + len(index) + _CHECKSUM_BYTES
        # A function's weights and its packed weights must fit together, or each would evict the other.
        if 2 * byte_count < MAX_CACHE_BYTES:
            reserve_cache_space(path.parent, byte_count, MAX_CACHE_BYTES)
            with write_atomically(path) as stream:
                for (start, _), section in zip(extents, sections):
                    stream.writelines([bytes(start - stream.tell()), section])
                stream.write(index)
                return _append_checksum(stream)
    return None


def write_large_cache_entry(key: str, record: object, byte_count: int) -> None:
    """Store `record` in the background if that takes long. This process waits for it before it reads it or exits."""
    _wait_for_write(path := _get_entry_path(key))
    if byte_count >= _MIN_BACKGROUND_BYTES:
        thread = threading.Thread(target=_write_entry, args=(path, key, record), name="nestjit-writer", daemon=False)
        with contextlib.suppress(RuntimeError):  # The process is at its thread limit, or is shutting down.
            thread.start()
            _writers[path] = thread
            return
    _write_entry(path, key, record)


def _wait_for_write(path: Path) -> None:
    if thread := _writers.get(path):
        thread.join()


def _append_checksum(stream: BinaryIO) -> str:
    stream.flush()
    with open(stream.name, "rb") as reader:
        checksum = digest_file(reader, stream.tell(), checksum_chunk)
    stream.write(checksum.encode())
    return checksum
