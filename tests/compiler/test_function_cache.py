import os
import pickle
import subprocess
import sys
import time
import warnings
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

import nestjit
from nestjit.compiler import function_cache
from nestjit.compiler.module_handle import ModuleHandle
from nestjit.support import record_cache
from nestjit.support.pass_manager import PassInstrumentation, instrument_passes
from nestjit.syntax import read_source
from nestjit.target.host import get_host_target

WEIGHTS = np.random.default_rng(0).integers(-4, 4, (512, 512)).astype(np.float32)
INPUT = np.random.default_rng(1).integers(-4, 4, (16, 512)).astype(np.float32)
SCALE = """func.func @main(%x: tensor<?xi32>, %i: index) -> i32 {
  %c = arith.constant 2 : i32
  %e = tensor.extract %x[%i] : tensor<?xi32>
  %r = arith.muli %e, %c : i32
  return %r : i32
}
"""
ELEMENTS = np.int32([5, 7])


def format_layer(weights):
    return f"""func.func @main(%x: tensor<16x512xf32>) -> tensor<16x512xf32> {{
  %w = arith.constant dense_resource<w> : tensor<512x512xf32>
  %z = arith.constant dense<0.0> : tensor<16x512xf32>
  %y = linalg.matmul ins(%x, %w : tensor<16x512xf32>, tensor<512x512xf32>) outs(%z : tensor<16x512xf32>)
    -> tensor<16x512xf32>
  return %y : tensor<16x512xf32>
}}
{{-# dialect_resources: {{ builtin: {{ w: "0x04000000{weights.tobytes().hex()}" }} }} #-}}
"""


@pytest.fixture(autouse=True)
def entry_directory(tmp_path, monkeypatch):
    """Enable the function cache, which the session's pass verification bypasses. Kernels stay in the shared cache."""
    monkeypatch.setattr(record_cache, "get_cache_directory", lambda: tmp_path)
    with instrument_passes(PassInstrumentation()):
        yield tmp_path / "functions"


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "layer.mlir").write_text(format_layer(WEIGHTS))
    return path


@contextmanager
def forbid_compilation():
    with pytest.MonkeyPatch.context() as patch:
        for name in [
            "syntax.parser.Lexer",
            "compiler.dispatcher.run_pipeline",
            "compiler.driver.define_kernels",
            "backend.loader.translate_kernel",
        ]:
            patch.setattr(f"nestjit.{name}", lambda *_, name=name: pytest.fail(f"{name} was called"))
        yield


def test_a_hit_does_not_parse_or_compile_and_keeps_all_attributes(path):
    cold = nestjit.jit(path)
    cold(INPUT)
    with forbid_compilation():
        warm = nestjit.jit(path)
        np.testing.assert_array_equal(warm(INPUT), INPUT @ WEIGHTS)
        assert repr(warm) == repr(cold) and warm.artifact == cold.artifact
    path.unlink()
    assert (str(warm.ir), warm.explain(), warm.source) == (str(cold.ir), cold.explain(), cold.source)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(warm))(INPUT), INPUT @ WEIGHTS)


def test_a_hit_uses_the_stored_packed_weights(path):
    nestjit.jit(path)(INPUT)
    warm = nestjit.jit(path).compile()
    [executable] = warm._collect_executables()
    slots = executable.workspace.get_slot_contents(warm.artifact.abi.memoized_slots)
    np.frombuffer(max(slots.values(), key=len), np.float32)[:] *= 2
    np.testing.assert_array_equal(warm(INPUT), 2 * INPUT @ WEIGHTS)
    warm.release_memory()
    np.testing.assert_array_equal(warm(INPUT), INPUT @ WEIGHTS)
    np.testing.assert_array_equal(nestjit.jit(path)(INPUT), INPUT @ WEIGHTS)


def test_entries_that_are_written_in_the_background_are_hits_at_once(path, monkeypatch):
    write_entry = record_cache._write_entry
    monkeypatch.setattr(record_cache, "_MIN_BACKGROUND_BYTES", 0)
    monkeypatch.setattr(record_cache, "_write_entry", lambda *args: time.sleep(0.1) or write_entry(*args))
    nestjit.jit(path)(INPUT)
    with forbid_compilation():
        warm = nestjit.jit(path).compile()
    [executable] = warm._collect_executables()
    assert executable.workspace.get_slot_contents(warm.artifact.abi.memoized_slots)
    np.testing.assert_array_equal(warm(INPUT), INPUT @ WEIGHTS)


def test_a_snapshot_of_the_packed_weights_has_its_own_flags(path):
    (function := nestjit.jit(path))(INPUT)
    [executable] = function._collect_executables()
    snapshot, flag_slots = executable.snapshot_memoized_slots(), function.artifact.abi.flag_slots
    assert flag_slots and {slot for slot, data in snapshot.items() if isinstance(data, bytes)} == set(flag_slots)


@pytest.mark.parametrize("form", ["file", "safetensors", "text", "module"])
def test_changed_weights_are_never_served_from_the_cache(path, form):
    changed = WEIGHTS.copy()
    changed[300, 300] += 1
    for weights in (WEIGHTS, changed):
        path.write_text(text := format_layer(weights))
        if form == "safetensors":
            nestjit.load(path).save(path)
        os.utime(path, (0, 0))
        source = {"text": text, "module": nestjit.parse(text)}.get(form, path)
        np.testing.assert_array_equal(nestjit.jit(source)(INPUT), INPUT @ weights)
        with forbid_compilation():
            np.testing.assert_array_equal(nestjit.jit(source)(INPUT), INPUT @ weights)


def test_a_file_that_changes_after_it_was_hashed_is_stored_with_the_digest_of_what_was_read(path, monkeypatch):
    def modify_then_read(*arguments):
        path.write_text(format_layer(-WEIGHTS))
        return read_source(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr("nestjit.api.cached_module.read_source", modify_then_read)
        np.testing.assert_array_equal(nestjit.jit(path)(INPUT), INPUT @ -WEIGHTS)
    path.write_text(format_layer(WEIGHTS))
    np.testing.assert_array_equal(nestjit.jit(path)(INPUT), INPUT @ WEIGHTS)


@pytest.mark.parametrize(
    ("old", "new"), [("2 : i32", "3 : i32"), ("muli", "addi"), ("%e, %c", "%c, %e"), ("%x", "%y"), ("  %r =", "\n%r =")]
)
def test_the_digest_of_a_module_covers_its_ops_names_and_locations(old, new):
    digests = [ModuleHandle.from_op(nestjit.parse(text).op).digest for text in (SCALE, SCALE, SCALE.replace(old, new))]
    assert digests[0] == digests[1] != digests[2]


def test_the_options_the_target_and_the_package_are_part_of_the_key(monkeypatch):
    def is_hit(**options):
        return "compilation" not in vars(nestjit.jit(SCALE, **options).compile())

    assert [is_hit(), is_hit(), is_hit(threads=1)] == [False, True, True]
    assert not any([is_hit(fastmath=True), is_hit(schedule="unfused"), is_hit(externs={"f": abs})])
    monkeypatch.setattr(function_cache, "get_host_target", lambda: replace(get_host_target(), l2_bytes=1))
    assert not is_hit()
    monkeypatch.setattr(record_cache, "_hash_package", lambda: "edited")
    assert not is_hit()


def test_a_hit_reports_errors_at_their_locations():
    nestjit.jit(SCALE).compile()
    with forbid_compilation(), pytest.raises(nestjit.ExecutionError, match=r"<text>:3:8"):
        nestjit.jit(SCALE)(ELEMENTS, 2)


@pytest.mark.parametrize("step", ['transform.print {name = "x"}', 'transform.debug.emit_remark_at %root, "x" : !h'])
def test_the_output_of_a_script_is_repeated(step, capsys, recwarn):
    script = f"""!h = !transform.any_op
    module attributes {{transform.with_named_sequence}} {{
      transform.named_sequence @__transform_main(%root: !h) {{ {step}
        transform.yield }} }}"""
    warnings.simplefilter("always")
    for _ in range(2):
        recwarn.clear()
        assert nestjit.jit(SCALE, schedule=script)(ELEMENTS, 1) == 14
        assert capsys.readouterr().out or recwarn


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: b"", lambda data: data[:-9], lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:]],
)
def test_corrupt_entries_are_rebuilt(path, entry_directory, corrupt):
    nestjit.jit(path)(INPUT)
    contents = {entry: entry.read_bytes() for entry in entry_directory.iterdir()}
    assert len(contents) == 4
    for entry, data in contents.items():
        entry.unlink()
        entry.write_bytes(corrupt(data))
        np.testing.assert_array_equal(nestjit.jit(path)(INPUT), INPUT @ WEIGHTS)
        assert entry.read_bytes() == data


def test_concurrent_processes_share_one_cache(path):
    script = "import sys, nestjit, numpy as np; print(nestjit.jit(sys.argv[1])(np.ones((16, 512), 'f')).sum())"
    command = [sys.executable, "-c", script, path]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    outputs = [process.communicate()[0] for process in processes] + [subprocess.check_output(command)]
    assert list(map(float, outputs)) == [16 * WEIGHTS.sum()] * 3
