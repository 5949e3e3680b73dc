"""Recognition of argmax and argmin bodies by abstract interpretation.

Such a body only compares and selects, so its behavior is determined by a finite set of orderings: that of the key and
the extremum, either of which may be NaN, and that of the iteration's index and the stored index.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from math import isnan, nan

from nestjit.ir.index import Index
from nestjit.ir.types import I1, FloatType
from nestjit.loop_ir.ast import Apply, Axis, Constant, Expr, Output
from nestjit.loop_ir.walk import collect_definitions, find_nodes
from nestjit.loop_opt.dataflow import OLD_ELEMENT, Dataflow

_MAXIMA = ("maximumf", "maxnumf", "maxsi", "maxui")
_MINIMA = ("minimumf", "minnumf", "minsi", "minui")
_RELATIONS = {"eq": "=", "ne": "<>", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
"""The orderings under which a predicate is true, by its last two letters."""


class Occurrence(Enum):
    """Which of several iterations with equal keys determines the result."""

    FIRST = auto()
    LAST = auto()


type _Updates = tuple[bool, ...]
"""Whether an iteration replaces the outputs, if its index is below, equal to, or above the stored index."""

_ALWAYS, _NEVER = (True, True, True), (False, False, False)
_OCCURRENCES: dict[_Updates | None, Occurrence] = {
    _NEVER: Occurrence.FIRST,
    (True, False, False): Occurrence.FIRST,
    (True, True, False): Occurrence.FIRST,
    (False, False, True): Occurrence.LAST,
    (False, True, True): Occurrence.LAST,
    _ALWAYS: Occurrence.LAST,
}


@dataclass(frozen=True)
class SelectionRule:
    """The behavior of a body whose outputs are determined by one iteration with an extremal key."""

    extremum: Output
    key: Expr
    """The value that each iteration compares with the extremum."""
    combiner: str
    """The NaN-propagating maximum or minimum that orders the keys."""
    occurrence: Occurrence
    nan_occurrence: Occurrence | None
    """The NaN key that determines the result, or None unless NaN keys take precedence over all others."""
    ignores_nan_keys: bool
    supports_initial_nan: bool
    """Whether the selected iteration also determines the result if the extremum is initially NaN."""
    is_strict: bool
    """Whether a key that is not NaN has an effect only if it compares strictly better than the extremum."""
    has_combiner: bool
    """Whether the extremum is updated by `combiner`, which orders -0.0 and +0.0."""
    selects_zero_sign: bool
    """Whether a zero extremum has the sign that the selected iteration leaves."""
    compared_index: Constant | None
    """The index that breaks ties. The rule holds only if that is non-negative and does not wrap."""


def match_selection_rule(dataflow: Dataflow, axis: Axis) -> SelectionRule | None:
    """Return the rule of the reduction along `axis`, or None if it is not an argmax or argmin."""
    if any(output.combiner or not output.accumulator for output in dataflow.nest.outputs):
        return None
    comparisons = list(dict.fromkeys(_iter_comparisons(dataflow)))
    for extremum, key in comparisons:
        indices = [
            (output, index)
            for output, value in comparisons
            if output != extremum and (index := _match_index(value, axis, dataflow))
        ]
        try:
            if rule := _BodyInterpreter(dataflow, extremum, key, indices[0] if indices else None).derive_rule():
                return rule
        except _UnsupportedBodyError:
            continue
    return None


def _iter_comparisons(dataflow: Dataflow) -> Iterator[tuple[Output, Expr]]:
    """Yield each output whose old element is compared with a value that does not depend on any old element."""
    outputs: dict[Expr | None, Output] = {output.accumulator: output for output in dataflow.nest.outputs}
    for node in find_nodes((dataflow.nest.body, dataflow.nest.outputs), Apply):
        if node.primitive.startswith("cmp") or node.primitive in _MAXIMA + _MINIMA:
            for accumulator, value in (node.operands, node.operands[::-1]):
                if accumulator in outputs and OLD_ELEMENT not in dataflow.get_dependent_axes(value):
                    yield outputs[accumulator], value


def _match_index(value: Expr, axis: Axis, dataflow: Dataflow) -> Constant | None:
    """Match the induction variable of `axis` plus an invariant offset, possibly truncated."""
    index = dataflow.get_definition((dataflow.match_operands(value, "trunci") or (value,))[0])
    if (
        isinstance(index, Constant)
        and isinstance(index.value, Index)
        and index.value.get_stride(axis.induction_variable) == 1
        and collect_definitions(dataflow.nest.body).isdisjoint(index.value.symbols)
    ):
        return Constant(value.type, index.value)
    return None


class _UnsupportedBodyError(Exception):
    """The body computes something that the orderings do not determine."""


@dataclass(frozen=True)
class _Value:
    source: str | None
    """The text of the expression that the value is a copy of, or None for a combination of two tied values."""
    domain: str | None = None
    """The set of values with which it can be compared: "key", "index", or None for an opaque value."""
    rank: float = 0


class _BodyInterpreter:
    def __init__(self, dataflow: Dataflow, extremum: Output, key: Expr, index: tuple[Output, Constant] | None) -> None:
        self._dataflow, self._extremum, self._key, self._index = dataflow, extremum, key, index
        self._other_outputs = [output for output in dataflow.nest.outputs if output != extremum]
        self._is_unsigned: dict[str, bool] = {}
        self._new_sources: dict[Output, str | None] = {}
        self._values: dict[str, _Value | bool] = {}

    def derive_rule(self) -> SelectionRule | None:
        above, below = self._run_orderings(1, 0), self._run_orderings(0, 1)
        if {above, below} != {(_ALWAYS, _ALWAYS), (_NEVER, _NEVER)}:
            return None
        extremum_tie, tie = self._run_orderings(0, 0)
        if tie not in _OCCURRENCES:
            return None
        is_float = isinstance(self._key.type.element_type, FloatType)
        suffix = "imumf" if is_float else "ui" if self._is_unsigned.get("key") else "si"
        combiner = ("max" if above[0] == _ALWAYS else "min") + suffix
        nan_occurrence, ignores_nan_keys, supports_initial_nan, keeps_nan = None, False, True, True
        if is_float:
            nan_key, nan_extremum = self._run_orderings(nan, 0), self._run_orderings(0, nan)
            extremum_nan_tie, nan_tie = self._run_orderings(nan, nan)
            keeps_nan, ignores_nan_keys = nan_extremum == (_NEVER, _NEVER), nan_key == (_NEVER, _NEVER)
            if keeps_nan and nan_key == (_ALWAYS, _ALWAYS) and extremum_nan_tie in (None, nan_tie):
                nan_occurrence = _OCCURRENCES.get(nan_tie)
            supports_initial_nan = nan_extremum == (_ALWAYS, _ALWAYS) or (
                keeps_nan and (not ignores_nan_keys or extremum_nan_tie == nan_tie == _NEVER)
            )
        operands = self._dataflow.match_operands(self._extremum.value, combiner) or ()
        return SelectionRule(
            self._extremum,
            self._key,
            combiner,
            _OCCURRENCES[tie],
            nan_occurrence,
            ignores_nan_keys,
            supports_initial_nan,
            is_strict=tie == _NEVER and keeps_nan,
            has_combiner=set(operands) == {self._key, self._extremum.accumulator},
            selects_zero_sign=not is_float or extremum_tie == tie,
            compared_index=self._index[1] if self._index else None,
        )

    def _run_orderings(self, key_rank: float, extremum_rank: float) -> tuple[_Updates | None, _Updates | None]:
        """Return the updates of the extremum and the common updates of the other outputs, each None if irregular."""
        extremum_updates, other_updates = [], []
        for index_rank in (-1, 0, 1):
            self._bind_inputs(key_rank, extremum_rank, index_rank)
            extremum_updates.append(self._is_extremum_updated())
            other_updates.append([self._is_updated(output) for output in self._other_outputs])
        updates = None if None in extremum_updates else tuple(map(bool, extremum_updates))
        distinct_updates: set[_Updates | None] = set(zip(*other_updates)) or {updates}
        return updates, distinct_updates.pop() if len(distinct_updates) == 1 else None

    def _bind_inputs(self, key_rank: float, extremum_rank: float, index_rank: float) -> None:
        inputs: list[tuple[Expr | None, str | None, float]] = [
            *((output.accumulator, None, 0) for output in self._other_outputs),
            (self._extremum.accumulator, "key", extremum_rank),
            (self._key, "key", key_rank),
        ]
        if self._index:
            output, index = self._index
            inputs += [(output.accumulator, "index", 0), (index, "index", index_rank)]
        self._values = {}
        for value, domain, rank in inputs:
            assert value
            source = self._get_source(value)
            self._values[source] = _Value(source, domain, rank)

    def _get_source(self, value: Expr) -> str:
        """Return a text that identifies `value`. Unlike `==`, it distinguishes the constants 0.0 and -0.0."""
        definition = self._dataflow.get_definition(value)
        if isinstance(definition, Apply) and definition.primitive == "trunci":
            operand = self._dataflow.get_definition(definition.operands[0])
            if isinstance(operand, Constant):
                definition = Constant(definition.type, operand.value)
        return repr(definition)

    def _is_extremum_updated(self) -> bool | None:
        value = self._evaluate_value(self._extremum.value)
        if value.domain != "key":
            raise _UnsupportedBodyError
        return None if value.source is None else value.source == self._get_source(self._key)

    def _is_updated(self, output: Output) -> bool:
        """Return whether `output` takes its new value, which must be the same expression under every ordering."""
        assert output.accumulator
        source = self._evaluate_value(output.value).source
        if source == repr(output.accumulator):
            return False
        if self._index and output == self._index[0]:
            self._new_sources[output] = repr(self._index[1])
        old_sources = {None, *(repr(other.accumulator) for other in self._dataflow.nest.outputs)}
        if source in old_sources or self._new_sources.setdefault(output, source) != source:
            raise _UnsupportedBodyError
        return True

    def _evaluate_value(self, value: Expr) -> _Value:
        source = self._get_source(value)
        if source not in self._values:
            definition = self._dataflow.get_definition(value)
            if OLD_ELEMENT not in self._dataflow.get_dependent_axes(value):
                return _Value(source)
            match definition:
                case Apply("select", (condition, true_value, false_value)):
                    selected = true_value if self._evaluate_condition(condition) else false_value
                    self._values[source] = self._evaluate_value(selected)
                case Apply(primitive, (lhs, rhs)) if primitive in _MAXIMA + _MINIMA:
                    self._values[source] = self._evaluate_extremum(primitive, lhs, rhs)
        if not isinstance(result := self._values.get(source), _Value):
            raise _UnsupportedBodyError
        return result

    def _evaluate_extremum(self, primitive: str, lhs: Expr, rhs: Expr) -> _Value:
        values = self._evaluate_operands(lhs, rhs, primitive.endswith("ui"))
        if isnan(values[0].rank) != isnan(values[1].rank):
            return next(value for value in values if isnan(value.rank) != primitive.endswith("numf"))
        if values[0].rank < values[1].rank or values[1].rank < values[0].rank:
            return (max if primitive in _MAXIMA else min)(values, key=lambda value: value.rank)
        if values[0].domain == "index" and self._index:  # Equal integers are interchangeable.
            return next((value for value in values if value.source == repr(self._index[0].accumulator)), values[0])
        return _Value(None, values[0].domain, values[0].rank)

    def _evaluate_operands(self, lhs: Expr, rhs: Expr, is_unsigned: bool | None) -> tuple[_Value, _Value]:
        """Evaluate the operands of a comparison. `is_unsigned` is None if its result is independent of signedness."""
        values = self._evaluate_value(lhs), self._evaluate_value(rhs)
        if (domain := values[0].domain) is None or domain != values[1].domain:
            raise _UnsupportedBodyError
        if is_unsigned is not None and self._is_unsigned.setdefault(domain, is_unsigned) != is_unsigned:
            raise _UnsupportedBodyError
        return values

    def _evaluate_condition(self, condition: Expr) -> bool:
        # Conditions are cached, because a body may reuse each one many times.
        cache_key = f"condition {self._get_source(condition)}"
        if cache_key not in self._values:
            self._values[cache_key] = self._compute_condition(self._dataflow.get_definition(condition))
        return self._values[cache_key] is True

    def _compute_condition(self, definition: object) -> bool:
        match definition:
            case Constant(_, Index() as value) if value.constant is not None:
                return bool(value.constant)
            case Apply("select", (condition, true_value, false_value)):
                return self._evaluate_condition(true_value if self._evaluate_condition(condition) else false_value)
            case Apply("andi" | "ori" | "xori" | "cmpi_eq" | "cmpi_ne" as primitive, (lhs, rhs)) if (
                lhs.type.element_type == I1
            ):
                true_count = self._evaluate_condition(lhs) + self._evaluate_condition(rhs)
                return true_count in {"andi": (2,), "ori": (1, 2), "cmpi_eq": (0, 2)}.get(primitive, (1,))
            case Apply("isnan", (operand,)):
                return self._is_nan(operand)
            case Apply("cmpf_uno" | "cmpf_ord" as primitive, (lhs, rhs)):
                return (self._is_nan(lhs) or self._is_nan(rhs)) == (primitive == "cmpf_uno")
            case Apply(primitive, (lhs, rhs)) if primitive.startswith("cmp") and primitive[-2:] in _RELATIONS:
                return self._evaluate_comparison(primitive, lhs, rhs)
        raise _UnsupportedBodyError

    def _is_nan(self, value: Expr) -> bool:
        definition = self._dataflow.get_definition(value)
        if isinstance(definition, Constant) and isinstance(definition.value, float):
            return isnan(definition.value)
        return isnan(self._evaluate_operands(value, value, None)[0].rank)

    def _evaluate_comparison(self, primitive: str, lhs: Expr, rhs: Expr) -> bool:
        kind, predicate = primitive.split("_")
        is_unsigned = predicate[0] == "u" if kind == "cmpi" and predicate not in ("eq", "ne") else None
        lhs_rank, rhs_rank = (value.rank for value in self._evaluate_operands(lhs, rhs, is_unsigned))
        if isnan(lhs_rank) or isnan(rhs_rank):
            return predicate[0] == "u"
        return ("<" if lhs_rank < rhs_rank else ">" if lhs_rank > rhs_rank else "=") in _RELATIONS[predicate[-2:]]
