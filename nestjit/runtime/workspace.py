"""The memory of one running call, and the handler of the requests that compiled code sends to Python.

Python owns every block, and compiled code calls back only to grow a slot. So a failed call leaks nothing, and the
steady state allocates nothing. `workspace_layout.py` describes the rows.
"""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nestjit.ir.dtypes import Array
from nestjit.ir.errors import ExecutionError, Location
from nestjit.ir.limits import MAX_CALL_DEPTH
from nestjit.runtime import workspace_layout as layout
from nestjit.runtime.blocks import BlockPool, MemoryBlock
from nestjit.runtime.idle_memory import RECLAIMER
from nestjit.runtime.stack import get_stack_limit
from nestjit.runtime.workspace_layout import Request

CALLS_PER_TRIM = 128
"""Large blocks that this many consecutive calls have not needed are freed."""
_LARGE_BLOCK_BYTES = 1 << 20
_IDLE_BLOCK_BYTES = 32 << 20
"""A pooled result of this size is also freed when the function is no longer called."""

type OwnerLookup = Callable[[int], Array | None]
"""Returns the array that contains an address."""
type ExternHandler = Callable[[int, OwnerLookup], tuple[list[Array], list[Array]]]
"""Reads the operands from the words at an address, and writes the descriptors of the results there. Returns the result
tensors, which must live until compiled code has copied them, and the result memrefs, which must outlive the call."""


class Workspace:
    """Serves one call at a time. `location` is that of the function, for the errors of failed requests."""

    def __init__(
        self,
        slot_count: int,
        thread_count: int,
        result_count: int,
        host_callback: int,
        thread_pool: int,
        function_addresses: Sequence[int],
        externs: Sequence[ExternHandler],
        location: Location | None,
    ) -> None:
        self.call_allocations: dict[int, Array] = {}
        """The arrays that live until the call ends or returns them, by address."""
        self.teams: list[Array] = []
        """The rows of the caller and its workers, and then those of each depth of recursion."""
        self.signature_table: Array | None = None
        """Owns the memory at `SIGNATURE_TABLE`."""
        self._externs, self._location = externs, location
        self._function_table = np.array(function_addresses, np.int64)
        self._result_pool = BlockPool(2 * result_count)
        self._slot_blocks: dict[tuple[int, int], MemoryBlock] = {}
        """By the address of the row and the index of the slot."""
        self._rows_by_address: dict[int, Array] = {}
        self._exceptions: list[BaseException] = []
        self._extern_tensors: list[Array] = []
        self._released_addresses: set[int] = set()
        self._allocation_lock = threading.Lock()
        self._call_count_when_polled = 0

        word_count = layout.FIRST_SLOT + 2 * slot_count
        row = self._row_template = np.zeros(word_count + -word_count % layout.ROW_ALIGNMENT_WORDS, np.int64)
        row[layout.HOST_CALLBACK], row[layout.REQUEST_HANDLER] = host_callback, id(self)
        row[layout.EXCEPTIONS], row[layout.THREAD_POOL] = id(self._exceptions), thread_pool
        row[layout.ROW_BYTES], row[layout.FUNCTION_TABLE] = row.nbytes, self._function_table.ctypes.data
        self.address = self._add_team(thread_count, call_depth=0)
        self.words = self._rows_by_address[self.address].data
        """The caller's row, as a memoryview, which is faster to index than an array."""

    @property
    def temporary_bytes(self) -> int:
        return sum(block.size for block in list(self._slot_blocks.values()))

    @property
    def call_count(self) -> int:
        return self.words[layout.CALL_COUNT]

    # Failures

    @property
    def has_exception(self) -> bool:
        return bool(self._exceptions)

    def take_exception(self) -> BaseException:
        """Return the exception that a request raised. An interrupt takes precedence over any error."""
        self._exceptions.sort(key=lambda exception: isinstance(exception, Exception))
        del self._exceptions[1:]
        return self._exceptions.pop()

    def take_fault(self) -> tuple[int, list[int]]:
        """Return the index in the error table and the values of a failed check, and clear it."""
        row = next(row for row in self._rows_by_address.values() if row[layout.FAULT])
        number, *values = row[layout.FAULT :][: 1 + layout.MAX_FAULT_VALUES].tolist()
        for rows in self.teams:
            rows[:, layout.FAULT] = 0
        return number - 1, values

    # Requests

    def __call__(self, row_address: int) -> None:
        """Handle the request in the row at `row_address`. Any thread of a parallel loop may send one."""
        row = self._rows_by_address[row_address]
        request, first, second = row[layout.REQUEST :][:3].tolist()
        match request:
            case Request.GROW_SLOT:
                self._grow_slot(row_address, first, second)
            case Request.ALLOCATE:
                with self._allocation_lock:
                    row[layout.REQUEST] = self._allocate_for_call(first)
            case Request.RELEASE:
                with self._allocation_lock:
                    self._released_addresses.update({first} & self.call_allocations.keys())
            case Request.ADD_CALLEE_ROW:
                if row[layout.CALL_DEPTH] >= MAX_CALL_DEPTH:
                    raise ExecutionError(f"calls are nested more than {MAX_CALL_DEPTH} deep", self._location)
                row[layout.CALLEE_ROW] = self._add_team(1, row[layout.CALL_DEPTH] + 1)
            case Request.GET_STACK_LIMIT:
                row[layout.STACK_LIMIT] = row[layout.STACK_LIMIT] or get_stack_limit(first)
                if first <= row[layout.STACK_LIMIT]:
                    message = f"calls are nested {row[layout.CALL_DEPTH]} deep, which exhausts this thread's stack"
                    raise ExecutionError(message, self._location)
            case Request.CALL_EXTERN:
                self._extern_tensors, memrefs = self._externs[first](second, self._find_owner)
                self.retain_arrays(memrefs)
            case Request.TRIM_MEMORY:
                self._trim_memory()
            case Request.HANDLE_SIGNALS:
                pass  # The interpreter ran the handlers on entry to this method.

    def _add_team(self, thread_count: int, call_depth: int) -> int:
        """Allocate the rows of a caller and its workers, and return the address of the first."""
        shape, row_bytes = (1 + thread_count, len(self._row_template)), self._row_template.nbytes
        block = MemoryBlock(shape[0] * row_bytes, self._location)
        rows = block.view_array(shape, self._row_template.dtype)
        rows[:], rows[:, layout.CALL_DEPTH], rows[0, layout.THREAD_COUNT] = self._row_template, call_depth, thread_count
        self.teams.append(rows)
        self._rows_by_address.update({block.address + index * row_bytes: row for index, row in enumerate(rows)})
        return block.address

    def _find_owner(self, address: int) -> Array | None:
        for block in self._slot_blocks.values():
            if block.address <= address < block.address + block.size:
                return block.storage
        arrays = reversed(self.call_allocations.values())
        return next((array for array in arrays if address in range(*byte_bounds(array))), None)

    # Allocation

    def retain_arrays(self, arrays: Sequence[Array]) -> None:
        """Keep `arrays` alive until the call ends."""
        self.call_allocations.update((-id(array), array) for array in arrays)

    def take_pooled_block(self, size: int) -> MemoryBlock:
        block = self._result_pool.find_free_block(size)
        if block is None:
            self._result_pool.add_block(block := MemoryBlock(size, self._location))
            self._schedule_trim(size)
            if size >= _IDLE_BLOCK_BYTES:
                RECLAIMER.watch_owner(self)
        block.last_call = self.words[layout.CALL_COUNT]
        return block

    def _allocate_for_call(self, size: int) -> int:
        """Released memory is reused but not freed before the call ends, so a use after free cannot crash."""
        arrays = self.call_allocations
        self._released_addresses = released = {address for address in self._released_addresses if address in arrays}
        if reusable := [address for address in released if size <= len(arrays[address]) <= 4 * size]:
            released.remove(reusable[0])
            return reusable[0]
        # If sizes keep growing, doubling bounds the total of the released blocks by a multiple of the largest.
        capacity = 2 * size if any(size // 2 <= len(arrays[address]) < size for address in released) else size
        block = self.take_pooled_block(capacity)
        arrays[block.address] = block.view_array([capacity], np.dtype(np.uint8))
        return block.address

    def get_slot_contents(self, slots: Iterable[int]) -> dict[int, memoryview]:
        """Return the memory of those `slots` of the calling thread that have any."""
        blocks = {slot: block for slot in slots if (block := self._slot_blocks.get((self.address, slot)))}
        return {slot: block.view_array([block.size], np.dtype(np.uint8)).data for slot, block in blocks.items()}

    def set_slot_contents(self, contents: Mapping[int, memoryview]) -> None:
        """Use `contents` as the memory of slots of the calling thread, before the first call."""
        self._slot_blocks |= {(self.address, slot): MemoryBlock.from_buffer(data) for slot, data in contents.items()}

    def _get_slot_words(self, row_address: int, slot: int) -> Array:
        return self._rows_by_address[row_address][layout.FIRST_SLOT + 2 * slot :][:2]

    def _grow_slot(self, row_address: int, slot: int, size: int) -> None:
        key, words = (row_address, slot), self._get_slot_words(row_address, slot)
        if key not in self._slot_blocks or self._slot_blocks[key].size < size:
            words[:] = 0
            self._slot_blocks.pop(key, None)  # Freed first, to lower the peak.
            self._slot_blocks[key] = MemoryBlock(size, self._location, is_zeroed=True)
            self._schedule_trim(size)
        words[:] = self._slot_blocks[key].address, min(2 * size, self._slot_blocks[key].size)

    # Shrinking

    def _schedule_trim(self, block_size: int) -> None:
        if block_size >= _LARGE_BLOCK_BYTES and self.words[layout.NEXT_TRIM_CALL] <= self.call_count:
            self.words[layout.NEXT_TRIM_CALL] = self.call_count + CALLS_PER_TRIM

    def _trim_memory(self) -> None:
        """Free the large blocks that recent calls have not needed. It runs before a call, when no slot is live.

        Each trim resets the advertised capacity of the large slots, so the next one sees how much was requested since.
        """
        self._result_pool.evict_blocks(self.call_count - CALLS_PER_TRIM)
        large_slots = {key: block for key, block in self._slot_blocks.items() if block.size >= _LARGE_BLOCK_BYTES}
        used_bytes = sum(int(self._get_slot_words(*key)[1]) for key in large_slots)
        is_oversized = sum(block.size for block in large_slots.values()) > 2 * used_bytes
        # Slots are freed all together: a small one may record that a large one holds packed constants.
        for key in self._slot_blocks if is_oversized else large_slots:
            self._get_slot_words(*key)[1] = 0
        if is_oversized:
            self._slot_blocks.clear()
        blocks = (*self._slot_blocks.values(), *self._result_pool.blocks)
        self._schedule_trim(max((block.size for block in blocks), default=0))

    def release_idle_memory(self) -> bool:
        self._result_pool.evict_blocks(self._call_count_when_polled)
        self._call_count_when_polled = self.call_count
        return any(block.size >= _IDLE_BLOCK_BYTES for block in self._result_pool.blocks)
