import json
from pathlib import Path

import pytest

from tests.api.test_compare import SQUARE

COMPARE_COMMAND = "compare a.mlir --schedule as-written --schedule auto --seconds 0"


def test_saved_sweep_reloads_and_plots(cli):
    pytest.importorskip("matplotlib")
    sweep_result = cli(f"{COMPARE_COMMAND} --sweep-sizes 4,16 --shape x=? --baseline auto --json", a=SQUARE)
    points = json.loads(sweep_result.out)["points"]
    assert [(point["size"], point["inputs"]) for point in points] == [(4, ["tensor<4xf32>"]), (16, ["tensor<16xf32>"])]
    assert points[0]["variants"][1]["speedup"] == 1

    Path("saved.json").write_text(sweep_result.out)
    reload_result = cli("compare saved.json --plot curves.svg --metric gbps --html page.html")
    assert reload_result.status == 0
    assert "Speed-ups are relative to auto." in reload_result.out
    assert "GB/s" in Path("curves.svg").read_text()
    assert "tensor&lt;16xf32&gt;" in Path("page.html").read_text()
    assert "--seconds does not apply" in cli("compare saved.json --seconds 5").err


def test_thread_sweep_records_the_thread_count(cli):
    [point] = json.loads(cli(f"{COMPARE_COMMAND} --sweep-threads 1 --shape 4 --json", a=SQUARE).out)["points"]
    assert point["threads"] == point["environment"]["threads"] == 1


def test_a_schedule_can_be_compared_with_itself(cli):
    variants = json.loads(cli(f"{COMPARE_COMMAND} --schedule auto --shape 4 --json", a=SQUARE).out)["variants"]
    assert [variant["name"] for variant in variants] == ["as-written", "auto", "auto #3"]


@pytest.mark.parametrize(
    ("options", "expected_status", "message"),
    [
        ("--sweep-sizes 1,,2", 2, "comma-separated integers"),
        ("--sweep-sizes 1 --sweep-threads 1", 2, "not allowed with"),
        ("--sweep-sizes 1,2 --shape 3", 1, "needs an argument name"),
        ("--sweep-threads 1 --threads 1", 1, "mutually exclusive"),
        ("--sweep-threads 1 --roofline r.png", 1, "single thread count"),
        ("--shape 3 --metric gflops", 1, "--metric requires"),
        ("--shape 3 --baseline numpy", 1, "must be one of the variants"),
    ],
)
def test_conflicting_or_invalid_options_are_rejected(cli, options, expected_status, message):
    result = cli(f"{COMPARE_COMMAND} {options}", a=SQUARE)
    assert (result.status, result.out) == (expected_status, "")
    assert message in result.err
