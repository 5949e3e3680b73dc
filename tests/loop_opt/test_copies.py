import numpy as np
import pytest

from nestjit.loop_ir.ast import ParallelFor
from tests.compiling import assert_matches_interpreter, find_loop_nodes

SIZES = "%c0 = arith.constant 0 : index %n = tensor.dim %a, %c0 : T"
PROGRAMS = {
    "argument": ("T", "%r = tensor.cast %a : T to T"),
    "slice": ("tensor<?x200xf64>", "%r = tensor.extract_slice %a[0, 1] [%n, 200] [1, 2] : T to tensor<?x200xf64>"),
    "update": ("T", "%v = arith.constant 9.0 : f64 %r = tensor.insert %v into %a[%c0, %c0] : T"),
    "concat": ("tensor<?x802xf64>", "%r = tensor.concat dim(1) %a, %a : (T, T) -> tensor<?x802xf64>"),
    "pad": (
        "tensor<Rx404xf64>",
        """%v = arith.constant 9.0 : f64
        %r = tensor.pad %a low[0, 1] high[0, 2] { ^bb0(%i: index, %j: index): tensor.yield %v : f64 }
            : T to tensor<Rx404xf64>""",
    ),
}


def create_program(name, row_count):
    result_type, body = PROGRAMS[name]
    text = f"func.func @main(%a: T) -> {result_type} {{ {SIZES} {body} return %r : {result_type} }}"
    return text.replace("R", str(row_count)).replace("T", f"tensor<{row_count}x401xf64>")


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize(("declared_size", "row_count"), [(555, 555), ("?", 333), ("?", 17), ("?", 1)])
def test_large_copy_is_parallelized(name, declared_size, row_count):
    array = np.arange(row_count * 401.0).reshape(row_count, 401)
    assert find_loop_nodes(
        assert_matches_interpreter(create_program(name, declared_size), [array], "auto"), ParallelFor
    )


@pytest.mark.parametrize(("schedule", "row_count"), [("auto", 3), ("as-written", 333)])
def test_small_or_as_written_copy_is_serial(schedule, row_count):
    assert not find_loop_nodes(
        assert_matches_interpreter(create_program("concat", row_count), [np.ones((row_count, 401))], schedule),
        ParallelFor,
    )
