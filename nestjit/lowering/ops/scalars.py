"""Lowering scalar ops. Index arithmetic stays symbolic where possible, so that checks can be proved redundant."""

from collections.abc import Callable, Sequence

from nestjit.analysis.indices import evaluate_index_op
from nestjit.dialects import get_property
from nestjit.dialects.builtin import SIGN_CAST
from nestjit.dialects.scalar import get_predicate
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import as_integer
from nestjit.ir.core import Mixed, Op
from nestjit.ir.index import ZERO, Division, DivisionKind, Index, Symbol, divide
from nestjit.ir.types import I1, INDEX, ScalarType
from nestjit.loop_ir.ast import AllLanes, Compare, Condition, Constant, Expr
from nestjit.loop_ir.builder import TRUE, build_apply, build_constant, to_condition
from nestjit.lowering.buffers.views import Lowered, get_storage_type
from nestjit.lowering.context import Lowering, register_lowering

_INDEX_PRIMITIVES = {
    "add": "addi", "sub": "subi", "mul": "muli", "divs": "divsi", "divu": "divui", "ceildivs": "ceildivsi",
    "ceildivu": "ceildivui", "floordivs": "floordivsi", "rems": "remsi", "remu": "remui", "maxs": "maxsi",
    "maxu": "maxui", "mins": "minsi", "minu": "minui", "shl": "shli", "shrs": "shrsi", "shru": "shrui", "and": "andi",
    "or": "ori", "xor": "xori", "cmp": "cmpi", "casts": "index_cast", "castu": "index_castui",
}  # fmt: skip
_DIVISIONS: dict[str, DivisionKind] = {
    "divsi": "floordiv", "divui": "floordiv", "floordivsi": "floordiv", "ceildivsi": "ceildiv", "ceildivui": "ceildiv",
    "remsi": "mod", "remui": "mod",
}  # fmt: skip
_OVERFLOWING_DIVISIONS = ("divsi", "floordivsi", "ceildivsi")
_ROUNDING_MODES = ("", "_downward", "_upward", "_toward_zero", "_to_nearest_away")
_MULTI_RESULT_OPS: dict[str, Callable[..., list[Expr]]] = {
    "addui_extended": lambda lhs, rhs: [
        build_apply("addi", lhs, rhs),
        build_apply("cmpi_ult", build_apply("addi", lhs, rhs), lhs),
    ],
    "mulsi_extended": lambda lhs, rhs: [build_apply("muli", lhs, rhs), build_apply("mulsi_high", lhs, rhs)],
    "mului_extended": lambda lhs, rhs: [build_apply("muli", lhs, rhs), build_apply("mului_high", lhs, rhs)],
    "sincos": lambda operand: [build_apply("sin", operand), build_apply("cos", operand)],
}
_MAX_SYMBOLIC_COEFFICIENT = 2**40


@register_lowering("index.sizeof")
def _lower_sizeof(lowering: Lowering, op: Op) -> None:
    lowering.bind(op.result, Index.from_value(INDEX.width))


@register_lowering("cf.assert")
def _lower_assert(lowering: Lowering, op: Op) -> None:
    message = op.get_attribute("msg", str).replace("{", "{{").replace("}", "}}")
    lowering.emit_check(
        to_condition(lowering.get_expr(op.get_operand("condition"))), op, f"assertion failed: {message}"
    )


@register_lowering("affine.apply", "affine.min", "affine.max", "affine.linearize_index", "affine.delinearize_index")
def _lower_affine_op(lowering: Lowering, op: Op) -> None:
    lowering.bind_all(
        op.results,
        check_affine_results(lowering, op, evaluate_index_op(op, get_affine_operand_evaluator(lowering, op)) or []),
    )


def get_affine_operand_evaluator(lowering: Lowering, op: Op) -> Callable[[Mixed], Index]:
    """Return the evaluator for the operands of the affine `op`.

    If `op` divides or compares its operands, the evaluator wraps each one that may overflow.
    """
    map_ = get_property(op, "map")
    if isinstance(map_, AffineMap) and op.name not in ("affine.min", "affine.max"):
        results = map_.apply(
            [Symbol(f"operand{position}").index for position in range(map_.dim_count + map_.symbol_count)]
        )
        if not any(atom.operands for result in results for atom in result.atoms):
            return lowering.get_index
    return (
        lowering.get_index
        if op.name == "affine.linearize_index"
        else lambda operand: lowering.wrap_index(lowering.get_index(operand))
    )


def check_affine_results(lowering: Lowering, op: Op, results: Sequence[Index]) -> list[Index]:
    """Check that no divisor in the affine map `results` is zero, and return them with their operands wrapped."""
    wrapped_results = [lowering.wrap_operands(result) for result in results]
    _check_divisors(lowering, op, wrapped_results)
    return wrapped_results


def _check_divisors(lowering: Lowering, op: Op, indices: Sequence[Index]) -> None:
    for atom in sorted({atom for index in indices for atom in index.atoms}):
        _check_divisors(lowering, op, atom.operands)
        if isinstance(atom, Division):
            _check_divisor(lowering, op, atom.divisor)


def _check_divisor(lowering: Lowering, op: Op, divisor: Index) -> None:
    is_positive = lowering.scope.bounds.can_prove_le(1, divisor)
    lowering.emit_check(TRUE if is_positive else Compare("!=", divisor, ZERO), op, "integer division by zero")


def lower_scalar_op(lowering: Lowering, op: Op) -> None:
    results = _lower_to_indices(lowering, op, _get_arith_name(op))
    lowering.bind_all(op.results, results or apply_scalar_op(lowering, op, list(map(lowering.get_expr, op.operands))))


def _get_arith_name(op: Op) -> str:
    dialect, _, name = op.name.partition(".")
    return _INDEX_PRIMITIVES[name] if dialect == "index" else name


def _lower_to_indices(lowering: Lowering, op: Op, name: str) -> list[Lowered] | None:
    if op.results[0].type != INDEX:
        return None
    if name in _DIVISIONS:
        return _lower_division_to_index(lowering, op, name)
    is_comparison = name in ("minsi", "maxsi")
    results = evaluate_index_op(
        op,
        lambda operand: (
            lowering.wrap_index(lowering.get_index(operand)) if is_comparison else lowering.get_index(operand)
        ),
    )
    # Large coefficients come from hash functions, whose ranges prove no check.
    if results is None or any(
        abs(coefficient) > _MAX_SYMBOLIC_COEFFICIENT for result in results for coefficient in result.terms.values()
    ):
        return None
    return list(results)


def _lower_division_to_index(lowering: Lowering, op: Op, name: str) -> list[Lowered] | None:
    (dividend, divisor), at_most = (
        map(lowering.wrap_index, lowering.get_indices(op.operands)),
        lowering.scope.bounds.can_prove_le,
    )
    has_same_rounding = name in ("floordivsi", "ceildivsi") or at_most(0, dividend)
    # `ceildiv` negates twice, which overflows for the minimum index.
    if (
        not has_same_rounding
        or not at_most(0, divisor)
        or (name == "ceildivsi" and not lowering.is_overflow_free(-dividend))
    ):
        return None
    _check_divisor(lowering, op, divisor)
    return [divide(_DIVISIONS[name], dividend, divisor)]


def apply_scalar_op(lowering: Lowering, op: Op, operands: list[Expr]) -> list[Expr]:
    """Return the results of the elementwise `op` for `operands`, which may have rows and lanes, and emit its checks."""
    name, result_type = _get_arith_name(op), get_storage_type(op.results[0].type)
    if name in _MULTI_RESULT_OPS:
        return _MULTI_RESULT_OPS[name](*operands)
    if op.name in ("complex.create", "complex.re", "complex.im"):
        name = f"complex_{name}"
    if op.name == SIGN_CAST:
        return operands
    if name in ("index_cast", "index_castui"):
        return [_resize_integer(operands[0], result_type, "extsi" if name == "index_cast" else "extui")]
    if name in ("cmpi", "cmpf"):
        return [build_apply(f"{name}_{get_predicate(op)}", *operands)]
    if name == "truncf" and "roundingmode" in op.attributes:
        name += _ROUNDING_MODES[as_integer(op.attributes["roundingmode"])]
    if name in _DIVISIONS:
        _check_division(lowering, op, name, *operands)
    if name == "ipowi":
        zero = build_constant(result_type, 0)
        is_defined = build_apply(
            "ori", build_apply("cmpi_ne", operands[0], zero), build_apply("cmpi_sge", operands[1], zero)
        )
        lowering.emit_check(AllLanes(is_defined), op, "integer division by zero: zero is raised to a negative power")
    return [build_apply(name, *operands, target_type=result_type)]


def _resize_integer(value: Expr, target_type: ScalarType, extension: str) -> Expr:
    width = value.type.element_type.width
    if isinstance(value, Constant) and target_type.width <= width and target_type != I1:
        return build_constant(target_type, value.value)
    return (
        value
        if width == target_type.width
        else build_apply(extension if width < target_type.width else "trunci", value, target_type=target_type)
    )


def _check_division(lowering: Lowering, op: Op, name: str, dividend: Expr, divisor: Expr) -> None:
    element = divisor.type.element_type
    constant_divisor = (
        divisor.value.constant if isinstance(divisor, Constant) and isinstance(divisor.value, Index) else None
    )

    def build_not_equal(value: Expr, constant: int) -> Expr:
        return build_apply("cmpi_ne", value, build_constant(element, constant))

    def may_equal(constant: int) -> bool:
        return constant_divisor is None or (constant_divisor - constant) % 2**element.width == 0

    if may_equal(0):
        lowering.emit_check(AllLanes(build_not_equal(divisor, 0)), op, "integer division by zero")
    if name in _OVERFLOWING_DIVISIONS and may_equal(-1):
        has_no_overflow: Condition = AllLanes(
            build_apply("ori", build_not_equal(dividend, -(2 ** (element.width - 1))), build_not_equal(divisor, -1))
        )
        lowering.emit_check(has_no_overflow, op, f"integer division overflows: the minimum {element} is divided by -1")
