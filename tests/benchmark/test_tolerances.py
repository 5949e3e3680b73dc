"""The tolerance of an output comes from the float types that flow into it."""

import pytest

import nestjit
from nestjit.benchmark.tolerances import compute_default_tolerances

TYPES_BY_TOLERANCE = {0: "exact", 2**-26: "f64", 2**-5: "f16"}
PROLOGUE = """
memref.global "private" @state : memref<f64> = dense<0.0>
func.func private @extern(memref<f64>, f64)
func.func private @unused(%x: bf16) -> bf16 { return %x : bf16 }
func.func private @identity(%x: f64) -> f64 { return %x : f64 }
func.func private @recursive(%x: f64, %y: f64, %flag: i1) -> f64 {
  %result = scf.if %flag -> f64 { scf.yield %x : f64 } else {
    %swapped = func.call @recursive(%y, %x, %flag) : (f64, f64, i1) -> f64
    scf.yield %swapped : f64
  }
  return %result : f64
}
func.func private @store_state(%x: f64) {
  %state = memref.get_global @state : memref<f64>
  memref.store %x, %state[] : memref<f64>
  return
}
func.func @main(%half: f16, %wide: f64, %n: index, %flag: i1, %m: memref<f64>) -> (f64, f64, index) {
  %narrow = arith.extf %half : f16 to f64
  %tensor = tensor.from_elements %wide : tensor<1xf64>
  %narrows = tensor.from_elements %narrow : tensor<1xf64>
"""
EXTRACT = """
  %a = tensor.extract %r#0[%n] : tensor<1xf64>
  %b = tensor.extract %r#1[%n] : tensor<1xf64>"""
COPY_WIDE = "\n%b = arith.negf %wide : f64"
LOAD = "\n%a = memref.load %m[] : memref<f64>" + COPY_WIDE
RESULT_BODIES = {
    "call_sites": "%a = call @identity(%narrow) : (f64) -> f64\n%b = call @identity(%wide) : (f64) -> f64",
    "recursion": "%a = call @recursive(%wide, %narrow, %flag) : (f64, f64, i1) -> f64" + COPY_WIDE,
    "condition": """%a = arith.negf %narrow : f64
      %test = arith.cmpf olt, %half, %half : f16
      %b = arith.select %test, %wide, %wide : f64""",
    "if": """%a, %b = scf.if %flag -> (f64, f64) { scf.yield %wide, %wide : f64, f64 }
      else { scf.yield %narrow, %wide : f64, f64 }""",
    "for": """%a, %b, %c = scf.for %i = %n to %n step %n iter_args(%x = %wide, %y = %wide, %z = %wide)
      -> (f64, f64, f64) { scf.yield %z, %y, %narrow : f64, f64, f64 }""",
    "while": """%a, %b = scf.while (%x = %wide, %y = %wide) : (f64, f64) -> (f64, f64) {
        scf.condition(%flag) %y, %x : f64, f64
      } do { ^bb0(%x: f64, %y: f64): scf.yield %y, %narrow : f64, f64 }""",
    "parallel": """%a = scf.parallel (%i) = (%n) to (%n) step (%n) init (%wide) -> f64 {
        scf.reduce(%narrow : f64) { ^bb0(%x: f64, %y: f64): scf.reduce.return %y : f64 }
      }"""
    + COPY_WIDE,
    "affine_parallel": '%a = affine.parallel (%i) = (0) to (2) reduce ("addf") -> f64 { affine.yield %narrow : f64 }'
    + COPY_WIDE,
    "forall": """%r:2 = scf.forall (%i) in (1) shared_outs(%x = %tensor, %y = %tensor)
      -> (tensor<1xf64>, tensor<1xf64>) { scf.forall.in_parallel {
        tensor.parallel_insert_slice %narrows into %x[0] [1] [1] : tensor<1xf64> into tensor<1xf64>
      } }"""
    + EXTRACT,
    "generic": """%r:2 = linalg.generic {iterator_types = ["parallel"], indexing_maps = [affine_map<(i) -> (i)>,
        affine_map<(i) -> (i)>, affine_map<(i) -> (i)>]}
      ins(%narrows : tensor<1xf64>) outs(%tensor, %narrows : tensor<1xf64>, tensor<1xf64>) {
      ^bb0(%x: f64, %y: f64, %z: f64): linalg.yield %x, %wide : f64, f64
      } -> (tensor<1xf64>, tensor<1xf64>)"""
    + EXTRACT,
    "insert": """%inserted = tensor.insert %narrow into %tensor[%n] : tensor<1xf64>
      %a = tensor.extract %inserted[%n] : tensor<1xf64>
      %b = tensor.extract %tensor[%n] : tensor<1xf64>""",
    "global": """call @store_state(%narrow) : (f64) -> ()
      %state = memref.get_global @state : memref<f64>
      %a = memref.load %state[] : memref<f64>"""
    + COPY_WIDE,
    "copy_source": """%copy = memref.alloc() : memref<f64>
      memref.copy %m, %copy : memref<f64> to memref<f64>
      memref.store %narrow, %copy[] : memref<f64>
      %a = memref.load %copy[] : memref<f64>
      %b = memref.load %m[] : memref<f64>""",
}
MEMREF_BODIES = {
    "view": """%view = memref.expand_shape %m [] output_shape [1] : memref<f64> into memref<1xf64>
      linalg.fill ins(%narrow : f64) outs(%view : memref<1xf64>)""",
    "yielded": """%alias = scf.execute_region -> memref<f64> { scf.yield %m : memref<f64> }
      memref.store %narrow, %alias[] : memref<f64>""",
    "extern": "call @extern(%m, %narrow) : (memref<f64>, f64) -> ()",
}


def get_output_types(body):
    module = nestjit.parse(f"{PROLOGUE}{body}\nreturn %a, %b, %n : f64, f64, index\n}}")
    return [TYPES_BY_TOLERANCE[tolerance] for tolerance in compute_default_tolerances(module.function())]


@pytest.mark.parametrize("name", RESULT_BODIES)
def test_narrow_type_reaches_only_first_result(name):
    assert get_output_types(RESULT_BODIES[name]) == ["f16", "f64", "exact", "f64"]


@pytest.mark.parametrize("name", MEMREF_BODIES)
def test_narrow_type_reaches_written_memref(name):
    assert get_output_types(MEMREF_BODIES[name] + LOAD) == ["f16", "f64", "exact", "f16"]
