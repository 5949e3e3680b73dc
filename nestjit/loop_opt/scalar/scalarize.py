"""Lowering of a whole body to scalar statements: nests become loops, and each vector one variable per element."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from nestjit.ir.index import ONE, ZERO, Index, maximum, minimum
from nestjit.ir.types import F32, F64, I64
from nestjit.loop_ir import ast
from nestjit.loop_ir.ast import Body, Expr, Variable, VectorType
from nestjit.loop_ir.builder import Scope, build_and, build_apply, build_constant, build_if, convert_float
from nestjit.loop_ir.walk import map_bodies, rewrite_nodes
from nestjit.loop_opt.scalar.scalar_loops import is_long_sum, lower_to_scalar_loops


def scalarize_body(body: Body, scope: Scope) -> Body:
    return _Scalarizer(scope).rewrite_body(body)


def _lower_nest(nest: ast.Nest, scope: Scope) -> Body:
    """Long f32 sums accumulate in f64, which is as accurate as compensation and is easier to read."""
    outputs = tuple(
        replace(output, value=convert_float(output.value, F64)) if is_long_sum(nest, output, scope) else output
        for output in nest.outputs
    )
    long_sums = (output for output in nest.outputs if is_long_sum(nest, output, scope))
    compensates_sums = any(output.value.type.element_type != F32 for output in long_sums)
    return lower_to_scalar_loops(replace(nest, outputs=outputs), scope, compensates_sums=compensates_sums)


def _iter_coordinates(type_: VectorType) -> Iterator[tuple[int, int]]:
    return product(range(type_.row_count), range(type_.lane_count))


class _Scalarizer:
    """A masked load becomes a `select` of a load, so the emitter must evaluate only the selected operand."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._element_variables: dict[Variable, list[Variable]] = {}
        self._statements: list[ast.Statement] = []

    def rewrite_body(self, body: Body) -> Body:
        outer_statements, self._statements = self._statements, []
        for statement in body:
            self._emit_statement(statement)
        statements, self._statements = self._statements, outer_statements
        return tuple(statements)

    def _emit_statement(self, statement: ast.Statement) -> None:
        match statement:
            case ast.Nest():
                self._statements += self.rewrite_body(_lower_nest(statement, self._scope))
            case ast.Let(Variable() as target, value) | ast.Assign(Variable() as target, value):
                assert not isinstance(value, Index | ast.AsIndex)
                values = self._split_operand(value, target.type, is_materialized=isinstance(statement, ast.Assign))
                self._statements += map(type(statement), self._get_element_variables(target), values)
            case ast.Let(target, ast.AsIndex(operand)) | ast.Assign(target, ast.AsIndex(operand)):
                index = ast.AsIndex(self._split_expression(operand)[0])
                self._statements.append(type(statement)(target, index))
            case ast.Store():
                self._emit_store(statement)
            case ast.While(condition_body, condition, body):
                outer_statements, self._statements = self._statements, list(self.rewrite_body(condition_body))
                condition = self._rewrite_condition(condition)
                condition_body, self._statements = tuple(self._statements), outer_statements
                self._statements.append(ast.While(condition_body, condition, self.rewrite_body(body), statement.origin))
            case ast.If() | ast.Check():
                statement = replace(statement, condition=self._rewrite_condition(statement.condition))
                self._statements.append(map_bodies(statement, self.rewrite_body))
            case ast.Prefetch() | ast.Release():
                pass
            case _:
                self._statements.append(map_bodies(statement, self.rewrite_body))

    def _rewrite_condition(self, condition: ast.Condition) -> ast.Condition:
        def split_all_lanes(node: object) -> object:
            if isinstance(node, ast.AllLanes):
                return build_and(map(ast.AllLanes, self._split_expression(node.operand)))
            return node

        return rewrite_nodes(condition, split_all_lanes)

    def _emit_store(self, store: ast.Store) -> None:
        values = self._split_operand(store.value, store.access.type, is_materialized=True)
        for (access, mask), value in zip(self._split_access(store), values, strict=True):
            scalar_store = ast.Store(access, value)
            self._statements += build_if(ast.AllLanes(mask), [scalar_store]) if mask else [scalar_store]

    def _get_element_variables(self, variable: Variable) -> list[Variable]:
        if variable.type.element_count == 1:
            return [variable]
        if variable not in self._element_variables:
            type_ = VectorType(variable.type.element_type)
            self._element_variables[variable] = [
                self._scope.create_variable(variable.name, type_) for _ in range(variable.type.element_count)
            ]
        return self._element_variables[variable]

    def _materialize_expression(self, value: Expr) -> Expr:
        if isinstance(value, ast.Constant):
            return value
        variable = self._scope.create_variable("element", value.type)
        self._statements.append(ast.Let(variable, value))
        return variable

    def _define_index(self, value: Expr) -> Index:
        symbol = self._scope.create_symbol("offset")
        self._statements.append(ast.Let(symbol, ast.AsIndex(value)))
        return symbol.index

    def _split_operand(self, value: Expr, type_: VectorType, *, is_materialized: bool = False) -> list[Expr]:
        """Return the elements of `value`, broadcast to `type_`. If `is_materialized`, all are read before any use."""
        elements, row_count, lane_count = self._split_expression(value), value.type.row_count, value.type.lane_count
        if is_materialized and type_.element_count > 1:
            elements = list(map(self._materialize_expression, elements))
        return [elements[row % row_count * lane_count + lane % lane_count] for row, lane in _iter_coordinates(type_)]

    def _split_expression(self, value: Expr) -> list[Expr]:
        """Return the elements of `value`, in row-major order."""
        scalar_type = VectorType(value.type.element_type)
        match value:
            case Variable():
                return list(self._get_element_variables(value))
            case ast.Constant(type_, Index() as start, row_step, lane_step):
                indices = (start + row_step * row + lane_step * lane for row, lane in _iter_coordinates(type_))
                return [ast.Constant(scalar_type, index) for index in indices]
            case ast.Constant(type_, number):
                return [ast.Constant(scalar_type, number)] * type_.element_count
            case ast.Load():
                zero = build_constant(scalar_type.element_type, 0)
                default = value.passthrough if isinstance(value, ast.MaskedLoad) else zero
                return [
                    build_apply("select", mask, ast.Load(access), other) if mask else ast.Load(access)
                    for (access, mask), other in zip(
                        self._split_access(value), self._split_operand(default, value.type)
                    )
                ]
            case ast.Apply(primitive, operands, type_):
                columns = [self._split_operand(operand, type_) for operand in operands]
                return [ast.Apply(primitive, elements, scalar_type) for elements in zip(*columns)]
            case ast.Broadcast(operand, type_):
                return self._split_operand(operand, type_)
            case ast.Shuffle(operands, mask):
                elements = [element for operand in operands for element in self._split_expression(operand)]
                return [elements[index] for index in mask]
            case ast.VectorReduce(combiner, operand):
                elements, lane_count = self._split_expression(operand), operand.type.lane_count
                starts = range(0, len(elements), lane_count)
                return [_build_reduction_tree(combiner, elements[start : start + lane_count]) for start in starts]

    def _split_access(self, node: ast.Load | ast.Store) -> list[tuple[ast.Access, Expr | None]]:
        """Return the scalar access of each element, and its mask if it has one."""
        access, type_ = node.access, node.access.type
        assert not isinstance(node, ast.Gather), "only the vectorizer creates a Gather"
        coordinates = list(_iter_coordinates(type_))
        lane_offsets = [access.lane_stride * lane for _, lane in coordinates]
        masks: list[list[Expr]] = [[] for _ in coordinates]
        if isinstance(node, ast.MaskedLoad | ast.MaskedStore):
            masks = [[mask] for mask in self._split_operand(node.mask, type_, is_materialized=True)]
            if node.offsets:
                lane_offsets = list(map(self._define_index, self._split_operand(node.offsets, type_)))
            elif node.is_packed:
                lane_offsets = [ZERO]
                for [mask] in masks[:-1]:
                    step = build_apply("extui", mask, target_type=I64)
                    lane_offsets.append(
                        self._define_index(build_apply("addi", build_constant(I64, lane_offsets[-1]), step))
                    )
        elements = []
        for (row, lane), lane_offset, conditions in zip(coordinates, lane_offsets, masks):
            offset = access.offset + access.row_stride * row + lane_offset
            if wrap := access.row_wrap:
                offset += wrap.offset * minimum(ONE, maximum(ZERO, row + 1 - wrap.first_row))
            for index, count in ((row, access.active_rows), (lane, access.active_lanes)):
                if count is not None and not self._scope.bounds.can_prove_le(index + 1, maximum(count, 1)):
                    conditions.append(build_apply("cmpi_slt", build_constant(I64, index), build_constant(I64, count)))
            combined_mask = _build_reduction_tree("andi", conditions) if conditions else None
            elements.append((ast.Access(VectorType(type_.element_type), access.buffer, offset), combined_mask))
        return elements


def _build_reduction_tree(combiner: str, elements: Sequence[Expr]) -> Expr:
    if len(elements) == 1:
        return elements[0]
    return build_apply(combiner, *(_build_reduction_tree(combiner, elements[start::2]) for start in (0, 1)))
