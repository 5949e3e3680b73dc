import operator

import numpy as np
import pytest

import nestjit

SIGNED_OPS = {"addi": operator.add, "subi": operator.sub, "muli": operator.mul, "floordivsi": operator.floordiv}
UNSIGNED_OPS = {"divui": operator.floordiv, "remui": operator.mod, "maxui": np.maximum, "xori": operator.xor}


def wrap_signed(numbers, width):
    return (numbers + 2 ** (width - 1)) % 2**width - 2 ** (width - 1)


@pytest.mark.parametrize("width", [4, 24])
def test_arithmetic_wraps_at_the_declared_width(width):
    names = [*SIGNED_OPS, *UNSIGNED_OPS]
    statements = "\n".join(
        f"""%{name} = arith.{name} %lhs, %rhs : !narrow
        %{name}_wide = arith.ext{"si" if name in SIGNED_OPS else "ui"} %{name} : !narrow to !wide"""
        for name in names
    )
    result_types = ", ".join(["!wide"] * len(names))
    text = f"""
    !narrow = vector<32xi{width}>
    !wide = vector<32xi64>
    func.func @main(%a: !wide, %b: !wide) -> ({result_types}) {{
      %lhs = arith.trunci %a : !wide to !narrow
      %rhs = arith.trunci %b : !wide to !narrow
      {statements}
      return {", ".join(f"%{name}_wide" for name in names)} : {result_types}
    }}"""
    lhs, rhs = np.random.default_rng(0).integers(0, 2**40, (2, 32)) | 1
    expected = [
        *(wrap_signed(op(wrap_signed(lhs, width), wrap_signed(rhs, width)), width) for op in SIGNED_OPS.values()),
        *(op(lhs % 2**width, rhs % 2**width) for op in UNSIGNED_OPS.values()),
    ]

    for create_function in nestjit.interpret, nestjit.jit:
        np.testing.assert_array_equal(create_function(text)(lhs, rhs), expected)


@pytest.mark.parametrize("create_function", [nestjit.interpret, nestjit.jit])
def test_constants_reductions_and_named_ops_print_as_in_mlir_runner(create_function, capsys):
    create_function("""
    memref.global constant @weights : memref<3xi4> = dense<[7, -8, 3]>
    func.func @main() {
      %unsigned = arith.constant dense<[1, 9, 15]> : vector<3xui4>
      %sum = vector.reduction <add>, %unsigned : vector<3xui4> into ui4
      vector.print %unsigned : vector<3xui4>
      vector.print %sum : ui4
      %weights = memref.get_global @weights : memref<3xi4>
      %dot = memref.alloca() : memref<i4>
      %one = arith.constant 1 : i4
      linalg.fill ins(%one : i4) outs(%dot : memref<i4>)
      linalg.dot ins(%weights, %weights : memref<3xi4>, memref<3xi4>) outs(%dot : memref<i4>)
      %result = memref.load %dot[] : memref<i4>
      vector.print %result : i4
      return
    }""")()

    assert capsys.readouterr().out == "( 1, 9, 15 )\n9\n-5\n"


def test_argument_of_an_emulated_type_is_rejected():
    with pytest.raises(nestjit.UnsupportedError, match="i4"):
        nestjit.jit("func.func @main(%a: i4) -> i4 { return %a : i4 }")(1)
