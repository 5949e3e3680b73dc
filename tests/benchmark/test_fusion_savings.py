import numpy as np

import nestjit
from tests.display.pages import render_and_parse


def compare_schedules(function, *inputs, **options):
    return nestjit.compare(function, inputs=inputs, variants=["unfused", "auto"], seconds=0, **options)


def test_single_group_reports_the_medians_and_survives_saving(tmp_path):
    report = compare_schedules(lambda x: np.exp(x + x) * x, np.ones((40, 50), "f"))
    [saving] = report.fusion_savings
    assert (len(saving.kinds), saving.shape, saving.saved_bytes) == (3, "40x50", 2 * 40 * 50 * 4)
    assert (saving.unfused_seconds, saving.fused_seconds) == tuple(variant.median_seconds for variant in report)
    assert "16.0 kB" in str(report) and "16.0 kB" in render_and_parse(report).collect_texts("td")
    report.save(tmp_path / "report.json")
    assert nestjit.load_report(tmp_path / "report.json").fusion_savings == report.fusion_savings


def test_profile_times_each_group():
    inputs = np.ones(1000, "f"), np.ones(3000, "f")
    report = compare_schedules(lambda x, y: (np.exp(x) * x, np.abs(y) + y), *inputs, profile=True)
    assert [saving.saved_bytes for saving in report.fusion_savings] == [4000, 12000]
    assert all(saving.unfused_seconds > 0 and saving.fused_seconds > 0 for saving in report.fusion_savings)
