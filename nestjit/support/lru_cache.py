"""A bounded cache in memory. Unlike `functools.lru_cache`, it does not keep the inputs of a computation alive."""

from collections.abc import Callable, Hashable


class LruCache[Value]:
    """It has no lock, so threads that miss at the same time each compute the value."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._entries = capacity, dict[Hashable, Value]()

    def get_or_compute(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        value = self._entries.pop(key, None)
        self._entries[key] = value = compute() if value is None else value
        for oldest_key in list(self._entries)[: -self._capacity]:
            self._entries.pop(oldest_key, None)
        return value
