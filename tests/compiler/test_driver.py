import json
import pickle

import numpy as np
import pytest

import nestjit
from nestjit.compiler.driver import compile_function, load_artifact
from nestjit.compiler.options import CompileOptions
from nestjit.compiler.serialization import compute_digest, deserialize_artifact, serialize_artifact
from nestjit.runtime.global_store import GlobalStore

LOOKUP = """
func.func private @double(f32) -> f32
func.func @main(%x: tensor<?xf32>, %i: index) -> (tensor<?xf32>, f32) {
  %table = arith.constant dense<[1.5, 2.5, 3.5]> : tensor<3xf32>
  %entry = tensor.extract %table[%i] : tensor<3xf32>
  %doubled = call @double(%entry) : (f32) -> f32
  %negated = arith.negf %x : tensor<?xf32>
  return %negated, %doubled : tensor<?xf32>, f32
}"""
EXTERNS = {"double": lambda value: 2 * value}


def compile_lookup(text=LOOKUP):
    return compile_function(nestjit.parse(text).op, "main", CompileOptions(extern_names=frozenset(EXTERNS)))


def assert_runs_lookup(artifact):
    executable = load_artifact(artifact, GlobalStore(), EXTERNS)
    np.testing.assert_equal(executable.call(np.arange(4, dtype="f"), 1), (-np.arange(4.0), 5))
    with pytest.raises(
        nestjit.ExecutionError, match=r"<text>:5:12: error: index 3 is out of bounds.*\n.*tensor.extract"
    ):
        executable.call(np.arange(4, dtype="f"), 3)
    with pytest.raises(nestjit.ArgumentError, match=r"argument 0 \(%x\) of @main"):
        executable.call(np.arange(4), 1)


@pytest.mark.parametrize("embeds_constants", [False, True])
def test_an_artifact_survives_a_round_trip_through_json(embeds_constants):
    artifact = compile_lookup()
    constants = {compute_digest(constant.elements): constant.elements for constant in artifact.abi.constants}
    text = json.dumps(serialize_artifact(artifact, lambda _: embeds_constants))
    assert ("sha256" in text) != embeds_constants
    loaded = deserialize_artifact(json.loads(text), artifact.source, lambda digest, _: constants[digest])
    assert (loaded.signature, loaded.abi) == (artifact.signature, artifact.abi)
    assert_runs_lookup(loaded)


def test_an_artifact_refers_to_no_op_and_no_source_text():
    data = pickle.dumps(compile_lookup(LOOKUP + "\n// padding" * 10_000))
    assert len(data) < 10_000 and b"nestjit.ir.core" not in data


def test_compilation_does_not_modify_the_module():
    module = nestjit.load("example:softmax")
    text = str(module)
    compile_function(module.op, module.function().attributes["sym_name"], CompileOptions())
    assert str(module) == text


def test_loading_requires_the_externs():
    artifact = compile_lookup()
    with pytest.raises(nestjit.UnsupportedError, match="no definition for 'double'"):
        load_artifact(artifact, GlobalStore(), {})


@pytest.mark.parametrize(
    "definition",
    [
        "func.func @main() -> tensor<4xi8> {\n %c = arith.constant ELIDED : tensor<4xi8> return %c : tensor<4xi8> }",
        "func.func @main() -> memref<4xf32> { %g = memref.get_global @g : memref<4xf32> return %g : memref<4xf32> }\n"
        "memref.global @g : memref<4xf32> = ELIDED",
    ],
    ids=["constant", "global"],
)
def test_an_elided_resource_is_reported_at_its_op(definition):
    with pytest.raises(nestjit.UnsupportedError, match=r"<text>:2:\d+: error: .*__elided__"):
        nestjit.jit(definition.replace("ELIDED", "dense_resource<__elided__>"))()
