"""The automatic schedule preserves the results of random network fragments, also with NaN and infinity in the data."""

from random import Random

import pytest

from tests.compiling import override_target
from tests.properties import networks
from tests.properties.sharing import force_loop_sharing

SEEDS_AND_REMARKS = [
    (networks.generate_dense_layers, 3, ["an epilogue in those registers"]),
    (networks.generate_dense_layers, 23, ["with prefetching"]),
    (networks.generate_attention, 12, ["skip the trailing columns", "comparison of the maxima", ": parallel"]),
    (networks.generate_attention, 15, ["skip the trailing columns"]),
    (networks.generate_convolutions, 2, ["channels-last"]),
    (networks.generate_convolutions, 20, ["across image lines"]),
    (networks.generate_winograd_convolution, 20, ["as Winograd"]),
    (networks.generate_sparse_gather, 0, ["reads few of its elements"]),
]


@pytest.mark.parametrize(("generator", "seed", "remarks"), SEEDS_AND_REMARKS)
def test_rewritten_network_matches_interpreter(monkeypatch, generator, seed, remarks):
    """The target is fixed, so that each seed triggers its rewrites on every CPU. Its caches force several blocks."""
    override_target(
        monkeypatch,
        vector_bytes=32,
        vector_register_count=16,
        dot_products=(),
        l1_bytes=2048,
        l2_bytes=32768,
        l3_bytes=1 << 24,
        core_count=2,
    )
    explanation = networks.check_network(generator, Random(seed)).explain()
    assert [remark for remark in remarks if remark not in explanation] == []


@pytest.mark.parametrize("generator", networks.NETWORK_GENERATORS)
def test_network_matches_interpreter_on_the_host(generator):
    networks.check_network(generator, Random(1))


@pytest.mark.parametrize("generator", networks.NETWORK_GENERATORS)
def test_network_of_shared_loops_matches_interpreter(generator):
    with force_loop_sharing():
        for seed in (4, 5):
            networks.check_network(generator, Random(seed))
