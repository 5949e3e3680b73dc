"""`to_tensor`, `to_buffer` and `materialize_in_destination` alias as in MLIR, or raise. No write is silently lost."""

import numpy as np
import pytest

import nestjit
from nestjit.analysis.effects import is_dead
from nestjit.dialects import verify
from nestjit.ir.errors import UnsupportedError
from nestjit.syntax import print_op
from nestjit.transforms.buffer_aliases import resolve_buffer_aliases
from nestjit.transforms.passes import run_passes

WRITABLE = "%t = bufferization.to_tensor %m restrict writable : !M to !T\n"
READ_ONLY = WRITABLE.replace(" writable", "")
SLICE = "%s = tensor.extract_slice %t[1] [2] [1] : !T to !S\n"
STORE_TO_M = "memref.store %nine, %m[%c1] : !M\n"
STORE_TO_BUFFER = "%b = bufferization.to_buffer %t : !T to !M\nmemref.store %nine, %b[%c1] : !M\n"
FILL = "%f = linalg.fill ins(%nine : i32) outs(%t : !T) -> !T\n"
LOOP = "scf.for %i = %c1 to %c3 step %c1"
CALLEES = """
func.func private @assign(%source: !T, %dest: !T) {
  %r = bufferization.materialize_in_destination %source in %dest : (!T, !T) -> !T
  return
}
func.func private @wrap(%m: !M) -> !T {
  %t = bufferization.to_tensor %m restrict writable : !M to !T
  return %t : !T
}
func.func private @store(%m: !M, %i: index, %value: i32) {
  memref.store %value, %m[%i] : !M
  return
}
func.func private @recurse(%t: !T) {
  func.call @recurse(%t) : (!T) -> ()
  return
}"""


def materialize(source, dest, type_="!T", result="%r"):
    return f"{result} = bufferization.materialize_in_destination {source} in {dest} : ({type_}, {type_}) -> {type_}\n"


def create_program(body, returned="%x"):
    return f"""!T = tensor<4xi32>
    !M = memref<4xi32>
    !S = tensor<2xi32>
    !Strided = memref<2xi32, strided<[?], offset: ?>>
    func.func @main(%x: !T, %m: !M) -> !T {{
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %nine = arith.constant 9 : i32
      %true = arith.constant true
      %empty = tensor.empty() : !T
      %pair = tensor.extract_slice %x[0] [2] [1] : !T to !S
      {body}
      return {returned} : !T
    }}{CALLEES}"""


X, M = [5, 6, 7, 8], [1, 2, 3, 4]

# Each case has a body, the returned tensor, and the expected contents of that tensor and of %m.
ALIASING = {
    "materialize": (WRITABLE + materialize("%x", "%t"), "%x", X, X),
    "materialize in two slices": (
        WRITABLE + SLICE + materialize("%pair", "%s", "!S")
        + "%last = tensor.extract_slice %t[3] [1] [1] : !T to tensor<1xi32>\n"
        + "%splat = tensor.splat %nine : tensor<1xi32>\n" + materialize("%splat", "%last", "tensor<1xi32>", "%q"),
        "%x", X, [1, 5, 6, 9],
    ),
    "materialize through a reshape and a cast": (
        WRITABLE + """%e = tensor.expand_shape %t [[0, 1]] output_shape [2, 2] : !T into tensor<2x2xi32>
        %column = tensor.extract_slice %e[0, 1] [2, 1] [1, 1] : tensor<2x2xi32> to !S
        %d = tensor.cast %column : !S to tensor<?xi32>
        %p = tensor.cast %pair : !S to tensor<?xi32>\n""" + materialize("%p", "%d", "tensor<?xi32>"),
        "%x", X, [1, 5, 3, 6],
    ),
    "materialize in a loop": (WRITABLE + LOOP + "{" + materialize("%x", "%t") + "}", "%x", X, X),
    "materialize in a branch": (WRITABLE + "scf.if %true {" + materialize("%x", "%t") + "}", "%x", X, X),
    "materialize in a callee": (WRITABLE + "func.call @assign(%x, %t) : (!T, !T) -> ()", "%x", X, X),
    "tensor from a callee": ("%t = func.call @wrap(%m) : (!M) -> !T\n" + materialize("%x", "%t"), "%x", X, X),
    "store through to_buffer": (WRITABLE + STORE_TO_BUFFER, "%x", X, [1, 9, 3, 4]),
    "store through to_buffer of a slice": (
        WRITABLE + SLICE + "%b = bufferization.to_buffer %s : !S to !Strided\nmemref.store %nine, %b[%c1] : !Strided",
        "%x", X, [1, 2, 9, 4],
    ),
    "store through to_buffer of an update": (
        WRITABLE + "%f = linalg.copy ins(%x : !T) outs(%t : !T) -> !T\n" + STORE_TO_BUFFER.replace("%t", "%f"),
        "%x", X, [5, 9, 7, 8],
    ),
    "read_only buffer observes a store": (
        READ_ONLY + "%b = bufferization.to_buffer %t read_only : !T to !M\n" + STORE_TO_M
        + "%v = memref.load %b[%c1] : !M\n%r = tensor.splat %v : !T",
        "%r", [9, 9, 9, 9], [1, 9, 3, 4],
    ),
    "store after to_tensor": (READ_ONLY + STORE_TO_M, "%t", [1, 9, 3, 4], [1, 9, 3, 4]),
    "store in a callee": (
        READ_ONLY + "func.call @store(%m, %c1, %nine) : (!M, index, i32) -> ()", "%t", [1, 9, 3, 4], [1, 9, 3, 4]
    ),
    "store between fusible reads": (
        READ_ONLY + "%a = arith.addi %t, %t : !T\n" + STORE_TO_M + "%r = arith.addi %a, %t : !T",
        "%r", [3, 13, 9, 12], [1, 9, 3, 4],
    ),
    "store in the previous iteration": (
        READ_ONLY + LOOP + """{
          %v = tensor.extract %t[%i] : !T
          %next = arith.addi %i, %c1 : index
          memref.store %v, %m[%next] : !M
        }""",
        "%x", X, [1, 2, 2, 2],
    ),
    "unused update": (WRITABLE + FILL, "%x", X, [9, 9, 9, 9]),
    "chain of updates": (
        WRITABLE + FILL + "%r = linalg.add ins(%f, %x : !T, !T) outs(%f : !T) -> !T",
        "%r", [14, 15, 16, 17], [14, 15, 16, 17],
    ),
    "updated slice that is inserted back": (
        WRITABLE + SLICE + """%f = linalg.fill ins(%nine : i32) outs(%s : !S) -> !S
        %r = tensor.insert_slice %f into %t[1] [2] [1] : !S into !T""",
        "%x", X, [1, 9, 9, 4],
    ),
    "loop-carried update": (
        WRITABLE + f"""%r = {LOOP} iter_args(%carried = %t) -> !T {{
          %next = tensor.insert %nine into %carried[%i] : !T
          scf.yield %next : !T
        }}""",
        "%x", X, [1, 9, 9, 4],
    ),
    "parallel update": (
        WRITABLE + """%r = scf.forall (%i) = (0) to (4) step (2) shared_outs(%shared = %t) -> !T {
          scf.forall.in_parallel { tensor.parallel_insert_slice %pair into %shared[%i] [2] [1] : !S into !T }
        }""",
        "%x", X, [5, 6, 5, 6],
    ),
    "while loop before a materialization": (
        WRITABLE + """%r, %end = scf.while (%before = %t, %i = %c1) : (!T, index) -> (!T, index) {
          %more = arith.cmpi slt, %i, %c3 : index
          scf.condition(%more) %before, %i : !T, index
        } do { ^bb0(%after: !T, %j: index):
          %next = tensor.insert %nine into %after[%j] : !T
          %k = arith.addi %j, %c1 : index
          scf.yield %next, %k : !T, index
        }
        bufferization.materialize_in_destination %r in writable %m : (!T, !M) -> ()""",
        "%r", [1, 9, 9, 4], [1, 9, 9, 4],
    ),
    "loop updates a copy of a read-only tensor": (
        READ_ONLY + f"""%r = {LOOP} iter_args(%carried = %t) -> !T {{
          %next = tensor.insert %nine into %carried[%c3] : !T
          scf.yield %next : !T
        }}\n""" + STORE_TO_M,
        "%r", [1, 2, 3, 9], [1, 9, 3, 4],
    ),
    "update with a conflict is a copy": (WRITABLE + FILL + "%r = arith.addi %f, %t : !T", "%r", [10, 11, 12, 13], M),
    "update of a read-only tensor is a copy": (READ_ONLY + FILL, "%f", [9, 9, 9, 9], M),
    "to_buffer of an argument is a copy": (
        STORE_TO_BUFFER.replace("%t", "%x") + "%r = bufferization.to_tensor %b restrict : !M to !T",
        "%r", [5, 9, 7, 8], M,
    ),
}  # fmt: skip

REJECTED = {
    "materialize in a read-only tensor": (READ_ONLY + materialize("%x", "%t"), "%x", "not `writable`"),
    "materialize with a conflict": (WRITABLE + materialize("%x", "%t"), "%t", "reads %t after the write"),
    "materialize in an argument": (materialize("%empty", "%x"), "%x", "tensor argument 0, which is read-only"),
    "materialize in a selected tensor": (
        WRITABLE + "%s = scf.if %true -> !T { scf.yield %t : !T } else { scf.yield %empty : !T }\n"
        + materialize("%x", "%s"),
        "%x", "unknown whether the tensor aliases",
    ),
    "store to an argument": (STORE_TO_BUFFER.replace("%t", "%x"), "%x", "tensor argument 0, which is read-only"),
    "store to a read-only tensor": (READ_ONLY + STORE_TO_BUFFER, "%x", "not `writable`"),
    "store to a read_only buffer": (WRITABLE + STORE_TO_BUFFER.replace("%t", "%t read_only"), "%x", "`read_only`"),
    "store with a conflict": (WRITABLE + STORE_TO_BUFFER, "%t", "reads %t after the write"),
    "store with another layout": (
        WRITABLE + SLICE + "%b = bufferization.to_buffer %s : !S to memref<2xi32>\n"
        "memref.store %nine, %b[%c1] : memref<2xi32>",
        "%x", "cannot be cast to memref<2xi32>",
    ),
    "unused update with a conflict": (WRITABLE + FILL, "%t", "reads %t after the write"),
    "unused update in each iteration": (
        WRITABLE + LOOP + "{ %r = tensor.insert %nine into %t[%i] : !T }", "%x", "reads %t after the write"
    ),
    "store while a loop carries the tensor": (
        WRITABLE + f"""%r = {LOOP} iter_args(%carried = %t) -> !T {{
          {STORE_TO_M} %next = tensor.insert %nine into %carried[%i] : !T
          scf.yield %next : !T
        }}""",
        "%r", "accesses that memref within the loop",
    ),
    "recursive callee": (WRITABLE + "func.call @recurse(%t) : (!T) -> ()", "%x", "callee is recursive"),
}  # fmt: skip


def resolve_text(text):
    resolved = resolve_buffer_aliases(nestjit.parse(text).function("main")).parent_op
    verify(resolved)
    return print_op(resolved)


def assert_contents(function, expected_result, expected_memref):
    tensor, memref = np.array(X, np.int32), np.array(M, np.int32)
    result = function(tensor, memref)
    assert (result.tolist(), memref.tolist(), tensor.tolist()) == (expected_result, expected_memref, X)


@pytest.mark.parametrize("name", ALIASING)
def test_writes_reach_the_memref(name):
    body, returned, *expected = ALIASING[name]
    text = create_program(body, returned)
    assert resolve_text(resolve_text(text)) == resolve_text(text)
    for function in (nestjit.interpret(text), nestjit.jit(text, schedule="as-written"), nestjit.jit(text)):
        assert_contents(function, *expected)


@pytest.mark.parametrize("name", ALIASING)
def test_passes_keep_the_writes(name):
    body, returned, *expected = ALIASING[name]
    module = nestjit.parse(create_program(body, returned)).op
    run_passes(module, ["dce", "cse", "canonicalize", "linalg-fuse-elementwise-ops", "loop-invariant-code-motion"])
    assert_contents(nestjit.interpret(print_op(module)), *expected)


@pytest.mark.parametrize("update", [FILL, materialize("%x", "%t")])
def test_unused_update_is_dead_only_if_the_tensor_is_read_only(update):
    for to_tensor, expected in ((WRITABLE, False), (READ_ONLY, True)):
        function = nestjit.parse(create_program(to_tensor + update)).function("main")
        assert is_dead(function.body.terminator.previous) == expected


@pytest.mark.parametrize("name", REJECTED)
def test_unsupported_write_raises_with_a_location(name):
    body, returned, message = REJECTED[name]
    for create_function in (nestjit.interpret, nestjit.jit):
        with pytest.raises(UnsupportedError, match=message) as raised:
            create_function(create_program(body, returned))
        assert raised.value.location.line >= 12


def test_explicit_materialization_needs_no_other_copy():
    body = WRITABLE + FILL + "bufferization.materialize_in_destination %f in writable %m : (!T, !M) -> ()"
    text = resolve_text(create_program(body, "%f")).partition("func.func private")[0]
    assert (text.count("materialize_in_destination"), text.count("to_tensor")) == (1, 1)


def test_tensor_of_a_finished_local_buffer_is_left_unchanged():
    body = "%local = memref.alloc() : !M\nmemref.copy %m, %local : !M to !M\n" + WRITABLE.replace("%m", "%local") + FILL
    function = nestjit.parse(create_program(body, "%f")).function("main")
    assert resolve_buffer_aliases(function) is function
