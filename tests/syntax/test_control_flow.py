"""Multi-block regions parse, verify and print. All other consumers reject them."""

import random
import re

import pytest

import nestjit
from nestjit import ParseError, UnsupportedError, VerifyError
from nestjit.dialects import verify
from nestjit.syntax import print_op
from nestjit.transforms.passes import PASSES
from tests.syntax.mlir_text import get_parse_error, requires_llvm, run_mlir_opt

LOOP = """\
module {
  func.func @main(%arg0: i1, %arg1: i32) -> i32 {
    "test.br"()[^bb2] : () -> ()
  ^bb1(%0: i32):  // 2 preds: ^bb1, ^bb2
    %1 = scf.if %arg0 -> (i32) {
      %3 = arith.addi %0, %2 : i32
      scf.yield %3 : i32
    } else {
      scf.yield %2 : i32
    }
    "test.cond_br"(%arg0, %1)[^bb1, ^bb3] {weight = 2 : i64} : (i1, i32) -> ()
  ^bb2:  // pred: ^bb0
    %2 = arith.muli %arg1, %arg1 : i32
    "test.br"(%2)[^bb1] : (i32) -> ()
  ^bb3:  // pred: ^bb1
    return %1 : i32
  ^bb4:  // no predecessors
    "test.unreachable"(%1) : (i32) -> ()
  }
}
"""
NESTED = """\
module {
  func.func @main(%arg0: i1, %arg1: i32) -> i32 {
    %0 = "test.region"() ({
      "test.br"(%arg1)[^bb1] : (i32) -> ()
    ^bb1(%1: i32):  // pred: ^bb0
      "test.yield"(%1) : (i32) -> ()
    }) : () -> i32
    return %0 : i32
  }
}
"""
SCRIPT = """transform.named_sequence @__transform_main(%root: !transform.any_op) {
  %ops = transform.structured.match ops{["arith.muli"]} in %root : (!transform.any_op) -> !transform.any_op
}"""
BRANCH = '"test.br"()[^next] : () -> ()'
parametrize_programs = pytest.mark.parametrize("text", [LOOP, NESTED], ids=["function", "unregistered op"])


@parametrize_programs
@pytest.mark.parametrize("generic", [False, True])
def test_both_forms_round_trip(text, generic):
    assert str(nestjit.parse(nestjit.parse(text, True).text(generic=generic), True)) == text


@requires_llvm
@parametrize_programs
def test_output_matches_llvm(text):
    text = text.replace('"test.', '"other.')
    module = nestjit.parse(text, True)
    assert str(module).strip() == run_mlir_opt(text).strip()
    assert module.text(generic=True).strip() == run_mlir_opt(text, "--mlir-print-op-generic").strip()


@parametrize_programs
def test_clone_remaps_successors_and_forward_references(text):
    clone = nestjit.parse(text, True).op.clone()
    verify(clone)
    assert print_op(clone) == text


def test_locations_are_correct_after_a_forward_reference():
    lines = LOOP.split("\n")
    for op in nestjit.parse(LOOP, True).op.body.first.walk_all_blocks():
        source = lines[op.location.line - 1][op.location.column - 1 :]
        assert source.lstrip('"').startswith((op.name, op.name.removeprefix("func.")))


@pytest.mark.parametrize(
    ("body", "error_class", "message"),
    [
        (BRANCH, ParseError, "undefined block ^next"),
        (f'"test.region"() ({{ {BRANCH} }}) : () -> () return ^next: return', ParseError, "undefined block ^next"),
        (f"{BRANCH} ^next: return ^next: return", ParseError, "redefinition of block ^next"),
        (f"%a = ub.poison : i1 {BRANCH} ^next: %a = ub.poison : i1 return", ParseError, "redefinition of %a"),
        (f"^next: {BRANCH}", VerifyError, "entry block"),
        (f"{BRANCH} return ^next: return", VerifyError, "must be the last op"),
        ('"func.return"()[^next] : () -> () ^next: return', VerifyError, "expected 0 successors, but got 1"),
        (f"{BRANCH} ^next:", VerifyError, "terminator at the end of block 1"),
        (f"{BRANCH} ^next: ub.poison : i1", VerifyError, "terminator at the end of block 1"),
        (f"{BRANCH} ^next: return %c : i1", VerifyError, "expected operands of types (), but got (i1)"),
        (
            f'{BRANCH} ^next: func.func @g() {{ "a.b"(%c) : (i1) -> () return }} return',
            VerifyError,
            "operand %c that does not dominate",
        ),
        (f"scf.if %c {{ {BRANCH} ^next: scf.yield }} return", VerifyError, "single block in each region, but got 2"),
        ("cf.br ^next ^next(%x: i1): return", VerifyError, "operands for successor 0"),
        ("cf.br ^next(%c : i8) ^next(%x: i8): return", ParseError, "operands for ^next"),
        ("cf.switch %c : i1, [default: ^next, 2: ^next] ^next: return", ParseError, "2"),
    ],
)
def test_invalid_control_flow_is_rejected(body, error_class, message):
    error = get_parse_error(error_class, f"func.func @f(%c: i1) {{ {body} }}", allow_unregistered=True)
    assert message in error.message
    assert error.location is not None


def find_reachable_blocks(successors, excluded=None):
    reachable, worklist = set(), [0]
    while worklist:
        if (block := worklist.pop()) != excluded and block not in reachable:
            reachable.add(block)
            worklist += successors[block]
    return reachable


@pytest.mark.parametrize("seed", range(20))
def test_use_is_accepted_exactly_where_its_definition_dominates(seed):
    generator, block_count = random.Random(seed), 6
    successors = [generator.choices(range(1, block_count), k=generator.randint(1, 2)) for _ in range(block_count)]
    blocks = "".join(
        f'^b{index}: %v{index} = ub.poison : i1 "test.br"(USE{index})[{", ".join(f"^b{target}" for target in targets)}]'
        " : (i1) -> ()\n"
        for index, targets in enumerate(successors)
    )

    def parse_with_use(definition, use):
        body = re.sub(r"USE(\d)", r"%v\1", blocks.replace(f"USE{use}", f"%v{definition}"))
        return nestjit.parse(f"func.func @f() {{ {body} }}", True)

    parsed_blocks = parse_with_use(0, 0).op.body.first.regions[0].blocks
    for definition in range(block_count):
        for use in find_reachable_blocks(successors):
            expected = use not in find_reachable_blocks(successors, excluded=definition)
            assert parsed_blocks[definition].first.result.dominates(parsed_blocks[use].last) == expected
            if expected:
                parse_with_use(definition, use)
            else:
                with pytest.raises((ParseError, VerifyError), match=r"undefined SSA value|does not dominate"):
                    parse_with_use(definition, use)


def test_long_chain_of_blocks_does_not_overflow_the_stack():
    chain = "".join(f'"test.br"()[^b{index}] : () -> ()\n^b{index}:\n' for index in range(2_000))
    assert "^bb2000:  // pred: ^bb1999" in str(nestjit.parse(f"func.func @f() {{ {chain} return }}", True))


CONSUMERS = {
    "interpret": lambda module: nestjit.interpret(module)(True, 1),
    "script": lambda module: module.transform(SCRIPT),
    **{
        schedule: lambda module, schedule=schedule: nestjit.jit(module, schedule=schedule)(True, 1)
        for schedule in ("auto", "unfused", "as-written")
    },
    **{name: lambda module, name=name: module.run_passes(name) for name in PASSES},
}


@parametrize_programs
@pytest.mark.parametrize("consumer", CONSUMERS)
def test_execution_and_rewrites_reject_several_blocks(text, consumer):
    module = nestjit.parse(text, True)
    with pytest.raises(UnsupportedError, match=r"has \d blocks") as exception_info:
        CONSUMERS[consumer](module)
    assert exception_info.value.location.line in (2, 3)
