"""The interpreter's control flow, tensors and memrefs."""

import sys

import numpy as np
import pytest

import nestjit
from nestjit.reference.frame import Frame

CONSTANTS = "".join(f"%c{number} = arith.constant {number} : index\n" for number in range(5))


def build_function(signature, body, declarations=""):
    return nestjit.interpret(f"{declarations} func.func @main{signature} {{\n{CONSTANTS}{body}\n}}")


def test_while_with_nested_conditionals():
    collatz = build_function(
        "(%start: index) -> index",
        """%r:2 = scf.while (%n = %start, %steps = %c0) : (index, index) -> (index, index) {
          %more = arith.cmpi ne, %n, %c1 : index
          scf.condition(%more) %n, %steps : index, index
        } do {
        ^bb0(%n: index, %steps: index):
          %next = affine.if affine_set<(n) : (n mod 2 == 0)>(%c0) -> index {
            %odd = arith.index_cast %n : index to i1
            %m = scf.if %odd -> index {
              %t = affine.apply affine_map<(n) -> (3 * n + 1)>(%n)
              scf.yield %t : index
            } else {
              %h = index.shru %n, %c1
              scf.yield %h : index
            }
            affine.yield %m : index
          } else {
            affine.yield %c1 : index
          }
          %counted = index.add %steps, %c1
          scf.yield %next, %counted : index, index
        }
        return %r#1 : index""",
    )
    assert collatz(27) == 111


def test_parallel_loops_reduce_over_their_bounds():
    reduce = build_function(
        "(%x: memref<6xi32>) -> (i32, i32, i32)",
        """%one = arith.constant 1 : i32
        %product = scf.parallel (%i) = (%c1) to (%c4) step (%c2) init (%one) -> i32 {
          %v = memref.load %x[%i] : memref<6xi32>
          scf.reduce(%v : i32) {
          ^bb0(%a: i32, %b: i32):
            %p = arith.muli %a, %b : i32
            scf.reduce.return %p : i32
          }
        }
        %r:2 = affine.parallel (%i) = (max(1, symbol(%c2))) to (min(6, symbol(%c4) + 1))
            reduce ("maxs", "addi") -> (i32, i32) {
          %v = affine.load %x[%i] : memref<6xi32>
          affine.yield %v, %v : i32, i32
        }
        return %product, %r#0, %r#1 : i32, i32, i32""",
    )
    assert reduce(-np.arange(2, 8, dtype=np.int32)) == (15, -4, -15)


def test_index_switch_selects_case_or_default():
    select_case = build_function(
        "(%n: index) -> index",
        """%r = scf.index_switch %n -> index
        case 7 { scf.yield %c1 : index }
        case -2 { scf.yield %c2 : index }
        default { scf.yield %c3 : index }
        return %r : index""",
    )
    assert [select_case(n) for n in (7, -2, 0)] == [1, 2, 3]


def test_affine_division_rounds_down_and_indices_round_trip():
    delinearize = build_function(
        "(%n: index) -> (index, index, index, index)",
        """%up = affine.apply affine_map<(n) -> (n ceildiv 4)>(%n)
        %d:2 = affine.delinearize_index %n into (4) : index, index
        %back = affine.linearize_index [%d#0, %d#1] by (9, 4) : index
        return %up, %d#0, %d#1, %back : index, index, index, index""",
    )
    assert delinearize(-7) == (-1, -2, 1, -7)


def test_live_tensor_is_not_updated_in_place():
    update = build_function(
        "(%x: tensor<2xindex>) -> (tensor<2xindex>, tensor<1x2xindex>, tensor<2xindex>, tensor<2xindex>)",
        """%a = tensor.insert %c1 into %x[%c0] : tensor<2xindex>
        %view = tensor.expand_shape %a [[0, 1]] output_shape [1, 2] : tensor<2xindex> into tensor<1x2xindex>
        %b = tensor.insert %c2 into %a[%c0] : tensor<2xindex>
        %same = func.call @identity(%b) : (tensor<2xindex>) -> tensor<2xindex>
        %c = tensor.insert %c3 into %b[%c0] : tensor<2xindex>
        %d = scf.for %i = %c0 to %c2 step %c1 iter_args(%t = %c) -> tensor<2xindex> {
          %u = tensor.insert %c4 into %c[%i] : tensor<2xindex>
          scf.yield %u : tensor<2xindex>
        }
        return %x, %view, %same, %d : tensor<2xindex>, tensor<1x2xindex>, tensor<2xindex>, tensor<2xindex>""",
        "func.func private @identity(%t: tensor<2xindex>) -> tensor<2xindex> { return %t : tensor<2xindex> }",
    )
    assert [result.tolist() for result in update([0, 0])] == [[0, 0], [[1, 0]], [2, 0], [3, 4]]


def test_loop_carried_tensor_is_updated_in_place(monkeypatch):
    is_copy, original = [], Frame.get_writable_operand

    def record_copy(frame, op, value):
        array = original(frame, op, value)
        is_copy.append(array is not frame.values[value])
        return array

    monkeypatch.setattr(Frame, original.__name__, record_copy)
    shift = build_function(
        "(%x: tensor<50xi32>, %always: i1) -> tensor<50xi32>",
        """%r = affine.for %i = 0 to 49 iter_args(%t = %x) -> tensor<50xi32> {
          %next = index.add %i, %c1
          %part = func.call @element(%t, %next) : (tensor<50xi32>, index) -> tensor<1xi32>
          %u = scf.if %always -> tensor<50xi32> {
            %v = tensor.insert_slice %part into %t[%i] [1] [1] : tensor<1xi32> into tensor<50xi32>
            scf.yield %v : tensor<50xi32>
          } else {
            scf.yield %t : tensor<50xi32>
          }
          affine.yield %u : tensor<50xi32>
        }
        return %r : tensor<50xi32>""",
        """func.func private @element(%t: tensor<50xi32>, %i: index) -> tensor<1xi32> {
          %part = tensor.extract_slice %t[%i] [1] [1] : tensor<50xi32> to tensor<1xi32>
          return %part : tensor<1xi32>
        }""",
    )
    assert shift(list(range(50)), True).tolist() == [*range(1, 50), 49]
    assert sum(is_copy) == 1


def test_forall_outputs_with_same_init_do_not_alias():
    scatter = build_function(
        "() -> (tensor<2x2xindex>, tensor<2x2xindex>)",
        """%e = tensor.empty() : tensor<2x2xindex>
        %r:2 = scf.forall (%i) in (2) shared_outs(%a = %e, %b = %e) -> (tensor<2x2xindex>, tensor<2x2xindex>) {
          %row = tensor.from_elements %i, %c3 : tensor<2xindex>
          scf.forall.in_parallel {
            tensor.parallel_insert_slice %row into %a[%i, 0] [1, 2] [1, 1] : tensor<2xindex> into tensor<2x2xindex>
            tensor.parallel_insert_slice %row into %b[0, %i] [2, 1] [1, 1] : tensor<2xindex> into tensor<2x2xindex>
          }
        }
        return %r#0, %r#1 : tensor<2x2xindex>, tensor<2x2xindex>""",
    )
    assert [result.tolist() for result in scatter()] == [[[0, 3], [1, 3]], [[0, 1], [3, 3]]]


@pytest.mark.parametrize(
    ("offset", "size", "stride", "expected"),
    [(1, 2, 2, [1, 3]), (4, 3, -2, [4, 2, 0]), (2, 2, 0, [2, 2]), (99, 0, 1, []), (-9, 0, 1, [])]
    + [(*slice_spec, None) for slice_spec in [(4, 2, 1), (-1, 1, 1), (0, -1, 1), (1, 3, -1), (0, 3, 2**62)]],
)
def test_extract_slice_is_bounds_checked(offset, size, stride, expected):
    extract_slice = build_function(
        "(%x: tensor<5xi32>, %o: index, %n: index, %s: index) -> tensor<?xi32>",
        "%r = tensor.extract_slice %x[%o] [%n] [%s] : tensor<5xi32> to tensor<?xi32>\nreturn %r : tensor<?xi32>",
    )
    if expected is None:
        with pytest.raises(nestjit.ExecutionError):
            extract_slice([0, 1, 2, 3, 4], offset, size, stride)
    else:
        assert extract_slice([0, 1, 2, 3, 4], offset, size, stride).tolist() == expected


def test_pad_generate_and_concat():
    generate = build_function(
        "() -> tensor<7xindex>",
        """%squares = tensor.generate %c2 {
        ^bb0(%i: index):
          %v = affine.apply affine_map<(i) -> (i + 10)>(%i)
          tensor.yield %v : index
        } : tensor<?xindex>
        %padded = tensor.pad %squares low[1] high[%c2] {
        ^bb0(%i: index):
          tensor.yield %i : index
        } : tensor<?xindex> to tensor<?xindex>
        %r = tensor.concat dim(0) %padded, %squares : (tensor<?xindex>, tensor<?xindex>) -> tensor<7xindex>
        return %r : tensor<7xindex>""",
    )
    assert generate().tolist() == [0, 10, 11, 3, 4, 10, 11]


def test_globals_keep_their_contents_between_calls():
    increment = build_function(
        "() -> index",
        """%g = memref.get_global @count : memref<index>
        %old = memref.load %g[] : memref<index>
        %new = index.add %old, %c1
        memref.store %new, %g[] : memref<index>
        return %new : index""",
        "memref.global @count : memref<index> = dense<40>",
    )
    assert [increment(), increment()] == [41, 42]


def test_select_and_views_of_memrefs_write_through():
    write = build_function(
        "(%first: i1, %a: memref<2x2xindex>, %b: memref<2x2xindex>)",
        """%m = arith.select %first, %a, %b : memref<2x2xindex>
        %t = memref.transpose %m (i, j) -> (j, i) : memref<2x2xindex> to memref<2x2xindex, strided<[1, 2]>>
        memref.store %c3, %t[%c0, %c1] : memref<2x2xindex, strided<[1, 2]>>
        %flat = memref.collapse_shape %m [[0, 1]] : memref<2x2xindex> into memref<4xindex>
        memref.store %c4, %flat[%c1] : memref<4xindex>
        return""",
    )
    a, b = np.zeros((2, 2, 2), np.int64)
    write(False, a, b)
    assert (a.tolist(), b.tolist()) == ([[0, 0], [0, 0]], [[0, 4], [3, 0]])


@pytest.mark.parametrize(
    ("op", "number", "error", "message"),
    [
        ("tensor.extract %x[%n] : tensor<?xi32>", 3, nestjit.ExecutionError, "index 3 is out of bounds"),
        ("tensor.extract %x[%n] : tensor<?xi32>", -1, nestjit.ExecutionError, "index -1 is out of bounds"),
        ("tensor.dim %x, %n : tensor<?xi32>", 1, nestjit.ExecutionError, "dimension 1 is out of bounds"),
        ("tensor.empty(%n) : tensor<?xi32>", -1, nestjit.ExecutionError, "negative size"),
        ("memref.alloc(%n) : memref<?xi32>", 2**55, nestjit.ExecutionError, "cannot allocate"),
        ("memref.alloc(%n, %n) : memref<?x?xi32>", 2**32, nestjit.ExecutionError, "cannot allocate"),
        ("scf.for %i = %c0 to %c1 step %n {}", 0, nestjit.ExecutionError, "must be positive, got 0"),
        ("affine.apply affine_map<()[s] -> (4 mod s)>()[%n]", 0, nestjit.ExecutionError, "division by zero"),
        ('cf.assert %no, "invalid input"', 0, nestjit.ExecutionError, "assertion failed: invalid input"),
        ("tensor.cast %x : tensor<?xi32> to tensor<4xi32>", 0, nestjit.ArgumentError, r"\(3,\), expected \(4,\)"),
        (
            "tensor.expand_shape %x [[0, 1]] output_shape [%n, 2] : tensor<?xi32> into tensor<?x2xi32>",
            *(2, nestjit.ArgumentError, "size mismatch"),
        ),
        (
            "tensor.insert_slice %x into %x[0] [%n] [1] : tensor<?xi32> into tensor<?xi32>",
            *(2, nestjit.ArgumentError, "size mismatch"),
        ),
    ],
)
def test_fault_has_location_of_op(op, number, error, message):
    function = build_function("(%x: tensor<?xi32>, %n: index, %no: i1)", f"{op}\nreturn")
    with pytest.raises(error, match=message) as exception_info:
        function([1, 2, 3], number, False)
    assert op[:20] in exception_info.value.location.format_excerpt()


def test_recursion_that_overflows_the_stack_is_an_execution_error(monkeypatch):
    monkeypatch.setattr("nestjit.reference.functions._EXTRA_PYTHON_FRAME_COUNT", 0)
    function = build_function("(%n: index) -> index", "%r = func.call @main(%n) : (index) -> index  return %r : index")
    with pytest.raises(nestjit.ExecutionError, match="overflows the stack"):
        function(1)


def test_recursion_is_limited_to_max_call_depth():
    sum_range = build_function(
        "(%n: index) -> index",
        """%done = arith.cmpi eq, %n, %c0 : index
        %r = scf.if %done -> index {
          scf.yield %c0 : index
        } else {
          %less = index.sub %n, %c1
          %rest = func.call @main(%less) : (index) -> index
          %sum = index.add %rest, %n
          scf.yield %sum : index
        }
        return %r : index""",
    )
    recursion_limit = sys.getrecursionlimit()
    with pytest.raises(nestjit.ExecutionError, match="nested more than"):
        sum_range(-1)
    assert sum_range(5000) == 5000 * 5001 // 2
    assert sys.getrecursionlimit() == recursion_limit


@pytest.mark.parametrize("element", ["i1", "si1", "ui1"])
def test_vector_bitcast_unpacks_one_bit_integers_of_any_signedness(element):
    text = f"""func.func @main(%x: vector<1xi8>) -> vector<8x{element}> {{
      %r = vector.bitcast %x : vector<1xi8> to vector<8x{element}>
      return %r : vector<8x{element}>
    }}"""
    assert nestjit.interpret(text)(np.array([5], np.int8)).tolist() == [True, False, True] + [False] * 5
