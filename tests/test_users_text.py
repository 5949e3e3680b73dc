"""User-supplied symbols, strings and file names are escaped in emitted code, terminal output, HTML and cache paths."""

import ast
import os
import re
from pathlib import Path

import numpy as np
import pytest

import nestjit
from nestjit.cli import main
from nestjit.syntax.strings import quote_string

TEXT = "{0} {x} %s \"'''\nraise SystemExit # \x1b[2J\x9b\r\u202e [bold]<b>$^$ ../up\\"
PROGRAM = """
memref.global "private" constant @GLOBAL : memref<2xf32, TEXT> = dense<[1.0, 2.0]>
func.func private @CALLEE(%x: f32) -> f32 { return %x : f32 }
func.func @TEXT(%a: tensor<4xf32> {a.b = TEXT}, %m: memref<f32, TEXT>, %ok: i8) -> tensor<4xf32> {
  %holds = arith.trunci %ok : i8 to i1
  cf.assert %holds, TEXT
  %table = memref.get_global @GLOBAL : memref<2xf32, TEXT>
  %two = affine.load %table[1] : memref<2xf32, TEXT>
  %same = call @CALLEE(%two) : (f32) -> f32
  memref.store %same, %m[] : memref<f32, TEXT>
  %r = linalg.add {TEXT = TEXT, b = #a.b<RAW>} ins(%a, %a : tensor<4xf32>, tensor<4xf32>) outs(%a : tensor<4xf32>)
      -> tensor<4xf32> loc(TEXT)
  return %r : tensor<4xf32>
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %add = transform.structured.match ops{["linalg.add"]} in %root : (!transform.any_op) -> !transform.any_op
    transform.debug.emit_remark_at %add, TEXT : !transform.any_op
    transform.print %add {name = TEXT} : !transform.any_op
  }
}"""
for _placeholder, _text in ("TEXT", TEXT), ("GLOBAL", TEXT + "1"), ("CALLEE", TEXT + "2"):
    PROGRAM = PROGRAM.replace(_placeholder, quote_string(_text))
PROGRAM = PROGRAM.replace("RAW", '"\x1b[2J"')
ARGUMENTS = np.ones(4, np.float32), np.zeros((), np.float32)


@pytest.fixture
def path(tmp_path):
    (file := tmp_path / f"{TEXT.replace('/', '')}.mlir").write_text(PROGRAM, encoding="utf-8")
    return file


def assert_printable(text):
    assert {character for character in text if not character.isprintable()} <= {"\n"}


def test_emitted_python_escapes_user_text(path):
    source = nestjit.jit(path, schedule="auto").source
    assert_printable(source)
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(source)))
    namespace = {}
    exec(source, namespace)
    assert namespace["main"](*ARGUMENTS, 1).tolist() == [2] * 4
    with pytest.raises(nestjit.ExecutionError) as caught:
        namespace["main"](*ARGUMENTS, 0)
    assert TEXT in caught.value.message


@pytest.mark.parametrize("engine", [nestjit.interpret, lambda path: nestjit.jit(path, schedule="as-written")])
def test_assertion_message_is_preserved_and_printed_escaped(path, engine):
    with pytest.raises(nestjit.ExecutionError) as caught:
        engine(path)(*ARGUMENTS, 0)
    assert TEXT in caught.value.message
    assert_printable(str(caught.value))


def test_api_output_escapes_control_characters(path, capsys):
    with pytest.warns(nestjit.NestjitWarning) as caught:
        compiled = nestjit.jit(path)
    with pytest.raises(nestjit.ArgumentError) as argument_error:
        compiled()
    outputs = [
        compiled,
        compiled.ir,
        repr(compiled.ir),
        compiled.loops,
        compiled.explain(),
        nestjit.interpret(path),
        argument_error.value,
        caught[0].message,
    ]
    for output in *outputs, compiled.profile(*ARGUMENTS, 1), capsys.readouterr().out:
        assert_printable(str(output))


@pytest.mark.parametrize(
    "command_line",
    [
        "opt FILE -transform-interpreter",
        "opt FILE FILE",
        "opt FILE -o FILE/inner",
        "opt FILE -transform-interpreter -verify-diagnostics",
        "emit FILE --stage loops",
        "run FILE --shape ok=1 --check --profile",
        "run FILE --shape ok=0",
        "run FILE --inputs FILE",
        "run FILE --function FILE",
        "compare FILE --shape ok=1 --seconds 0 --schedule FILE",
        "tune FILE --shape ok=1 --seconds 0.1",
    ],
)
def test_cli_output_escapes_control_characters(path, capsys, command_line):
    with pytest.raises(SystemExit):
        raise SystemExit(main([argument.replace("FILE", str(path)) for argument in command_line.split()]))
    output = "".join(capsys.readouterr())
    assert output
    assert_printable(output)


def test_table_does_not_interpret_rich_markup(path, capsys):
    assert main(["compare", str(path), "--shape", "ok=1", "--seconds", "0", "--schedule", "auto"]) == 0
    assert "[bold]<b>" in capsys.readouterr().out


def test_markup_is_escaped_in_html(path):
    pytest.importorskip("pygments")
    compiled = nestjit.jit(path, schedule="auto")
    report = nestjit.compare(path, shapes={"ok": 1}, variants={TEXT: "auto"}, seconds=0)
    for displayable in compiled, compiled.ir, compiled.loops, compiled.profile(*ARGUMENTS, 1), report:
        assert "[bold]<b>" not in displayable._repr_html_()
    assert "[bold]&lt;b&gt;" in compiled._repr_html_()


def test_cache_file_names_contain_no_user_text(path):
    nestjit.jit(path, schedule="auto").compile()
    cache_directory = Path(os.environ["NESTJIT_CACHE_DIR"])
    names = [entry.name for entry in cache_directory.rglob("*") if entry.is_file()]
    assert names
    assert [name for name in names if not re.fullmatch(r"\.?nestjit[_-][0-9a-f]+(\.\w+)?", name)] == []


@pytest.mark.parametrize("symbol", ["print", '"a b"', "lambda", "kernel", "numba", '"größer"', '"0"', '""'])
def test_symbols_may_collide_with_python_keywords_and_builtins(symbol):
    text = f"""func.func @{symbol}(%range: index, %workspace: f32, %None: memref<?xf32>) {{
      affine.for %for = 0 to %range {{
        %f32 = arith.addf %workspace, %workspace : f32
        %a-b.$c = arith.mulf %f32, %f32 : f32
        affine.store %a-b.$c, %None[%for] : memref<?xf32>
      }}
      return
    }}"""
    output = np.zeros(3, np.float32)
    nestjit.jit(text, symbol.strip('"'), schedule="as-written")(2, 1.5, output)
    assert output.tolist() == [9, 9, 0]
