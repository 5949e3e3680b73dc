"""Type inference for kernels.

Numba's constraint solver takes a quarter of its time on a kernel. Emitted code uses few kinds of expressions, and
defines each variable before its uses, so a forward pass finds the same types. Any other code is left to the solver.
"""

import operator
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numba
from numba import types

from nestjit.backend import compat
from nestjit.backend.integer_operators import infer_operator_type
from nestjit.backend.intrinsics.definition import Intrinsic, StaticType
from nestjit.backend.kernel import KERNEL_TYPE, Kernel
from nestjit.backend.range_iterator import RANGE_ITERATOR
from nestjit.loop_ir.ast import VectorType

_ITERATION_RESULT = types.Pair(types.int64, types.boolean)


class _UnsupportedCode(Exception):
    pass


class _RangeTypingContext:
    """A typing context for the solver, in which `range` has the type that `KernelLower` implements."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Sequence[Any], keywords: Any) -> Any:
        if get_callee(function) is range:
            return RANGE_ITERATOR(*[types.int64] * len(arguments))
        if (result_type := infer_operator_type(get_callee(function) or function, arguments)) is not None:
            return result_type(*arguments)
        return self._context.resolve_function_type(function, arguments, keywords)


def get_callee(callee_type: Any) -> Any:
    """Return the builtin or the `Intrinsic` that a variable of `callee_type` holds, or None."""
    return callee_type.value if type(callee_type) is StaticType else getattr(callee_type, "typing_key", None)


@lru_cache(maxsize=4096, typed=True)
def _get_scalar_type(value: float | str | None) -> Any:
    return types.maybe_literal(value) or numba.typeof(value)


@cache
def _get_static_type(value: object) -> StaticType:
    return StaticType(value)


class _ForwardInference:
    def __init__(self, function: Any, argument_types: Sequence[Any], context: Any) -> None:
        self._blocks, self._context = [block for _, block in sorted(function.blocks.items())], context
        self._argument_types = argument_types
        self.variable_types = {f"arg.{name}": type_ for name, type_ in zip(function.arg_names, argument_types)}

    def run(self) -> None:
        """Repeat until no assignment widens a variable, as one in a loop does to a literal."""
        while self._visit_statements():
            pass

    def _visit_statements(self) -> bool:
        variable_types, has_widened = self.variable_types, False
        for block in self._blocks:
            for statement in block.body:
                if type(statement) is not compat.numba_ir.Assign:
                    self._check_terminator(statement)
                    continue
                type_, name = self._infer_value(statement.value), statement.target.name
                if (previous := variable_types.setdefault(name, type_)) is not type_:
                    if (unified := self._context.unify_pairs(previous, type_)) is None:
                        raise _UnsupportedCode
                    variable_types[name], has_widened = unified, has_widened or unified != previous
        return has_widened

    def _check_terminator(self, statement: Any) -> None:
        is_valid = isinstance(statement, compat.numba_ir.Jump | compat.numba_ir.Branch) or (
            isinstance(statement, compat.numba_ir.Return) and self._get_type(statement.value) is types.none
        )
        if not is_valid:
            raise _UnsupportedCode

    def _get_type(self, variable: Any) -> Any:
        try:
            return self.variable_types[variable.name]
        except KeyError:
            raise _UnsupportedCode from None

    def _infer_value(self, value: Any) -> Any:
        nodes, kind = compat.numba_ir, type(value)
        if kind is nodes.Global or kind is nodes.Const:
            return self._infer_constant(value.value)
        if kind is nodes.Var:
            return self._get_type(value)
        if kind is nodes.Arg:
            return self._argument_types[value.index]
        if kind is not nodes.Expr:
            raise _UnsupportedCode
        match value.op:
            case "call":
                return self._infer_call(value)
            case "binop":
                return self._infer_operator(value.fn, (value.lhs, value.rhs))
            case "inplace_binop":
                return self._infer_operator(value.immutable_fn, (value.lhs, value.rhs))
            case "unary" if self._get_type(value.value) is types.float64 and value.fn is operator.neg:
                return types.float64  # Of `inf` or `nan`.
            case "unary":
                return self._infer_operator(value.fn, (value.value,))
            case "getiter" | "iternext" if self._get_type(value.value) is RANGE_ITERATOR:
                return RANGE_ITERATOR if value.op == "getiter" else _ITERATION_RESULT
            case "pair_first":
                return self._get_type(value.value).first_type
            case "pair_second":
                return self._get_type(value.value).second_type
            case "cast":
                return self._get_type(value.value)
        raise _UnsupportedCode

    def _infer_operator(self, function: object, operands: Sequence[Any]) -> Any:
        if (type_ := infer_operator_type(function, list(map(self._get_type, operands)))) is None:
            raise _UnsupportedCode
        return type_

    def _infer_constant(self, value: Any) -> Any:
        kind = type(value)
        if kind is Intrinsic or kind is VectorType:
            return _get_static_type(value)
        if kind is Kernel:
            return KERNEL_TYPE
        if value is None or kind in (bool, float, str) or (kind is int and -(2**63) <= value < 2**63):
            return _get_scalar_type(value)
        if not any(value is builtin for builtin in (bool, range, min, max)):
            raise _UnsupportedCode
        return _get_static_type(value)

    def _infer_call(self, call: Any) -> Any:
        callee = self._get_type(call.func)
        if call.vararg:
            raise _UnsupportedCode
        if callee is KERNEL_TYPE:
            return types.none
        if type(function := get_callee(callee)) is Intrinsic:
            return callee.infer_result_type(map(self._get_type, call.args))
        return RANGE_ITERATOR if function is range else self._infer_operator(function, call.args)


@compat.register_pass(mutates_CFG=True, analysis_only=False)
class KernelTyping(compat.typed_passes.BaseTypeInference):  # type: ignore[misc]
    _name = "nestjit_kernel_typing"

    def run_pass(self, state: Any) -> bool:
        context = state.typingctx
        inference = _ForwardInference(state.func_ir, state.args, context)
        try:
            inference.run()
            state.typemap, state.calltypes = inference.variable_types, {}
        except _UnsupportedCode:
            state.targetctx.refresh()
            state["typingctx"] = _RangeTypingContext(context)
            super().run_pass(state)
            state["typingctx"] = context
        return True
