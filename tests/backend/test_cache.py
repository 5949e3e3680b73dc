import os
import shutil

import numba
import pytest

from nestjit.backend import cache
from nestjit.backend.intrinsics.words import store_word
from nestjit.backend.kernel import kernel
from tests.processes import run_python

COUNT_COMPILATIONS = """
    import numba.core.event, numpy as np, nestjit
    arguments = np.ones((200, 300), "f"), np.ones((500, 300), "f"), np.ones(500, "f")
    with numba.core.event.install_recorder("numba:compile") as recorder:
        assert (nestjit.jit("ir/linear_relu.mlir")(*arguments) == 301).all()
    print(sum(e.is_start and e.data["dispatcher"].__name__.startswith("nestjit_") for _, e in recorder.buffer))
"""


def count_compilations(cache_directory, **environment):
    return int(run_python(COUNT_COMPILATIONS, NESTJIT_CACHE_DIR=cache_directory, **environment))


def create_kernel():
    @kernel
    def set_flag(workspace, address):
        store_word(address, 0, 1)

    return set_flag


def test_a_new_process_compiles_only_missing_and_corrupt_entries(tmp_path):
    assert count_compilations(tmp_path) > 3
    assert count_compilations(tmp_path) == 0
    entry = max((tmp_path / "kernels").iterdir(), key=os.path.getsize)
    entry.write_bytes(entry.read_bytes()[:-100])
    shutil.rmtree(tmp_path / "functions")
    assert count_compilations(tmp_path) == 1


def test_numba_debugging_settings_give_correct_results_from_the_cache_too(tmp_path):
    environment = {"NUMBA_DEBUGINFO": 1, "NUMBA_DEBUG_ARRAY_OPT_RUNTIME": 1}
    assert count_compilations(tmp_path, **environment) > 3
    assert count_compilations(tmp_path, **environment) == 0


@pytest.mark.parametrize("setting", ["BOUNDSCHECK", "DEBUG_JIT", "LOOP_VECTORIZE", "OPT", "SETTING_OF_A_LATER_RELEASE"])
def test_numba_settings_are_part_of_the_key(setting, monkeypatch):
    default_symbol = create_kernel().symbol
    monkeypatch.setattr(numba.config, setting, 2, raising=False)
    assert create_kernel().symbol != default_symbol


def test_the_threading_layer_is_not_part_of_the_key(monkeypatch):
    default_symbol = create_kernel().symbol
    monkeypatch.setattr(numba.config, "THREADING_LAYER", "safe")
    assert create_kernel().symbol == default_symbol


def test_an_unwritable_directory_is_not_an_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NESTJIT_CACHE_DIR", str(tmp_path / "file"))
    cache.write_object_file("name", b"code")
    assert cache.read_object_file("name") is None


def test_one_process_never_exceeds_the_limit_and_evicts_the_least_recently_used(tmp_path, monkeypatch):
    monkeypatch.setenv("NESTJIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 5000)
    (directory := tmp_path / "kernels").mkdir()
    (user_file := directory / "matmul.mlir").write_bytes(bytes(10_000))
    symbols = [f"nestjit_{index:032x}" for index in range(200)]
    for index, symbol in enumerate(symbols):
        cache.write_object_file(symbol, bytes(80))
        os.utime(directory / symbol, (index, index))
        assert cache.read_object_file(symbols[0])
        assert sum(path.stat().st_size for path in directory.glob("nestjit_*")) <= 5000
    assert cache.read_object_file(symbols[-1]) and not cache.read_object_file(symbols[1])
    assert user_file.exists()


def test_kernels_that_differ_only_in_names_share_a_symbol():
    @kernel
    def renamed(row, target):
        store_word(target, 0, 1)

    @kernel
    def different(workspace, address):
        store_word(address, 0, 2)

    assert create_kernel().symbol == renamed.symbol != different.symbol
    with pytest.raises(TypeError, match="only be called from a kernel"):
        renamed(0, 0)
