import threading

import pytest

from nestjit.support.pass_manager import Pass, PassInstrumentation, PassManager, PassTimer, instrument_passes


class UserError(Exception):
    pass


def verify_non_negative(values):
    if min(values) < 0:
        raise ValueError("negative value")


MANAGER = PassManager(verify_non_negative, str, UserError)
ADD = Pass("add-offset", lambda values, offset: [value + offset for value in values])
NEGATE = Pass("negate", lambda values, _: [-value for value in values], "Negator")
REVERSE = Pass("reverse", lambda values, _: values.reverse())


def run_instrumented(passes, values, verify_by_default=False, **options):
    with instrument_passes(PassInstrumentation(**options)):
        return MANAGER.run(passes, values, 10, verify_by_default=verify_by_default)


def test_passes_run_in_order_in_place_or_by_value(capsys):
    assert run_instrumented([ADD, REVERSE, NEGATE], [1, 2]) == [-12, -11]
    assert capsys.readouterr() == ("", "")


def test_dumps_surround_the_selected_passes(capsys):
    run_instrumented([ADD, NEGATE, REVERSE], [1], print_before=["add-offset"], print_after=["negate"])
    assert capsys.readouterr().err == (
        "// -----// IR Dump Before AddOffset (add-offset) //----- //\n[1]\n\n"
        "// -----// IR Dump After Negator (negate) //----- //\n[-11]\n\n"
    )


@pytest.mark.parametrize(
    ("values", "options", "expected_note"),
    [
        ([1], {"verify_each": True}, "after pass 'negate'"),
        ([1], {"verify_by_default": True}, "after pass 'negate'"),
        ([-1], {"verify_each": True}, "before pass 'reverse'"),
    ],
)
def test_verification_names_the_pass(values, options, expected_note):
    with pytest.raises(ValueError, match=expected_note):
        run_instrumented([REVERSE, NEGATE, NEGATE], values, **options)


def test_verify_each_false_overrides_the_default():
    assert run_instrumented([NEGATE], [1], verify_by_default=True, verify_each=False) == [-1]


def test_invalid_ir_is_dumped_before_it_is_rejected(capsys):
    with pytest.raises(ValueError):
        run_instrumented([NEGATE], [1], verify_each=True, print_after_all=True)
    assert "[-1]" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error_class", "expected_notes"), [(KeyError, ["note: internal error in pass 'fail'"]), (UserError, [])]
)
def test_only_an_internal_error_names_the_pass(error_class, expected_notes):
    def raise_error(values, _):
        raise error_class

    with pytest.raises(error_class) as caught:
        run_instrumented([ADD, Pass("fail", raise_error)], [1])
    assert getattr(caught.value, "__notes__", []) == expected_notes


def test_timer_merges_repeated_passes_and_nests_inner_ones():
    timer, outer = PassTimer(), Pass("outer", lambda values, offset: MANAGER.run([ADD], values, offset))
    run_instrumented([ADD, outer, ADD], [1], timer=timer)
    assert list(timer.seconds) == [("add-offset",), ("outer",), ("outer", "add-offset")]


def test_timing_report_counts_nested_time_once():
    timer = PassTimer({("outer",): 2.0, ("other",): 1.0, ("outer", "inner"): 0.5})
    assert timer.format_report(4.0).splitlines()[-5:] == [
        "    2.0000 ( 50.0%)  outer",
        "    0.5000 ( 12.5%)    inner",
        "    1.0000 ( 25.0%)  other",
        "    1.0000 ( 25.0%)  Rest",
        "    4.0000 (100.0%)  Total",
    ]


def test_instrumentation_is_limited_to_its_context(capsys):
    entered = threading.Event()
    thread = threading.Thread(target=lambda: entered.wait() and MANAGER.run([ADD], [1], 0))
    thread.start()
    with instrument_passes(PassInstrumentation(print_after_all=True)):
        entered.set()
        thread.join()
    MANAGER.run([ADD], [1], 0)
    assert capsys.readouterr().err == ""
