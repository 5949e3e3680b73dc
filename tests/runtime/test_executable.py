"""Calls of compiled code: odd arguments, long arrays, memory, deep recursion and interrupts."""

import _thread
import gc
import mmap
import pickle
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nestjit
from tests.compiling import build_generic_program
from tests.faults import EXECUTION_MODES, create_runner

GRID = np.arange(60 * 50, dtype=np.int32).reshape(60, 50)
ADD, _ = build_generic_program(
    "i,j i,j -> i,j", {"i": 1, "j": 1}, "%r = arith.addi %a, %b : i32; %r", "i32", dynamic="ij"
)


@pytest.mark.parametrize("backend", EXECUTION_MODES)
def test_any_array_is_a_tensor(backend):
    add = create_runner(backend, ADD)
    unaligned = np.frombuffer(b"\0" + GRID.tobytes(), np.int32, offset=1).reshape(GRID.shape)
    broadcast = np.broadcast_to(GRID[0], GRID.shape)
    views = [GRID[::2, ::3], GRID[::-1, ::-1], np.asfortranarray(GRID), broadcast, unaligned, GRID.astype(">i4")]
    for array in [*views, GRID[:0], GRID[:, :0]]:
        before = array.copy()
        result = add(array, array, array)
        np.testing.assert_array_equal(result, 2 * before)
        np.testing.assert_array_equal(array, before)
        assert not np.shares_memory(result, array)


@pytest.mark.parametrize("backend", EXECUTION_MODES)
def test_a_broadcast_may_be_larger_than_any_memory(backend):
    huge = np.broadcast_to(np.int32(1), (2**25, 2**25))
    with pytest.raises(nestjit.ExecutionError, match="cannot allocate"):
        create_runner(backend, ADD)(huge, huge, huge)


@pytest.mark.parametrize("backend", EXECUTION_MODES)
def test_strided_memrefs_are_updated_in_place_and_overlaps_are_rejected(backend):
    type_ = "memref<?x?xi32, strided<[?, ?], offset: ?>>"
    text = "func.func @main(%a: T, %b: T) { linalg.add ins(%a, %a : T, T) outs(%b : T)  return }"
    double, memory = create_runner(backend, text.replace("T", type_)), GRID.copy()
    double(memory[::-1, ::2], memory[:, 1::2])
    np.testing.assert_array_equal(memory[:, 1::2], 2 * GRID[::-1, ::2])
    with pytest.raises(nestjit.ArgumentError, match="overlap"):
        double(memory[1:], memory[:-1])


LONG = """
func.func @main(%a: tensor<?xi8>, %i: index) -> (i8, i8, tensor<100xi8>) {
  %zero = arith.constant dense<0> : tensor<i8>
  %all = linalg.reduce { arith.ori } ins(%a : tensor<?xi8>) outs(%zero : tensor<i8>) dimensions = [0]
  %bits = tensor.extract %all[] : tensor<i8>
  %x = tensor.extract %a[%i] : tensor<?xi8>
  %part = tensor.extract_slice %a[%i] [100] [-1] : tensor<?xi8> to tensor<100xi8>
  return %bits, %x, %part : i8, i8, tensor<100xi8>
}"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, pages that are only read may take memory")
def test_an_array_may_be_longer_than_32_bits_can_count():
    length = 2**31 + 77
    memory = mmap.mmap(-1, length, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    array = np.frombuffer(memory, np.int8)
    array[[5, 2**31 - 1, 2**31, length - 1]] = 1, 2, 4, 8
    for backend in ("as-written", "auto"):
        run = create_runner(backend, LONG)
        bits, last, part = run(array, length - 1)
        assert (bits, last, part.tolist()) == (15, 8, array[:-101:-1].tolist())
    with pytest.raises(
        nestjit.ExecutionError, match=f"index {length} is out of bounds for dimension 0 of size {length}"
    ):
        run(array, length)


GATHER = """
func.func @main(%a: tensor<?xi64>) -> tensor<?xi64> {
  %c0 = arith.constant 0 : index
  %first = tensor.extract %a[%c0] : tensor<?xi64>
  %size = arith.index_cast %first : i64 to index
  %twice = arith.addi %a, %a : tensor<?xi64>
  %r = tensor.pad %twice low[0] high[%size] {
    ^bb0(%i: index): tensor.yield %first : i64
  } : tensor<?xi64> to tensor<?xi64>
  return %r : tensor<?xi64>
}"""


def test_memory_stays_flat_over_100_000_calls_that_fail_in_every_way():
    compiled = nestjit.jit(GATHER)
    # Most are plain calls and failed checks; some cannot allocate, or do not fit.
    inputs = [np.array([3, 4]), np.array([-1, 4])] * 49 + [np.array([2**45, 4]), np.zeros(2, np.float32)]

    def count_failures(count, inputs=inputs):
        failures = 0
        for argument in inputs * count:
            try:
                compiled(argument)
            except nestjit.NestjitError:
                failures += 1
        return failures

    count_failures(1000, inputs[-4:])  # the rarer paths first fill caches of Python's own
    gc.collect()
    blocks = sys.getallocatedblocks()
    assert count_failures(990) == 51 * 990
    gc.collect()
    assert sys.getallocatedblocks() - blocks < 500
    tracemalloc.start()  # it sees NumPy's memory too, but is slow
    count_failures(10)
    gc.collect()
    growth_bytes = sum(trace.size for trace in tracemalloc.take_snapshot().traces if trace.size < 2**45)
    tracemalloc.stop()
    assert growth_bytes < 50_000


RECURSION_TEMPLATE = """
func.func private @down(%n: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %goes_on = arith.cmpi ne, %n, %c0 : index
  %cell = memref.alloc() : memref<1xindex>
  scf.if %goes_on {
    AROUND {
      %less = arith.subi %n, %c1 : index
      %below = func.call @down(%less) : (index) -> index
      %depth = arith.addi %below, %c1 : index
      memref.store %depth, %cell[INDEX] : memref<1xindex>
      END
    }
  }
  %r = memref.load %cell[%c0] : memref<1xindex>
  return %r : index
}
func.func @main(%n: index) -> index {
  %cells = memref.alloc() : memref<8xindex>
  scf.forall (%i) in (8) {
    %depth = func.call @down(%n) : (index) -> index
    memref.store %depth, %cells[%i] : memref<8xindex>
  }
  %last = arith.constant 7 : index
  %r = memref.load %cells[%last] : memref<8xindex>
  return %r : index
}"""
DIRECT_RECURSION = (
    RECURSION_TEMPLATE.replace("AROUND", "scf.execute_region").replace("INDEX", "%c0").replace("END", "scf.yield")
)
RECURSION_IN_FORALL = (
    RECURSION_TEMPLATE.replace("AROUND", "scf.forall (%i) in (1)").replace("INDEX", "%i").replace("END", "")
)


@pytest.mark.parametrize("backend", ["interpreter", "as-written", "auto"])
@pytest.mark.parametrize("text", [DIRECT_RECURSION, RECURSION_IN_FORALL], ids=["direct", "in a parallel loop"])
def test_unbounded_recursion_is_an_error_on_every_thread(backend, text):
    run = create_runner(backend, text)
    with pytest.raises(nestjit.ExecutionError, match="calls are nested"):
        run(-1)
    assert run(40) == 40


@pytest.mark.parametrize("backend", ["interpreter", "as-written"])
def test_recursion_does_not_overflow_a_small_stack(backend):
    run = create_runner(backend, RECURSION_IN_FORALL)
    assert run(3) == 3
    previous_size = threading.stack_size(256 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            with pytest.raises(nestjit.ExecutionError, match="calls are nested"):
                pool.submit(run, -1).result()
            assert pool.submit(run, 40).result() == 40
    finally:
        threading.stack_size(previous_size)


WAIT_FOR_FLAG = """
func.func private @look(memref<?xi64>)
func.func @main(%flags: memref<2xi64>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1 : i64
  memref.store %one, %flags[%c0] : memref<2xi64>
  scf.while : () -> () {
    func.call @pause(%c1) : (index) -> ()
    %flag = memref.load %flags[%c1] : memref<2xi64>
    %waits = arith.cmpi ne, %flag, %one : i64
    scf.condition(%waits)
  } do {
    scf.yield
  }
  %m = memref.alloc(%n) : memref<?xi64>
  linalg.fill ins(%one : i64) outs(%m : memref<?xi64>)
  call @look(%m) : (memref<?xi64>) -> ()
  return
}
// A recursive call stays a call, so the loop above has to read its flag again each time.
func.func private @pause(%n: index) {
  %c1 = arith.constant 1 : index
  %goes_on = arith.cmpi sgt, %n, %c1 : index
  scf.if %goes_on { func.call @pause(%c1) : (index) -> () }
  return
}"""


def run_after_start(flags, action):
    """Run `action` on another thread while the program spins, which requires the call to release the GIL."""

    def wait_for_start():
        while not flags[0]:
            pass
        action()
        flags[1] = 1

    threading.Thread(target=wait_for_start, daemon=True).start()


def test_an_interrupt_during_a_call_reaches_the_caller_and_the_next_call_works():
    seen = []
    compiled = nestjit.jit(WAIT_FOR_FLAG, externs={"look": lambda view: seen.append(view.sum())}).compile()
    run_after_start(flags := np.zeros(2, np.int64), _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        compiled(flags, 1000)
    compiled(flags, 5000)
    assert seen == [5000]


def test_an_extern_may_keep_its_view():
    kept = []
    compiled = nestjit.jit(WAIT_FOR_FLAG, externs={"look": kept.append})
    for size in (1 << 20, 1 << 23):
        compiled(np.ones(2, np.int64), size)
    del compiled
    gc.collect()
    assert [view.sum() for view in kept] == [1 << 20, 1 << 23]


def test_a_loop_reuses_the_buffer_that_it_passes_to_an_extern():
    text = """
    func.func private @look(memref<1000xi8>)
    func.func @main() {
      affine.for %i = 0 to 50 {
        %m = memref.alloc() : memref<1000xi8>
        func.call @look(%m) : (memref<1000xi8>) -> ()
      }
      return
    }"""
    addresses = set()
    nestjit.jit(text, externs={"look": lambda view: addresses.add(view.ctypes.data)})()
    assert len(addresses) == 1


@pytest.mark.parametrize("growth", [0, 1])
def test_a_loop_that_carries_a_new_memref_and_frees_the_old_needs_little_memory(growth):
    compiled = nestjit.jit("""
    func.func @main(%growth: index) -> memref<?xi64> {
      %c0 = arith.constant 0 : index
      %one = arith.constant 1 : i64
      %size = arith.constant 10000 : index
      %first = memref.alloc(%size) : memref<?xi64>
      %last = affine.for %i = 0 to 300 iter_args(%old = %first) -> memref<?xi64> {
        %length = memref.dim %old, %c0 : memref<?xi64>
        %longer = arith.addi %length, %growth : index
        %new = memref.alloc(%longer) : memref<?xi64>
        %x = memref.load %old[%c0] : memref<?xi64>
        %y = arith.addi %x, %one : i64
        linalg.fill ins(%y : i64) outs(%new : memref<?xi64>)
        %again = memref.load %old[%c0] : memref<?xi64>
        memref.store %again, %new[%i] : memref<?xi64>
        memref.store %y, %new[%c0] : memref<?xi64>
        memref.dealloc %old : memref<?xi64>
        affine.yield %new : memref<?xi64>
      }
      return %last : memref<?xi64>
    }""").compile()
    tracemalloc.start()
    results = [compiled(growth), compiled(growth)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert all(result.tolist() == [300] * 299 + [299] + [300] * (9700 + 300 * growth) for result in results)
    assert peak < 30 * results[0].nbytes


def test_an_emitted_module_with_a_prange_runs_in_a_process_of_its_own(tmp_path):
    call = "import numpy; x = numpy.ones((99, 999), 'i'); assert main(x, x, x).sum() == 2 * x.size"
    (path := tmp_path / "emitted.py").write_text(f"{create_runner('script', ADD).source}\n{call}")
    subprocess.run([sys.executable, path], check=True)


@pytest.mark.parametrize(("element", "dtype"), [("f32", "f4"), ("i64", "i8"), ("bf16", "bfloat16")])
def test_an_unpickled_array_takes_the_fast_path(element, dtype, monkeypatch):
    compiled = nestjit.jit("func.func @main(%a: T) -> T { return %a : T }".replace("T", f"tensor<3x{element}>"))
    array = pickle.loads(pickle.dumps(np.arange(3).astype(dtype)))
    monkeypatch.setattr("nestjit.runtime.executable.convert_arguments", None)
    assert compiled(array).tolist() == [0, 1, 2]


def test_an_unaligned_tensor_is_read_in_place(monkeypatch):
    weights = np.arange(37 * 53, dtype="f").reshape(37, 53) % 7
    unaligned = np.frombuffer(b"\0" + weights.tobytes(), "f", offset=1).reshape(weights.shape)
    compiled = nestjit.jit(nestjit.trace(lambda x: x @ x.T + x[:, :1], weights))
    monkeypatch.delattr("nestjit.runtime.executable.copy_array")
    np.testing.assert_array_equal(compiled(unaligned), weights @ weights.T + weights[:, :1])
