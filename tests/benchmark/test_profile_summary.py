import json

import numpy as np

import nestjit
from nestjit.benchmark import profile as profile_module
from nestjit.benchmark.peaks import MemoryLevel, Peaks
from tests.compiling import EXAMPLES
from tests.debugging.test_overview import build_layers

PEAKS = Peaks(2, 200e9, (MemoryLevel("L1", 400e9, 0), MemoryLevel("memory", 10e9, 1 << 20)), 2)


def test_large_profile_opens_with_a_summary(monkeypatch):
    monkeypatch.setattr(profile_module, "measure_peaks", lambda thread_count: PEAKS)
    profile = nestjit.jit(build_layers(9)).profile(*np.zeros((2, 16, 16), "f"))
    [group] = (group for group in profile.groups if group.kind == "matmul")
    assert (group.shape, [row.layer for row in group.rows]) == ("16x16 k=16", [f"blocks.{i}.<fc>" for i in range(9)])
    assert np.isclose(group.compute_roofline_share(PEAKS), 9 * 2 * 16**3 / 200e9 / group.seconds)
    assert str(profile).index("blocks.*.<fc>") < str(profile).index("whole call")


def test_trace_has_an_event_for_each_tile(tmp_path):
    compiled = nestjit.jit(EXAMPLES / "linear_relu.mlir", schedule="auto")
    profile = compiled.profile(np.ones((333, 300), "f"), np.ones((500, 300), "f"), np.ones(500, "f"))
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    call, *nests = (event for event in events if event["ph"] == "X")
    assert len(nests) == sum(row.execution_count for row in profile) > 0
    tracks = {event["tid"] for event in events if event["name"] == "thread_name"}
    assert tracks == {event["tid"] for event in (call, *nests)}
    for track in tracks:
        bounds = [
            time for event in nests if event["tid"] == track for time in (event["ts"], event["ts"] + event["dur"])
        ]
        assert np.diff([0, *bounds, call["dur"]]).min() > -1e-6
