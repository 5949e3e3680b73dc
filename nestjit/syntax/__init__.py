"""The MLIR parser and printer. Each op's assembly format drives both the grammar and the printer."""

from nestjit.syntax.parser import parse_module
from nestjit.syntax.printer import print_op
from nestjit.syntax.sources import decode_source, read_source

__all__ = ["decode_source", "parse_module", "print_op", "read_source"]
