"""A two-stage pipeline. An executor cannot replace it, since that rejects work after the main thread has exited."""

import contextlib
import queue
import sys
import threading
from collections.abc import Callable, Iterable

_SWITCH_INTERVAL_SECONDS = 1e-4
"""After each of its many short calls into a library, a consumer would otherwise wait 5 ms for the GIL."""


def map_pipelined[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int = 2
) -> list[Result]:
    """Apply `function` to each item on other threads while this thread produces `items`, and then on this one too."""
    pending_items, threads = queue.SimpleQueue[tuple[int, Item] | None](), list[threading.Thread]()
    results, failures = dict[int, Result](), list[BaseException]()

    def consume_items() -> None:
        try:
            while (entry := pending_items.get()) is not None and not failures:
                results[entry[0]] = function(entry[1])
        except BaseException as failure:
            failures.append(failure)

    previous_interval = sys.getswitchinterval()
    try:
        sys.setswitchinterval(min(previous_interval, _SWITCH_INTERVAL_SECONDS))
        for entry in enumerate(items):
            pending_items.put(entry)
            if len(threads) < thread_count - 1:
                with contextlib.suppress(RuntimeError):  # If a thread cannot start, this one does its work.
                    (thread := threading.Thread(target=consume_items, name="nestjit-worker")).start()
                    threads.append(thread)
    except BaseException as failure:
        failures.append(failure)
    finally:
        for _ in range(thread_count + 1):
            pending_items.put(None)
        sys.setswitchinterval(previous_interval)
        consume_items()
        for thread in threads:
            thread.join()
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(results))]
