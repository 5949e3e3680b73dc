import pytest

import nestjit
from nestjit.dialects import lookup_symbol, verify
from tests.syntax.mlir_text import get_parse_error, parse_body_ops, wrap_in_function, wrap_in_sequence

TYPES = {"T": "tensor<4x6xf32>", "V": "tensor<4xf32>", "M": "memref<4x6xf32>"}
ALIASES = "".join(f"!{name} = {type_} " for name, type_ in TYPES.items()) + "#id = affine_map<(i) -> (i)> "
ARGUMENTS = "%f: f32, %i: i32, %n: index, %c: i1, %t: !T, %v: !V, %m: !M"
COPY_BODY = "{ ^bb0(%x: f32, %y: f32): linalg.yield %x : f32 } -> !V"


def create_generic_op(maps, iterators='"parallel"', body=COPY_BODY):
    traits = f"{{indexing_maps = [{maps}], iterator_types = [{iterators}]}}"
    return f"%0 = linalg.generic {traits} ins(%v : !V) outs(%v : !V) {body}"


INVALID_OPS = [
    ("%0 = arith.addi %f, %f : f32", "to be a signless integer"),
    ("%0 = arith.addf %f : f32", "expected 2 value(s) for 'operands', but got 1"),
    ('%0 = "arith.addi"(%i, %n) : (i32, index) -> i32', "operands of types (i32, i32), but got (i32, index)"),
    ("%0 = arith.extsi %i : i32 to i8", "operand type i32 and result type i8 are cast incompatible"),
    ("%0 = arith.index_cast %i : i32 to i64", "cast incompatible"),
    ("%0 = arith.select %f, %f, %f : f32, f32", "expected the condition to be i1"),
    ('%0 = "arith.cmpi"(%i, %i) <{predicate = 10}> : (i32, i32) -> i1', "'predicate' to be one of"),
    ("%0 = tensor.empty() : tensor<?xf32>", "expected 1 dynamic size(s) for tensor<?xf32>, but got 0"),
    ("%0 = tensor.extract %t[%n] : !T", "expected 2 indices"),
    ("%0 = tensor.insert %i into %v[%n] : !V", "element type of tensor<4xf32>, but got i32"),
    ("%0 = tensor.extract_slice %v[2] [2] [2] : !V to tensor<2xf32>", "index 4 is out of bounds"),
    ("%0 = tensor.extract_slice %t[0, 0] [2, 4] [1, 1] : !T to !V", "expected a slice type of shape"),
    ("%0 = tensor.extract_slice %v[0] [%n] [1] : !V to !V", "expected a slice type of shape"),
    ("%0 = tensor.collapse_shape %t [[0, 1]] : !T into tensor<25xf32>", "to collapse to shape (24)"),
    ("%0 = tensor.collapse_shape %t [[1, 0]] : !T into tensor<24xf32>", "in order"),
    ("%0 = tensor.expand_shape %v [[0, 1]] output_shape [1, 4] : !V into tensor<2x2xf32>", "output_shape"),
    ("%0 = tensor.cast %v : !V to tensor<5xf32>", "compatible shapes"),
    ("%0 = tensor.concat dim(0) %v, %v : (!V, !V) -> !V", "result dimension 0 of tensor<4xf32> is incompatible"),
    ("%0 = tensor.from_elements %f : !V", "expected 4 elements"),
    (
        "%0 = tensor.pad %v low[1] high[0] { ^bb0(%j: index): tensor.yield %f : f32 } : !V to !V",
        "expected a result of shape (5)",
    ),
    ("%0 = memref.subview %m[1, 0] [2, 6] [1, 1] : !M to memref<2x6xf32>", "strided<[6, 1], offset: 6>"),
    ("%0 = memref.transpose %m (i, j) -> (j, i) : !M to memref<6x4xf32>", "strided<[1, 6]>"),
    ("%0 = memref.cast %m : !M to memref<4x6xf32, strided<[7, 1]>>", "expected compatible layouts"),
    ("%0 = memref.get_global @f : !M", "expected a reference to a 'memref.global', but got 'func.func'"),
    ("call @g() : () -> ()", "undefined symbol @g"),
    ("call @f(%f) : (f32) -> ()", "expected operands of types"),
    ("return", "must be the last op"),
    ("scf.if %c { func.return }", "expected parent op 'func.func', but got 'scf.if'"),
    ("%0 = scf.if %c -> f32 { scf.yield %f : f32 }", "expected an else region"),
    (
        "%0 = scf.for %j = %n to %n step %n iter_args(%a = %f) -> f32 { scf.yield %i : i32 }",
        "expected operands of types (f32), but got (i32)",
    ),
    ("scf.forall (%j) = (0) to (4) step (0) {}", "positive steps"),
    ("scf.forall (%j, %k) in (4) {}", "block arguments"),
    (
        "scf.forall (%j) in (4) { scf.forall.in_parallel { "
        "tensor.parallel_insert_slice %v into %v[0] [4] [1] : !V into !V } }",
        "its shared_outs",
    ),
    ("scf.index_switch %n case 1 {} case 1 {} default {}", "distinct case values, but got (1, 1)"),
    ("affine.for %j = 0 to 4 step 0 {}", "a positive integer"),
    ("%0 = affine.load %m[%n] : !M", "expected 2 indices"),
    ("%0 = linalg.index 0 : index", "structured linalg op"),
    (create_generic_op("#id"), "expected 2 indexing maps, but got 1"),
    (create_generic_op("#id, #id", '"parallel", "parallel"'), "with 2 dimensions"),
    (create_generic_op("#id, #id", '"window"'), "one of parallel, reduction"),
    (create_generic_op("affine_map<(i) -> (i + 1)>, #id"), "index 4 is out of bounds"),
    (create_generic_op("affine_map<(i) -> (0)>, affine_map<(i) -> (0)>"), "cannot infer the trip counts of loops (0)"),
    (create_generic_op("#id, #id", body="{ ^bb0(%x: f32): linalg.yield %x : f32 } -> !V"), "block arguments"),
    (
        create_generic_op("#id, #id", body=COPY_BODY.replace("linalg.y", "%j = linalg.index 1 : index linalg.y")),
        "loop count 1, but got 1",
    ),
    (
        "%0 = linalg.matmul ins(%t, %t : !T, !T) outs(%t : !T) -> !T",
        "expected dimension 0 of tensor<4x6xf32> to be 6, but got 4",
    ),
    ("linalg.copy ins(%t : !T) outs(%m : !M)", "either tensor or memref"),
    ("%0 = linalg.transpose ins(%t : !T) outs(%t : !T) permutation = [0, 0]", "expected a permutation"),
    ("%0 = linalg.reduce {arith.addf} ins(%t : !T) outs(%v : !V) dimensions = [2]", "distinct dimensions in [0, 2)"),
    ("%0 = linalg.div_unsigned ins(%v, %v : !V, !V) outs(%v : !V) -> !V", "'div_unsigned' does not support"),
    ("%0 = linalg.pack %v inner_dims_pos = [0] inner_tiles = [6] into %t : !V -> !T", "requires a padding_value"),
    ("%0 = linalg.softmax dimension(1) ins(%v : !V) outs(%v : !V) -> !V", "below the rank 1, but got 1"),
]


@pytest.mark.parametrize(("body", "message"), INVALID_OPS)
def test_invalid_op_is_reported_with_its_line(body, message):
    error = get_parse_error(nestjit.VerifyError, ALIASES + wrap_in_function(body, ARGUMENTS))
    assert message in error.message
    assert error.location.line == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("func.func @f()", "cannot have public visibility"),
        ("func.func @f() { %0 = index.sizeof }", "to end with 'func.return'"),
        (wrap_in_function("") * 2, "redefinition of symbol @f"),
        ("%n = index.sizeof " + wrap_in_function("%0 = index.add %n, %n"), "operand %n that does not dominate"),
        (
            wrap_in_sequence("%0 = transform.structured.tile_using_for %x tile_sizes [2] : (!H) -> !H"),
            "expected 1 loop result(s), but got 0",
        ),
    ],
)
def test_function_symbol_and_script_invariants_are_verified(text, message):
    assert message in get_parse_error(nestjit.VerifyError, text).message


def test_use_moved_before_its_definition_fails_verification():
    definition, user = parse_body_ops(wrap_in_function("%a = index.sizeof\n%b = index.add %a, %a"))
    verify(user)
    definition.block.insert(user, before=definition)
    for root in user, user.parent_op:
        with pytest.raises(nestjit.VerifyError, match="operand %a that does not dominate"):
            verify(root)


def test_symbols_are_looked_up_in_the_nearest_module():
    outer_function, inner_module = nestjit.parse("func.func private @g() module { func.func private @g() }").op.body
    assert lookup_symbol(outer_function, "g") is outer_function
    assert lookup_symbol(inner_module.body.first, "g") is inner_module.body.first
    assert lookup_symbol(outer_function, "h") is None
