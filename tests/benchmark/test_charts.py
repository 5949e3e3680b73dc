import math

import pytest

import nestjit
from nestjit.benchmark.outputs import Sweep
from nestjit.benchmark.peaks import MemoryLevel, Peaks
from nestjit.benchmark.report import Variant
from tests.benchmark.reports import MIXED_REPORT, SWEEP, create_report, create_variant

pytest.importorskip("matplotlib")

PEAKS = Peaks(2, 200e9, (MemoryLevel("L1", 400e9, 0), MemoryLevel("memory", 10e9, 0)), 2)


def test_bar_chart_has_medians_and_labels(tmp_path):
    figure = MIXED_REPORT.plot(tmp_path / "times.png")
    assert (tmp_path / "times.png").read_bytes().startswith(b"\x89PNG")
    assert [bar.get_width() for bar in figure.axes[0].patches] == [0.0123, 1]
    assert [text.get_text() for text in figure.axes[0].texts] == [
        "12.3 ms, baseline",
        "1.00 s, differs",
        "failed",
    ]


@pytest.mark.parametrize(("metric", "expected_values"), [("seconds", [1, 2, 3]), ("gflops", [1, 1 / 2, 1 / 3])])
def test_curve_omits_mismatching_points(metric, expected_values):
    figure = SWEEP.plot(metric=metric)
    assert list(figure.axes[0].lines[0].get_ydata()) == pytest.approx([*expected_values, math.nan], nan_ok=True)
    assert figure._repr_png_()[0].startswith(b"\x89PNG")


def test_roofline_has_a_point_per_matching_variant(tmp_path):
    figure = MIXED_REPORT.plot_roofline(tmp_path / "roofline.svg", peaks=PEAKS)
    point, bound = (line.get_xydata()[0].tolist() for line in figure.axes[0].lines[:2])
    assert (point, bound) == (pytest.approx([10, 1 / 0.0123]), pytest.approx([10, 100]))
    assert "81% of the bound that memory bandwidth sets" in figure.get_suptitle()


def test_report_with_only_failed_variants_plots():
    failed_report = create_report(Variant("a", error=ValueError()))
    for result in (failed_report, Sweep("size", {0: failed_report, 1: failed_report})):
        assert result.plot()._repr_png_()[0].startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda: SWEEP.plot(metric="time"), "unknown metric 'time'"),
        (lambda: MIXED_REPORT.plot("times.mlir"), "expected an image suffix"),
        (lambda: MIXED_REPORT.plot_roofline(), "another machine"),
        (lambda: create_report(Variant("a", error=ValueError())).plot_roofline(), "a matching variant"),
        (
            lambda: Sweep(
                "threads", {count: create_report(create_variant("a", 1), thread_count=count) for count in (1, 2)}
            ).plot_roofline(),
            "single thread count",
        ),
    ],
)
def test_invalid_plot_request_raises(plot, message):
    with pytest.raises(nestjit.ArgumentError, match=message):
        plot()
