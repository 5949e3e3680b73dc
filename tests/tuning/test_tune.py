import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nestjit
from nestjit import Knob, Schedule
from nestjit.benchmark.timing import Timing
from nestjit.cli import main
from nestjit.syntax import print_op
from nestjit.tuning import trials
from nestjit.tuning.moves import step_size

LAYER = "ir/linear_relu.mlir"
MATMUL = Schedule().match("linalg.matmul")
UNLIMITED_SECONDS = 10**6
"""A time budget for a search that terminates by exhausting its candidates."""


def assert_schedule_computes_layer(schedule):
    args = [np.random.default_rng(1).integers(-3, 4, shape).astype("f") for shape in [(70, 300), (500, 300), 500]]
    expected = np.maximum(args[0] @ args[1].T + args[2], 0)
    np.testing.assert_array_equal(nestjit.jit(LAYER, schedule=schedule)(*args), expected)


@pytest.fixture
def set_cost_model(monkeypatch):
    """A function that replaces timing with a cost model of the scheduled IR."""

    def install_cost_model(estimate_cost):
        def estimate_seconds(compiled):
            return estimate_cost(print_op(compiled.compilation.scheduled.module)) / 1000

        def fake_time_variants(variants, *_):
            return {name: Timing.from_samples([estimate_seconds(compiled)] * 8) for name, compiled in variants.items()}

        monkeypatch.setattr(trials, "time_variants", fake_time_variants)
        monkeypatch.setattr(trials.Evaluator, "_time_call", lambda _, compiled: estimate_seconds(compiled))
        monkeypatch.setattr(trials, "_LONG_CALL_SECONDS", UNLIMITED_SECONDS)

    return install_cost_model


def test_search_finds_the_best_choice_of_each_knob(set_cost_model):
    set_cost_model(lambda ir: 3 - ("step (12," in ir) - (", 64) shared_outs" in ir))
    schedule = MATMUL.tile([Knob(4, [12, 24]), Knob(16, [64])], parallel=True)
    result = nestjit.tune(LAYER, schedule=schedule, shapes=40, seconds=UNLIMITED_SECONDS)
    assert result.schedule == str(MATMUL.tile([12, 64], parallel=True))
    assert (result.speedup, len(result.trials)) == (3, 5)
    assert "3.00 times as fast" in str(result)
    assert_schedule_computes_layer(pickle.loads(pickle.dumps(result)).schedule)


def test_knob_without_choices_ranges_up_to_the_largest_size():
    assert [step_size(20, stride, 50) for stride in (-9, -2, -1, 1, 2, 4)] == [1, 12, 16, 24, 32, 50]
    assert step_size(0, -1, 50) == 48


def test_unconfirmed_gain_is_not_reported(set_cost_model, monkeypatch):
    set_cost_model(lambda ir: 1)
    monkeypatch.setattr(
        trials.Evaluator, "evaluate_candidate", lambda _, candidate, baseline: trials.Trial(candidate, 1e-4, 10.0)
    )
    schedule = MATMUL.tile([Knob(4, [12])])
    result = nestjit.tune(LAYER, schedule=schedule, shapes=40, seconds=UNLIMITED_SECONDS)
    assert (result.schedule, result.speedup) == (str(schedule), 1)
    assert "the initial schedule (1.00 ms) is kept" in str(result)


def test_illegal_or_mismatching_candidate_is_never_selected(set_cost_model, monkeypatch):
    set_cost_model(lambda ir: 1 if "step (12)" in ir else 5)
    original_collect_outputs = trials.collect_outputs

    def collect_corrupted_outputs(function, run, arguments):
        return [
            output + ("step (12)" in print_op(run.compilation.scheduled.module))
            for output in original_collect_outputs(function, run, arguments)
        ]

    monkeypatch.setattr(trials, "collect_outputs", collect_corrupted_outputs)
    schedule = MATMUL.tile(Knob([4], [[12], [0, 0, 8]]), parallel=True)
    result = nestjit.tune(LAYER, schedule=schedule, shapes=40, seconds=UNLIMITED_SECONDS)
    assert result.schedule == str(schedule)
    mismatch_message, illegal_message = sorted(trial.problem for trial in result.trials)
    assert "does not match the interpreter" in mismatch_message
    assert "cannot run in parallel" in illegal_message


def interrupt_at_trial(trial_number, monkeypatch, signal_count=1):
    """Raise SIGINT `signal_count` times at the start of trial `trial_number`."""
    evaluate_candidate, started_candidates = trials.Evaluator.evaluate_candidate, []

    def evaluate_with_interrupt(evaluator, candidate, baseline):
        started_candidates.append(candidate)
        for _ in range(signal_count * (len(started_candidates) == trial_number)):
            signal.raise_signal(signal.SIGINT)
        return evaluate_candidate(evaluator, candidate, baseline)

    monkeypatch.setattr(trials.Evaluator, "evaluate_candidate", evaluate_with_interrupt)


@pytest.mark.parametrize(("signal_count", "expected_trial_count"), [(1, 2), (2, 1)])
def test_sigint_returns_the_best_candidate(signal_count, expected_trial_count, set_cost_model, monkeypatch):
    set_cost_model(lambda ir: 5 if "step (4)" in ir else 1)
    interrupt_at_trial(2, monkeypatch, signal_count)
    handler = signal.getsignal(signal.SIGINT)
    result = nestjit.tune(LAYER, schedule=MATMUL.tile([Knob(4)], parallel=True), shapes=40, seconds=UNLIMITED_SECONDS)
    assert (result.was_interrupted, len(result.trials), result.speedup) == (True, expected_trial_count, 5)
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.filterwarnings("error")
def test_plan_search_starts_at_auto_and_generates_valid_scripts(set_cost_model, monkeypatch):
    set_cost_model(lambda ir: 1)
    interrupt_at_trial(8, monkeypatch)
    result = nestjit.tune(LAYER, shapes=70, seconds=UNLIMITED_SECONDS)
    assert nestjit.jit(LAYER, schedule=result.schedule).source == nestjit.jit(LAYER, schedule="auto").source
    assert len({trial.schedule for trial in result.trials if trial.problem is None}) == 8


def test_tile_sizes_of_the_embedded_script_are_searched(set_cost_model, monkeypatch):
    set_cost_model(
        lambda ir: 1 if "step (16)" in ir and "nestjit-plan" not in ir and ir.count("linalg.fill") == 2 else 2
    )
    interrupt_at_trial(2, monkeypatch)
    result = nestjit.tune("ir/softmax.mlir", schedule="script", seconds=UNLIMITED_SECONDS)
    assert "tile_sizes [16, 0]" in result.schedule
    assert "func.func @" not in result.schedule


def test_trials_run_on_a_thread_pool(set_cost_model):
    set_cost_model(lambda ir: 1 if "step (24)" in ir else 2)
    with ThreadPoolExecutor(2) as executor:
        schedule = MATMUL.tile([Knob(4, [12, 24])], parallel=True)
        result = nestjit.tune(LAYER, schedule=schedule, shapes=40, seconds=UNLIMITED_SECONDS, executor=executor)
    assert result.speedup == 2
    assert not trials._evaluators


def test_trials_run_on_a_dask_cluster(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(trials.Evaluator, "evaluate_candidate", None)  # Trials can then only run in another process.
    monkeypatch.setattr("nestjit.tuning.tuner._MAX_CONFIRMATION_SECONDS", 0)
    schedule = MATMUL.tile([Knob(4, [12, 24])], parallel=True)
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert client.submit(os.getpid).result() != os.getpid()
        result = nestjit.tune(
            LAYER, schedule=schedule, shapes=40, seconds=UNLIMITED_SECONDS, executor=client.get_executor()
        )
    assert [trial.problem for trial in result.trials] == [None, None]
    assert_schedule_computes_layer(result.schedule)


def test_the_command_saves_a_script(tmp_path, capsys):
    assert main(["tune", LAYER, "--shape", "70", "--seconds", "0", "-o", str(tmp_path / "tuned.mlir")]) == 0
    assert "Tried 0 candidates" in capsys.readouterr().out
    assert_schedule_computes_layer(tmp_path / "tuned.mlir")


def test_failed_command_preserves_the_output_file(tmp_path, capsys):
    (path := tmp_path / "tuned.mlir").write_text("earlier")
    assert main(["tune", LAYER, "-o", str(path)]) == 1
    assert "--shape" in capsys.readouterr().err
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["earlier"]
