"""Seed programs for the text fuzzer, and mutations whose output is usually lexically valid."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from random import Random

import nestjit
from nestjit.dialects.definition import DEFINITIONS
from nestjit.ir.core import Block, Op
from nestjit.syntax import print_op

_TOKEN = re.compile(
    r"""(?P<whitespace>\s+|//.*)
    | (?P<op>"?(?:[a-z]+\.)+[a-z_0-9]+"?)
    | (?P<string>"[^"\n]*")
    | (?P<type>(?:tensor|memref|vector)<[\w?]*>|![\w.]+|\b(?:index|[su]?i\d+|b?f\d+)\b)
    | (?P<attribute>(?:dense|array|affine_map|affine_set|strided|\#[\w.]+)<(?:->|>=|[^<>])*>|\#\w+)
    | (?P<value>%[\w#]+)
    | (?P<symbol>@\w+)
    | (?P<label>\^\w+)
    | (?P<number>-?\d[\w.+-]*)
    | (?P<word>\w+)
    | (?P<punctuation>->|.)""",
    re.VERBOSE,
)
_EDGE_CASES = {
    "number": ["0", "-1", "1", "2147483648", "9223372036854775807", "-9223372036854775808", "0x7FC00000", "1.0e999"],
    "type": [
        "none", "i1", "ui8", "si64", "i7", "() -> ()", "!a.b", "tensor<f32>", "tensor<0xf32>", "tensor<?x?xindex>",
        "tensor<2x!a.b>", "tensor<4611686018427387904x4xi8>", "memref<4xf32, 1>", 'memref<f32, "a">', "vector<2xi64>",
        "memref<?xf32, strided<[?], offset: ?>>", "memref<2x2xf32, affine_map<(i, j) -> (j, i mod 0)>>",
    ],
    "attribute": [
        "unit", "true", "[]", "{}", "[[0], 1]", "{a = 1}", '""', "@a::@b", "1 : i8", "-0.0 : f16", "f32", "#a.b<c>",
        "array<i64>", "array<i1: true>", "array<f32: 1.0>", "array<i64: -9223372036854775808>", "loc(unknown)",
        "dense<> : tensor<0xi64>", "dense<1> : tensor<99999999999xi64>", "dense_resource<r> : tensor<2xi64>",
        "affine_map<() -> ()>", "affine_map<(i)[n] -> (i floordiv 0, i * n)>", "affine_set<(i) : ()>", "strided<[]>",
    ],
    "string": ['""', '"{0} {"', r'"\1B[2J\0A\FF"', '"private"'],
    "symbol": ['@""', '@"a b"', r'@"\0A"'],
    "op": [*DEFINITIONS, *(f'"{name}"' for name in DEFINITIONS), '"a.b"', '""'],
}  # fmt: skip
_ATTRIBUTE_NAMES = sorted(
    {"operandSegmentSizes", "sym_name", "other", "_traits", "_payload", "_old_sizes"}
    | {name for definition in DEFINITIONS.values() for name in (*definition.properties, *definition.static_attributes)}
)


def collect_seed_programs(directories: Iterable[Path]) -> list[str]:
    """Return each program in `directories`, and the shortest sample of each op variant in custom and generic form."""
    programs, samples = set[str](), dict[object, list[str]]()
    for text in (text for directory in directories for text in _iter_source_texts(directory)):
        with suppress(nestjit.NestjitError):
            body = nestjit.parse(text, allow_unregistered=True).op.body
            if not body.is_empty:
                programs.add(text)
            for op in body.walk():  # stops at a multi-block region
                variant, wrapper = (op.name, *sorted(op.attributes), len(op.results)), _wrap_op(op)
                forms = [print_op(wrapper, generic, local_scope=True) for generic in (False, True)]
                samples[variant] = min(samples.get(variant, forms), forms, key=lambda forms: (len(forms[0]), forms))
    return sorted(programs.union(*samples.values()))


def _wrap_op(op: Op) -> Op:
    """Return a clone of `op` inside a wrapper op that defines its operands. Small inputs increase throughput."""
    used_values = list(dict.fromkeys([*op.operands, *op.get_captured_values()]))
    block = Block(value.type for value in used_values)
    block.insert(op.clone(dict(zip(used_values, block.arguments))))
    return Op("fuzz.around", regions=[block])


def _iter_source_texts(directory: Path) -> Iterator[str]:
    for path in directory.rglob("*.mlir"):
        yield from path.read_text(encoding="utf-8").split("// -----")
    for path in directory.rglob("test_*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


class Mutator:
    def __init__(self, seeds: Iterable[str]) -> None:
        tokens, lines = defaultdict[str | None, set[str]](set), set[str]()
        for seed in seeds:
            lines.update(seed.splitlines(keepends=True))
            for token in _TOKEN.finditer(seed):
                tokens[token.lastgroup].add(token[0])
        self._tokens = {kind: sorted(texts) for kind, texts in tokens.items()}
        self._lines = sorted(lines)

    def mutate(self, text: str, random: Random) -> str:
        mutations = {
            self._replace_token: 8, self._replace_type: 4, self._mutate_attribute: 6, self._mutate_list: 3,
            self._mutate_number: 3, self._mutate_lines: 3, self._delete_or_repeat_span: 1,
        }  # fmt: skip
        for mutation in random.choices(list(mutations), list(mutations.values()), k=random.choice([1, 1, 1, 2, 3])):
            text = mutation(text, random)
        return text

    def _choose_replacement(self, kind: str | None, text: str, random: Random) -> str:
        """Return a token of `kind` from `text`, from a seed, or from `_EDGE_CASES`."""
        local_tokens = [token[0] for token in _TOKEN.finditer(text) if token.lastgroup == kind]
        pools = (
            [local_tokens]
            if kind in ("value", "label")
            else [local_tokens, self._tokens.get(kind), _EDGE_CASES.get(kind or "")]
        )
        return random.choice(random.choice([pool for pool in pools if pool] or [[""]]))

    def _replace_token(self, text: str, random: Random) -> str:
        token = _choose_token(text, random)
        return _replace_match(text, token, self._choose_replacement(token.lastgroup, text, random)) if token else text

    def _replace_type(self, text: str, random: Random) -> str:
        """Replace all occurrences of one type, so that definitions and uses agree and the verifier is reached."""
        token = _choose_token(text, random, "type")
        return text.replace(token[0], self._choose_replacement("type", text, random)) if token else text

    def _mutate_attribute(self, text: str, random: Random) -> str:
        value = self._choose_replacement(
            random.choice(["attribute", "attribute", "number", "string", "type"]), text, random
        )
        definitions = [DEFINITIONS[word] for word in re.findall(r"[\w.]+", text) if word in DEFINITIONS]
        property_names = [name for definition in definitions for name in definition.properties]
        entry = f"{random.choice(random.choice([property_names, property_names, []]) or _ATTRIBUTE_NAMES)} = {value}"
        pattern, replacement = random.choice(
            [
                (r"(?<= = )(?:[^,<\[{}\n]|<(?:->|[^<>])*>|\[[^\]]*\])+(?=[,}])", value),
                (r"(?<=\{)(?=\w+ =)", f"{entry}, "),
                (r"(?= : | ins\(|$)", f" {{{entry}}}"),
            ]
        )
        return _replace_match(text, _choose_match(pattern, text, random), replacement)

    def _mutate_list(self, text: str, random: Random) -> str:
        brackets = _choose_match(r"(?<=[(\[{])[^()\[\]{}]*(?=[)\]}])", text, random)
        items = brackets[0].split(",") if brackets else []
        return _replace_match(
            text, brackets, ",".join(random.choices(items, k=random.randrange(len(items) + 2)) if items else [])
        )

    def _mutate_number(self, text: str, random: Random) -> str:
        replacement = random.choice(["?", str(random.randrange(5)), random.choice(_EDGE_CASES["number"])])
        return _replace_match(text, _choose_match(r"\d+|\?", text, random), replacement)

    def _mutate_lines(self, text: str, random: Random) -> str:
        lines = text.splitlines(keepends=True) or [""]
        index, replacement = random.randrange(len(lines)), random.choice(random.choice([lines, self._lines, [""]]))
        lines[index : index + random.randrange(3)] = [replacement]
        return "".join(lines)

    def _delete_or_repeat_span(self, text: str, random: Random) -> str:
        start = random.randrange(len(text) + 1)
        end = random.choice([len(text), start + random.randrange(1, 30)])
        return text[:start] + text[start:end] * random.choice([0, 0, 2, 200]) + text[end:]


def _choose_token(text: str, random: Random, kind: str | None = None) -> re.Match[str] | None:
    tokens = [
        token
        for token in _TOKEN.finditer(text)
        if (token.lastgroup == kind if kind else token.lastgroup != "whitespace")
    ]
    return random.choice(tokens) if tokens else None


def _choose_match(pattern: str, text: str, random: Random) -> re.Match[str] | None:
    matches = list(re.finditer(pattern, text, re.MULTILINE))
    return random.choice(matches) if matches else None


def _replace_match(text: str, match: re.Match[str] | None, replacement: str) -> str:
    return text[: match.start()] + replacement + text[match.end() :] if match else text
