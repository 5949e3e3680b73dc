"""The terms of a contraction, and their factors in the operand types of a dot-product instruction."""

from collections.abc import Iterable
from dataclasses import dataclass

from nestjit.ir.index import Index
from nestjit.ir.types import BF16, F32, I8, I16, I32, IntegerType
from nestjit.loop_ir.ast import Constant, Expr, Output
from nestjit.loop_ir.builder import build_apply, build_constant
from nestjit.loop_opt.accumulators import get_accumulator_element_type
from nestjit.loop_opt.dataflow import Dataflow
from nestjit.target.dot_products import DOT_BF16, DOT_U8_I8, DotProduct


@dataclass(frozen=True)
class Term:
    """The sum of `(lhs - lhs_offset) * rhs` into `output`."""

    lhs: Expr
    rhs: Expr
    output: Output
    lhs_offset: int = 0


@dataclass(frozen=True)
class _QuantizedFactor:
    """The factor `extension(source) - zero_point`."""

    source: Expr
    extension: str
    zero_point: int = 0


def narrow_terms(
    terms: list[Term], dataflow: Dataflow, dot_products: Iterable[DotProduct]
) -> tuple[list[Term], DotProduct | None]:
    """Return `terms` for the first of `dot_products` that can compute all of them, or else `terms` and None."""
    for dot_product in dot_products:
        narrowed = [narrow for term in terms if (narrow := _narrow_term(term, dataflow, dot_product))]
        if len(narrowed) == len(terms):
            return narrowed, dot_product
    return terms, None


def _narrow_term(term: Term, dataflow: Dataflow, dot_product: DotProduct) -> Term | None:
    if get_accumulator_element_type(term.output) != (F32 if dot_product == DOT_BF16 else I32):
        return None
    if dot_product == DOT_BF16:
        sources = [
            source for factor in (term.lhs, term.rhs) for source in dataflow.match_operands(factor, "extf") or ()
        ]
        is_bf16 = [source.type.element_type for source in sources] == [BF16, BF16]
        return Term(sources[0], sources[1], term.output) if is_bf16 else None
    lhs, rhs = _match_quantized_factor(term.lhs, dataflow), _match_quantized_factor(term.rhs, dataflow)
    narrow_rhs = _convert_to_signed(rhs, dot_product) if rhs else None
    if lhs is None or narrow_rhs is None:
        return None
    if dot_product != DOT_U8_I8:
        narrow_lhs = _convert_to_signed(lhs, dot_product)
        return Term(narrow_lhs, narrow_rhs, term.output) if narrow_lhs else None
    if lhs.source.type.element_type != I8:
        return None
    if lhs.extension == "extui":
        return Term(lhs.source, narrow_rhs, term.output, lhs.zero_point)
    unsigned_lhs = build_apply("xori", lhs.source, build_constant(I8, -128))  # Adds 128.
    return Term(unsigned_lhs, narrow_rhs, term.output, lhs.zero_point + 128)


def _match_quantized_factor(factor: Expr, dataflow: Dataflow) -> _QuantizedFactor | None:
    zero_point = 0
    match dataflow.match_operands(factor, "subi"):
        case value, Constant(value=Index(constant=int(constant))) if abs(constant) < 1 << 16:
            factor, zero_point = value, constant
    for extension in ("extsi", "extui"):
        for source in dataflow.match_operands(factor, extension) or ():
            return _QuantizedFactor(source, extension, zero_point)
    return None


def _convert_to_signed(factor: _QuantizedFactor, dot_product: DotProduct) -> Expr | None:
    """Return `factor` in the signed operand type of `dot_product`, or None unless all its values fit."""
    source_type, narrow_type = factor.source.type.element_type, dot_product.factor_type
    assert isinstance(source_type, IntegerType) and narrow_type in (I8, I16)
    minimum = (-(1 << source_type.width - 1) if factor.extension == "extsi" else 0) - factor.zero_point
    limit = 1 << narrow_type.width - 1
    if minimum < -limit or minimum + (1 << source_type.width) > limit:
        return None
    value = factor.source
    if source_type != narrow_type:
        value = build_apply(factor.extension, value, target_type=narrow_type)
    wrapped_zero_point = (factor.zero_point + limit) % (2 * limit) - limit
    return build_apply("subi", value, build_constant(narrow_type, wrapped_zero_point)) if factor.zero_point else value
