"""Signals during compiled loops. Each case runs in a child process, so that a failure cannot hang the test run."""

import pytest

import nestjit
from nestjit.loop_ir.ast import For, PollInterrupt
from nestjit.loop_ir.walk import find_nodes
from tests.processes import run_python

HASH_LOOP = """scf.for %i = %c0 to COUNT step %c1 iter_args(%hash = %c1) -> index {
    %square = arith.muli %hash, %hash : index
    %next = arith.xori %square, %i : index
    scf.yield %next : index
  }"""
PROGRAMS = {
    "for": f"%r = {HASH_LOOP.replace('COUNT', '%n')}",
    "while": """%r = scf.while (%value = %n) : (index) -> index {
        %is_large = arith.cmpi sgt, %value, %c9 : index
        scf.condition(%is_large) %value : index
      } do { ^bb0(%value: index): scf.yield %value : index }""",
    "recursion": "%depth = arith.minsi %n, %c99 : index  %r = func.call @count_leaves(%depth) : (index) -> index",
    "last parallel iteration": f"""%cells = memref.alloc() : memref<2xindex>
      scf.forall (%j) in (2) {{
        %remaining = arith.muli %n, %j : index
        %delay = arith.minsi %n, %million : index
        %count = arith.addi %remaining, %delay : index
        %hash_j = {HASH_LOOP.replace("COUNT", "%count")}
        memref.store %hash_j, %cells[%j] : memref<2xindex>
      }}
      %r = memref.load %cells[%c1] : memref<2xindex>""",
    "linalg": """%size = arith.minsi %n, %million : index
      %zero = arith.constant dense<0> : tensor<index>
      %space = tensor.empty(%size, %size) : tensor<?x?xi8>
      %sum = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> ()>],
                             iterator_types = ["reduction", "reduction"]}
          ins(%space : tensor<?x?xi8>) outs(%zero : tensor<index>) {
        ^bb0(%unused: i8, %total: index):
          %i = linalg.index 0 : index
          %j = linalg.index 1 : index
          %product = arith.muli %i, %j : index
          %term = arith.xori %product, %j : index
          %next = arith.addi %total, %term : index
          linalg.yield %next : index
      } -> tensor<index>
      %r = tensor.extract %sum[] : tensor<index>""",
}
TEMPLATE = """
func.func private @count_leaves(%depth: index) -> index {
  %c1 = arith.constant 1 : index
  %is_inner = arith.cmpi sgt, %depth, %c1 : index
  %r = scf.if %is_inner -> index {
    %below = arith.subi %depth, %c1 : index
    %left = func.call @count_leaves(%below) : (index) -> index
    %right = func.call @count_leaves(%below) : (index) -> index
    %sum = arith.addi %left, %right : index
    scf.yield %sum : index
  } else { scf.yield %c1 : index }
  return %r : index
}
func.func @main(%n: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %c99 = arith.constant 99 : index
  %million = arith.constant 5000000 : index
  BODY
  return %r : index
}"""
INTERRUPT_EACH_PROGRAM = """
    import faulthandler, signal, sys
    import nestjit

    def handle_alarm(*_):
        alarms.append(None)
        if len(alarms) == 3:
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, handle_alarm)
    for text in sys.argv[2:]:
        function, expected, alarms = nestjit.jit(text, schedule=sys.argv[1]).compile(), nestjit.interpret(text)(5), []
        faulthandler.dump_traceback_later(60, exit=True)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
            function(2**61)
        except KeyboardInterrupt:
            signal.setitimer(signal.ITIMER_REAL, 0)
            print(function(5) == expected)
"""


@pytest.mark.parametrize(("schedule", "layer"), [("as-written", "default"), ("auto", "default"), ("auto", "workqueue")])
def test_a_loop_continues_after_a_handler_returns_and_stops_when_one_raises(schedule, layer):
    texts = [TEMPLATE.replace("BODY", body) for body in PROGRAMS.values()]
    output = run_python(INTERRUPT_EACH_PROGRAM, schedule, *texts, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS=2)
    assert output.split() == ["True"] * len(texts)


@pytest.mark.parametrize("count", [-3, 0, 1, 2**16 - 1, 2**16, 2**16 + 1, 3 * 2**16 + 5])
def test_a_strip_mined_loop_runs_each_iteration_once(count):
    expected = 1
    for index in range(count):
        expected = (expected * expected ^ index) % 2**64
    function = nestjit.jit(TEMPLATE.replace("BODY", PROGRAMS["for"]), schedule="as-written")
    assert "strip" in str(function.loops) and int(function(count)) % 2**64 == expected


@pytest.mark.parametrize("name", ["linear_relu", "softmax"])
@pytest.mark.parametrize("schedule", ["as-written", "auto"])
def test_innermost_loops_have_no_poll(name, schedule):
    loops = find_nodes(nestjit.jit(f"example:{name}", schedule=schedule).loops, For)
    innermost = [loop for loop in loops if not find_nodes(loop.body, For)]
    assert innermost and not find_nodes(innermost, PollInterrupt)
