"""Each run-time error is raised by the interpreter and under every schedule, and the next call succeeds."""

import numpy as np
import pytest

import nestjit
from nestjit import ArgumentError, ExecutionError
from tests.compiling import as_list
from tests.faults import EXECUTION_MODES, create_runner

INDEX_MIN, INDEX_MAX = -(2**63), 2**63 - 1
EXTRACT_FIRST = "%r = tensor.extract %s[%c0] : T"
EXTRACT_PREFIX = "%p = tensor.extract_slice %t[0] [%a] [1] : T to T"
GATHER = """
%e = tensor.empty(%n) : T
%s = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
    ins(%t : T) outs(%e : T) {
^bb0(%x: i64, %old: i64):
  %i = arith.index_cast %x : i64 to index
  BODY
  %value = arith.index_cast %y : index to i64
  linalg.yield %value : i64
} -> T
%updated = tensor.insert %seven into %s[%c1] : T
%index = arith.remui %b, %n : index
%r = tensor.extract %updated[%index] : T"""
PARALLEL_LOOP = """
%buffer = memref.alloc(%n) : memref<?xindex>
scf.forall (%i) in (%n) {
  BODY
  memref.store %y, %buffer[%i] : memref<?xindex>
}
%last = arith.subi %n, %c1 : index
%loaded = memref.load %buffer[%last] : memref<?xindex>
%r = arith.index_cast %loaded : index to i64"""
DIVIDE = "%d = arith.subi %a, %i : index  %y = arith.divsi %b, %d : index"
SUM_LOOP = """
%r = scf.for %i = {} to {} step {} iter_args(%sum = %seven) -> i64 {{
  {}
  %new = arith.addi %sum, %x : i64
  scf.yield %new : i64
}}"""

# Each entry: the body, valid values of (%a, %b), invalid values, and the expected error class or message pattern.
PROGRAMS = {
    "extract": (
        "%r = tensor.extract %t[%a] : T",
        [(99, 0)], [(100, 0), (-1, 0), (INDEX_MAX, 0), (INDEX_MIN, 0)], "out of bounds",
    ),
    "insert": (
        f"%s = tensor.insert %seven into %t[%a] : T  {EXTRACT_FIRST}", [(0, 0)], [(100, 0), (-1, 0)], "out of bounds",
    ),
    "load and store": (
        """%m = memref.alloc(%n) : memref<?xi64>
        memref.store %seven, %m[%a] : memref<?xi64>
        %r = memref.load %m[%b] : memref<?xi64>""",
        [(3, 3), (3, 4)], [(100, 0), (-1, 0), (0, 100), (0, -1)], "out of bounds",
    ),
    "slice": (
        f"""%p = tensor.extract_slice %t[%a] [%b] [2] : T to T
        %s = tensor.concat dim(0) %p, %t : (T, T) -> T  {EXTRACT_FIRST}""",
        [(1, 50), (-9, 0), (INDEX_MAX, 0)], [(2, 50), (-1, 1), (0, 2**62 + 1), (INDEX_MAX, 2), (0, -1)],
        "out of bounds|negative",
    ),
    "insert_slice": (
        f"""%p = tensor.splat %seven[%b] : T
        %s = tensor.insert_slice %p into %t[%a] [%b] [1] : T into T  {EXTRACT_FIRST}""",
        [(0, 100), (500, 0)], [(1, 100), (-1, 2), (INDEX_MAX, 2)], "out of bounds",
    ),
    "subview": (
        """%m = memref.alloc(%n) : memref<?xi64>
        %v = memref.subview %m[%a] [3] [%b] : memref<?xi64> to memref<3xi64, strided<[?], offset: ?>>
        %r = memref.load %v[%c1] : memref<3xi64, strided<[?], offset: ?>>""",
        [(99, -40), (5, 0)], [(98, 1), (1, -1), (0, INDEX_MIN), (4, INDEX_MAX)], "out of bounds",
    ),
    "gather": (
        GATHER.replace("BODY", """%j = arith.addi %i, %a : index
        %element = tensor.extract %t[%j] : T  %y = arith.index_cast %element : i64 to index"""),
        [(0, 5)], [(1, 99), (-1, 0), (INDEX_MAX, 5)], "out of bounds",
    ),
    "a loop whose range exceeds the size": (
        SUM_LOOP.format("%a", "%b", "%c1", "%x = tensor.extract %t[%i] : T"),
        [(0, 100), (500, 500)], [(0, 101), (-1, 5), (0, INDEX_MAX), (INDEX_MIN, INDEX_MAX)],
        f"index (100|-1|{INDEX_MIN}) is out",
    ),
    "a subscript that wraps back into the bounds": (
        SUM_LOOP.format("%c0", "%b", "%c1", "%j = arith.muli %i, %a : index  %x = tensor.extract %t[%j] : T"),
        [(4, 25), (0, 9)], [(2**62, 5), (4, 2**62 + 1), (-1, 2)], "out of bounds",
    ),
    "a clamp of a product that wraps": (
        """%p = arith.maxsi %a, %c0 : index  %q = arith.muli %p, %p : index  %last = arith.subi %n, %c1 : index
        %i = arith.minsi %q, %last : index  %r = tensor.extract %t[%i] : T""",
        [(3, 0), (1000, 0), (2**32, 0)], [(3037000500, 0)], "out of bounds",
    ),
    "a size that wraps": (
        """%p = arith.maxsi %a, %c0 : index  %size = affine.apply affine_map<(p) -> (4 * p)>(%p)
        %m = memref.alloc(%size) : memref<?xi64>
        scf.for %i = %c0 to %p step %c1 {
          %j = affine.apply affine_map<(i) -> (4 * i)>(%i)
          memref.store %seven, %m[%j] : memref<?xi64>
        }
        %r = memref.load %m[%b] : memref<?xi64>""",
        [(5, 16)], [(2**62 + 1, 0), (2**61, 0)], "out of bounds|negative",
    ),
    "allocation": (
        """%m = memref.alloc(%a, %b) : memref<?x?xi64>
        memref.store %seven, %m[%c0, %c1] : memref<?x?xi64>
        %r = memref.load %m[%c1, %c1] : memref<?x?xi64>""",
        [(2, 2)], [(-1, 2), (2**24, 2**24), (2**32, 2**32), (INDEX_MAX, INDEX_MAX)], "negative|cannot allocate",
    ),
    "padding": (
        f"""%s = tensor.pad %t low[%a] high[%b] {{ ^bb0(%i: index): tensor.yield %seven : i64 }} : T to T
        {EXTRACT_FIRST}""",
        [(0, 3), (2, 0)], [(-1, 0), (INDEX_MAX, INDEX_MAX), (2**50, 0)], "negative|cannot allocate",
    ),
    "division": (
        "%q = arith.divsi %a, %b : index  %r = arith.index_cast %q : index to i64",
        [(INDEX_MIN, 2), (-7, -1)], [(1, 0), (INDEX_MIN, -1)], "division",
    ),
    "division in a linalg op": (GATHER.replace("BODY", DIVIDE), [(100, 7)], [(99, 99), (98, INDEX_MIN)], "division"),
    "division on threads": (PARALLEL_LOOP.replace("BODY", DIVIDE), [(100, 7)], [(99, 1), (98, INDEX_MIN)], "division"),
    "step": (
        SUM_LOOP.format("%c0", "%b", "%a", "%x = arith.constant 1 : i64"),
        [(INDEX_MAX, INDEX_MAX), (INDEX_MAX - 1, INDEX_MAX), (0, 0)], [(0, 1), (-1, 1)], "step",
    ),
    "step on threads": (
        PARALLEL_LOOP.replace("BODY", """%step = arith.subi %a, %i : index
        %y = scf.for %j = %c0 to %n step %step iter_args(%k = %c0) -> index { scf.yield %j : index }"""),
        [(100, 0)], [(99, 0)], "step",
    ),
    "assertion on threads": (
        PARALLEL_LOOP.replace("BODY", """%ok = arith.cmpi ne, %i, %a : index
        cf.assert %ok, "forbidden index"  %y = arith.addi %i, %b : index"""),
        [(100, 2)], [(0, 0), (99, 0)], "forbidden index",
    ),
    "allocation on threads": (
        PARALLEL_LOOP.replace("BODY", """%m = memref.alloc(%a) : memref<?xindex>
        memref.store %i, %m[%b] : memref<?xindex>  %y = memref.load %m[%c0] : memref<?xindex>"""),
        [(3, 0)], [(2**50, 0)], "cannot allocate",
    ),
    "sizes": (
        f"{EXTRACT_PREFIX}  %s = linalg.add ins(%t, %p : T, T) outs(%t : T) -> T  {EXTRACT_FIRST}",
        [(100, 0)], [(99, 0), (0, 0)], ArgumentError,
    ),
    "cast": (
        f"{EXTRACT_PREFIX}  %s = tensor.cast %p : T to tensor<5xi64>  %r = tensor.extract %s[%b] : tensor<5xi64>",
        [(5, 4)], [(4, 0), (6, 0)], ArgumentError,
    ),
    "cast of strides": (
        """%m = memref.alloc(%n) : memref<?xi64>
        %v = memref.subview %m[0] [3] [%a] : memref<?xi64> to memref<3xi64, strided<[?]>>
        %w = memref.cast %v : memref<3xi64, strided<[?]>> to memref<3xi64>
        %r = memref.load %w[%b] : memref<3xi64>""",
        [(1, 2)], [(2, 0), (0, 0)], ArgumentError,
    ),
    "expand_shape": (
        """%s = tensor.expand_shape %t [[0, 1]] output_shape [%a, %b] : T into tensor<?x?xi64>
        %r = tensor.extract %s[%c1, %c1] : tensor<?x?xi64>""",
        [(25, 4)], [(25, 5), (2**62 + 25, 4), (2**40, 2**40)], ArgumentError,
    ),
    "reshape": (
        """%shape = tensor.from_elements %a, %b : tensor<2xindex>
        %s = tensor.reshape %t(%shape) : (T, tensor<2xindex>) -> tensor<?x?xi64>
        %r = tensor.extract %s[%c1, %c1] : tensor<?x?xi64>""",
        [(25, 4)], [(25, 5), (2**62 + 25, 4), (0, 100)], ArgumentError,
    ),
}  # fmt: skip
INPUT = np.arange(100)


def build_program(body):
    return f"""
    !T = tensor<?xi64>
    func.func @main(%t: T, %a: index, %b: index) -> i64 {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %seven = arith.constant 7 : i64
      %n = tensor.dim %t, %c0 : T
      {body}
      return %r : i64
    }}""".replace(" T", " !T").replace("(T", "(!T")


@pytest.mark.parametrize("backend", EXECUTION_MODES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_error_has_a_location_and_the_next_call_succeeds(name, backend):
    body, valid_arguments, invalid_arguments, expected_error = PROGRAMS[name]
    run, reference = create_runner(backend, build_program(body)), nestjit.interpret(build_program(body))
    for arguments in invalid_arguments:
        with (
            pytest.raises(expected_error)
            if expected_error is ArgumentError
            else pytest.raises(ExecutionError, match=expected_error) as raised
        ):
            run(INPUT, *arguments)
        assert raised.value.location
        assert [run(INPUT, *valid) for valid in valid_arguments] == [
            reference(INPUT, *valid) for valid in valid_arguments
        ]


@pytest.mark.parametrize("backend", EXECUTION_MODES)
def test_empty_result_with_oversized_dimensions_raises(backend):
    run = create_runner(
        backend,
        """func.func @main(%a: index, %b: index) -> tensor<?x?x?xf32> {
          %r = tensor.empty(%a, %b, %b) : tensor<?x?x?xf32>
          return %r : tensor<?x?x?xf32>
        }""",
    )
    with pytest.raises(ExecutionError, match="cannot allocate"):
        run(0, 2**62)
    assert as_list(run(0, 2**20))[0].shape == (0, 2**20, 2**20)


@pytest.mark.parametrize("backend", ["interpreter", "auto"])
@pytest.mark.parametrize("initial", ["uninitialized", "dense<1>"])
def test_oversized_global_raises(backend, initial):
    type_ = f"memref<{2**50}xi64>"
    text = f"""
    memref.global @g : {type_} = {initial}
    func.func @main(%i: index) -> i64 {{
      %g = memref.get_global @g : {type_}
      %r = memref.load %g[%i] : {type_}
      return %r : i64
    }}"""
    with pytest.raises(ExecutionError, match="cannot allocate"):
        create_runner(backend, text)(0)


def test_a_switch_may_have_hundreds_of_cases():
    cases = " ".join(f"case {3 * index} {{ scf.yield %{'ab'[index % 2]} : index }}" for index in range(300))
    body = f"%y = scf.index_switch %a -> index {cases} default {{ scf.yield %n : index }}"
    compiled = create_runner("as-written", build_program(f"{body}  %r = arith.index_cast %y : index to i64"))
    assert [compiled(INPUT, index, -1) for index in range(902)] == [
        100 if index % 3 or index > 897 else -1 if index % 2 else index for index in range(902)
    ]


@pytest.mark.parametrize("backend", EXECUTION_MODES[1:])
def test_nesting_depth_of_loops_with_iter_args_is_limited_to_20(backend):
    def build_nest(depth):
        body = f"%r{depth} = arith.addi %s{depth}, %seven : i64"
        for index in reversed(range(depth)):
            loop = f"scf.for %i{index} = %c0 to %a step %c1 iter_args(%s{index + 1} = %s{index}) -> i64"
            body = f"%r{index} = {loop} {{ {body}  scf.yield %r{index + 1} : i64 }}"
        return build_program(f"%s0 = arith.constant 1 : i64  {body}  %r = arith.addi %r0, %r0 : i64")

    with pytest.raises(nestjit.UnsupportedError, match="nested at most 20 deep"):
        create_runner(backend, build_nest(21))
    assert create_runner(backend, build_nest(20))(INPUT, 1, 0) == 16
