import json
import xml.etree.ElementTree as ElementTree

import pytest
from rich.console import Console

import nestjit
from tests.benchmark.reports import MARKUP_NAME, MISMATCH, MIXED_REPORT, SWEEP, create_report, create_variant


@pytest.mark.parametrize(
    ("variants", "expected_verdict"),
    [
        ([create_variant("a", 3), create_variant("b", 1)], "b is fastest: 3.00x as fast as a."),
        (
            [create_variant("a", 1), create_variant("b", 1.05), create_variant("c", 2)],
            "a and b are within noise of each other; a is 2.00x as fast as c.",
        ),
        (
            [create_variant("a", 3), create_variant("b", 1, MISMATCH)],
            "a is the only variant that matches the reference.",
        ),
        ([create_variant("a", 1, MISMATCH)], "No variant matches the reference."),
    ],
)
def test_verdict_names_the_fastest_variants(variants, expected_verdict):
    assert create_report(*variants).verdict == expected_verdict


def test_sweep_verdict_groups_points_by_fastest_variants():
    assert SWEEP.verdict == (
        f"At sizes 1 and 8, a is fastest. At size 64, a and {MARKUP_NAME} are within noise of each other. "
        f"At size 512, {MARKUP_NAME} is fastest."
    )


@pytest.mark.parametrize(
    ("baseline", "speedups"), [(None, [None, 1, 4]), ("fast", [None, 0.25, 1]), ("wrong", [None, None, None])]
)
def test_only_variants_that_match_have_rates_or_serve_as_the_baseline(baseline, speedups):
    result = create_report(
        create_variant("wrong", 0.1, MISMATCH),
        create_variant("slow", 2),
        create_variant("fast", 0.5),
        baseline=baseline,
    )
    assert [variant.speedup for variant in result] == speedups
    assert [(variant.gflops, variant.gbps) for variant in result] == [(None, None), (0.5, 0.05), (2, 0.2)]


@pytest.mark.parametrize("width", [50, 80, 200])
def test_table_escapes_names_and_truncates_no_number(width):
    console = Console(width=width, color_system=None)
    with console.capture() as capture:
        console.print(MIXED_REPORT)
    fragments = ["[bold]", "bit-exact", "12.3 ms", "11.7-12.9 ms", "81.3", "8.13", "42.0 MB", "500 ms", "some CPU"]
    for fragment in [*fragments, "DIFFERS", "FAILED", "c: error: rejected"]:
        assert fragment in capture.get()
    assert "\x1b" not in capture.get()


def test_sweep_table_names_the_mismatching_point():
    assert "a, at size 512: output 0 differs" in str(SWEEP)


@pytest.mark.parametrize("result", [MIXED_REPORT, SWEEP], ids=["report", "sweep"])
def test_html_shows_names_as_plain_text(result):
    root = ElementTree.fromstring(result._repr_html_())
    assert not root.findall(".//i")
    assert len(root.findall(".//tbody/tr")) == len(result.rows())
    assert all(fragment in "".join(root.itertext()) for fragment in ("<i>$a_$", "tensor<4xf32>", "DIFFERS"))
    assert "<i>" not in result.to_html()


def test_json_has_no_infinities():
    variants = json.loads(MIXED_REPORT.to_json(), parse_constant=pytest.fail)["variants"]
    assert [(variant["matches"], variant["median_seconds"]) for variant in variants] == [
        (True, 0.0123),
        (False, 1),
        (False, None),
    ]


def test_rows_convert_to_a_pandas_frame():
    frame = pytest.importorskip("pandas").DataFrame(SWEEP.rows())
    assert frame.pivot(index="size", columns="name", values="median_seconds")["a"].tolist() == [1, 2, 3, 4]
    assert frame[frame.leads]["size"].tolist() == [1, 8, 64, 64, 512]


def test_save_takes_its_format_from_the_suffix(tmp_path):
    MIXED_REPORT.save(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().startswith("<!DOCTYPE html>")
    with pytest.raises(nestjit.ArgumentError, match=r"\.json or \.html"):
        MIXED_REPORT.save(tmp_path / "report.txt")
