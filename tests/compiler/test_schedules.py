"""An edit of a plan resumes from the prepared module, and gives what a fresh compilation gives."""

import gc
import weakref

import numpy as np
import pytest

import nestjit
from nestjit.backend import loader
from nestjit.planner import checkpoint
from nestjit.script.plan_scripts import get_plan_options
from nestjit.support import record_cache
from nestjit.support.pass_manager import PassInstrumentation, instrument_passes
from tests.loop_opt.test_loop_sharing import format_dense_layers

SOURCE = format_dense_layers()
INPUT = np.random.default_rng(0).integers(1, 9, (96, 96)).astype(np.float32)


@pytest.fixture(autouse=True)
def preparations(tmp_path, monkeypatch):
    """Return a list that grows whenever a module is prepared for tiling. Pass verification would disable reuse."""
    calls, prepare_functions = [], checkpoint.prepare_functions
    monkeypatch.setattr(checkpoint, "prepare_functions", lambda *args: calls.append(None) or prepare_functions(*args))
    monkeypatch.setattr(record_cache, "get_cache_directory", lambda: tmp_path)
    with instrument_passes(PassInstrumentation()):
        yield calls


def create_plan(row_count):
    return nestjit.Schedule().plan("main", {"linalg.matmul#3": {"tiles": [row_count, 0]}})


@pytest.mark.parametrize("load", [nestjit.parse, str], ids=["module", "text"])
def test_an_edited_tile_size_gives_the_plan_of_the_script_interpreter(preparations, load):
    source = load(SOURCE + f"// {load.__name__}")
    first = nestjit.jit(source, schedule=create_plan(12))
    edited = nestjit.jit(source, schedule=create_plan(7))
    assert len(preparations) == 1
    np.testing.assert_array_equal(edited(INPUT), nestjit.interpret(SOURCE)(INPUT))
    assert str(edited.ir) == str(nestjit.parse(SOURCE).transform(create_plan(7))) != str(first.ir)


def test_an_edit_compiles_only_the_changed_layer_and_the_entry(monkeypatch):
    module, names, translate_kernel = nestjit.parse(SOURCE), [], loader.translate_kernel
    nestjit.jit(module, schedule=create_plan(12))(INPUT)
    monkeypatch.setattr(loader, "translate_kernel", lambda *args: names.append(args[0].name) or translate_kernel(*args))
    nestjit.jit(module, schedule=create_plan(11))(INPUT)
    assert 1 <= sum("worker" in name for name in names) <= 3 and len(names) <= 6


def test_an_inline_setting_prepares_the_module_again(preparations):
    module = nestjit.load("example:add_mul")
    plans = [{"linalg.map#0": {"inline": setting}} for setting in (True, False)]
    name = module.function().attributes["sym_name"]
    functions = [nestjit.jit(module, schedule=nestjit.Schedule().plan(name, plan)) for plan in plans]
    assert [str(function.ir).count("linalg.generic") for function in functions] == [1, 2]
    assert len(preparations) == 2


def test_a_script_with_other_steps_is_not_taken_for_a_plan():
    payload, plan = nestjit.parse(SOURCE).op, str(create_plan(12))
    scripts = [plan, plan.replace('"main"', '"other"'), str(create_plan(12).plan("main"))]
    assert [get_plan_options(nestjit.parse(text).op, payload, "main") is None for text in scripts] == [
        False,
        True,
        True,
    ]


def test_the_prepared_module_is_freed_with_its_functions():
    function = nestjit.jit(SOURCE + "// freed")
    handle = weakref.ref(function._handle)
    del function
    gc.collect()
    assert handle() is None
