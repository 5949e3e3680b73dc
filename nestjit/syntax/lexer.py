"""A contextual lexer, which queries the parser for the terminals that it accepts.

MLIR has no reserved words and no statement terminator, so an identifier's terminal depends on the parser state. Three
rules keep the grammar LALR(1) and small: `%a, %b:2 =` is one token, which ends the preceding op; every op name is the
token OP, followed by a token for its format; and `loc(...)` is skipped unless the parser accepts an attribute.
"""

import re
from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial

from nestjit.ir import limits
from nestjit.ir.attributes import DialectAttr, Dictionary, LocationAttr
from nestjit.ir.errors import Source
from nestjit.ir.types import OpaqueType, Type
from nestjit.support.text import shorten_text
from nestjit.syntax.aliases import AliasTable
from nestjit.syntax.elements import Blob, read_hex, read_metadata
from nestjit.syntax.hex_strings import expand_placeholders
from nestjit.syntax.location_names import LocationNames
from nestjit.syntax.strings import (
    BARE_IDENTIFIER_PATTERN,
    STRING_PATTERN,
    UNTERMINATED_STRING_MESSAGE,
    read_bracketed,
    unquote_if_needed,
    unquote_string,
)
from nestjit.syntax.support import SupportPolicy, resolve_op_name
from nestjit.syntax.tree import TextError, Token, create_limit_error, create_unsupported_error
from nestjit.syntax.types import (
    UNSUPPORTED_TYPE_PATTERN,
    build_shaped_type,
    parse_complex_type,
    parse_shape,
    parse_type_keyword,
)

_WHITESPACE = r"[\s\xa0]*+(?://[^\n\r]*+[\s\xa0]*+)*+"  # text copied from a web page has no-break spaces
_SUFFIX = r"(?:\d++|[\w$.-]++)"
_SIZES = r"(?:(?:\d++|\?)\s*+x\s*+)*+"
_TOKEN = re.compile(
    rf"""{_WHITESPACE}(?:
      ([,=()\[\]}}<>*+?]|::?|->?|\{{(?!-\#|\s*+[\w.]++\s*+=))
    | (?P<dictionary>\{{(?!-\#))
    | (?P<value>%{_SUFFIX}(?:\#\d++)?)
    | (?P<simple_shaped>(?:tensor|memref)<{_SIZES}(?:f32|f64|f16|bf16|index|i(?:1|8|16|32|64))>)
    | (?P<shaped>(?:tensor|memref|vector)\s*+<\s*+{_SIZES})
    | (?P<dense>dense\s*+<\s*+)
    | (?P<resource>dense_resource\s*+<\s*+(?:{BARE_IDENTIFIER_PATTERN}|{STRING_PATTERN})\s*+>)
    | (?P<location>loc\s*+(?=\())
    | (?P<word>{BARE_IDENTIFIER_PATTERN})
    | (?P<number>0x[0-9a-fA-F]++|\d++(?:\.\d*+(?:[eE][-+]?\d++)?)?)
    | (?P<string>{STRING_PATTERN})
    | (?P<sigil>[\#!]{_SUFFIX})
    | (?P<symbol>@(?:{BARE_IDENTIFIER_PATTERN}|{STRING_PATTERN}))
    | (?P<label>\^{_SUFFIX})
    | (?P<metadata>\{{-\#)
    | (?P<end>\Z)
    | (?P<invalid>.)
    )""",
    re.VERBOSE | re.ASCII,
)
_RESULT = rf"%{_SUFFIX}(?:\s*+:\s*+\d{{1,9}})?"
_RESULTS = re.compile(rf"{_RESULT}(?:{_WHITESPACE},{_WHITESPACE}{_RESULT})*+{_WHITESPACE}=", re.ASCII)
_RESULT_PARTS = re.compile(rf"//.*|(%{_SUFFIX})(?:\s*:\s*(\d+))?", re.ASCII)
_FLAT_DICTIONARY = re.compile(r'\{(?:[^{}"/]|"[^"\\]{0,80}+"){0,1000}+\}')
_EQUALS = re.compile(rf"{_WHITESPACE}=")
_UNRANKED = re.compile(r"\*\s*x")
_CSE_CLAUSE = re.compile(rf"apply_cse\b(?!{_WHITESPACE}to\b)")
"""The clause of `transform.apply_patterns`, as opposed to the short name of the op `transform.apply_cse`."""
_CLOSING_ANGLE = re.compile(rf"{_WHITESPACE}>")
_DENSE_BODY = re.compile(r'(?:[^>/"]++|//[^\n]*+)*+')
_UNSUPPORTED_TYPE = re.compile(UNSUPPORTED_TYPE_PATTERN)


class Lexer:
    def __init__(self, source: Source, terminals: Mapping[str, str], support: SupportPolicy) -> None:
        """`terminals` maps each keyword and punctuation token, and `op NAME` for each op, to its terminal name."""
        text = source.text
        self._source, self._text, self._terminals, self._support = source, text, terminals, support
        self._aliases = AliasTable(len(text) + 2 * sum(map(len, source.decoded_strings)))
        self.location_names = LocationNames(self._aliases.get_location_text)
        self._simple_types: dict[str, Type] = {}
        self._dictionaries: dict[str, Dictionary] = {}
        self._depth = 0
        self._position = int(text.startswith("\ufeff"))
        self.blobs = {name: Blob(tensor.data, 8, 0, tensor) for name, tensor in (source.tensors or {}).items()}

    def generate_tokens(self, get_accepted_terminals: Callable[[], Container[str]]) -> Iterator[Token]:
        """Yield the tokens, ending with `$END`. The most frequent kinds are handled inline, for speed."""
        text, match_token, terminals = self._text, _TOKEN.match, self._terminals
        punctuation_tokens = {
            punctuation: Token(terminals[punctuation], punctuation, 0)
            for punctuation in ("->", "::", *",:=()[]{}<>*+?-")
        }
        while match := match_token(text, self._position):
            self._position = match.end()
            if spelling := match[1]:
                if spelling in "([{<":
                    self._enter_bracket(self._position - 1)
                elif spelling in ")]}>":
                    self._depth -= 1
                yield punctuation_tokens[spelling]
                continue
            kind = match.lastgroup or ""
            offset, spelling = match.start(kind), match[kind]
            if kind == "value":
                results = "RESULTS" in get_accepted_terminals() and self._lex_results(offset)
                yield results or Token("VALUE", spelling, offset)
            elif kind == "simple_shaped":
                yield Token(
                    "TYPE", self._simple_types.get(spelling) or self._parse_simple_shaped_type(spelling, offset), offset
                )
            elif kind == "word":
                token = self._lex_identifier(spelling, offset, get_accepted_terminals())
                yield token
                if token.type == "OP":
                    yield Token(terminals[f"op {token.value}"], None, offset)
            elif kind == "number":
                yield Token("NUMBER", spelling, offset)
            elif kind == "end":
                yield Token("$END", None, offset)
                return
            elif infrequent_token := self._lex_infrequent_token(kind, spelling, offset, get_accepted_terminals()):
                yield infrequent_token

    def get_token_spelling(self, token: Token) -> tuple[str, int]:
        """Return the text and offset of the last `token`. Punctuation tokens are shared, so they store no offset."""
        is_punctuation = self._terminals.get(token.value) == token.type if isinstance(token.value, str) else False
        offset = self._position - len(token.value) if is_punctuation else token.offset
        return shorten_text(self._text[offset : min(self._position, offset + 100)]), offset

    def _lex_results(self, offset: int) -> Token | None:
        match = _RESULTS.match(self._text, offset)
        if match is None:
            return None
        self._position = match.end()
        return Token(
            "RESULTS", [(name, int(count or 1)) for name, count in _RESULT_PARTS.findall(match[0]) if name], offset
        )

    def _parse_simple_shaped_type(self, spelling: str, offset: int) -> Type:
        keyword, _, body = spelling[:-1].partition("<")
        element = body.lstrip("0123456789?x \t\r\n\f\v")
        prefix = Token("SHAPED", (keyword, parse_shape(body.removesuffix(element), offset)), offset)
        type_ = self._simple_types[spelling] = build_shaped_type(
            prefix, parse_type_keyword(element) or OpaqueType(element), ()
        )
        return type_

    def _lex_identifier(self, identifier: str, offset: int, accepted_terminals: Container[str]) -> Token:
        keyword = self._terminals.get(identifier)
        if keyword is not None and keyword in accepted_terminals:
            return Token(keyword, identifier, offset)
        if "TYPE" in accepted_terminals:
            if type_ := parse_type_keyword(identifier):
                return Token("TYPE", type_, offset)
            if identifier == "complex" and (parsed := parse_complex_type(self._text, offset)):
                type_, self._position = parsed
                return Token("TYPE", type_, offset)
            if _UNSUPPORTED_TYPE.match(self._text, offset):
                raise create_unsupported_error(f"the type {shorten_text(identifier)}", offset)
            if identifier == "sparse":
                raise create_unsupported_error("sparse elements", offset)
        if "OP" in accepted_terminals:
            if (name := resolve_op_name(identifier)) and not _CSE_CLAUSE.match(self._text, offset):
                return Token("OP", name, offset)
            if "." in identifier:
                raise create_unsupported_error(f"the op '{shorten_text(identifier)}'", offset)
        return Token("ID", identifier, offset)

    def _lex_infrequent_token(
        self, kind: str, spelling: str, offset: int, accepted_terminals: Container[str]
    ) -> Token | None:
        match kind:
            case "dictionary":
                return self._lex_dictionary(offset, accepted_terminals)
            case "string":
                return Token("STRING", unquote_string(spelling), offset)
            case "symbol":
                return Token("SYMBOL", unquote_if_needed(spelling[1:]), offset)
            case "resource":
                return Token("RESOURCE", unquote_if_needed(spelling.partition("<")[2][:-1].strip()), offset)
            case "sigil":
                return self._lex_prefixed_identifier(spelling, offset, accepted_terminals)
            case "shaped":
                return self._lex_shaped_prefix(spelling, offset)
            case "dense":
                return self._lex_dense_literal(offset)
            case "label":
                return Token("LABEL", spelling, offset)
            case "location":
                text = f"loc{self._consume_bracketed()}"
                # LALR merges the lookaheads of all dictionaries, so one that ends an op also accepts an attribute.
                follows_dictionary = self._text[max(0, offset - 100) : offset].rstrip().endswith("}")
                if "ATTRIBUTE" in accepted_terminals and not follows_dictionary:
                    return Token("ATTRIBUTE", LocationAttr(text), offset)
                self.location_names.annotations.append((offset, text))
                return None
            case "metadata":
                self._position = read_metadata(self._source, offset, self.blobs)
                return None
        if spelling == '"':
            raise TextError(UNTERMINATED_STRING_MESSAGE, offset)
        raise TextError(f"unexpected character '{shorten_text(spelling)}'", offset)

    def _lex_dictionary(self, offset: int, accepted_terminals: Container[str]) -> Token:
        """Lex a dictionary, using a cache keyed on its text: exported models repeat a few dictionaries on every op."""
        match = _FLAT_DICTIONARY.match(self._text, offset)
        if match and match[0] in self._dictionaries and "DICTIONARY" in accepted_terminals:
            self._position, cached = match.end(), self._dictionaries[match[0]]
            self._aliases.count_use(cached, offset, self._depth)
            return Token("DICTIONARY", cached, offset)
        self._enter_bracket(offset)
        return Token(self._terminals["{"], match and partial(self._dictionaries.__setitem__, match[0]), offset)

    def _enter_bracket(self, offset: int) -> None:
        self._depth += 1
        if self._depth > limits.MAX_BRACKET_DEPTH:
            raise create_limit_error("the nesting of brackets", limits.MAX_BRACKET_DEPTH, offset)

    def _lex_shaped_prefix(self, spelling: str, offset: int) -> Token:
        if self._text.startswith("[", self._position):
            raise create_unsupported_error("scalable vector types", offset)
        self._enter_bracket(offset)
        keyword, _, sizes = spelling.partition("<")
        if not sizes.strip() and keyword.strip() != "vector" and (match := _UNRANKED.match(self._text, self._position)):
            self._position = match.end()
            return Token("SHAPED", (keyword.strip(), None), offset)
        return Token("SHAPED", (keyword.strip(), parse_shape(sizes, offset)), offset)

    def _lex_dense_literal(self, offset: int) -> Token:
        contents: bytes | str
        if self._text.startswith('"0x', self._position):
            data, end = read_hex(self._source, self._position)
            contents = bytes(data)
        else:
            body = _DENSE_BODY.match(self._text, self._position)
            assert body is not None
            contents, end = body[0], body.end()
        closing = _CLOSING_ANGLE.match(self._text, end)
        if closing is None:
            raise TextError("expected numeric literals or a hexadecimal string, followed by '>'", offset)
        self._position = closing.end()
        return Token("DENSE", contents, offset)

    def _lex_prefixed_identifier(self, spelling: str, offset: int, accepted_terminals: Container[str]) -> Token:
        """Lex an alias use, an alias definition, or a dialect attribute or type, whose body remains unparsed."""
        terminal = "ATTRIBUTE" if spelling[0] == "#" else "TYPE"
        body = self._consume_bracketed() if self._text.startswith("<", self._position) else None
        if body is None and "." not in spelling:
            if "ALIAS" in accepted_terminals and (equals := _EQUALS.match(self._text, self._position)):
                self._position = equals.end()
                return Token("ALIAS", partial(self._aliases.define, spelling, offset), offset)
            return Token(terminal, self._aliases.lookup(spelling, offset, self._depth), offset)
        if terminal == "ATTRIBUTE":
            return Token(terminal, DialectAttr(spelling[1:], body and _strip_body(body[1:-1])), offset)
        if not self._support.allows_type(spelling):
            raise create_unsupported_error(f"the type {shorten_text(spelling)}", offset)
        return Token(terminal, OpaqueType(spelling + (body or "")), offset)

    def _consume_bracketed(self) -> str:
        start = self._position
        text, self._position = read_bracketed(self._text, start)
        return expand_placeholders(self._source, start, self._position) if "...#" in text else text


def _strip_body(body: str) -> str:
    """Strip `body`, but keep a space after a trailing `-`, which would form `->` with the closing bracket."""
    return body.strip() + " " * body.rstrip().endswith("-")
