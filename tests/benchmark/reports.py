"""Synthetic reports, which require no timing."""

import math

from nestjit.benchmark.checking import Agreement
from nestjit.benchmark.outputs import Report, Sweep
from nestjit.benchmark.report import Variant
from nestjit.benchmark.timing import Timing
from nestjit.benchmark.work import Work
from nestjit.ir.errors import TransformError

BIT_EXACT, MISMATCH = Agreement(True, 0, None), Agreement(False, math.inf, "output 0 differs")
MARKUP_NAME = "[bold]\x1b<i>$a_$"


def create_variant(name, median, agreement=BIT_EXACT):
    return Variant(name, agreement, Timing(median, median * 0.95, median * 1.05, 9), 0.5, 42_000_000)


def create_report(*variants, baseline=None, thread_count=2):
    environment = {"cpu": "some CPU", "threads": thread_count, "versions": {"numba": "1"}}
    return Report("main", ("tensor<4xf32>",), variants, 0, environment, Work(10**9, 10**8), baseline).add_rates()


MIXED_REPORT = create_report(
    create_variant(MARKUP_NAME, 0.0123),
    create_variant("b", 1, MISMATCH),
    Variant("c", error=TransformError("rejected")),
)
SWEEP = Sweep(
    "size",
    {
        1: create_report(create_variant("a", 1), create_variant(MARKUP_NAME, 2)),
        8: create_report(create_variant("a", 2), create_variant(MARKUP_NAME, 3)),
        64: create_report(create_variant("a", 3), create_variant(MARKUP_NAME, 3)),
        512: create_report(create_variant("a", 4, MISMATCH), create_variant(MARKUP_NAME, 5)),
    },
)
