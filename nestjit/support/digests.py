"""Digests of large files and buffers. Each is a hash of the hashes of its chunks, so that all cores can compute it."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from io import BufferedIOBase

lazy import numpy as np

from nestjit.support.pipelined_map import map_pipelined

type Bytes = bytes | memoryview
type ChunkHasher = Callable[[Bytes | bytearray], bytes]

CHUNK_BYTES = 1 << 20
_MIN_CHUNKS_PER_THREAD = 4
_PAGE_WORDS = 512


def hash_chunk(chunk: Bytes | bytearray) -> bytes:
    return hashlib.sha256(chunk).digest()


def checksum_chunk(chunk: Bytes | bytearray) -> bytes:
    """Hash the sum of the 64-bit words of each page. That detects corruption, ten times as fast as `hash_chunk`."""
    if len(chunk) < CHUNK_BYTES:
        return hash_chunk(chunk)
    return hash_chunk(np.frombuffer(chunk, np.uint64).reshape(-1, _PAGE_WORDS).sum(axis=1).tobytes())


def combine_hashes(hashes: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashes)).hexdigest()


def digest_buffers(buffers: Sequence[Bytes]) -> str:
    chunks = [memoryview(data)[start : start + CHUNK_BYTES] for data in buffers for start in _list_starts(len(data))]
    sizes = [len(data) for data in buffers]
    hashes = map_pipelined(hash_chunk, chunks, _count_threads(sum(sizes)))
    return combine_hashes([hash_chunk(repr(sizes).encode()), *hashes])


def digest_file(stream: BufferedIOBase, byte_count: int, hasher: ChunkHasher = hash_chunk) -> str:
    """Return the digest of the first `byte_count` bytes."""
    return combine_hashes(map_file_chunks(stream, byte_count, lambda chunk: chunk, hasher))


def map_file_chunks[Scanned, Result](
    stream: BufferedIOBase, byte_count: int, scan: Callable[[bytearray], Scanned], process: Callable[[Scanned], Result]
) -> list[Result]:
    """Apply `scan` to the chunks of the first `byte_count` bytes in order, and then `process` to each on any core.

    The chunks are read, since mapped pages would stay resident. Each thread reuses one buffer, which avoids page
    faults, so `process` must not return a view of its chunk.
    """
    lock, starts, buffers = threading.Lock(), iter(_list_starts(byte_count)), dict[int, bytearray]()
    stream.seek(0)

    def process_next_chunk(_: int) -> tuple[int, Result]:
        with lock:
            size = min(CHUNK_BYTES, byte_count - (start := next(starts)))
            if (chunk := buffers.get(threading.get_ident())) is None or len(chunk) != size:
                chunk = buffers[threading.get_ident()] = bytearray(size)
            read_count = stream.readinto(chunk)
            scanned = scan(chunk if read_count == size else chunk[:read_count])
        return start, process(scanned)

    results = dict(map_pipelined(process_next_chunk, _list_starts(byte_count), _count_threads(byte_count)))
    return [results[start] for start in _list_starts(byte_count)]


def _list_starts(byte_count: int) -> range:
    return range(0, byte_count, CHUNK_BYTES)


def _count_threads(byte_count: int) -> int:
    return min(os.process_cpu_count() or 1, 1 + byte_count // (_MIN_CHUNKS_PER_THREAD * CHUNK_BYTES))
