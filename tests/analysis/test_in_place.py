"""The decisions of the in-place analysis, and the conflicts that it reports."""

import sys

import pytest

import nestjit
from nestjit.analysis.in_place import analyze_in_place
from nestjit.syntax import print_op

ROW_1 = "[1, 0] [1, 4] [1, 1]"


def parse_function(body, returned):
    """Return a function in which `%temp` is a writable tensor and `%arg` is read-only."""
    types = ", ".join(["!T"] * len(returned.split(",")))
    return nestjit.parse(f"""
    !T = tensor<4x4xf32>
    !Row = tensor<1x4xf32>
    func.func @main(%arg: !T, %x: f32, %i: index, %condition: i1) -> ({types}) {{
      %empty = tensor.empty() : !T
      %temp = linalg.exp ins(%arg : !T) outs(%empty : !T) -> !T
      {body}
      return {returned} : {types}
    }}""").function()


def analyze_by_name(body, returned="%result"):
    return {
        value.name: decision for value, decision in analyze_in_place(parse_function(body, returned)).decisions.items()
    }


@pytest.mark.parametrize(
    "update",
    [
        "tensor.insert %x into %temp[%i, %i] : !T",
        "linalg.add ins(%temp, %arg : !T, !T) outs(%temp : !T) -> !T",
        "linalg.matmul ins(%arg, %arg : !T, !T) outs(%temp : !T) -> !T",
        "scf.for %j = %i to %i step %i iter_args(%carried = %temp) -> !T { scf.yield %carried : !T }",
    ],
)
def test_only_the_last_reader_updates_in_place(update):
    decision = analyze_by_name(f"%result = {update}")["result"]
    assert (decision.storage, decision.destination.name, decision.conflict) == ("destination", "temp", None)

    decision = analyze_by_name(f"%result = {update}", "%result, %temp")["result"]
    assert decision.storage == "new"
    assert str(decision.conflict) == "func.return (line 8) reads %temp after the write"


CONFLICTS = {
    "argument": ("%result = tensor.insert %x into %arg[%i, %i] : !T", "read-only", "arg", None),
    "empty": ("%result = tensor.insert %x into %empty[%i, %i] : !T", "no-buffer", "empty", None),
    "transposed input": (
        "%result = linalg.transpose ins(%temp : !T) outs(%temp : !T) permutation = [1, 0]",
        "operand-overlap", "temp", "linalg.transpose",
    ),
    "live slice": (
        f"""%row = tensor.extract_slice %temp{ROW_1} : !T to !Row
        %written = linalg.fill ins(%x : f32) outs(%temp : !T) -> !T
        %result = tensor.insert_slice %row into %written[0, 0] [1, 4] [1, 1] : !Row into !T""",
        "read-after-write", "row", "tensor.insert_slice",
    ),
    "next iteration": (
        """%result = scf.for %j = %i to %i step %i iter_args(%carried = %arg) -> !T {
          %written = tensor.insert %x into %temp[%j, %j] : !T
          scf.yield %written : !T
        }""",
        "read-after-write", "temp", "tensor.insert",
    ),
    "concurrent iteration": (
        """%result = scf.forall (%j) in (3) shared_outs(%shared = %temp) -> !T {
          %written = linalg.fill ins(%x : f32) outs(%shared : !T) -> !T
          %row = tensor.extract_slice %written[%j, 0] [1, 4] [1, 1] : !T to !Row
          scf.forall.in_parallel { tensor.parallel_insert_slice %row into %shared[%j, 0] [1, 4] [1, 1] : !Row into !T }
        }""",
        "data-race", "shared", None,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CONFLICTS)
def test_conflict_names_its_value_and_reader(name):
    body, *expected = CONFLICTS[name]
    decisions = analyze_by_name(body)
    decision = decisions.get("written", decisions["result"])
    conflict = decision.conflict
    assert decision.storage == "new"
    assert [conflict.kind, conflict.value.name, conflict.reader and conflict.reader.name] == expected


def test_slice_updated_in_place_is_not_copied_back():
    decisions = analyze_by_name(f"""
      %row = tensor.extract_slice %temp{ROW_1} : !T to !Row
      %updated = tensor.insert %x into %row[%i, %i] : !Row
      %result = tensor.insert_slice %updated into %temp{ROW_1} : !Row into !T""")
    assert (decisions["updated"].storage, decisions["result"].storage) == ("destination", "unchanged")


def test_result_is_placed_in_the_slice_that_receives_it():
    decisions = analyze_by_name(f"""
      %scratch = tensor.empty() : !Row
      %row = linalg.fill ins(%x : f32) outs(%scratch : !Row) -> !Row
      %result = tensor.insert_slice %row into %temp{ROW_1} : !Row into !T""")
    assert (decisions["row"].storage, decisions["result"].storage) == ("consumer", "unchanged")
    assert decisions["row"].placement.consumer.result.name == "result"


def test_concat_completes_the_buffer_of_its_operands():
    decisions = analyze_by_name("""
      %concat = tensor.concat dim(0) %arg, %temp : (!T, !T) -> tensor<8x4xf32>
      %result = tensor.extract_slice %concat[2, 0] [4, 4] [1, 1] : tensor<8x4xf32> to !T""")
    assert (decisions["temp"].storage, decisions["concat"].storage) == ("consumer", "preallocated")


def test_exclusive_branches_do_not_conflict():
    decisions = analyze_by_name("""
      %result = scf.if %condition -> !T {
        %updated = tensor.insert %x into %temp[%i, %i] : !T
        scf.yield %updated : !T
      } else {
        scf.yield %temp : !T
      }""")
    assert (decisions["updated"].storage, decisions["result"].storage) == ("destination", "unchanged")


def test_unread_update_has_no_buffer():
    assert analyze_by_name("%result = tensor.insert %x into %temp[%i, %i] : !T", "%temp")["result"].storage == "unused"


def test_analysis_is_immutable_and_does_not_modify_the_function():
    function = parse_function("", "%temp")
    text, analysis = print_op(function), analyze_in_place(function)
    assert print_op(function) == text
    with pytest.raises(TypeError):
        analysis.decisions[function.body.arguments[0]] = None


def count_analysis_calls(step, step_count):
    steps = "\n".join(step.format(index=index, next=index + 1) for index in range(step_count))
    function, call_count = parse_function(steps.replace("%t0", "%temp"), f"%t{step_count}"), 0

    def record_call(*_):
        nonlocal call_count
        call_count += 1

    sys.setprofile(record_call)
    try:
        analyze_in_place(function)
    finally:
        sys.setprofile(None)
    return call_count


@pytest.mark.parametrize(
    "step",
    [
        "%t{next} = tensor.insert %x into %t{index}[%i, %i] : !T",
        "%t{next} = linalg.add ins(%temp, %t{index} : !T, !T) outs(%temp : !T) -> !T",
        f"""%row{{index}} = tensor.extract_slice %t{{index}}{ROW_1} : !T to !Row
        %new{{index}} = tensor.insert %x into %row{{index}}[%i, %i] : !Row
        %t{{next}} = tensor.insert_slice %new{{index}} into %t{{index}}{ROW_1} : !Row into !T""",
    ],
    ids=["chain", "shared destination", "slices"],
)
def test_call_count_is_linear_in_the_op_count(step):
    assert count_analysis_calls(step, 400) < 2.3 * count_analysis_calls(step, 200)
