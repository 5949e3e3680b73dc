import itertools
import math

import pytest

import nestjit
from tests.transforms.rewriting import assert_same_results, find_ops

INTEGER_OPS = [
    "addi", "subi", "muli", "andi", "ori", "xori", "maxsi", "minsi", "maxui", "minui", "shli", "shrsi", "divsi",
    "ceildivui", "remsi", "remui",
]  # fmt: skip
FLOAT_OPS = ["addf", "subf", "mulf", "divf", "maximumf", "minimumf", "maxnumf", "minnumf"]


def build_operand_pair_module(name, type_, constants):
    """Build a function that applies `arith.<name>` to every ordered pair from its argument and `constants`."""
    lines = [f"%k{index} = arith.constant {text} : {type_}" for index, text in enumerate(constants)]
    pairs = list(itertools.product(["%x", *(f"%k{index}" for index in range(len(constants)))], repeat=2))
    lines += [f"%r{index} = arith.{name} {lhs}, {rhs} : {type_}" for index, (lhs, rhs) in enumerate(pairs)]
    lines += [f"%s{index} = arith.{name} %r{index}, {rhs} : {type_}" for index, (_, rhs) in enumerate(pairs)]
    results = [f"%{prefix}{index}" for prefix in "rs" for index in range(len(pairs))]
    types = ", ".join([type_] * len(results))
    body = "\n".join(lines)
    return nestjit.parse(
        f"func.func @main(%x: {type_}) -> ({types}) {{\n{body}\nreturn {', '.join(results)} : {types}\n}}"
    )


@pytest.mark.parametrize("name", INTEGER_OPS)
def test_integer_identities_fold_and_preserve_results(name):
    is_division = "div" in name or "rem" in name
    before = build_operand_pair_module(name, "i8", [1, -1, 100] + [0] * (not is_division))
    after = before.run_passes("canonicalize")
    assert len(find_ops(after, f"arith.{name}")) < len(find_ops(before, f"arith.{name}")) / 2
    for x in [-127, -1, 1, 7, 127]:
        assert_same_results(before, after, x)


@pytest.mark.parametrize("name", FLOAT_OPS)
def test_float_identities_hold_for_zeros_infinities_and_nan(name):
    before = build_operand_pair_module(name, "f16", ["0.0", "-0.0", "1.0", "0.3", "0x7C00", "0xFC00"])
    after = before.run_passes("canonicalize")
    assert len(find_ops(after, f"arith.{name}")) < len(find_ops(before, f"arith.{name}")) / 2
    for x in [0.0, -0.0, 1.5, math.inf, -math.inf, math.nan]:
        assert_same_results(before, after, x)


def test_division_by_zero_is_not_folded():
    module = nestjit.parse("""
    func.func @main() -> i32 {
      %zero = arith.constant 0 : i32
      %r = arith.divsi %zero, %zero : i32
      return %r : i32
    }""").run_passes("canonicalize")
    with pytest.raises(nestjit.ExecutionError, match="zero"):
        nestjit.interpret(module)()


@pytest.mark.parametrize(
    ("source_type", "intermediate_type", "expected_count"),
    [("i32", "index", 0), ("index", "i32", 2), ("index", "i64", 0)],
)
def test_index_cast_round_trip_folds_only_if_lossless(source_type, intermediate_type, expected_count):
    before = nestjit.parse(f"""
    func.func @main(%x: {source_type}) -> {source_type} {{
      %intermediate = arith.index_cast %x : {source_type} to {intermediate_type}
      %result = arith.index_cast %intermediate : {intermediate_type} to {source_type}
      return %result : {source_type}
    }}""")
    after = before.run_passes("canonicalize")
    assert len(find_ops(after, "arith.index_cast")) == expected_count
    assert_same_results(before, after, -(2**40) - 3 if source_type == "index" else -3)


@pytest.mark.parametrize("predicate", ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"])
def test_cmpi_canonicalization_preserves_results(predicate):
    before = nestjit.parse(f"""
    func.func @main(%x: i32) -> (i1, i1) {{
      %k = arith.constant 4 : i32
      %swapped = arith.cmpi {predicate}, %k, %x : i32
      %reflexive = arith.cmpi {predicate}, %x, %x : i32
      return %swapped, %reflexive : i1, i1
    }}""")
    after = before.run_passes("canonicalize")
    assert len(find_ops(after, "arith.cmpi")) == 1
    for x in [-1, 3, 4, 5]:
        assert_same_results(before, after, x)
