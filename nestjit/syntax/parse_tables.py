"""The grammar's LALR tables. Lark takes half a second to compute them, so parse_tables.json holds them."""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from lark import Lark, Tree
from lark.grammar import NonTerminal, Rule, RuleOptions, Terminal
from lark.lexer import LexerThread
from lark.parse_tree_builder import ParseTreeBuilder
from lark.parsers.lalr_analysis import IntParseTable, Reduce, Shift
from lark.parsers.lalr_interactive_parser import InteractiveParser
from lark.parsers.lalr_parser_state import ParseConf, ParserState

from nestjit.syntax.actions import ACTIONS
from nestjit.syntax.grammar import build_grammar_text

TABLES_PATH = Path(__file__).with_suffix(".json")
_START_RULE = "start"

type _Tables = dict[str, Any]


@dataclass(frozen=True)
class Grammar:
    configuration: ParseConf[int]
    terminals: dict[str, str]
    """The terminal name for each keyword and punctuation token, and for each op's format under `op NAME`."""

    def create_parser(self) -> InteractiveParser:
        """Return a parser that is fed tokens, so that Lark's own lexer never runs."""
        lexer = LexerThread(None, None)  # type: ignore[arg-type]
        return InteractiveParser(None, ParserState(self.configuration, lexer), lexer)


@cache
def get_grammar() -> Grammar:
    text, op_terminals = build_grammar_text()
    tables = json.loads(TABLES_PATH.read_bytes())
    if tables["grammar_digest"] != _hash_text(text):  # A format has been edited since the file was generated.
        tables = compute_tables(text)
    return Grammar(_load_tables(tables), op_terminals | tables["terminals"])


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def compute_tables(text: str) -> _Tables:
    """Return the tables of the grammar `text` as plain data, in an order that does not depend on hashing."""
    lark = Lark(text, parser="lalr", lexer="basic")
    table = lark.parse_interactive("").parser_state.parse_conf.parse_table
    rule_indices = {rule: index for index, rule in enumerate(lark.rules)}
    numbers = {table.start_states[_START_RULE]: 0}
    states, lookahead_sets = [], dict[str, int]()
    for state in (queue := list(numbers)):
        shifts, lookaheads = {}, defaultdict[int, list[str]](list)
        for symbol, (action, argument) in sorted(table.states[state].items()):
            if action is Reduce:
                lookaheads[rule_indices[argument]].append(symbol)
                continue
            if argument not in numbers:
                numbers[argument] = len(numbers)
                queue.append(argument)
            shifts[str(symbol)] = numbers[argument]
        reductions = [
            [rule, lookahead_sets.setdefault(" ".join(symbols), len(lookahead_sets))]
            for rule, symbols in lookaheads.items()
        ]
        states.append([shifts, reductions])
    return {
        "grammar_digest": _hash_text(text),
        "terminals": dict(sorted((terminal.pattern.value, terminal.name) for terminal in lark.terminals)),
        "end_state": numbers[table.end_states[_START_RULE]],
        "rules": list(map(_encode_rule, lark.rules)),
        "lookahead_sets": list(lookahead_sets),
        "states": states,
    }


def _encode_rule(rule: Rule) -> list[object]:
    """A terminal that the rule's action does not receive has the prefix `-`, and any other terminal `+`."""
    symbols = (
        ("-" if each.filter_out else "+") + each.name if isinstance(each, Terminal) else each.name
        for each in rule.expansion
    )
    options, alias = rule.options, rule.alias and str(rule.alias)
    placeholders = list(map(int, options.empty_indices))
    return [str(rule.origin.name), " ".join(symbols), alias, options.keep_all_tokens, options.expand1, placeholders]


class _UniqueRule(Rule):
    """The parser looks up a rule at each reduction, and Lark's own hash and comparison are Python calls."""

    __slots__ = ()
    __eq__, __hash__ = object.__eq__, object.__hash__


def _decode_rule(
    origin: str, symbols: str, alias: str | None, keeps_tokens: bool, is_inlined: bool, placeholders: list[int]
) -> Rule:
    expansion = [
        Terminal(name[1:], name[0] == "-") if name[0] in "+-" else NonTerminal(name) for name in symbols.split()
    ]
    options = RuleOptions(keeps_tokens, is_inlined, empty_indices=tuple(map(bool, placeholders)))
    return _UniqueRule(NonTerminal(origin), expansion, alias=alias, options=options)


def _load_tables(tables: _Tables) -> ParseConf[int]:
    rules = [_decode_rule(*fields) for fields in tables["rules"]]
    lookahead_sets, states = [symbols.split() for symbols in tables["lookahead_sets"]], {}
    for number, (shifts, reductions) in enumerate(tables["states"]):
        states[number] = actions = {symbol: (Shift, target) for symbol, target in shifts.items()}
        for rule, lookahead_set in reductions:
            actions.update(dict.fromkeys(lookahead_sets[lookahead_set], (Reduce, rules[rule])))
    builder: Any = ParseTreeBuilder(rules, Tree, maybe_placeholders=True)  # type: ignore[no-untyped-call]
    table = IntParseTable(states, {_START_RULE: 0}, {_START_RULE: tables["end_state"]})  # type: ignore[no-untyped-call]
    return ParseConf(table, builder.create_callback(SimpleNamespace(**ACTIONS)), _START_RULE)
