"""Treating a short program like a network: sharing its loops, and splitting its entry into segments."""

from contextlib import contextmanager
from unittest.mock import patch

from nestjit.codegen import decorators, segments
from nestjit.loop_ir import templates
from nestjit.loop_ir.signature import NodeSignature
from nestjit.lowering import loop_templates
from nestjit.support.lru_cache import LruCache


def _describe_lowered_loop(lowered):
    if lowered.template is None:
        return None
    template = lowered.template
    return NodeSignature((template.parameters, template.statement), template.bounds).key, lowered.origins


class _VerifyingCache(LruCache):
    """Lowers every loop, to check that the key covers all that the result depends on."""

    def get_or_compute(self, key, compute):
        expected = compute()
        actual = super().get_or_compute(key, lambda: expected)
        assert _describe_lowered_loop(actual) == _describe_lowered_loop(expected)
        return actual


_lowered_loops = _VerifyingCache(capacity=1024)


@contextmanager
def force_loop_sharing():
    with (
        patch.object(templates, "_MIN_LOOP_COUNT", 1),
        patch.object(loop_templates, "_lowered_loops", _lowered_loops),
        patch.object(decorators, "_MIN_LAUNCH_COUNT", 2),
        patch.object(segments, "_LAUNCHES_PER_SEGMENT", 1),
    ):
        yield
