"""Memory that Python owns and compiled code uses."""

import sys
from collections.abc import Sequence

import numpy as np

from nestjit.ir.dtypes import Array
from nestjit.ir.errors import ExecutionError, Location

MAX_ALLOCATION_BYTES = 2**62
"""Compiled code clamps sizes to this value, which no allocation can satisfy."""
_ALIGNMENT_BYTES = 128


class _ForeignMemory:
    """The base object of an array on memory that it does not own. It keeps the owner alive."""

    def __init__(self, address: int, byte_count: int, owner: object) -> None:
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (byte_count,), "data": (address, False)}
        self._owner = owner


def view_bytes(address: int, byte_count: int, owner: object = None) -> Array:
    return np.asarray(_ForeignMemory(address, byte_count, owner))


def view_words(address: int, word_count: int) -> Array:
    return view_bytes(address, 8 * word_count).view(np.int64) if word_count else np.empty(0, np.int64)


def create_allocation_error(byte_count: int, location: Location | None) -> ExecutionError:
    suffix = " or more" if byte_count == MAX_ALLOCATION_BYTES else ""
    return ExecutionError(f"cannot allocate {byte_count:,} bytes{suffix}", location)


def copy_array(array: Array, location: Location | None) -> Array:
    """Return a row-major copy. A broadcast view can have more elements than fit in memory."""
    try:
        return array.copy()
    except MemoryError:
        raise create_allocation_error(array.nbytes, location) from None


class MemoryBlock:
    """Aligned memory. Its arrays hold a reference to `storage`, so the reference count tells whether it is in use."""

    __slots__ = ("_free_reference_count", "_padding", "address", "last_call", "size", "storage")

    def __init__(self, size: int, location: Location | None = None, *, is_zeroed: bool = False) -> None:
        try:
            self.storage = (np.zeros if is_zeroed else np.empty)(size + _ALIGNMENT_BYTES, np.uint8)
        except MemoryError, ValueError:
            raise create_allocation_error(size, location) from None
        self.size, self._padding = size, -self.storage.ctypes.data % _ALIGNMENT_BYTES
        self.address = self.storage.ctypes.data + self._padding
        self.last_call = 0
        """The number of the latest call that took it from a `BlockPool`."""
        self._free_reference_count = sys.getrefcount(self.storage)

    @staticmethod
    def from_buffer(buffer: memoryview) -> MemoryBlock:
        """Return a block on the memory of `buffer`, which is aligned and writable."""
        block = MemoryBlock(0)
        block.storage = np.frombuffer(buffer, np.uint8)
        block.size, block.address, block._padding = len(buffer), block.storage.ctypes.data, 0
        return block

    @property
    def is_free(self) -> bool:
        return sys.getrefcount(self.storage) == self._free_reference_count

    def view_array(self, shape: Sequence[int], dtype: np.dtype[np.generic]) -> Array:
        return np.ndarray(shape, dtype, self.storage, self._padding)


class BlockPool:
    """Reuses the memory of a result after the caller has dropped it, which avoids page faults."""

    def __init__(self, max_block_count: int) -> None:
        self.blocks: list[MemoryBlock] = []
        self._max_block_count = max_block_count

    def find_free_block(self, size: int) -> MemoryBlock | None:
        for block in self.blocks:
            if size <= block.size <= 2 * size and block.is_free:
                return block
        return None

    def add_block(self, block: MemoryBlock) -> None:
        self.blocks = [block, *self.blocks][: self._max_block_count]

    def evict_blocks(self, first_kept_call: int) -> None:
        """Drop the blocks that were last used before that call. One that a result still uses is freed with it."""
        self.blocks = [block for block in self.blocks if block.last_call >= first_kept_call]
