"""The events of one profiled call, and their export in Chrome's trace event format."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nestjit.ir.dtypes import Array


@dataclass(frozen=True, eq=False)
class CallTrace:
    function_name: str
    start_nanoseconds: int
    duration_nanoseconds: int
    events: Array
    """A row for each execution of a loop nest: its index, its start and stop in nanoseconds, and the thread's ID."""
    dropped_event_count: int
    caller_thread_id: int = field(default_factory=threading.get_ident)


def build_chrome_trace(trace: CallTrace, nests: Sequence[tuple[str, Mapping[str, object]]]) -> dict[str, Any]:
    """Return the JSON object of `trace`. `nests` has the name and the arguments of each loop nest's events."""
    tracks = {trace.caller_thread_id: 0}

    def create_event(name: str, track: int, start: int, stop: int, arguments: Mapping[str, object]) -> dict[str, Any]:
        microseconds = {"ts": (start - trace.start_nanoseconds) / 1e3, "dur": (stop - start) / 1e3}
        return {"name": name, "ph": "X", "pid": 0, "tid": track, **microseconds, "args": arguments}

    call_stop = trace.start_nanoseconds + trace.duration_nanoseconds
    events = [create_event(f"@{trace.function_name}", 0, trace.start_nanoseconds, call_stop, {})]
    for index, start, stop, thread_id in sorted(trace.events.tolist(), key=lambda event: event[1]):
        name, arguments = nests[index]
        events.append(create_event(name, tracks.setdefault(thread_id, len(tracks)), start, stop, arguments))
    track_names = [
        {
            "name": "thread_name",
            "ph": "M",
            "pid": 0,
            "tid": track,
            "args": {"name": f"worker {track}" if track else "caller"},
        }
        for track in tracks.values()
    ]
    return {
        "traceEvents": [
            {"name": "process_name", "ph": "M", "pid": 0, "args": {"name": "nestjit"}},
            *track_names,
            *events,
        ],
        "displayTimeUnit": "ns",
        "otherData": {"dropped_event_count": trace.dropped_event_count},
    }
