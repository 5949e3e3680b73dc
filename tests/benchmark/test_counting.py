import functools

import numpy as np
import pytest

import nestjit
from nestjit.benchmark.counting import WorkCounter
from nestjit.benchmark.inputs import generate_inputs
from nestjit.benchmark.work import Work


def count_source_work(source, shapes=None):
    module = nestjit.parse(source) if isinstance(source, str) else nestjit.load(source)
    arguments, outputs = generate_inputs(module.function(), functools.partial(nestjit.interpret, module), shapes, 0)
    return WorkCounter(module.op, module.function().attributes["sym_name"], None).count_work(arguments, outputs)


def test_intermediates_are_not_counted():
    flops, element_count = 7 * 500 * (2 * 300 + 2), 7 * 300 + 500 * 300 + 500 + 7 * 500
    assert count_source_work(nestjit.example("linear_relu"), 7) == Work(flops, 4 * element_count, "f32")


@pytest.mark.parametrize(
    ("input_element", "accumulator_element", "expected_element"), [("f64", "f64", "f64"), ("i8", "i32", "i8")]
)
def test_matmul_work_depends_on_each_dynamic_size(input_element, accumulator_element, expected_element):
    input_type, output_type = f"memref<?x?x{input_element}>", f"memref<?x?x{accumulator_element}>"
    text = f"""func.func @f(%a: {input_type}, %unused: memref<?xi64>, %b: {input_type}, %c: {output_type}) {{
      linalg.matmul ins(%a, %b : {input_type}, {input_type}) outs(%c : {output_type})
      return
    }}"""
    byte_count = (2 * 3 + 3 * 5) * int(input_element[1:]) // 8 + 2 * 5 * int(accumulator_element[1:]) // 8
    assert count_source_work(text, {"a": (2, 3), "b": (3, 5), "c": (2, 5), "?": 99}) == Work(
        2 * 2 * 3 * 5, byte_count, expected_element
    )


@pytest.mark.parametrize(("element", "add_op"), [("f32", "addf"), ("i32", "addi")])
def test_data_dependent_work_is_measured(element, add_op):
    text = f"""func.func @f(%x: memref<99x{element}>, %n: index) {{
      affine.for %i = 0 to %n {{
        affine.for %j = 0 to affine_map<(i) -> (i)>(%i) {{
          %old = affine.load %x[%j] : memref<99x{element}>
          %new = arith.{add_op} %old, %old : {element}
          affine.store %new, %x[%j] : memref<99x{element}>
        }}
      }}
      return
    }}"""
    assert count_source_work(text, {"n": 20}) == Work(sum(range(20)), 4 * 99 + 8, element)


def test_gather_counts_only_accessed_bytes():
    work = count_source_work("""func.func @f(%table: tensor<100000xf32>, %ids: tensor<10xindex>) -> tensor<10xf32> {
      %empty = tensor.empty() : tensor<10xf32>
      %r = linalg.map ins(%ids : tensor<10xindex>) outs(%empty : tensor<10xf32>) (%id: index, %out: f32) {
        %x = tensor.extract %table[%id] : tensor<100000xf32>
        linalg.yield %x : f32
      }
      return %r : tensor<10xf32>
    }""")
    assert (work.flops, work.bytes) == (0, 10 * (8 + 4 + 4))


def test_embedded_constants_count_as_bytes_read():
    work = count_source_work(f"""func.func @f(%x: tensor<8xf32>) -> tensor<8xf32> {{
      %w = arith.constant dense<{np.arange(8.0).tolist()}> : tensor<8xf32>
      %y = arith.mulf %x, %w : tensor<8xf32>
      return %y : tensor<8xf32>
    }}""")
    assert work == Work(8, 3 * 4 * 8)
