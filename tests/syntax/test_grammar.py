import json
import logging
import os
import subprocess
import sys

import lark

from nestjit.syntax import parse_tables
from nestjit.syntax.grammar import build_grammar_text


def find_conflicts(text, caplog):
    """Return the shift/reduce conflicts of the grammar `text`, which Lark logs. A reduce/reduce conflict raises."""
    with caplog.at_level(logging.WARNING, lark.logger.name):
        lark.Lark(text, parser="lalr", lexer="basic", debug=True)
    return [record.getMessage() for record in caplog.records if "conflict" in record.getMessage()]


def test_the_grammar_has_no_conflicts(caplog):
    assert find_conflicts(build_grammar_text()[0], caplog) == []


def test_ambiguous_grammar_reports_a_conflict(caplog):
    assert find_conflicts('start: start "+" start | "x"', caplog)


def test_the_stored_tables_are_current():
    stored = json.loads(parse_tables.TABLES_PATH.read_bytes())
    assert stored == parse_tables.compute_tables(build_grammar_text()[0]), "run tools/generate_parse_tables.py"


def test_outdated_tables_are_not_used(monkeypatch, tmp_path):
    (path := tmp_path / "tables.json").write_text('{"grammar_digest": ""}')
    expected = parse_tables.get_grammar()
    monkeypatch.setattr(parse_tables, "TABLES_PATH", path)
    actual = parse_tables.get_grammar.__wrapped__()
    assert repr(actual.configuration.states) == repr(expected.configuration.states)  # A rule equals only itself.


def test_parsing_imports_no_numerical_library_and_writes_no_file(tmp_path):
    program = "import nestjit, sys; print(nestjit.parse('module {}'), {'numpy', 'numba'} & set(sys.modules))"
    environment = os.environ | {"NESTJIT_CACHE_DIR": str(tmp_path)}
    process = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (process.stdout.split(), process.stderr) == (["module", "{", "}", "set()"], "")
    assert list(tmp_path.iterdir()) == []
