import copy
import pickle

import pytest

import nestjit
from nestjit.api.module import as_module
from tests.syntax.mlir_text import PROGRAMS, wrap_in_function

UNUSED_CONSTANT = wrap_in_function("%0 = arith.constant 1 : i32")


def parse_functions(*headers):
    return nestjit.parse("\n".join(f"func.func {header}() {{ return }}" for header in headers))


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_pickle_preserves_text_and_locations(path):
    module = nestjit.load(path, allow_unregistered=True)
    restored = pickle.loads(pickle.dumps(module))
    assert str(restored) == str(module)
    assert str(restored.op.body.last.location) == str(module.op.body.last.location)


def test_multi_block_function_supports_pickle_and_has_script():
    text = 'func.func @main() {\n  "test.br"()[^exit] : () -> ()\n^exit:\n  return\n}'
    module = nestjit.parse(text, {"test.br"})
    assert not module.has_script
    assert str(pickle.loads(pickle.dumps(module))) == str(module)


def test_a_long_rewritten_module_pickles_and_copies():
    module = nestjit.parse(wrap_in_function('"other.op"() : () -> ()\n' * 3000), {"other.op"}).run_passes("cse")
    assert str(pickle.loads(pickle.dumps(module))) == str(copy.deepcopy(module)) == str(module)


def test_rewrite_does_not_modify_the_module():
    module = nestjit.parse(UNUSED_CONSTANT)
    assert "constant" not in str(module.run_passes("canonicalize"))
    assert "constant" in str(module)


def test_misspelled_pass_name_gets_a_suggestion():
    with pytest.raises(nestjit.TransformError, match="did you mean 'canonicalize'"):
        nestjit.parse(UNUSED_CONSTANT).run_passes("canonicalise")


def test_transform_applies_an_explicit_or_embedded_script():
    script = """module attributes {transform.with_named_sequence} {
      transform.named_sequence @__transform_main(%root: !transform.any_op) {
        %f = transform.structured.match ops{["func.func"]} in %root : (!transform.any_op) -> !transform.any_op
        transform.apply_dce to %f : !transform.any_op
      }
    }"""
    without_script, with_script = nestjit.parse(UNUSED_CONSTANT), nestjit.parse(UNUSED_CONSTANT + script)
    assert (without_script.has_script, with_script.has_script) == (False, True)
    assert "constant" not in str(without_script.transform(script)) + str(with_script.transform())


@pytest.mark.parametrize(
    ("headers", "name", "expected"),
    [(["@a", "@main"], None, "main"), (["private @a", "@b"], None, "b"), (["@a", "@b"], "@a", "a")],
)
def test_function_lookup_resolves_the_entry_function(headers, name, expected):
    assert parse_functions(*headers).function(name).attributes["sym_name"] == expected


@pytest.mark.parametrize(
    ("headers", "name", "message"),
    [(["@a", "@b"], None, "has 'a', 'b'"), (["@a"], "b", "no function 'b'; it has 'a'"), ([], None, "no function")],
)
def test_ambiguous_or_missing_function_raises(headers, name, message):
    with pytest.raises(nestjit.ArgumentError, match=message):
        parse_functions(*headers).function(name)


def test_a_source_is_a_module_a_path_or_text(tmp_path):
    (path := tmp_path / "f.mlir").write_text(UNUSED_CONSTANT)
    module = nestjit.parse(UNUSED_CONSTANT)
    assert as_module(module) is module
    assert {str(as_module(source)) for source in (path, str(path), UNUSED_CONSTANT + "\n// from f.mlir")} == {
        str(module)
    }
    with pytest.raises(nestjit.ArgumentError, match="got bytes"):
        as_module(UNUSED_CONSTANT.encode())


def test_example_prefix_resolves_to_a_bundled_file():
    assert str(nestjit.load("example:softmax")) == str(nestjit.load(nestjit.example("softmax")))
    assert "forall" in str(nestjit.load("example:softmax").transform("example:softmax"))
    with pytest.raises(nestjit.ArgumentError, match="unknown example 'none'"):
        nestjit.jit("example:none")
