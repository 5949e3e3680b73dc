"""A lifted control-flow graph computes what a direct evaluation of its blocks does."""

import pytest

import nestjit
from nestjit.transforms.legalize import control_flow
from tests.properties.control_flow_graphs import check_graph


@pytest.mark.parametrize("max_depth", [0, 12], ids=["flat", "nested"])
def test_interpreted_graphs_match_direct_evaluation(monkeypatch, max_depth):
    monkeypatch.setattr(control_flow, "_MAX_BRANCH_DEPTH", max_depth)
    assert sum(check_graph(seed, nestjit.interpret) for seed in range(25)) > 60


@pytest.mark.parametrize("schedule", ["as-written", "auto"])
def test_compiled_graphs_match_direct_evaluation(schedule):
    assert sum(check_graph(seed, lambda text: nestjit.jit(text, schedule=schedule)) for seed in range(100, 104)) > 6
