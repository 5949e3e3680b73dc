"""State that is attached to the allocation behind a memref."""

import weakref

from nestjit.ir.dtypes import Array


class AllocationMap[State]:
    """A map whose keys are arrays that own their memory. An entry is removed when its array is collected."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Array], State]] = {}

    def get(self, owner: Array) -> State | None:
        entry = self._entries.get(id(owner))
        return entry[1] if entry else None

    def set(self, owner: Array, state: State) -> None:
        key, entries = id(owner), self._entries
        entries[key] = weakref.ref(owner, lambda _: entries.pop(key, None)), state
