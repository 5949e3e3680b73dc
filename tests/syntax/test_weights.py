"""Weights that are decoded while a file is read, or mapped from a safetensors file."""

import pickle
import string
import tracemalloc

import numpy as np
import pytest

import nestjit
from nestjit.support import digests
from nestjit.syntax import read_source
from nestjit.syntax.hex_strings import HexDecoder, HexSegment, HexStringScanner

WEIGHTS = np.random.default_rng(0).standard_normal(300_000).astype(np.float32)


def format_module(weights=WEIGHTS):
    type_, digits = f"tensor<{len(weights)}xf32>", weights.tobytes().hex().upper()
    return f"""func.func @main() -> ({type_}, {type_}) {{
  %0 = arith.constant dense_resource<weights> : {type_}
  %1 = arith.constant dense<"0x{(-weights).tobytes().hex()}"> : {type_}
  return %0, %1 : {type_}, {type_}
}}
{{-# dialect_resources: {{ builtin: {{ weights: "0x04000000{digits}" }} }} #-}}
"""


def assert_has_weights(module):
    np.testing.assert_array_equal(nestjit.interpret(module)(), [WEIGHTS, -WEIGHTS])


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "model.mlir").write_text(format_module())
    return path


def test_a_large_file_parses_as_its_text_does(path):
    assert len(read_source(path).text) < 1000
    module = nestjit.load(path)
    assert_has_weights(module)
    assert str(module) == str(nestjit.parse(path.read_text())) == str(pickle.loads(pickle.dumps(module)))


def test_reading_never_holds_the_text(path, monkeypatch):
    monkeypatch.setattr(digests, "CHUNK_BYTES", 1 << 14)
    read_source(path)  # Imports the modules.
    tracemalloc.start()
    try:
        read_source(path)
        assert tracemalloc.get_traced_memory()[1] < 0.75 * path.stat().st_size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("chunk_bytes", [1, 2, 7, 1000, 1033, 1034, 5000])
def test_decoding_does_not_depend_on_chunk_boundaries(chunk_bytes):
    data = format_module(WEIGHTS[:200]).encode()
    whole, chunked = HexStringScanner(len(data)), HexStringScanner(len(data))
    whole.scan_chunk(data)
    chunks = (data[start : start + chunk_bytes] for start in range(0, len(data), chunk_bytes))
    for segment in reversed([segment for chunk in chunks for segment in chunked.scan_chunk(chunk)]):
        HexDecoder().decode(segment)
    assert chunked.strings == [(-WEIGHTS[:200]).tobytes(), WEIGHTS[:200].tobytes()]
    assert chunked.get_text() == whole.get_text()


@pytest.mark.parametrize("ending", ['0" } } #-}', 'xy" } } #-}', ""])
def test_a_malformed_string_is_reported_at_its_line(path, ending):
    path.write_text(format_module().replace('" } } #-}\n', ending))
    with pytest.raises(nestjit.ParseError, match=r"model.mlir:6:\d+: error: expected pairs of hexadecimal digits"):
        nestjit.load(path)


def test_strings_in_a_dialect_attribute_are_kept(path):
    digits = WEIGHTS.tobytes().hex().upper()
    path.write_text(f'module attributes {{a.b = #a.c<dense<"0x{digits}">, key: "0x{digits}">}} {{}}')
    assert str(nestjit.load(path)) == str(nestjit.parse(path.read_text()))


def test_a_saved_module_maps_its_weights(path):
    nestjit.load(path).save(path)
    assert path.stat().st_size < 1000
    module = nestjit.load(path)
    assert isinstance(module.function().body.first.attributes["value"].data, memoryview)
    module.save(path)
    for copy in (module, nestjit.load(path), pickle.loads(pickle.dumps(module)), nestjit.parse(str(module))):
        assert_has_weights(copy)


def test_the_reference_library_reads_and_writes_the_same_format(path):
    library = pytest.importorskip("safetensors.numpy")
    nestjit.load(path).save(path)
    tensors = library.load_file(weights_path := path.with_suffix(".safetensors"))
    np.testing.assert_array_equal(tensors["weights"], WEIGHTS)
    library.save_file(tensors, weights_path, {"format": "np"})
    assert_has_weights(nestjit.load(path))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: b"", "not a valid safetensors file"),
        (lambda data: data[:40], "the header ends at byte"),
        (lambda data: data[:-1], "but the data has"),
        (lambda data: data.replace(b"shape", b"sizes"), "not a valid safetensors file"),
        (lambda data: data.replace(b"F32", b"I32", 1), r"model.mlir:3:.*expected weights to be F32\[300000\]"),
        (lambda data: data.replace(b"[300000]", b"[3,1000]", 1), r"has F32\[3, 1000\]"),
    ],
)
def test_an_invalid_weights_file_is_an_error(path, corrupt, message):
    nestjit.load(path).save(path)
    weights_path = path.with_suffix(".safetensors")
    weights_path.write_bytes(corrupt(weights_path.read_bytes()))
    with pytest.raises(nestjit.ParseError, match=message):
        nestjit.load(path)


def test_exactly_the_hexadecimal_digits_are_decoded():
    for character in range(256):
        for pair in bytes([character, ord("f")]), bytes([ord("F"), character]):
            segment = HexSegment(memoryview(pair), memoryview(decoded := bytearray(1)))
            if chr(character) in string.hexdigits:
                HexDecoder().decode(segment)
                assert decoded == bytes.fromhex(pair.decode())
            else:
                with pytest.raises(ValueError, match="invalid hexadecimal digit"):
                    HexDecoder().decode(segment)
