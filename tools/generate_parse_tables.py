"""Regenerate nestjit/syntax/parse_tables.json, after a change to the grammar or to an op's format."""

import json
from functools import partial

from nestjit.syntax.grammar import build_grammar_text
from nestjit.syntax.parse_tables import TABLES_PATH, compute_tables

encode_json = partial(json.dumps, separators=(",", ":"))


def format_field(name: str, value: object) -> str:
    """Put each item of a list on a line of its own."""
    text = "[\n{}\n]".format(",\n".join(map(encode_json, value))) if isinstance(value, list) else encode_json(value)
    return f"{encode_json(name)}:{text}"


if __name__ == "__main__":
    fields = (format_field(*field) for field in compute_tables(build_grammar_text()[0]).items())
    TABLES_PATH.write_text("{{\n{}\n}}\n".format(",\n".join(fields)), encoding="utf-8")
