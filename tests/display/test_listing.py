import pytest

import nestjit
from nestjit.display.listing import StableNamePrinter
from nestjit.script import apply_script


@pytest.mark.parametrize("example", ["softmax", "dual_matmul"])
def test_stable_names_parse_to_the_same_program(example):
    module, printer = nestjit.load(nestjit.example(example)), StableNamePrinter()
    payload = module.op.clone()
    assert str(nestjit.parse(printer.print_module(payload))) == str(module)
    apply_script(payload)
    assert str(nestjit.parse(printer.print_module(payload))) == str(module.transform())


def test_values_keep_their_names_when_an_earlier_op_is_erased():
    lines = ["%0 = arith.addi %x, %x : i32", "%1 = arith.muli %x, %x : i32", "%last = arith.subi %1, %x : i32"]
    module = nestjit.parse("\n".join(["func.func @f(%x: i32) -> i32 {", *lines, "return %last : i32 }"]))
    payload, printer = module.op.clone(), StableNamePrinter()
    original_text = printer.print_module(payload)
    assert [line.strip() for line in original_text.split("\n")[2:5]] == lines
    payload.body.first.body.first.erase()
    assert printer.print_module(payload) == original_text.replace(f"    {lines[0]}\n", "")
