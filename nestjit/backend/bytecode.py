"""Translating a kernel's bytecode to Numba IR.

Numba's own translation analyzes the data flow of the stack, which takes as long as all later passes. In emitted code,
only the iterators of loops stay on the stack across a jump, so one pass suffices. Any other code is left to Numba.
"""

import builtins
import dis
import operator
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import Any

from nestjit.backend import compat
from nestjit.backend.compat import numba_ir

_EXTENDED_ARG = dis.opmap["EXTENDED_ARG"]
_NO_OPS = frozenset({"RESUME", "NOP", "NOT_TAKEN", "END_FOR"})
_UNARY_OPERATORS = {"UNARY_NEGATIVE": operator.neg, "UNARY_INVERT": operator.invert, "UNARY_NOT": operator.not_}
_JUMP_OPCODES = frozenset(dis.hasjump)
_BACKWARD_JUMPS = frozenset({"JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"})


class _UnsupportedBytecode(Exception):
    pass


def _decode_instructions(code: CodeType) -> Iterator[tuple[int, str, int, int]]:
    """Yield the index, name, argument and successor's index of each instruction. A jump's argument is its target."""
    opcodes, arguments = code.co_code[::2], code.co_code[1::2]
    indices = [index for index, opcode in enumerate(opcodes) if opcode]  # An inline cache has the opcode 0.
    start = argument = 0
    for index, end in zip(indices, [*indices[1:], len(opcodes)]):
        argument = argument << 8 | arguments[index]
        if (opcode := opcodes[index]) != _EXTENDED_ARG:
            name = dis.opname[opcode]
            if opcode in _JUMP_OPCODES:
                argument = end - argument if name in _BACKWARD_JUMPS else end + argument
            yield start, name, argument, end
            start, argument = end, 0


class _Translator:
    def __init__(self, identity: Any) -> None:
        self._identity, self._code = identity, identity.code
        self._location = numba_ir.Loc.from_function_id(identity)
        self._scope = numba_ir.Scope(None, self._location)
        self._locals = [numba_ir.Var(self._scope, name, self._location) for name in self._code.co_varnames]
        self._blocks = {-1: numba_ir.Block(self._scope, self._location)}
        self._prologue: list[Any] = self._blocks[-1].body
        """Defines each argument, constant and global once."""
        self._body: list[Any] | None = self._prologue
        """None after a terminator."""
        self._stack: list[Any] = []
        """Variables, with None for CPython's NULL, and lists of variables for the arguments of a long call."""
        self._entry_stacks: dict[int, list[Any]] = {}
        self._invariants: dict[object, Any] = {}
        self._temporary_count = 0

    def translate(self) -> Any:
        code, location = self._code, self._location
        if code.co_exceptiontable or code.co_cellvars or code.co_freevars:
            raise _UnsupportedBytecode
        for index, variable in enumerate(self._locals[: code.co_argcount]):
            self._prologue.append(numba_ir.Assign(numba_ir.Arg(variable.name, index, location), variable, location))
        instructions = list(_decode_instructions(code))
        targets = {argument for _, name, argument, _ in instructions if dis.opmap[name] in _JUMP_OPCODES}
        self._entry_stacks[0], self._body = [], None
        for index, name, argument, end in instructions:
            if self._body is None or index in targets:
                self._start_block(index)
            if name not in _NO_OPS:
                self._translate_instruction(name, argument, end)
        self._prologue.append(numba_ir.Jump(0, location))
        identity, definitions = self._identity, defaultdict[str, list[Any]](list)
        return numba_ir.FunctionIR(
            self._blocks, False, identity, location, definitions, identity.arg_count, identity.arg_names
        )

    # Blocks

    def _start_block(self, label: int) -> None:
        if self._body is not None:
            self._terminate_block(numba_ir.Jump(label, self._location), label)
        if label not in self._entry_stacks:
            raise _UnsupportedBytecode
        self._blocks[label] = numba_ir.Block(self._scope, self._location)
        self._body, self._stack = self._blocks[label].body, list(self._entry_stacks[label])

    def _terminate_block(self, terminator: Any, *successors: int) -> None:
        assert self._body is not None
        self._body.append(terminator)
        self._body = None
        for label in successors:
            self._record_entry_stack(label, self._stack)

    def _record_entry_stack(self, label: int, stack: list[Any]) -> None:
        if list(map(id, self._entry_stacks.setdefault(label, stack))) != list(map(id, stack)):
            raise _UnsupportedBytecode

    # Values

    def _define_temporary(self, value: Any) -> Any:
        if is_expression := type(value) is numba_ir.Expr:
            compat.expose_expression_fields(value)
        self._temporary_count += 1
        variable = numba_ir.Var(self._scope, f"${self._temporary_count}", self._location)
        body = self._body if is_expression else self._prologue
        assert body is not None
        body.append(numba_ir.Assign(value, variable, self._location))
        return variable

    def _push_constant(self, value: object) -> None:
        if type(value) is tuple:  # The keywords of a call.
            self._stack.append(value)
            return
        if (key := (type(value), repr(value))) not in self._invariants:
            self._invariants[key] = self._define_temporary(numba_ir.Const(value, self._location))
        self._stack.append(self._invariants[key])

    def _get_global(self, name: str) -> Any:
        if name not in self._invariants:
            namespace = self._identity.func.__globals__
            if name not in namespace and name not in vars(builtins):
                raise _UnsupportedBytecode
            value = numba_ir.Global(
                name, namespace[name] if name in namespace else vars(builtins)[name], self._location
            )
            self._invariants[name] = self._define_temporary(value)
        return self._invariants[name]

    def _store_local(self, index: int) -> None:
        value, variable = self._stack.pop(), self._locals[index]
        if type(value) is not numba_ir.Var or any(entry is variable for entry in self._stack):
            raise _UnsupportedBytecode
        assert self._body is not None
        self._body.append(numba_ir.Assign(value, variable, self._location))

    def _pop_values(self, count: int) -> list[Any]:
        values = self._stack[len(self._stack) - count :]
        del self._stack[len(self._stack) - count :]
        if any(type(value) is not numba_ir.Var for value in values):
            raise _UnsupportedBytecode
        return values

    def _push_call(self, arguments: list[Any], keywords: tuple[str, ...] = ()) -> None:
        positional_count = len(arguments) - len(keywords)
        named = list(zip(keywords, arguments[positional_count:]))
        self._stack.pop()
        call = numba_ir.Expr.call(*self._pop_values(1), arguments[:positional_count], named, self._location)
        self._stack.append(self._define_temporary(call))

    def _push_binary_operation(self, symbol: str) -> None:
        if (function := compat.BINOPS_TO_OPERATORS.get(symbol)) is None:
            raise _UnsupportedBytecode
        self._stack.append(self._define_temporary(numba_ir.Expr.binop(function, *self._pop_values(2), self._location)))

    # Instructions

    def _translate_instruction(self, name: str, argument: int, end: int) -> None:
        stack, location, expressions = self._stack, self._location, numba_ir.Expr
        match name:
            case "LOAD_FAST_BORROW" | "LOAD_FAST" | "LOAD_FAST_CHECK":
                stack.append(self._locals[argument])
            case "LOAD_FAST_BORROW_LOAD_FAST_BORROW" | "LOAD_FAST_LOAD_FAST":
                stack += self._locals[argument >> 4], self._locals[argument & 15]
            case "LOAD_GLOBAL":
                stack += [self._get_global(self._code.co_names[argument >> 1]), *[None] * (argument & 1)]
            case "LOAD_SMALL_INT":
                self._push_constant(argument)
            case "LOAD_CONST":
                self._push_constant(self._code.co_consts[argument])
            case "LOAD_COMMON_CONSTANT":
                self._push_constant(compat.COMMON_CONSTANTS[argument])
            case "BINARY_OP":  # Numbers are immutable, so `+=` is `+`.
                self._push_binary_operation(compat.BINARY_OPERATOR_SYMBOLS[argument].removesuffix("="))
            case "COMPARE_OP":
                self._push_binary_operation(dis.cmp_op[argument >> 5])
            case "CALL":
                self._push_call(self._pop_values(argument))
            case "CALL_KW":
                keywords = stack.pop()
                self._push_call(self._pop_values(argument), keywords)
            case "STORE_FAST":
                self._store_local(argument)
            case "STORE_FAST_STORE_FAST":
                self._store_local(argument >> 4)
                self._store_local(argument & 15)
            case "STORE_FAST_LOAD_FAST":
                self._store_local(argument >> 4)
                stack.append(self._locals[argument & 15])
            case "POP_TOP":
                stack.pop()
            case "SWAP":
                stack[-1], stack[-argument] = stack[-argument], stack[-1]
            case "TO_BOOL":
                operands = self._pop_values(1)
                stack += self._get_global("bool"), None
                self._push_call(operands)
            case "UNARY_NEGATIVE" | "UNARY_INVERT" | "UNARY_NOT":
                operation = expressions.unary(_UNARY_OPERATORS[name], *self._pop_values(1), location)
                stack.append(self._define_temporary(operation))
            # A call with many arguments collects them in a list.
            case "BUILD_LIST":
                stack.append(self._pop_values(argument))
            case "LIST_APPEND" if argument == 1:
                stack[-2].extend(self._pop_values(1))
            case "CALL_INTRINSIC_1" if type(stack[-1]) is list:
                pass
            case "PUSH_NULL":
                stack.append(None)
            case "CALL_FUNCTION_EX" if stack[-1] is None and type(stack[-2]) is list:
                stack.pop()
                self._push_call(stack.pop())
            case "GET_ITER":
                stack += self._define_temporary(expressions.getiter(*self._pop_values(1), location)), None
            case "FOR_ITER":
                pair = self._define_temporary(expressions.iternext(stack[-2], location))
                value = self._define_temporary(expressions.pair_first(pair, location))
                is_valid = self._define_temporary(expressions.pair_second(pair, location))
                self._terminate_block(numba_ir.Branch(is_valid, end, argument, location), argument)
                self._record_entry_stack(end, [*stack, value])
            case "POP_ITER":
                del stack[-2:]
            case "POP_JUMP_IF_FALSE":
                self._terminate_block(numba_ir.Branch(*self._pop_values(1), end, argument, location), end, argument)
            case "POP_JUMP_IF_TRUE":
                self._terminate_block(numba_ir.Branch(*self._pop_values(1), argument, end, location), end, argument)
            case "JUMP_FORWARD" | "JUMP_BACKWARD" | "JUMP_BACKWARD_NO_INTERRUPT":
                self._terminate_block(numba_ir.Jump(argument, location), argument)
            case "RETURN_VALUE":
                result = self._define_temporary(expressions.cast(*self._pop_values(1), location))
                self._terminate_block(numba_ir.Return(result, location))
            case _:
                raise _UnsupportedBytecode


@compat.register_pass(mutates_CFG=True, analysis_only=False)
class KernelTranslation(compat.FunctionPass):  # type: ignore[misc]
    _name = "nestjit_kernel_translation"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        state["nargs"] = state.func_id.arg_count
        try:
            state["func_ir"] = _Translator(state.func_id).translate()
        except _UnsupportedBytecode:
            state["func_ir"] = compat.run_frontend(state.func_id.func)
        return True
