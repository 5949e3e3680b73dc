"""The stages of a pass pipeline, read from the IR dumps of mlir-opt, iree-opt or `nestjit opt`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from nestjit.ir.errors import ArgumentError, Source
from nestjit.syntax import decode_source, read_source

_HEADER = re.compile(
    r"^// -----// IR Dump (?P<position>Before|After) [^:(\n]*(?:\((?P<name>[^)\n]*)\)|: (?P<new_name>[\w.-]+)).*\n",
    re.MULTILINE,
)
"""LLVM 22 prints `Title (name)`, and LLVM 24 `Title: name{options}`."""
_TOP_LEVEL_OP = re.compile(
    r"(?:(?:[#!].*)?\n)*(?:.*\{\n(?:.*\n)*?\}.*|.*)\n?(?:(?:#loc.*)?\n)*(?:\{-#(?s:.*?)#-\})?", re.MULTILINE
)
"""An op with its aliases and resources. Diagnostics or the tool's output may follow it in the log."""
_FUNCTION_START = r'(?:func\.func (?:\w+ )?@"?{name}"?\(|"func\.func"\(\) .*\bsym_name = "{name}")'
"""The start of a function in the custom or the generic form."""


@dataclass(frozen=True)
class Stage:
    pass_name: str | None
    """The pass that produced the stage, or None for the input of the first pass."""
    source: Source
    """The whole module. A dump of one function is merged into the previous stage."""


def read_logs(path: Path) -> list[Source]:
    """Return the log at `path`, or the files of a `-mlir-print-ir-tree-dir` directory in the order of their passes."""
    if not path.is_dir():
        return [read_source(path)]

    def get_counters(file: Path) -> list[int]:
        return [int(counter) for counter in re.findall(r"(\d+)_", re.sub(r"[^\d_].*", "", file.name))]

    files = sorted(path.rglob("*.mlir"), key=lambda file: (get_counters(file), file))
    if not files:
        raise ArgumentError(f"{path} has no .mlir files")
    return [decode_source(str(file), file.read_bytes()) for file in files]


def iter_stages(logs: Iterable[Source], module_text: str = "") -> Iterator[Stage]:
    """Yield the stages in `logs`. `module_text` is the printed input of the pipeline, if it is known."""
    is_first = True
    for log in logs:
        headers = list(_HEADER.finditer(log.text))
        if not headers:
            raise ArgumentError(f"{log.name} has no IR dumps; run mlir-opt with -mlir-print-ir-after-all")
        line, offset = 1, 0
        for header, end in zip(headers, [*(header.start() for header in headers[1:]), len(log.text)]):
            line, offset = line + log.text.count("\n", offset, header.end()), header.end()
            if header["position"] == "Before" and not is_first:
                continue
            match, pass_name = _TOP_LEVEL_OP.match(log.text, offset, end), header["name"] or header["new_name"]
            text = match[0] if match else ""
            module_text, is_first = _merge_function(module_text, text), False
            source = replace(log, text=text, first_line=line)
            if module_text != text:
                source = replace(log, name=f"{log.name} (the module at line {line})", text=module_text)
            yield Stage(pass_name if header["position"] == "After" else None, source)


def _merge_function(module_text: str, dump: str) -> str:
    """Return `module_text` with the function that `dump` holds, or `dump` if it is not a single function."""
    start = re.match(_FUNCTION_START.format(name=r'([^"(]+)'), dump)
    if start is None:
        return dump
    pattern = rf"^( *){_FUNCTION_START.format(name=re.escape(start[1] or start[2]))}(?:.*\{{\n(?:.*\n)*?\1\}})?.*\n?"
    merged, count = re.subn(pattern, lambda _: dump, module_text, count=1, flags=re.MULTILINE)
    return merged if count else module_text + dump
