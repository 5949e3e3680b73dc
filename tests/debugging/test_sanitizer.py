import itertools

import numpy as np
import pytest

import nestjit
from nestjit.cli import main
from nestjit.compiler import schedules
from nestjit.debugging.sanitizer import execution, find_undefined_behavior

CONSTANTS = " ".join(f"%c{number} = arith.constant {number} : index" for number in (0, 1, 2, 4))
TENSOR, MEMREF = "tensor<8xf32>", "memref<8xf32>"
TILE = "memref<4xf32, strided<[1], offset: ?>>"
X = np.linspace(-1, 1, 8, dtype=np.float32)


def create_source(body, argument_type=MEMREF, result_type="", declarations=""):
    """Return a module in which `body` starts on line 2."""
    return (
        f"func.func @main(%x: {argument_type}) -> ({result_type}) {{ {CONSTANTS} %zero = arith.constant 0.0 : f32\n"
        f"{body.strip()}\n{'' if result_type else 'return'}\n}}\n{declarations}"
    )


def check(*args, argument=X, externs=None, **keywords):
    function = nestjit.parse(create_source(*args, **keywords)).function("main")
    return find_undefined_behavior(function, [argument], externs)


def assert_reported(error, text, line, other_line):
    assert text in error.message
    assert error.location.line == line
    assert f":{other_line}:" in error.message


@pytest.fixture
def forbid_runs(monkeypatch):
    monkeypatch.setattr(execution.Runner, "run", lambda *_: pytest.fail("the function was interpreted"))


@pytest.mark.parametrize(
    ("element", "combiner"),
    [("f32", name) for name in ("addf", "mulf", "maxnumf", "minimumf")]
    + [("bf16", "addf")]
    + [("i32", name) for name in ("addi", "muli", "maxsi", "minsi", "maxui", "minui", "andi", "ori")],
)
def test_reduction_into_empty_tensor_is_reported(element, combiner):
    body = f"""
        %e = tensor.empty() : tensor<{element}>
        %r = linalg.reduce {{ arith.{combiner} }} ins(%x : tensor<2x{element}>) outs(%e : tensor<{element}>)
            dimensions = [0]
        return %r : tensor<{element}>"""
    argument = np.array([-3, 5], {"f32": "float32", "bf16": "bfloat16", "i32": "int32"}[element])
    error = check(body, f"tensor<2x{element}>", f"tensor<{element}>", argument=argument)
    assert_reported(error, "linalg.reduce reads uninitialized data from tensor.empty", 3, 2)


PADDED = f"""
    %unused = tensor.empty() : tensor<12xf32>
    %e = tensor.empty() : tensor<12xf32>
    %p = tensor.insert_slice %x into %e[0] [8] [1] : {TENSOR} into tensor<12xf32>
    %q = linalg.map {{ arith.mulf }} ins(%p, %p : tensor<12xf32>, tensor<12xf32>) outs(%unused : tensor<12xf32>)
    %r = tensor.extract_slice %q[OFFSET] [8] [1] : tensor<12xf32> to {TENSOR}
    return %r : {TENSOR}"""


def test_padding_is_reported_only_if_it_reaches_a_result():
    assert check(PADDED.replace("OFFSET", "0"), TENSOR, TENSOR) is None
    assert_reported(check(PADDED.replace("OFFSET", "1"), TENSOR, TENSOR), "1 of 8 elements of result 0", 5, 3)


@pytest.mark.parametrize("condition", ["true", "false"])
def test_poison_is_reported_only_if_selected(condition):
    body = f"""
        %harmless = ub.poison : f32
        %p = ub.poison : f32
        %dead = arith.addf %harmless, %zero : f32
        %condition = arith.constant {condition}
        %r = arith.select %condition, %p, %zero : f32
        return %r : f32"""
    error = check(body, MEMREF, "f32")
    assert error is None if condition == "false" else ":3:" in error.message and ":2:" not in error.message


def test_poison_lane_of_shuffle_is_reported():
    body = f"""
        %v = vector.load %x[%c0] : {MEMREF}, vector<2xf32>
        %s = vector.shuffle %v, %v [0, -1] : vector<2xf32>, vector<2xf32>
        vector.store %s, %x[%c0] : {MEMREF}, vector<2xf32>"""
    assert "poison from vector.shuffle" in check(body).message


def test_uninitialized_memref_reaches_argument_without_modifying_it():
    argument = X.copy()
    error = check(f"%m = memref.alloc() : {MEMREF}\nmemref.copy %m, %x : {MEMREF} to {MEMREF}", argument=argument)
    assert_reported(error, "8 of 8 elements of argument 0", 4, 2)
    np.testing.assert_array_equal(argument, X)


def test_uninitialized_loop_bound_is_reported():
    body = """
        %m = memref.alloca() : memref<index>
        %n = memref.load %m[] : memref<index>
        scf.for %i = %c0 to %n step %c1 { }"""
    assert_reported(check(body), "determines how long the function runs", 3, 2)


def test_uninitialized_size_is_reported_without_allocating_it():
    body = """
        %m = memref.alloca() : memref<i32>
        %bits = memref.load %m[] : memref<i32>
        %n = arith.index_cast %bits : i32 to index
        %r = tensor.splat %zero[%n] : tensor<?xf32>
        return %r : tensor<?xf32>"""
    assert_reported(check(body, MEMREF, "tensor<?xf32>"), "tensor.splat gets the shape (2147483647,)", 3, 2)


def test_nondeterministic_extern_is_not_reported():
    body = "%p = ub.poison : f32\n%dead = arith.addf %p, %p : f32\n%r = call @next() : () -> f32\nreturn %r : f32"
    externs = {"next": itertools.count(0.0).__next__}
    assert check(body, MEMREF, "f32", "func.func private @next() -> f32", externs=externs) is None


@pytest.mark.parametrize("loop", ["scf.forall (%i) in (4)", "scf.parallel (%i) = (%c0) to (%c4) step (%c1)"])
@pytest.mark.parametrize(("distance", "is_race"), [(0, False), (1, True), (4, False)])
def test_load_of_another_iterations_element_is_a_race(loop, distance, is_race):
    body = f"""
        {loop} {{
          %j = affine.apply affine_map<(i) -> (i + {distance})>(%i)
          %v = memref.load %x[%j] : {MEMREF}
          memref.store %v, %x[%i] : {MEMREF}
        }}"""
    if is_race:
        assert_reported(check(body), "memref.store in iteration (1) writes an element that memref.load", 5, 4)
    else:
        assert check(body) is None


def test_race_across_vectorized_lanes_is_reported():
    body = f"""
        affine.parallel (%i, %j) = (0, 0) to (8, 2) {{
          affine.store %zero, %x[%i] : {MEMREF}
        }}"""
    assert_reported(check(body), "data race in affine.parallel", 3, 2)


def test_race_in_callee_is_reported():
    callee = f"func.func private @f(%m: {MEMREF}, %v: f32) {{\nlinalg.fill ins(%v : f32) outs(%m : {MEMREF})\nreturn }}"
    body = f"scf.forall (%i) in (2) {{ func.call @f(%x, %zero) : ({MEMREF}, f32) -> () }}"
    assert_reported(check(body, declarations=callee), "data race", 6, 2)


def test_atomic_updates_race_only_with_plain_accesses():
    update = f"%old = memref.atomic_rmw addf %zero, %x[%c0] : (f32, {MEMREF}) -> f32"
    assert check(f"scf.forall (%i) in (4) {{ {update} }}") is None
    assert "data race" in check(f"scf.forall (%i) in (4) {{ {update} %v = memref.load %x[%c0] : {MEMREF} }}").message


@pytest.mark.parametrize("is_private", [True, False])
def test_scratch_buffer_races_unless_private(is_private):
    allocation = "%s = memref.alloc() : memref<4xf32>"
    body = f"""
        scf.for %repeat = %c0 to %c2 step %c1 {{
          {"" if is_private else allocation}
          scf.forall (%i) = (0) to (8) step (4) {{
            {allocation if is_private else ""}
            %v = vector.load %x[%i] : {MEMREF}, vector<4xf32>
            vector.store %v, %s[%c0] : memref<4xf32>, vector<4xf32>
            %tile = memref.subview %x[%i] [4] [1] : {MEMREF} to {TILE}
            memref.copy %s, %tile : memref<4xf32> to {TILE}
          }}
        }}"""
    assert (check(body) is None) == is_private


def create_tensor_loop(step, source="%x", read_offset="%i"):
    return f"""
        %e = tensor.empty() : {TENSOR}
        %r = scf.forall (%i) = (0) to (5) step ({step}) shared_outs(%o = %e) -> {TENSOR} {{
          %s = tensor.extract_slice {source}[{read_offset}] [4] [1] : {TENSOR} to tensor<4xf32>
          %d = tensor.empty() : tensor<4xf32>
          %t = linalg.map {{ math.exp }} ins(%s : tensor<4xf32>) outs(%d : tensor<4xf32>)
          scf.forall.in_parallel {{ tensor.parallel_insert_slice %t into %o[%i] [4] [1] : tensor<4xf32> into {TENSOR} }}
        }}
        return %r : {TENSOR}"""


def test_overlapping_insertions_race_unless_equal():
    assert check(create_tensor_loop(2), TENSOR, TENSOR) is None
    assert_reported(check(create_tensor_loop(2, read_offset="0"), TENSOR, TENSOR), "data race in scf.forall", 7, 3)


def test_read_of_another_iterations_shared_slice_is_a_race():
    assert_reported(check(create_tensor_loop(4, "%o", "0"), TENSOR, TENSOR), "linalg.map in iteration (4) reads", 6, 7)


def test_reduction_marked_parallel_is_a_race():
    body = f"""
        %e = arith.constant dense<0.0> : tensor<f32>
        %r = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>],
            iterator_types = ["parallel"]}} ins(%x : {TENSOR}) outs(%e : tensor<f32>) {{
          ^bb0(%a: f32, %b: f32):
            %s = arith.addf %a, %b : f32
            linalg.yield %s : f32
        }} -> tensor<f32>
        return %r : tensor<f32>"""
    assert "parallel loop d0" in check(body, TENSOR, "tensor<f32>").message
    assert check(body.replace("parallel", "reduction"), TENSOR, "tensor<f32>") is None


ALLOCATE = f"""
    %m = memref.alloc() : {MEMREF} memref.copy %x, %m : {MEMREF} to {MEMREF}
    %tile = memref.subview %m[%c4] [4] [1] : {MEMREF} to {TILE}"""
DEALLOC = f"memref.dealloc %m : {MEMREF}"
LOAD = f"%v = memref.load %tile[%c0] : {TILE}"


@pytest.mark.parametrize(
    "free",
    [
        DEALLOC,
        f"%n = memref.realloc %m : {MEMREF} to memref<4xf32>",
        f"%t = arith.constant true bufferization.dealloc (%m : {MEMREF}) if (%t)",
        f"%b, %o, %size, %stride = memref.extract_strided_metadata %m : {MEMREF} -> memref<f32>, index, index, index "
        "memref.dealloc %b : memref<f32>",
    ],
)
def test_use_after_free_is_reported(free):
    assert_reported(check(f"{ALLOCATE}\n{free}\n{LOAD}"), "memref.load uses memory that", 5, 4)
    assert_reported(check(f"{ALLOCATE}\n{free}\n{DEALLOC}"), "memref.dealloc frees memory that", 5, 4)
    assert check(f"{ALLOCATE}\n{LOAD}\n{free}\n%dim = memref.dim %m, %c0 : {MEMREF}") is None


def test_retained_memref_is_not_freed():
    free = f"%t = arith.constant true %owned = bufferization.dealloc (%m : {MEMREF}) if (%t) retain (%tile : {TILE})"
    assert check(f"{ALLOCATE}\n{free}\n{LOAD}") is None


def test_returning_dead_memory_is_reported():
    body = f"{ALLOCATE}\n{DEALLOC}\nreturn %m : {MEMREF}"
    assert_reported(check(body, MEMREF, MEMREF), "func.return uses memory that", 5, 4)
    body = body.replace(DEALLOC, "").replace("memref.alloc", "memref.alloca")
    assert_reported(check(body, MEMREF, MEMREF), "beyond the end of its function", 5, 2)


def test_common_patterns_are_proved_without_a_run(forbid_runs):
    assert check(f"{ALLOCATE}\n{LOAD}\n{DEALLOC}") is None
    assert check(f"scf.forall (%i) in (8) {{ memref.store %zero, %x[%i] : {MEMREF} }}") is None
    for name in ("packed_matmul", "dual_matmul", "softmax"):
        assert find_undefined_behavior(nestjit.load(f"example:{name}").transform().function(), []) is None


def test_compare_fails_undefined_programs_that_interpret_accepts():
    reference = create_source(f"linalg.fill ins(%zero : f32) outs(%x : {MEMREF})")
    broken = create_source(f"%m = memref.alloc() : {MEMREF}\nmemref.copy %m, %x : {MEMREF} to {MEMREF}")
    report = nestjit.compare(reference, variants={"broken": nestjit.parse(broken), "same": "as-written"}, seconds=0)
    assert report["same"].matches
    assert "uninitialized data from memref.alloc" in report["broken"].problem
    with pytest.raises(nestjit.ExecutionError, match="undefined behavior"):
        nestjit.compare(broken, seconds=0)
    nestjit.interpret(broken)(argument := X.copy())
    assert not argument.any()


def test_compare_fails_a_script_that_introduces_undefined_behavior(monkeypatch):
    def drop_fill(module, *_):
        next(op for op in module.walk() if op.name == "linalg.fill").erase()

    monkeypatch.setattr(schedules, "apply_script", drop_fill)
    source = create_source(f"""
        %scratch = memref.alloc() : {MEMREF}
        linalg.fill ins(%zero : f32) outs(%scratch : {MEMREF})
        memref.copy %scratch, %x : {MEMREF} to {MEMREF}""")
    report = nestjit.compare(source, variants={"script": nestjit.Schedule().match("linalg.fill")}, seconds=0)
    assert "after the script, undefined behavior" in report["script"].problem


def test_run_fails_undefined_behavior_only_with_check(tmp_path, capsys):
    path = tmp_path / "program.mlir"
    path.write_text(create_source(f"{ALLOCATE}\n{DEALLOC}\n{LOAD}"))
    assert main(["run", str(path)]) == 0
    assert main(["run", str(path), "--check"]) == 1
    assert "has already freed" in capsys.readouterr().err


@pytest.mark.parametrize("combiner", ["andi", "ori"])
def test_uninitialized_accumulator_is_reported_even_if_the_data_hides_it(combiner):
    body = f"""
        %e = tensor.empty() : tensor<i1>
        %r = linalg.reduce {{ arith.{combiner} }} ins(%x : tensor<2xi1>) outs(%e : tensor<i1>) dimensions = [0]
        return %r : tensor<i1>"""
    error = check(body, "tensor<2xi1>", "tensor<i1>", argument=np.array([True, False]))
    assert_reported(error, "linalg.reduce reads uninitialized data", 3, 2)


def test_uninitialized_global_is_reported_unless_written_first():
    declarations = f"memref.global @g : {MEMREF} = uninitialized"
    read = f"%g = memref.get_global @g : {MEMREF}\nmemref.copy %g, %x : {MEMREF} to {MEMREF}"
    write = f"%h = memref.get_global @g : {MEMREF}\nmemref.copy %x, %h : {MEMREF} to {MEMREF}"
    assert_reported(check(read, declarations=declarations), "uninitialized data from memref.get_global", 4, 2)
    assert check(f"{write}\n{read}", declarations=declarations) is None


@pytest.mark.parametrize(("subscript", "is_race"), [("i + j", True), ("i", True), ("4 * i + j", False)])
def test_parallel_iterations_race_if_their_output_subscripts_collide(subscript, is_race):
    size, source = {"i + j": 5, "i": 2}.get(subscript, 8), "tensor<2x4xf32>"
    body = f"""
        %e = arith.constant dense<0.0> : tensor<{size}xf32>
        %r = linalg.generic {{indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> ({subscript})>],
            iterator_types = ["parallel", "parallel"]}} ins(%x : {source}) outs(%e : tensor<{size}xf32>) {{
          ^bb0(%a: f32, %b: f32):
            linalg.yield %a : f32
        }} -> tensor<{size}xf32>"""
    assert ("data race" in str(check(body, source, argument=X.reshape(2, 4)))) == is_race


@pytest.mark.parametrize(("offset", "is_race"), [("%c0", False), ("%c1", True), ("%c4", False)])
def test_linalg_op_races_if_its_input_and_output_partly_overlap(offset, is_race):
    body = f"""
        %a = memref.subview %x[%c0] [4] [1] : {MEMREF} to {TILE}
        %b = memref.subview %x[{offset}] [4] [1] : {MEMREF} to {TILE}
        linalg.exp ins(%a : {TILE}) outs(%b : {TILE})"""
    assert ("elements of input 0 that others write" in str(check(body))) == is_race


def test_tensor_is_freed_with_its_memref():
    view, use = f"%t = bufferization.to_tensor %m restrict : {MEMREF} to {TENSOR}", f"%r = arith.negf %t : {TENSOR}"
    assert_reported(check(f"{ALLOCATE}\n{view}\n{DEALLOC}\n{use}"), "arith.negf uses memory that", 6, 5)
    assert check(f"{ALLOCATE}\n{view}\n{use}\n{DEALLOC}") is None


def test_use_after_dealloc_tensor_is_reported():
    free, use = f"bufferization.dealloc_tensor %x : {TENSOR}", f"%r = arith.negf %x : {TENSOR}"
    assert_reported(check(f"{free}\n{use}", TENSOR), "arith.negf uses memory that", 3, 2)
    assert check(f"{use}\n{free}", TENSOR) is None


@pytest.mark.parametrize("origin", ["memref.alloca()", "memref.get_global @g"])
def test_free_of_memory_outside_the_heap_is_reported(origin):
    error = check(f"%m = {origin} : {MEMREF}\n{DEALLOC}", declarations=f"memref.global @g : {MEMREF} = dense<1.0>")
    assert_reported(error, "not on the heap", 3, 2)
