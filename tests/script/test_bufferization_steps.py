"""One-shot bufferization, the rewrites of allocations, and the patterns that prepare for them."""

import numpy as np
import pytest

import nestjit
from nestjit import Schedule
from tests.script.scripts import PAYLOAD, apply_and_check, build_script, transform_and_check
from tests.transforms.payloads import build_function, build_matmul, create_arguments, find_last_op, is_in_loop
from tests.transforms.rewriting import find_ops

MATMUL = Schedule().match("linalg.matmul")
ROW = "tensor<?xi64>"
CONSTANTS = "%c0 = arith.constant 0 : index\n%c1 = arith.constant 1 : index\n%one = arith.constant 1 : i64\n"
BODIES = {
    "read after write": f"""%x = arith.addi %a, %a : {ROW}
      %y = tensor.insert %one into %x[%c0] : {ROW}
      %r = arith.subi %x, %y : {ROW}""",
    "swapped iter_args": f"""%x, %y = scf.for %i = %c0 to %n step %c1 iter_args(%p = %a, %q = %b) -> ({ROW}, {ROW}) {{
        %s = tensor.insert %one into %p[%i] : {ROW}
        scf.yield %q, %s : {ROW}, {ROW}
      }}
      %r = arith.subi %x, %y : {ROW}""",
    "overlapping slices": f"""%x = arith.addi %a, %b : {ROW}
      %s = tensor.extract_slice %x[0] [4] [1] : {ROW} to tensor<4xi64>
      %r = tensor.insert_slice %s into %x[1] [4] [1] : tensor<4xi64> into {ROW}""",
    "growing loop": f"""%r = scf.for %i = %c0 to %n step %c1 iter_args(%p = %a) -> {ROW} {{
        %q = tensor.concat dim(0) %p, %b : ({ROW}, {ROW}) -> {ROW}
        scf.yield %q : {ROW}
      }}""",
    "branch": f"""%is_large = arith.cmpi sgt, %n, %c1 : index
      %r = scf.if %is_large -> {ROW} {{
        %x = tensor.insert %one into %a[%c1] : {ROW}
        scf.yield %x : {ROW}
      }} else {{
        scf.yield %b : {ROW}
      }}""",
    "while": f"""%r, %count = scf.while (%p = %a, %i = %c0) : ({ROW}, index) -> ({ROW}, index) {{
        %is_running = arith.cmpi slt, %i, %n : index
        scf.condition(%is_running) %p, %i : {ROW}, index
      }} do {{
      ^bb0(%p: {ROW}, %i: index):
        %q = tensor.insert %one into %p[%i] : {ROW}
        %j = arith.addi %i, %c1 : index
        scf.yield %q, %j : {ROW}, index
      }}""",
    "reshape by a tensor": f"""%shape = tensor.from_elements %n : tensor<1xindex>
      %x = arith.addi %a, %b : {ROW}
      %y = tensor.reshape %x(%shape) : ({ROW}, tensor<1xindex>) -> {ROW}
      %z = tensor.insert %one into %y[%c0] : {ROW}
      %r = arith.subi %x, %z : {ROW}""",
    "constant and reshapes": f"""%k = arith.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi64>
      %s = tensor.extract_slice %k[0, 1] [2, 2] [1, 1] : tensor<2x3xi64> to tensor<2x2xi64>
      %f = tensor.collapse_shape %s [[0, 1]] : tensor<2x2xi64> into tensor<4xi64>
      %x = tensor.insert %one into %f[%c1] : tensor<4xi64>
      %r = tensor.pad %x low[%n] high[1] {{
      ^bb0(%i: index):
        tensor.yield %one : i64
      }} : tensor<4xi64> to {ROW}""",
}


def build_program(body):
    return build_function(f"%a: {ROW}, %b: {ROW}, %n: index", CONSTANTS + body, ROW)


def format_module_step(layout):
    options = "{bufferize_function_boundaries = true}"
    return f"%module = transform.bufferization.one_shot_bufferize layout{{{layout}}} %root {options} -> 1"


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_bufferization_keeps_results_and_arguments(body):
    module = build_program(body)
    assert "tensor<" not in str(transform_and_check(format_module_step("IdentityLayoutMap"), payload=module))
    assert not any(op.name.startswith("tensor.") for op in apply_and_check(module, Schedule().bufferize()).op.walk())


@pytest.mark.parametrize("parallel", [False, True])
def test_tiles_are_updated_in_place(parallel):
    after = apply_and_check(PAYLOAD, MATMUL.tile([4, 2], parallel=parallel).bufferize())
    assert not any(map(is_in_loop, find_ops(after, "memref.alloc") + find_ops(after, "memref.copy")))


def test_op_without_a_form_on_memrefs_keeps_its_tensors():
    body = f"""%x = arith.addi %a, %b : {ROW}
    %y = tensor.bitcast %x : {ROW} to tensor<?xf64>
    %z = tensor.bitcast %y : tensor<?xf64> to {ROW}
    %r = tensor.insert %one into %z[%c0] : {ROW}"""
    after = apply_and_check(build_program(body), Schedule().bufferize())
    assert len(find_ops(after, "tensor.bitcast")) == 2
    assert str(after.transform(Schedule())) == str(after)


def test_bufferized_program_compiles():
    module = build_matmul("?", "?", "?")
    schedule = MATMUL.tile([4, 4], parallel=True).bufferize().match("linalg.matmul").promote([1])
    lhs, rhs, init = create_arguments(module)
    np.testing.assert_array_equal(nestjit.jit(module, schedule=schedule)(lhs, rhs, init), lhs @ rhs + init)


@pytest.mark.parametrize("layout", ["IdentityLayoutMap", "InferLayoutMap"])
def test_function_boundaries_are_converted_in_calls(layout):
    module = build_matmul().transform(MATMUL.tile([2]).tile([0, 2]).outline("tile", loop=1))
    after = transform_and_check(format_module_step(layout), payload=module)
    assert "tensor<" not in str(after)
    assert ("strided" in str(after.function("main").attributes["function_type"])) == (layout == "InferLayoutMap")


def test_function_boundaries_require_a_module():
    steps = "%f = match(func.func)\n" + format_module_step("IdentityLayoutMap").replace("%root", "%f")
    with pytest.raises(nestjit.TransformError, match="requires a module"):
        PAYLOAD.transform(build_script(steps))


def test_conflicts_are_reported_as_remarks():
    options = "{test_analysis_only = true, print_conflicts = true}"
    with pytest.warns(nestjit.NestjitWarning, match="is not in place: %[ab] is read-only"):
        after = transform_and_check(f"%module = transform.bufferization.one_shot_bufferize %root {options} -> 1")
    assert str(after) == str(PAYLOAD)


def test_eliminated_empty_tensor_needs_no_buffer():
    body = f"""%x = arith.addi %a, %b : {ROW}
    %empty = tensor.empty() : tensor<4xi64>
    %ones = linalg.fill ins(%one : i64) outs(%empty : tensor<4xi64>) -> tensor<4xi64>
    %r = tensor.insert_slice %ones into %x[1] [4] [1] : tensor<4xi64> into {ROW}"""
    after = apply_and_check(build_program(body), Schedule().eliminate_empty_tensors().bufferize())
    assert (len(find_ops(after, "memref.alloc")), len(find_ops(after, "memref.copy"))) == (1, 0)


def test_conditional_insertion_keeps_its_empty_tensor():
    body = f"""%empty = tensor.empty() : tensor<4xi64>
    %ones = linalg.fill ins(%one : i64) outs(%empty : tensor<4xi64>) -> tensor<4xi64>
    %r = scf.for %i = %c0 to %n step %c1 iter_args(%p = %b) -> {ROW} {{
      %q = tensor.insert_slice %ones into %a[1] [4] [1] : tensor<4xi64> into {ROW}
      scf.yield %q : {ROW}
    }}"""
    assert find_ops(apply_and_check(build_program(body), Schedule().eliminate_empty_tensors(), (0, 5)), "tensor.empty")


def test_empty_tensor_to_alloc_tensor():
    packed = build_matmul().transform(MATMUL.pack([2, 0, 0]))
    steps = "%empty = match(tensor.empty)\n%new = transform.bufferization.empty_tensor_to_alloc_tensor %empty -> 1"
    assert len(find_ops(transform_and_check(steps, payload=packed), "bufferization.alloc_tensor")) == 2


@pytest.mark.parametrize("parallel", [False, True])
def test_allocations_leave_only_sequential_loops(parallel):
    schedule = MATMUL.tile([4, 2], parallel=parallel).promote([0]).hoist_allocations()
    after = apply_and_check(build_matmul(kind="memref"), schedule)
    assert [is_in_loop(find_last_op(after, name)) for name in ("memref.alloc", "memref.dealloc")] == [parallel] * 2


@pytest.mark.parametrize(("limit", "alloca_count"), [("", 3), ("size_limit(97)", 2)])
def test_alloc_to_alloca(limit, alloca_count):
    promoted = build_matmul(kind="memref").transform(MATMUL.tile([4, 2]).promote())
    steps = f"transform.apply_patterns to %root {{ transform.apply_patterns.memref.alloc_to_alloca {limit} }} : H"
    after = transform_and_check(steps, payload=promoted)
    assert (len(find_ops(after, "memref.alloca")), len(find_ops(after, "memref.dealloc"))) == (
        alloca_count,
        3 - alloca_count,
    )


def test_subviews_fold_into_loads_and_stores():
    schedule = MATMUL.tile([4, 2]).convert_to_loops().apply_patterns("memref.fold_memref_alias_ops")
    assert not find_ops(apply_and_check(build_matmul(kind="memref"), schedule), "memref.subview")


def test_single_block_packs_decompose():
    schedule = (
        MATMUL.pack([8, 0, 8])
        .pack_transpose(2, outer=[1, 0])
        .apply_patterns("linalg.decompose_pack_unpack", "linalg.decompose_pad")
    )
    names = {op.name for op in apply_and_check(build_matmul(), schedule).op.walk()}
    assert names.isdisjoint(["linalg.pack", "linalg.unpack", "tensor.pad"])
