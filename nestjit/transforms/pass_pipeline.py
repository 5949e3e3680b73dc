"""mlir-opt's textual pass pipelines, such as `builtin.module(func.func(canonicalize{top-down=false},cse))`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

from nestjit.dialects import Trait, has_trait
from nestjit.ir.core import Op
from nestjit.ir.errors import TransformError
from nestjit.support.pass_manager import Pass
from nestjit.support.text import shorten_text

_QUOTED = r""""[^"]*"|'[^']*'"""
_NAME = re.compile(r"\s*([\w.-]+)\s*")
_OPTION = re.compile(rf"\s*([\w-]+)(?:=((?:{_QUOTED}|\{{[^{{}}]*\}}|[^\s{{}}\"'])*))?\s*")
_MAX_NESTING_DEPTH = 32


@dataclass(frozen=True)
class PassSpec:
    name: str
    options: Mapping[str, str] = field(default_factory=dict)
    """An option without a value has the value "true"."""
    anchors: tuple[str, ...] = ()
    """The names of the nested ops that lead from the root to the ops that the pass runs on. "any" matches all."""


def parse_pass_options(text: str) -> dict[str, str]:
    """Parse `name=value` pairs that are separated by spaces."""
    parser = _PipelineParser(text)
    options = parser.parse_options()
    parser.expect_end()
    return options


def parse_pass_flag(text: str) -> list[PassSpec]:
    """Parse a pipeline, or a flag of mlir-opt such as `-one-shot-bufferize=bufferize-function-boundaries`."""
    flag = re.fullmatch(r"([\w-]+)=(.*)", text := text.lstrip("-"), re.DOTALL)
    if flag is None or flag[1] == "pass-pipeline":
        return parse_pass_pipeline(flag[2] if flag else text)
    return [PassSpec(flag[1], parse_pass_options(flag[2]))]


def parse_pass_pipeline(text: str) -> list[PassSpec]:
    """Return the passes of `text` in order. As in mlir-opt, an outermost `builtin.module(...)` denotes the root."""
    parser = _PipelineParser(text)
    specs = list(parser.parse_passes(()))
    parser.expect_end()
    is_rooted = bool(specs) and all(spec.anchors[:1] in (("builtin.module",), ("any",)) for spec in specs)
    return [PassSpec(spec.name, spec.options, spec.anchors[is_rooted:]) for spec in specs]


def take_choice(options: dict[str, str], name: str, choices: Sequence[str]) -> str:
    """Remove the option `name` and return its value, which defaults to the first of `choices`."""
    if (value := options.pop(name, choices[0])) not in choices:
        raise TransformError(f"the pass option {name} must be one of {', '.join(choices)}, got {value!r}")
    return value


def take_flag(options: dict[str, str], name: str) -> bool:
    return take_choice(options, name, ("false", "true", "0", "1")) in ("true", "1")


def anchor_pass[Context](pass_: Pass[Op, Context], anchors: Sequence[str]) -> Pass[Op, Context]:
    """Return a pass that runs `pass_` on the ops that `anchors` select, as `PassSpec.anchors` describes."""

    def run_nested(root: Op, context: Context) -> None:
        targets = [root]
        for anchor in anchors:
            children = (op for target in targets for block in target.blocks for op in block)
            isolated_ops = (op for op in children if has_trait(op, Trait.ISOLATED_FROM_ABOVE) and not op.body.is_empty)
            targets = [op for op in isolated_ops if anchor in (op.name, "any")]
        for target in targets:
            pass_.run(target, context)

    for anchor in anchors:
        if anchor != "any" and anchor not in Trait.ISOLATED_FROM_ABOVE.op_names:
            raise TransformError(f"cannot nest a pass pipeline under {anchor!r}; expected an op such as 'func.func'")
    return replace(pass_, run=run_nested) if anchors else pass_


class _PipelineParser:
    def __init__(self, text: str) -> None:
        self._text, self._position = text, 0

    def parse_passes(self, anchors: tuple[str, ...]) -> Iterator[PassSpec]:
        if len(anchors) > _MAX_NESTING_DEPTH:
            self._fail(f"at most {_MAX_NESTING_DEPTH} levels of nesting")
        while match := _NAME.match(self._text, self._position):
            self._position = match.end()
            if self._consume("("):
                yield from self.parse_passes((*anchors, match[1]))
                self._expect(")")
            elif self._consume("{"):
                yield PassSpec(match[1], self.parse_options(), anchors)
                self._expect("}")
            else:
                yield PassSpec(match[1], {}, anchors)
            if not self._consume(","):
                return

    def parse_options(self) -> dict[str, str]:
        options = {}
        while match := _OPTION.match(self._text, self._position):
            self._position, value = match.end(), "true" if match[2] is None else match[2]
            options[match[1]] = value[1:-1] if re.fullmatch(rf"{_QUOTED}|\{{.*\}}", value) else value
        return options

    def _consume(self, punctuation: str) -> bool:
        remainder = self._text[self._position :].lstrip()
        if remainder.startswith(punctuation):
            self._position = len(self._text) - len(remainder) + 1
        return remainder.startswith(punctuation)

    def _expect(self, punctuation: str) -> None:
        if not self._consume(punctuation):
            self._fail(f"'{punctuation}'")

    def expect_end(self) -> None:
        if self._text[self._position :].strip():
            self._fail("the end of the text")

    def _fail(self, expected: str) -> NoReturn:
        raise TransformError(f"expected {expected} at offset {self._position} of '{shorten_text(self._text, 200)}'")
