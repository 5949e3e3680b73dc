import re

import pytest

from nestjit.loop_opt import pipeline
from tests.cli.test_opt import list_dumps


def test_print_after_all_follows_the_listed_order(cli):
    listing = cli("emit --list-passes")
    expected = re.findall(r"^  (\S+)$", listing.out.partition("planner passes:")[2], re.MULTILINE)
    result = cli("emit example:add_mul --schedule auto --print-after-all --verify-each")
    assert (listing.status, result.status) == (0, 0)
    assert {"tile-and-fuse", "parallelize-copies", "lower-nests"} <= set(expected)
    assert list_dumps(result.err) == [("After", name) for name in expected]
    assert result.out == cli("emit example:add_mul --schedule auto").out


def test_print_after_selects_planner_and_loop_passes(cli):
    flags = "--print-after wrap-literals,raise-loops --print-after inline-producers"
    result = cli(f"emit example:add_mul --stage loops --schedule unfused {flags}")
    assert list_dumps(result.err) == [("After", "raise-loops"), ("After", "wrap-literals")]
    assert "func.func" in result.err
    assert result.err.endswith(result.out + "\n")


def test_time_passes_reports_planner_and_loop_passes(cli):
    report = cli("emit example:add_mul --schedule auto --time-passes").err
    assert {"tile-and-fuse", "lower-nests", "Total"} <= set(re.findall(r"%\)  (\S+)", report))


def test_unknown_pass_name_lists_the_valid_names(cli):
    result = cli("emit example:add_mul --print-after lower-nest")
    assert result.status == 2
    assert "did you mean 'lower-nests'?" in result.err
    assert "'tile-and-fuse'" in result.err


@pytest.mark.parametrize(("flags", "expected_status"), [("", 0), ("--verify-each", 1)])
def test_verify_each_names_the_faulty_pass(cli, monkeypatch, flags, expected_status):
    monkeypatch.setattr(pipeline, "assign_slots", lambda body, _: body)
    result = cli(f"emit example:add_mul --stage loops --schedule unfused {flags}")
    assert result.status == expected_status
    assert ("the IR is invalid after pass 'assign-slots'" in result.err) == bool(expected_status)
