"""Evaluation of affine maps, and the handlers of the affine dialect."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nestjit.dialects.affine import get_combiner_name, get_reduction_kinds
from nestjit.ir.affine import AffineExpr, AffineMap, Dim, IntegerSet, Sym
from nestjit.ir.attributes import as_integer, as_integers
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.reference.control import run_branch
from nestjit.reference.frame import FaultError, Frame, Results, register_op_handler
from nestjit.reference.iteration import create_loop_range, iter_loop_iterations
from nestjit.reference.memory import check_subscript
from nestjit.semantics.integers import DType, get_bit_width
from nestjit.semantics.scalars import KERNELS, Kernel


def _compute_divmod(dividend: Any, divisor: Any) -> Any:
    if not (divisor.all() if divisor.ndim else divisor):
        raise FaultError("integer division by zero")
    return divmod(dividend, divisor)


def _evaluate_expression(expr: AffineExpr, operands: Sequence[Any], dim_count: int) -> Any:
    if isinstance(expr, int):
        return np.int64(expr)
    if isinstance(expr, Dim):
        return operands[expr.position]
    if isinstance(expr, Sym):
        return operands[dim_count + expr.position]
    lhs = _evaluate_expression(expr.lhs, operands, dim_count)
    rhs = _evaluate_expression(expr.rhs, operands, dim_count)
    if expr.kind == "+":
        return lhs + rhs
    if expr.kind == "*":
        return lhs * rhs
    quotient, remainder = _compute_divmod(lhs, rhs)
    return remainder if expr.kind == "mod" else quotient if expr.kind == "floordiv" else quotient + (remainder != 0)


def apply_map(map_: AffineMap, operands: Sequence[Any]) -> list[Array]:
    """Return the results of `map_`. `operands` are its dimensions, then its symbols, as NumPy integers or arrays."""
    return [_evaluate_expression(result, operands, map_.dim_count) for result in map_.results]


def _apply_map_attribute(op: Op, frame: Frame, attribute_name: str, group: str) -> list[Array]:
    return apply_map(op.get_attribute(attribute_name, AffineMap), frame.get_operands(op, group))


@register_op_handler("affine.apply", "affine.min", "affine.max")
def _run_apply(op: Op, frame: Frame) -> Results:
    select_bound = np.minimum if op.name == "affine.min" else np.maximum
    return [functools.reduce(select_bound, _apply_map_attribute(op, frame, "map", "operands"))]


@register_op_handler("affine.load")
def _run_load(op: Op, frame: Frame) -> Results:
    source = frame.get_operand(op, "source")
    return [source[check_subscript(source, _apply_map_attribute(op, frame, "map", "indices"))]]


@register_op_handler("affine.store")
def _run_store(op: Op, frame: Frame) -> Results:
    dest = frame.get_writable_operand(op, op.get_operand("dest"))
    dest[check_subscript(dest, _apply_map_attribute(op, frame, "map", "indices"))] = frame.get_operand(op, "value")
    return []


@register_op_handler("affine.linearize_index")
def _run_linearize_index(op: Op, frame: Frame) -> Results:
    linear_index: Any = np.int64(0)
    stride: Any = np.int64(1)
    # The outermost size of the basis is optional, and does not affect the result.
    for index, size in zip(
        reversed(frame.get_operands(op, "indices")), [*reversed(frame.get_operands(op, "basis")), 1]
    ):
        linear_index, stride = linear_index + index * stride, stride * size
    return [linear_index]


@register_op_handler("affine.delinearize_index")
def _run_delinearize_index(op: Op, frame: Frame) -> Results:
    quotient, indices = frame.get_operand(op, "index"), []
    for size in frame.get_operands(op, "basis")[::-1][: len(op.results) - 1]:
        quotient, index = _compute_divmod(quotient, size)
        indices.append(index)
    return [quotient, *reversed(indices)]


@register_op_handler("affine.if")
def _run_if(op: Op, frame: Frame) -> Results:
    condition = op.get_attribute("condition", IntegerSet)
    constraint_values = apply_map(condition.constraints, frame.get_operands(op, "operands"))
    conditions = (
        value == 0 if is_equality else value >= 0
        for value, is_equality in zip(constraint_values, condition.is_equality)
    )
    return run_branch(op, frame, functools.reduce(np.logical_and, conditions, np.array(True)))


@register_op_handler("affine.for")
def _run_for(op: Op, frame: Frame) -> Results:
    lower = max(map(int, _apply_map_attribute(op, frame, "lowerBoundMap", "lower")))
    upper = min(map(int, _apply_map_attribute(op, frame, "upperBoundMap", "upper")))
    iter_args: Results = frame.share_operands(op, "inits")
    for induction_variables in iter_loop_iterations(
        op, frame, [create_loop_range(lower, upper, as_integer(op.attributes["step"]))]
    ):
        iter_args = frame.run_block(op.body, [*induction_variables, *iter_args])
    return iter_args


def _get_identity(kind: str, dtype: DType) -> Array:
    """Return the identity element of the `affine.parallel` reduction `kind`."""
    min_signed = -(1 << get_bit_width(dtype) - 1)
    finite_identities = {"mulf": 1, "muli": 1, "andi": -1, "minu": -1, "maxs": min_signed, "mins": ~min_signed}
    nonfinite_identities = {"maximumf": -np.inf, "minimumf": np.inf, "maxnumf": np.nan, "minnumf": np.nan}
    return np.array(finite_identities.get(kind, nonfinite_identities.get(kind, 0))).astype(dtype)


def get_combiner(kind: str) -> Kernel:
    if kind == "assign":
        return lambda _, value: value
    return KERNELS[f"arith.{get_combiner_name(kind)}"]


@register_op_handler("affine.parallel")
def _run_parallel(op: Op, frame: Frame) -> Results:
    operands, lower_map = frame.get_operands(op, "operands"), op.get_attribute("lowerBoundsMap", AffineMap)
    lower_operand_count = lower_map.dim_count + lower_map.symbol_count
    lower_bounds = _compute_bounds(op, "lower", operands[:lower_operand_count], max)
    upper_bounds = _compute_bounds(op, "upper", operands[lower_operand_count:], min)
    accumulators = [
        _get_identity(kind, get_dtype(result.type)) for kind, result in zip(get_reduction_kinds(op), op.results)
    ]
    combiners = list(map(get_combiner, get_reduction_kinds(op)))
    ranges = list(map(create_loop_range, lower_bounds, upper_bounds, as_integers(op.attributes["steps"])))
    for induction_variables in iter_loop_iterations(op, frame, ranges):
        accumulators = [
            combine(accumulator, term)
            for combine, accumulator, term in zip(
                combiners, accumulators, frame.run_block(op.body, induction_variables)
            )
        ]
    return accumulators


def _compute_bounds(op: Op, side: str, operands: Sequence[Array], select_bound: Callable[[Any], Any]) -> list[int]:
    """Return the `side` bound of each loop of an `affine.parallel`: `select_bound` of its group of map results."""
    map_results = iter(apply_map(op.get_attribute(f"{side}BoundsMap", AffineMap), operands))
    return [
        int(select_bound(itertools.islice(map_results, count)))
        for count in as_integers(op.attributes[f"{side}BoundsGroups"])
    ]
