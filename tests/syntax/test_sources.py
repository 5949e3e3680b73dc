import pytest

import nestjit
from tests.syntax.mlir_text import PROGRAMS

CANONICAL_TEXT = PROGRAMS[0].read_text()


@pytest.mark.parametrize(
    "data",
    [
        CANONICAL_TEXT.replace("\n", "\r\n").encode(),
        ("// old line ends\n" + CANONICAL_TEXT).replace("\n", "\r").encode(),
        CANONICAL_TEXT.encode("utf-8-sig"),
        CANONICAL_TEXT.replace(" ", "\t").encode(),
        CANONICAL_TEXT.replace(" = arith", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}arith").encode(),
        CANONICAL_TEXT.rstrip().encode(),
        CANONICAL_TEXT.replace("\n", " // größer \N{RIGHTWARDS ARROW} {\n").encode(),
        ("// größer\n" + CANONICAL_TEXT).encode("latin-1"),
    ],
    ids=["crlf", "cr", "bom", "tabs", "no-break spaces", "no final newline", "utf-8 comments", "latin-1 comment"],
)
def test_parsing_ignores_encoding_and_whitespace_variants(tmp_path, data):
    (tmp_path / "saved.mlir").write_bytes(data)
    assert str(nestjit.load(tmp_path / "saved.mlir")) == CANONICAL_TEXT


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"ML\xefR\x0dMLIR22", "bytecode"),
        (CANONICAL_TEXT.encode("utf-16"), "UTF-16"),
        (CANONICAL_TEXT.encode("utf-16-be"), "UTF-16"),
        (b"", "is empty"),
    ],
    ids=["bytecode", "utf-16", "utf-16 without a bom", "empty"],
)
def test_non_text_or_empty_file_reports_the_cause(tmp_path, data, cause):
    (tmp_path / "other.mlir").write_bytes(data)
    with pytest.raises(nestjit.NestjitError, match=f"other.mlir.*{cause}"):
        nestjit.load(tmp_path / "other.mlir")


def test_directory_and_missing_file_have_distinct_errors(tmp_path):
    with pytest.raises(nestjit.NestjitError, match="is a directory"):
        nestjit.load(tmp_path)
    with pytest.raises(nestjit.NestjitError, match="No such file"):
        nestjit.load(tmp_path / "missing.mlir")
