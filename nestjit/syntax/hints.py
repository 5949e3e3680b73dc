"""Advice for input that nestjit does not read: the op that a name misspells, or the command that converts a dialect."""

import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import groupby

_STABLEHLO = "iree-opt --iree-stablehlo-input-transformation-pipeline"
_TOSA = "mlir-opt -tosa-to-linalg-pipeline -tosa-to-arith=include-apply-rescale -tosa-to-tensor -canonicalize"
_TORCH = "torch-mlir-opt --torch-backend-to-linalg-on-tensors-backend-pipeline"
_ONNX = _TORCH.replace(" ", " --torch-onnx-to-torch-backend-pipeline ")
_ROUTES = {"StableHLO": _STABLEHLO, "TOSA": _TOSA, "the torch dialect": _TORCH}
CONVERTIBLE_DIALECTS = {"stablehlo": "StableHLO", "chlo": "StableHLO", "tosa": "TOSA", "torch": "the torch dialect"}
_WORD = re.compile("[a-z]+")
_LAYOUT_LETTERS = frozenset("ncdhwfgm")
"""The letters of layouts such as `nhwc`, in which another order means another op."""


def format_conversion_hint(dialect: str, source_name: str, text: str) -> str:
    """Return the command that converts the source named `source_name` from one of `CONVERTIBLE_DIALECTS` to linalg."""
    title = CONVERTIBLE_DIALECTS[dialect]
    is_onnx = dialect == "torch" and 'torch.operator "onnx.' in text
    path = source_name if source_name.endswith(".mlir") and source_name.isprintable() else "input.mlir"
    command = f"{_ONNX if is_onnx else _ROUTES[title]} {shlex.quote(path)} -o linalg.mlir"
    alternative = 'export it with output_type="linalg-on-tensors", or ' if dialect == "torch" and not is_onnx else ""
    return f"nestjit does not read {title}; {alternative}convert it to linalg with:\n  {command}"


def find_misspelled_name(spelling: str, names: Iterable[str]) -> str | None:
    """Return the only one of `names` that `spelling` is a typing error of, or None.

    Op names that differ in a substituted or final letter are different operations, so neither counts as an error.
    """
    normalized = _normalize(spelling)
    similar_names = (name for name in names if abs(len(name) - len(spelling)) <= 2)
    matches = [name for name in similar_names if _normalize(name) == normalized or spelling in _iter_misspellings(name)]
    return matches[0] if len(matches) == 1 else None


def _normalize(name: str) -> str:
    """Remove the differences of case, underscores and repeated letters."""
    runs = groupby(name.lower().replace("_", ""))
    return "".join(character if character.isalpha() else "".join(run) for character, run in runs)


def _iter_misspellings(name: str) -> Iterator[str]:
    """Yield the variants of `name` with two adjacent letters swapped, or with a letter missing inside a word."""
    for word in _WORD.finditer(name):
        if set(word[0]) <= _LAYOUT_LETTERS:
            continue
        for index in range(word.start(), word.end() - 1):
            yield name[:index] + name[index + 1] + name[index] + name[index + 2 :]
            if word.start() < index < word.end() - 2:
                yield name[:index] + name[index + 1 :]
