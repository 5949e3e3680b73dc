"""Pygments lexers for MLIR and the loop IR."""

from typing import Any, ClassVar

from pygments.lexer import RegexLexer, words
from pygments.token import Comment, Keyword, Name, Number, String, Text

_NUMBER = r"0x[0-9a-fA-F]+|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_ELEMENT = r"(?:[su]?i\d+|b?f\d+|index)"
_MLIR_KEYWORDS = "module return call ins outs shared_outs iter_args attributes attrs to into step in else private"
_LOOP_KEYWORDS = (
    "function parallel for in step stride let if else allocate check prefetch once loop break unless call and or"
)


class MlirLexer(RegexLexer):
    """Lexes MLIR. No token spans lines, so any range of lines can be highlighted independently."""

    name = "MLIR"
    tokens: ClassVar[dict[str, Any]] = {
        "root": [
            (r"//.*|….*?…", Comment),
            (r'"(?:\\.|[^"\\\n])*"', String),
            (r"%[\w$.-]+(?:#\d+)?", Name.Variable),
            (r"[@#^][\w$.-]+", Name.Label),
            (rf"(?:tensor|memref|vector)<(?:[\d?]+x)*{_ELEMENT}>|![\w.]+", Keyword.Type),
            (rf"(?:tensor|memref|vector)(?=<)|(?:[\d?]+x)*{_ELEMENT}\b(?!\.)", Keyword.Type),
            (r"[a-z_]\w*(?:\.\w+)+", Name.Function),
            (words(_MLIR_KEYWORDS.split(), suffix=r"\b"), Keyword),
            (rf"{_NUMBER}|(?:true|false)\b", Number),
            (r"\w+|\s+|.", Text),
        ]
    }


class ExplanationLexer(RegexLexer):
    """Lexes the detailed lines of `explain()`."""

    name = "Explanation"
    tokens: ClassVar[dict[str, Any]] = {
        "root": [
            (r"\bline \d+", Comment),
            (r"\b(?:not (?:fused|parallelized|raised)|serial|scalar loops)\b", Keyword),
            (r"\b(?:fused|tiled|parallel)\b", String),
            (rf"{_ELEMENT}(?:x\d+)*\b", Keyword.Type),
            (r"[a-z_]\w*(?:\.\w+)+", Name.Function),
            (r"\w+|\s+|.", Text),
        ]
    }


class LoopsLexer(RegexLexer):
    """Lexes the output of `nestjit.loop_ir.printer`."""

    name = "Loop nests"
    tokens: ClassVar[dict[str, Any]] = {
        "root": [
            (r"#.*", Comment),
            (r"thread prologue", Keyword),
            (words(_LOOP_KEYWORDS.split(), suffix=r"\b"), Keyword),
            (rf"{_ELEMENT}(?:x\d+)*\b", Keyword.Type),
            (_NUMBER, Number),
            (r"\w+(?=\()", Name.Function),
            (r"\w+|\s+|.", Text),
        ]
    }
