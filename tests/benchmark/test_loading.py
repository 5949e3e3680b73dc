import json

import pytest

import nestjit
from tests.benchmark.reports import MIXED_REPORT, SWEEP


@pytest.mark.parametrize("report", [MIXED_REPORT, SWEEP], ids=["report", "sweep"])
def test_saved_report_round_trips(report, tmp_path):
    report.save(tmp_path / "saved.json")
    loaded = nestjit.load_report(tmp_path / "saved.json")
    assert (type(loaded), loaded.to_dict(), str(loaded)) == (type(report), report.to_dict(), str(report))


def test_a_report_without_a_version_rates_or_samples_loads(tmp_path):
    fields = MIXED_REPORT.to_dict()
    for record in (fields, *fields["variants"]):
        for key in ("format_version", "work", "baseline", "speedup", "gflops", "gbps", "samples_seconds"):
            record.pop(key, None)
    (tmp_path / "saved.json").write_text(json.dumps(fields))
    assert nestjit.load_report(tmp_path / "saved.json").verdict == MIXED_REPORT.verdict


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a saved report"),
        ("[]", "expected a value of type dict, got list"),
        ("{}", "missing field 'environment'"),
        ('{"format_version": 99}', "format version 99"),
        (None, "cannot read"),
    ],
)
def test_invalid_report_file_raises(text, message, tmp_path):
    if text is not None:
        (tmp_path / "saved.json").write_text(text)
    with pytest.raises(nestjit.NestjitError, match=message):
        nestjit.load_report(tmp_path / "saved.json")


def walk_fields(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from walk_fields(child)


@pytest.mark.parametrize("invalid_value", [None, "x", -1, 0, [], {}])
def test_corrupt_field_is_rejected_or_still_renders(invalid_value, tmp_path):
    fields, error_count = {"over": "size", "points": [MIXED_REPORT.to_dict() | {"size": 1}]}, 0
    for container, key in list(walk_fields(fields)):
        original_value, container[key] = container[key], invalid_value
        (tmp_path / "saved.json").write_text(json.dumps(fields))
        container[key] = original_value
        try:
            loaded = nestjit.load_report(tmp_path / "saved.json")
        except nestjit.NestjitError:
            error_count += 1
        else:
            assert "variant" in loaded.to_html()
    assert error_count > 10
