"""Every schedule raises the interpreter's error class, and guards change nothing else."""

import numpy as np
import pytest

import nestjit
from nestjit import ArgumentError, ExecutionError
from nestjit.loop_ir.ast import Check, ParallelFor
from tests.compiling import find_loop_nodes
from tests.faults import EXECUTION_MODES, create_runner

VECTOR, MATRIX = "tensor<?xf32>", "tensor<?x?xf32>"
LAYOUT = "inner_dims_pos = [0] inner_tiles = [4]"


def build_function(parameters, body, result_type=VECTOR, callees=""):
    """Return a module whose `@main` returns `%r`."""
    constants = "\n".join(f"%c{value} = arith.constant {value} : index" for value in range(2))
    header = f"func.func @main({parameters}) -> {result_type}"
    return f"{header} {{\n{constants}\n{body}\nreturn %r : {result_type}\n}}\n{callees}"


def build_add(result, lhs, rhs):
    return f"{result} = linalg.add ins({lhs}, {rhs} : {VECTOR}, {VECTOR}) outs({lhs} : {VECTOR}) -> {VECTOR}"


def build_loop(body):
    return f"scf.for %i = %c0 to %n step %c1 iter_args(%carried = %x) -> ({VECTOR}) {{\n{body}\n}}"


def ones(*shape):
    return np.ones(shape, np.float32)


VECTORS = f"%x: {VECTOR}, %y: {VECTOR}, %n: index"
ADD_AND_YIELD = f"{build_add('%sum', '%x', '%y')}\nscf.yield %sum : {VECTOR}"
ADD_SPLAT = f"%one = arith.constant 1.0 : f32\n%z = tensor.splat %one[%size] : {VECTOR}\n{build_add('%r', '%x', '%z')}"
CONDITIONAL_CALLS = [
    ((ones(4), ones(4), 2), None),
    ((ones(4), ones(5), 0), None),
    ((ones(4), ones(5), 1), ArgumentError),
]
MISMATCHES = [
    ((ones(4), ones(4), 1), None), ((ones(4), ones(5), 1), ArgumentError), ((ones(4), ones(3), 1), ArgumentError),
]  # fmt: skip
DIVISIONS = [((7, 2), None), ((7, 0), ExecutionError)]
INTEGERS = "tensor<4xi32>"
TENSOR_DIVISIONS = [((np.arange(4, dtype="i") + 1,), None), ((np.arange(4, dtype="i"),), ExecutionError)]

CASES = {
    "in a loop": (build_function(VECTORS, f"%r = {build_loop(ADD_AND_YIELD)}"), CONDITIONAL_CALLS),
    "on an unused iter_arg whose size changes": (
        build_function(VECTORS, "%unused = " + build_loop(
            f"{build_add('%sum', '%carried', '%x')}\nscf.yield %y : {VECTOR}") + build_add("%r", "%x", "%x")),
        [((ones(4), ones(5), 1), None), ((ones(4), ones(4), 2), None), ((ones(4), ones(5), 2), ArgumentError)],
    ),
    "in a branch": (
        build_function(VECTORS, f"""%is_taken = arith.cmpi sgt, %n, %c0 : index
        %r = scf.if %is_taken -> {VECTOR} {{ {ADD_AND_YIELD} }} else {{ scf.yield %x : {VECTOR} }}"""),
        CONDITIONAL_CALLS,
    ),
    "after a loop that grows a tensor": (
        build_function(VECTORS, "%grown = " + build_loop(
            f"""%next = tensor.concat dim(0) %carried, %x : ({VECTOR}, {VECTOR}) -> {VECTOR}
            scf.yield %next : {VECTOR}""") + build_add("%r", "%grown", "%y")),
        [((ones(2), ones(6), 2), None), ((ones(2), ones(6), 1), ArgumentError), ((ones(2), ones(6), 3), ArgumentError)],
    ),
    "size from an induction variable": (
        build_function(VECTORS, "%r = " + build_loop(
            f"""%part = tensor.extract_slice %y[0] [%i] [1] : {VECTOR} to {VECTOR}
            {build_add("%sum", "%carried", "%part")}\nscf.yield %sum : {VECTOR}""")),
        [((ones(0), ones(4), 1), None), ((ones(0), ones(4), 2), ArgumentError),
         ((ones(0), ones(0), 2), ExecutionError)],
    ),
    "loaded size": (
        build_function(f"%x: {VECTOR}, %sizes: memref<index>",
            f"%size = memref.load %sizes[] : memref<index>\n{ADD_SPLAT}"),
        [((ones(4), np.array(4)), None), ((ones(4), np.array(5)), ArgumentError),
         ((ones(4), np.array(-4)), ExecutionError)],
    ),
    "size from an extern": (
        build_function(f"%x: {VECTOR}, %n: index", f"%size = func.call @identity(%n) : (index) -> index\n{ADD_SPLAT}",
                       callees="func.func private @identity(index) -> index"),
        [((ones(4), 4), None), ((ones(4), 5), ArgumentError)],
    ),
    "in a recursive function": (
        build_function(VECTORS, f"""%is_taken = arith.cmpi sgt, %n, %c0 : index
        %r = scf.if %is_taken -> {VECTOR} {{
          %rest = arith.subi %n, %c1 : index
          %inner = func.call @main(%x, %y, %rest) : ({VECTOR}, {VECTOR}, index) -> {VECTOR}
          {build_add("%sum", "%inner", "%y")}
          scf.yield %sum : {VECTOR}
        }} else {{ scf.yield %x : {VECTOR} }}"""),
        CONDITIONAL_CALLS,
    ),
    "after an assertion": (
        build_function(VECTORS, f"""%holds = arith.cmpi sgt, %n, %c0 : index
        cf.assert %holds, "n must be positive"\n{build_add("%r", "%x", "%y")}"""),
        [*MISMATCHES, ((ones(4), ones(5), 0), ExecutionError)],
    ),
    "convolution window": (
        build_function(VECTORS, "%r = " + build_loop(
            f"""%out = linalg.conv_1d ins(%y, %x : {VECTOR}, {VECTOR}) outs(%carried : {VECTOR}) -> {VECTOR}
            scf.yield %out : {VECTOR}""")),
        [((ones(3), ones(5), 1), None), ((ones(3), ones(4), 0), None), ((ones(3), ones(4), 1), ArgumentError)],
    ),
    "periodic subscript": (
        build_function(VECTORS, f"""%r = linalg.generic {{
            indexing_maps = [affine_map<(i) -> (i mod 3)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}}
            ins(%y : {VECTOR}) outs(%x : {VECTOR}) {{ ^bb0(%a: f32, %b: f32): linalg.yield %a : f32 }} -> {VECTOR}"""),
        [((ones(5), ones(3), 0), None), ((ones(2), ones(2), 0), None), ((ones(5), ones(2), 0), ArgumentError)],
    ),
    "elementwise arith": (
        build_function(VECTORS, f"%sum = arith.addf %x, %y : {VECTOR}\n%r = math.absf %sum : {VECTOR}"), MISMATCHES,
    ),
    "select of whole tensors": (
        build_function(VECTORS,
            f"%first = arith.cmpi sgt, %n, %c0 : index\n%r = arith.select %first, %x, %y : {VECTOR}"),
        [((ones(4), ones(5), 0), None), ((ones(4), ones(5), 1), None)],
    ),
    "softmax": (
        build_function(VECTORS, f"%r = linalg.softmax dimension(0) ins(%x : {VECTOR}) outs(%y : {VECTOR}) -> {VECTOR}"),
        MISMATCHES,
    ),
    "pack and unpack": (
        build_function(f"%x: {VECTOR}, %blocks: tensor<?x4xf32>, %y: {VECTOR}",
            f"""%packed = linalg.pack %x {LAYOUT} into %blocks : {VECTOR} -> tensor<?x4xf32>
            %r = linalg.unpack %packed {LAYOUT} into %y : tensor<?x4xf32> -> {VECTOR}"""),
        [((ones(8), ones(2, 4), ones(7)), None), ((ones(7), ones(2, 4), ones(7)), ArgumentError),
         ((ones(8), ones(2, 4), ones(9)), ArgumentError)],
    ),
    "reshapes that cancel": (
        build_function(VECTORS,
            f"""%rows = tensor.expand_shape %x [[0, 1]] output_shape [%n, 4] : {VECTOR} into tensor<?x4xf32>
            %r = tensor.collapse_shape %rows [[0, 1]] : tensor<?x4xf32> into {VECTOR}"""),
        [((ones(8), ones(1), 2), None), ((ones(8), ones(1), 3), ArgumentError),
         ((ones(8), ones(1), -2), ExecutionError)],
    ),
    "slices that compose": (
        build_function(VECTORS, f"""%outer = tensor.extract_slice %x[0] [%n] [1] : {VECTOR} to {VECTOR}
            %r = tensor.extract_slice %outer[0] [2] [1] : {VECTOR} to tensor<2xf32>""", "tensor<2xf32>"),
        [((ones(4), ones(1), 2), None), ((ones(4), ones(1), 1), ExecutionError),
         ((ones(4), ones(1), 5), ExecutionError)],
    ),
    "unused linalg op": (
        build_function(VECTORS, f"%unused = {build_loop(ADD_AND_YIELD)}\n%r = math.absf %x : {VECTOR}"),
        CONDITIONAL_CALLS,
    ),
    "unused reshape": (
        build_function(f"%r: {VECTOR}, %shape: tensor<2xi64>",
            f"%unused = tensor.reshape %r(%shape) : ({VECTOR}, tensor<2xi64>) -> {MATRIX}"),
        [((ones(6), np.array([2, 3])), None), ((ones(6), np.array([2, 2])), ArgumentError)],
    ),
    "unused division": (build_function("%r: i32, %d: i32", "%unused = arith.divsi %r, %d : i32", "i32"), DIVISIONS),
    "division that a fold absorbs": (
        build_function("%x: index, %d: index",
            "%quotient = arith.divsi %x, %d : index\n%r = arith.muli %quotient, %c0 : index", "index"),
        DIVISIONS,
    ),
    "division in an unused call": (
        build_function("%r: i32, %d: i32", "%unused = func.call @divide(%r, %d) : (i32, i32) -> i32", "i32",
            "func.func private @divide(%a: i32, %b: i32) -> i32 { %q = arith.divsi %a, %b : i32\nreturn %q : i32 }"),
        DIVISIONS,
    ),
    "division in an unused linalg op": (
        build_function(f"%r: {INTEGERS}",
            f"%unused = linalg.div ins(%r, %r : {INTEGERS}, {INTEGERS}) outs(%r : {INTEGERS}) -> {INTEGERS}", INTEGERS),
        TENSOR_DIVISIONS,
    ),
    "division whose result is only a destination": (
        build_function(f"%x: {INTEGERS}", f"""%quotient = arith.divsi %x, %x : {INTEGERS}
            %r = linalg.copy ins(%x : {INTEGERS}) outs(%quotient : {INTEGERS}) -> {INTEGERS}""", INTEGERS),
        TENSOR_DIVISIONS,
    ),
    "unused load in a loop": (
        build_function(f"%r: {VECTOR}, %m: memref<4xf32>, %n: index",
            "scf.for %i = %c0 to %n step %c1 { %unused = memref.load %m[%i] : memref<4xf32> }"),
        [((ones(1), ones(4), 4), None), ((ones(1), ones(4), 5), ExecutionError)],
    ),
    "step of an empty loop": (
        build_function(f"%r: {VECTOR}, %step: index", "scf.for %i = %c0 to %c1 step %step {}"),
        [((ones(1), 1), None), ((ones(1), 0), ExecutionError)],
    ),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore::nestjit.NestjitWarning")
@pytest.mark.parametrize("backend", EXECUTION_MODES)
@pytest.mark.parametrize("name", CASES)
def test_every_backend_raises_the_expected_error(name, backend):
    text, calls = CASES[name]
    externs = {"identity": lambda size: size} if "@identity" in text else None
    run, reference = create_runner(backend, text, externs=externs), nestjit.interpret(text, externs=externs)
    for arguments, error in calls:
        if error is None:
            np.testing.assert_array_equal(run(*arguments), reference(*arguments))
        else:
            with pytest.raises(error):
                run(*arguments)


def test_guards_in_a_callee_do_not_prevent_fusion():
    calls = f"""%t = func.call @add(%x, %y) : ({VECTOR}, {VECTOR}) -> {VECTOR}
        %r = func.call @add(%t, %z) : ({VECTOR}, {VECTOR}) -> {VECTOR}"""
    callee = f"""func.func private @add(%a: {VECTOR}, %b: {VECTOR}) -> {VECTOR} {{
        {build_add("%sum", "%a", "%b")}\nreturn %sum : {VECTOR} }}"""
    compiled = nestjit.jit(build_function(f"%x: {VECTOR}, %y: {VECTOR}, %z: {VECTOR}", calls, callees=callee))
    assert len(find_loop_nodes(compiled, ParallelFor)) == 1
    assert len(find_loop_nodes(compiled, Check)) == 2
    assert "guard" not in str(compiled.ir)


def test_guards_do_not_change_the_result_of_a_script():
    text, _ = CASES["after a loop that grows a tensor"]
    script = nestjit.Schedule().match("linalg.add").tile([2])
    assert str(nestjit.jit(text, schedule=script).ir) == str(nestjit.parse(text).transform(script))


def test_guards_are_hidden_from_handles():
    text, _ = CASES["loaded size"]
    op_count = sum(1 for _ in nestjit.parse(text).op.walk())
    handle = "!transform.any_op"
    script = f"""module attributes {{transform.with_named_sequence}} {{
      transform.named_sequence @__transform_main(%root: {handle}) {{
        %all = transform.structured.match in %root : ({handle}) -> {handle}
        %ops:{op_count} = transform.split_handle %all : ({handle}) -> ({", ".join([handle] * op_count)})
        %load = transform.structured.match ops{{["memref.load"]}} in %root : ({handle}) -> {handle}
        %users = transform.get_consumers_of_result %load[0] : ({handle}) -> {handle}
        %splat = transform.cast %users : {handle} to !transform.op<"tensor.splat">
        transform.yield
      }}
    }}"""
    assert str(nestjit.jit(text, schedule=script).ir) == str(nestjit.parse(text))


def test_elementwise_op_on_dynamic_tensors_is_not_hoisted_out_of_an_empty_loop():
    body = build_loop(f"%sum = arith.addf %x, %y : {VECTOR}\nscf.yield %sum : {VECTOR}")
    hoisted = nestjit.parse(build_function(VECTORS, f"%r = {body}")).run_passes("loop-invariant-code-motion")
    np.testing.assert_array_equal(nestjit.interpret(hoisted)(ones(4), ones(5), 0), ones(4))


def test_source_of_a_concat_grows_linearly_with_its_dynamic_operands():
    def compile_concat(operand_count):
        names = [f"%a{position}" for position in range(operand_count)]
        body = f"%r = tensor.concat dim(0) {', '.join(names)} : ({', '.join([VECTOR] * operand_count)}) -> {VECTOR}"
        return nestjit.jit(build_function(", ".join(f"{name}: {VECTOR}" for name in names), body))

    small, large = compile_concat(10), compile_concat(40)
    assert len(large.kernel_source) < 4.5 * len(small.kernel_source)
    arrays = [np.arange(length * 5, dtype=np.float32) for length in range(10)]
    np.testing.assert_array_equal(small(*arrays), np.concatenate(arrays))
