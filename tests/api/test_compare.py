import numpy as np
import pytest
import threadpoolctl

import nestjit
from nestjit.benchmark import runner

SQUARE = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = linalg.mul ins(%x, %x : tensor<?xf32>, tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}"""
SCRIPT = """module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %op = transform.structured.match ops{["linalg.mul"]} in %root : (!transform.any_op) -> !transform.any_op
    %tiled, %loop = transform.structured.tile_using_for %op tile_sizes [4]
      : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}"""


def test_every_schedule_that_applies_is_checked_and_timed():
    report = nestjit.compare(SQUARE + SCRIPT, shapes=10, seconds=0)
    assert [variant.name for variant in report] == ["as-written", "script", "unfused", "auto"]
    for variant in report:
        assert variant.agreement.bit_exact
        assert variant.timing.rounds >= 6
        assert None not in (variant.compile_seconds, variant.temporary_bytes)
    assert report.inputs == ("tensor<10xf32>",)


def test_mismatching_variant_is_reported_and_is_never_the_winner():
    variants = {
        "tiled": nestjit.parse(SCRIPT),
        "numpy": np.square,
        "identity": lambda x: x,
        "sum": nestjit.parse(SQUARE.replace("linalg.mul", "linalg.add")),
        "no script": "script",
    }
    report = nestjit.compare(SQUARE, variants=variants, inputs=[[1, 2, 3]], seconds=0)
    assert [variant.matches for variant in report] == [True, True, False, False, False]
    assert report.winner.name in ("tiled", "numpy")
    assert report["identity"].agreement.max_error == 6
    assert report["no script"].error is not None


def test_each_call_receives_a_copy_of_the_original_memrefs():
    text = """func.func @main(%x: memref<2xi64>) {
      linalg.add ins(%x, %x : memref<2xi64>, memref<2xi64>) outs(%x : memref<2xi64>)
      return
    }"""
    observed_values, original_input = set(), np.array([1, 2], np.int64)

    def double_in_place(x):
        observed_values.add(tuple(x))
        x *= 2

    report = nestjit.compare(
        text, variants={"correct": double_in_place, "no_op": lambda x: None}, inputs=[original_input], seconds=0
    )
    assert [variant.matches for variant in report] == [True, False]
    assert observed_values == {(1, 2)} == {tuple(original_input)}


def test_variants_in_a_list_get_unique_names():
    tiled = nestjit.Schedule().match("linalg.mul").tile([4])
    report = nestjit.compare(SQUARE, variants=["auto", tiled, np.square, SCRIPT, "auto"], shapes=10, seconds=0)
    assert [variant.name for variant in report] == ["auto", "variant 2", "square", "variant 4", "auto #5"]
    assert all(variant.matches for variant in report)


def test_every_variant_has_the_same_numerator():
    variants = {"auto": "auto", "redundant": lambda x: (x * x) + 0}
    report = nestjit.compare(SQUARE, variants=variants, baseline="redundant", shapes=1000, seconds=0)
    for variant in report:
        assert variant.gflops * variant.median_seconds == pytest.approx(1000e-9)
        assert variant.gbps * variant.median_seconds == pytest.approx(8000e-9)
        assert variant.speedup * variant.median_seconds == pytest.approx(report["redundant"].median_seconds)


def test_faulty_callable_is_reported_and_does_not_affect_other_variants():
    remaining_calls, original_input = iter(range(3)), np.array([1, 2, 3], np.float32)
    callables_by_message = {
        "raised ZeroDivisionError": lambda x: 1 / 0,
        "raised TypeError": lambda: None,
        "expected 1 outputs, got 0": lambda x: None,
        "expected 1 outputs, got 2": lambda x: (x * x, x),
        "got object": lambda x: {"y": x * x},
        "got float64": lambda x: (x * x).astype(float),
        "of shape (2,)": lambda x: (x * x)[1:],
        "writes to tensor argument 0 (%x)": lambda x: np.square(x, out=x),
        "masked or missing elements": lambda x: np.ma.masked_less(x * x, 2),
        "raised StopIteration": lambda x: (next(remaining_calls), x * x)[1],
    }
    report = nestjit.compare(
        SQUARE, variants=callables_by_message | {"correct": np.square}, inputs=[original_input], seconds=0
    )
    assert [name for name in callables_by_message if name not in report[name].problem] == []
    assert report.verdict == "correct is the only variant that matches the reference."
    assert original_input.tolist() == [1, 2, 3]


def test_thread_count_limits_the_blas_threads_of_a_callable():
    thread_counts = []

    def square_and_record_threads(x):
        thread_counts.append({library["num_threads"] for library in blas.info()})
        return x * x

    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    nestjit.compare(SQUARE, variants=[square_and_record_threads], shapes=2, threads=1, seconds=0)
    assert thread_counts[-1] <= {1}


def test_a_sweep_compiles_once_and_checks_each_point(monkeypatch):
    compiled_dispatchers = []

    class CountingDispatcher(runner.Dispatcher):
        def compile(self):
            compiled_dispatchers.append(self)
            return super().compile()

    monkeypatch.setattr(runner, "Dispatcher", CountingDispatcher)
    variants = {"auto": "auto", "short only": lambda x: x * x if len(x) < 10 else x}
    sweep = nestjit.sweep(SQUARE, sizes=[40, 0, 4], variants=variants, seconds=0)
    assert len(compiled_dispatchers) == 1
    assert {size: report["short only"].matches for size, report in sweep.items()} == {0: True, 4: True, 40: False}
    assert [report.work.flops for report in sweep.values()] == [0, 4, 40]
    assert "short only, at size 40: output 0 differs" in str(sweep)


@pytest.mark.parametrize(
    "options", [{"shapes": lambda n: {"x": 2 * n}}, {"inputs": lambda n: [np.ones(2 * n, np.float32)]}]
)
def test_a_sweep_takes_a_function_of_the_size(options):
    sweep = nestjit.sweep(SQUARE, sizes=np.arange(1, 3), variants=[np.square], seconds=0, **options)
    assert [report.inputs for report in sweep.values()] == [("tensor<2xf32>",), ("tensor<4xf32>",)]


def test_each_sweep_point_starts_with_initial_globals():
    text = """memref.global @total : memref<index> = dense<0>
    func.func @main(%n: index) -> index {
      %total = memref.get_global @total : memref<index>
      %old = memref.load %total[] : memref<index>
      %new = arith.addi %old, %n : index
      memref.store %new, %total[] : memref<index>
      return %new : index
    }"""
    sweep = nestjit.sweep(text, sizes=[1, 2], shapes={"n": None}, variants=["auto"], seconds=0)
    assert [(report.inputs, report["auto"].matches) for report in sweep.values()] == [
        (("1 : index",), True),
        (("2 : index",), True),
    ]


@pytest.mark.parametrize(
    ("function_name", "options", "message"),
    [
        ("compare", {"variants": "auto"}, "variants must be a list"),
        ("compare", {"variants": []}, "must not be empty"),
        ("compare", {"variants": {"a": 3}}, "variant 'a' must be .*, got int"),
        ("compare", {"shapes": [8, 16]}, "use sweep"),
        ("compare", {"shapes": 1.5}, "non-negative integer"),
        ("compare", {"threads": [1, 2]}, "use sweep"),
        ("compare", {"seconds": -1}, "seconds must be"),
        ("tune", {"tolerance": np.nan}, "tolerance must be"),
        ("tune", {"inputs": np.ones(3, "f")}, "inputs must be a list"),
        ("compare", {"seed": "x"}, "seed must be"),
        ("compare", {"inputs": np.ones(3, "f")}, "inputs must be a list"),
        ("compare", {}, r"shapes=\{'x': \[N\]\}"),
        ("sweep", {}, "one list"),
        ("sweep", {"sizes": [1], "threads": [1]}, "one list"),
        ("sweep", {"sizes": 8}, "list of integers"),
        ("sweep", {"threads": [1, 10**6]}, "threads must be at most"),
        ("sweep", {"sizes": [1, 2], "shapes": {"x": 5}}, "the same inputs"),
        ("sweep", {"sizes": [1, 2], "inputs": [[1.0]]}, "inputs has fixed sizes"),
    ],
)
def test_invalid_options_raise_argument_error(function_name, options, message):
    with pytest.raises(nestjit.ArgumentError, match=message):
        getattr(nestjit, function_name)(SQUARE, **options)


def test_narrow_output_does_not_loosen_wide_output(tmp_path):
    text = """func.func @main(%narrow: tensor<4xf16>, %wide: tensor<4xf64>) -> (tensor<4xf16>, tensor<4xf64>) {
      return %narrow, %wide : tensor<4xf16>, tensor<4xf64>
    }"""
    variants = {"narrow": lambda x, y: (1.01 * x, y), "wide": lambda x, y: (x, 1.01 * y)}
    report = nestjit.compare(text, variants=variants, seconds=0)
    assert [variant.matches for variant in report] == [True, False]
    report.save(tmp_path / "report.json")
    assert nestjit.load_report(tmp_path / "report.json").tolerances == (2**-5, 2**-26)
