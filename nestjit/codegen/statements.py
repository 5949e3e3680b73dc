"""The statements that every emitter writes in the same way: assignments and serial control flow."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from nestjit.codegen.expressions import format_call
from nestjit.codegen.line_wrapping import INDENT
from nestjit.ir.errors import UnsupportedError
from nestjit.loop_ir import ast
from nestjit.loop_ir.ast import Body
from nestjit.loop_ir.printer import format_origin

MAX_LOOP_DEPTH = 20
"""Python's compiler limits the nesting of loops."""


def indent_lines(lines: Sequence[str]) -> list[str]:
    return [INDENT + line for line in lines or ["pass"]]


def get_kernel_prefix(origin: ast.Origin) -> str:
    return format_origin(origin).split()[0].rpartition(".")[2]


class StatementEmitter(ABC):
    """A subclass extends `_emit_statement` with memory accesses, checks and parallel loops."""

    _loop_depth = 0

    @abstractmethod
    def format_expression(self, node: object) -> str: ...

    def _resolve_origin(self, origin: ast.Origin) -> ast.Origin:
        return origin

    def _emit_body(self, body: Body) -> list[str]:
        return [line for statement in body for line in self._emit_statement(statement)]

    def _emit_loop_body(self, loop: ast.For | ast.While, body: Body) -> list[str]:
        if self._loop_depth == MAX_LOOP_DEPTH:
            message = f"loops that carry values can be nested at most {MAX_LOOP_DEPTH} deep"
            raise UnsupportedError(message, self._resolve_origin(loop.origin).location if loop.origin else None)
        return self._emit_at_depth(body, self._loop_depth + 1)

    def _emit_at_depth(self, body: Body, loop_depth: int) -> list[str]:
        outer_depth, self._loop_depth = self._loop_depth, loop_depth
        lines = self._emit_body(body)
        self._loop_depth = outer_depth
        return lines

    def _emit_statement(self, statement: ast.Statement) -> list[str]:
        match statement:
            case ast.Let(target, value) | ast.Assign(target, value):
                return [f"{self.format_expression(target)} = {self.format_expression(value)}"]
            case ast.For(variable, start, stop, step, body):
                bounds = [start, stop, step] if step != 1 else [stop] if start == 0 else [start, stop]
                header = f"for {variable} in {format_call('range', *map(self.format_expression, bounds))}:"
                return [header, *indent_lines(self._emit_loop_body(statement, body))]
            case ast.While(before, condition, after):
                exit_test = [f"if not ({self.format_expression(condition)}):", *indent_lines(["break"])]
                before_lines, after_lines = (self._emit_loop_body(statement, part) for part in (before, after))
                return ["while True:", *indent_lines([*before_lines, *exit_test, *after_lines])]
            case ast.If():
                return list(self._emit_branches(statement, "if"))
            case ast.Section(origin, body):
                return [f"# {format_origin(self._resolve_origin(origin))}", *self._emit_body(body)]
        raise AssertionError(f"{type(statement).__name__} must be lowered to loops before it is emitted")

    def _emit_branches(self, branch: ast.If, keyword: str) -> Iterator[str]:
        condition = self.format_expression(branch.condition)
        if not branch.then_body:
            yield f"{keyword} not ({condition}):"
            yield from indent_lines(self._emit_body(branch.else_body))
            return
        yield f"{keyword} {condition}:"
        yield from indent_lines(self._emit_body(branch.then_body))
        match branch.else_body:
            case (ast.If() as chained,):
                yield from self._emit_branches(chained, "elif")
            case (_, *_):
                yield "else:"
                yield from indent_lines(self._emit_body(branch.else_body))
