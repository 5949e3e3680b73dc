"""A discardable attribute has no effect, even if another op has a property of the same name."""

import pytest

import nestjit
from nestjit.analysis.indices import get_induction_range


@pytest.mark.parametrize("schedule", ["as-written", "auto"])
@pytest.mark.parametrize("attributes", ["", "{value = 3}", "{value = dense<[1, 2]> : tensor<2xi32>}"])
def test_sizeof_is_the_index_width(attributes, schedule):
    text = f"func.func @main() -> index {{ %r = index.sizeof {attributes}\nreturn %r : index }}"
    assert nestjit.jit(text, schedule=schedule)() == 64


def test_discardable_map_does_not_hide_the_overflow_of_an_operand():
    text = """
    func.func @main(%x: index) -> index {
      %four = arith.constant 4 : index
      %wrapped = arith.muli %x, %four : index
      %r:2 = affine.delinearize_index %wrapped into (2) {map = affine_map<(d) -> (d)>} : index, index
      return %r#0 : index
    }"""
    assert nestjit.jit(text, schedule="as-written")(2**62 + 3) == 6


def test_discardable_unsigned_flag_does_not_hide_the_range_of_an_induction_variable():
    text = """
    func.func @main(%m: memref<8xf32>) {
      affine.for %i = 0 to 8 { %unused = affine.load %m[%i] : memref<8xf32> } {unsignedCmp}
      return
    }"""
    [loop] = [op for op in nestjit.parse(text).op.walk() if op.name == "affine.for"]
    assert get_induction_range(loop.body.arguments[0]) == (0, 8, 1)
