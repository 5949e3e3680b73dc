"""The printer of the loop-nest AST."""

from collections.abc import Iterator
from typing import NamedTuple

from nestjit.ir.index import Index, Symbol
from nestjit.loop_ir import ast
from nestjit.loop_ir.index_printer import format_index, format_operand
from nestjit.loop_ir.primitives import CONVERSIONS


class Line(NamedTuple):
    """A line of output, with the lines nested under it."""

    text: str
    children: tuple[Line, ...] = ()
    statement: ast.Statement | None = None
    """The statement that starts on this line, if any."""


def build_outline(program: ast.Program) -> list[Line]:
    return [
        Line(f"function {function.name}({_format_nodes(function.parameters)}):", _build_lines(function.body))
        for function in program.functions
    ]


def print_program(program: ast.Program) -> str:
    return "\n".join(text for function in build_outline(program) for text in (*_indent_lines(function, ""), ""))


def format_statement(statement: ast.Statement) -> str:
    """Return the first line of `statement`."""
    return _build_line(statement).text


def format_origin(origin: ast.Origin) -> str:
    name = "".join(character for character in origin.op_name if character.isalnum() or character in "._")
    return f"{name} at line {origin.location.line}" if origin.location else name


def _indent_lines(line: Line, indent: str) -> Iterator[str]:
    yield f"{indent}{line.text}"
    for child in line.children:
        yield from _indent_lines(child, indent if isinstance(line.statement, ast.Section) else f"{indent}  ")


def _build_lines(body: ast.Body) -> tuple[Line, ...]:
    lines = []
    for statement in body:
        lines.append(_build_line(statement)._replace(statement=statement))
        if isinstance(statement, ast.If) and statement.else_body:
            lines.append(Line("else:", _build_lines(statement.else_body)))
    return tuple(lines)


def _format_axes(axes: tuple[ast.Axis, ...]) -> str:
    return ", ".join(f"{axis.induction_variable} in 0..{format_operand(axis.extent)}" for axis in axes)


def _build_line(statement: ast.Statement) -> Line:
    match statement:
        case ast.Let(target, value) | ast.Assign(target, value):
            return Line(
                f"{'let ' if isinstance(statement, ast.Let) else ''}{_format_node(target)} = {_format_node(value)}"
            )
        case ast.MaskedStore(access, value):
            return Line(f"{_format_masked_access(statement)} = {_format_node(value)}")
        case ast.Store(access, value):
            return Line(f"{_format_node(access)} = {_format_node(value)}")
        case ast.Prefetch(access):
            return Line(f"prefetch {_format_node(access)}")
        case ast.Allocate(buffer, element_type, sizes):
            return Line(f"allocate {buffer}: {element_type}[{_format_nodes(sizes)}]")
        case ast.Release(buffer):
            return Line(f"release {buffer}")
        case ast.CompilerBarrier():
            return Line("compiler barrier")
        case ast.TemplateInstance(_, arguments):
            return Line(f"shared loop({_format_nodes(arguments)})")
        case ast.PollInterrupt():
            return Line("poll interrupt")
        case ast.Check(condition):
            return Line(f"check {_format_node(condition)}")
        case ast.For(induction_variable, start, stop, step, body):
            step_text = "" if step == 1 else f" step {step}"
            return Line(
                f"for {induction_variable} in {format_operand(start)}..{format_operand(stop)}{step_text}:",
                _build_lines(body),
            )
        case ast.ParallelFor(axes, body, origin, thread_prologue):
            prologue_lines = [Line("thread prologue:", _build_lines(thread_prologue))] if thread_prologue else []
            return Line(
                f"parallel for {_format_axes(axes)}:  # {format_origin(origin)}", (*prologue_lines, *_build_lines(body))
            )
        case ast.While(condition_body, condition, body):
            return Line(
                "loop:",
                (*_build_lines(condition_body), Line(f"break unless {_format_node(condition)}"), *_build_lines(body)),
            )
        case ast.If(condition, then_body):
            return Line(f"if {_format_node(condition)}:", _build_lines(then_body))
        case ast.Once(flags, index, body):
            return Line(f"once for {flags}[{index}]:", _build_lines(body))
        case ast.Call(callee, frame):
            return Line(f"call {callee if isinstance(callee, str) else f'extern {callee}'}({frame})")
        case ast.Clock(counter_index, is_start):
            return Line(f"{'start' if is_start else 'stop'} counter {counter_index}")
        case ast.Count(counter_index, flop_count, byte_count):
            return Line(f"count {flop_count} FLOPs and {byte_count} bytes on counter {counter_index}")
        case ast.Section(origin, body):
            return Line(f"# {format_origin(origin)}", _build_lines(body))
        case ast.Nest(axes, body, outputs):
            updates = [
                Line(f"{_format_node(output.access)} {output.combiner or ''}= {_format_node(output.value)}")
                for output in outputs
            ]
            return Line(f"nest {_format_axes(axes)}:", (*_build_lines(body), *updates))


def _format_nodes(nodes: tuple[object, ...]) -> str:
    return ", ".join(map(_format_node, nodes))


def _format_masked_access(node: ast.MaskedLoad | ast.MaskedStore) -> str:
    offsets = f" at {_format_node(node.offsets)}" if node.offsets else " packed" * node.is_packed
    return f"{_format_node(node.access)}{offsets} where {_format_node(node.mask)}"


def _format_node(node: object) -> str:
    match node:
        case ast.Variable(name):
            return name
        case ast.Constant(type_, value, row_step, lane_step):
            steps = [
                f" + {format_operand(step)} * {axis}"
                for step, axis in ((row_step, "row"), (lane_step, "lane"))
                if step != 0
            ]
            return f"{type_}({value}{''.join(steps)})"
        case ast.Access(type_, buffer, offset, row_stride, lane_stride, active_rows, active_lanes, row_wrap):
            dimensions = ((type_.row_count, active_rows, row_stride), (type_.lane_count, active_lanes, lane_stride))
            extents = [
                f"; {active_count or size}{'' if stride == 1 else f' stride {stride}'}"
                for size, active_count, stride in dimensions
                if size > 1
            ]
            extents += [f"; + {row_wrap.offset} from row {row_wrap.first_row}"] if row_wrap else []
            return f"{buffer}[{_format_node(offset)}{''.join(extents)}]"
        case ast.Gather(access, offsets, None):
            return f"gather({_format_nodes((access, offsets))})"
        case ast.Gather(access, offsets, window_lanes):
            return f"gather_windows({_format_nodes((access, offsets, window_lanes))})"
        case ast.MaskedLoad():
            return f"({_format_masked_access(node)} else {_format_node(node.passthrough)})"
        case ast.Load(operand) | ast.AsIndex(operand) | ast.AllLanes(operand):
            return _format_node(operand)
        case ast.Apply(primitive, operands, type_):
            return (
                f"{primitive}({_format_nodes(operands)}{f', {type_.element_type}' if primitive in CONVERSIONS else ''})"
            )
        case ast.Broadcast(operand, type_):
            return f"{type_}({_format_node(operand)})"
        case ast.Shuffle(operands, mask):
            return f"shuffle({', '.join(map(_format_node, operands))}, {list(mask)})"
        case ast.VectorReduce(combiner, operand):
            return f"reduce_lanes({combiner}, {_format_node(operand)})"
        case ast.Compare(predicate, lhs, rhs):
            return f"{_format_node(lhs)} {predicate} {_format_node(rhs)}"
        case ast.BooleanOp(kind, operands):
            return f"({f' {kind} '.join(map(_format_node, operands))})" if operands else str(kind == "and").lower()
    assert isinstance(node, Index | Symbol), node
    return format_index(node) if isinstance(node, Index) else node.text
