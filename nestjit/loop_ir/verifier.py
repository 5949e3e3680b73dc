"""The verifier of the loop-nest AST: scoping, single assignment, types, and the invariants that passes establish.

A parameter, an induction variable or the target of a `Let` is immutable, and is visible until its body ends. The
target of an `Assign` or an `Allocate` is mutable, and is visible wherever every path to the use has assigned it.
"""

from dataclasses import dataclass, field

from nestjit.ir.errors import VerifyError
from nestjit.ir.index import Index, Symbol
from nestjit.loop_ir import ast
from nestjit.loop_ir.ast import Body, Statement, Variable, VectorType
from nestjit.loop_ir.printer import format_statement
from nestjit.loop_ir.type_checks import InvariantViolation, check_broadcast, check_node_types, check_type
from nestjit.loop_ir.unit import LoopUnit
from nestjit.loop_ir.walk import Name, iter_names, walk


def verify_unit(unit: LoopUnit) -> None:
    """Raise `VerifyError` at the first statement of `unit` that breaks a rule."""
    verifier, environment = _Verifier(unit), _Environment()
    try:
        for parameter in unit.function.parameters:
            verifier.define_name(parameter, environment)
        verifier.check_body(unit.function.body, environment)
    except InvariantViolation as violation:
        statement = f"\n  in: {format_statement(verifier.statement)}" if verifier.statement else ""
        message = f"invalid loop IR in function {unit.function.name}: {violation}{statement}"
        raise VerifyError(message, verifier.origin.location if verifier.origin else None) from None


@dataclass
class _Environment:
    """The names that are defined on every path to a statement."""

    types: dict[str, VectorType | None] = field(default_factory=dict)
    """None is the type of a `Symbol`."""
    shared_names: frozenset[str] = frozenset()
    """The names from outside the enclosing parallel loop. Each thread has a copy, so assigning one has no effect."""

    def copy(self) -> _Environment:
        return _Environment(dict(self.types), self.shared_names)


def _get_name_and_type(name: Name) -> tuple[str, VectorType | None]:
    return (name.name, name.type) if isinstance(name, Variable) else (name.text, None)


def _select_live_statements(nest: ast.Nest) -> Body:
    """Return the body of `nest` without its dead `Let`s, which may read an accumulator that no output defines."""
    used_names, live_statements = set(iter_names(nest.outputs)), list[Statement]()
    for statement in reversed(nest.body):
        if not isinstance(statement, ast.Let) or statement.target in used_names:
            used_names.update(iter_names(statement))
            live_statements.append(statement)
    return tuple(reversed(live_statements))


class _Verifier:
    def __init__(self, unit: LoopUnit) -> None:
        self._unit = unit
        self._immutable_names: set[str] = set()
        self._mutable_types: dict[str, VectorType | None] = {}
        self.statement: Statement | None = None
        """The statement that is being checked."""
        self.origin: ast.Origin | None = None
        """The origin of the innermost enclosing statement that has one."""

    # Names

    def define_name(self, name: Name, environment: _Environment) -> None:
        text, type_ = _get_name_and_type(name)
        if text in environment.types or text in self._mutable_types:
            raise InvariantViolation(f"redefinition of {text}")
        self._immutable_names.add(text)
        environment.types[text] = type_

    def _assign_name(self, name: Name, environment: _Environment) -> None:
        text, type_ = _get_name_and_type(name)
        if text in self._immutable_names:
            raise InvariantViolation(f"assignment to the immutable name {text}")
        if text in environment.shared_names:
            raise InvariantViolation(f"assignment to {text}, which is defined outside the parallel loop")
        if (previous_type := self._mutable_types.setdefault(text, type_)) != type_:
            raise InvariantViolation(f"{text} is assigned as both {previous_type or 'index'} and {type_ or 'index'}")
        environment.types[text] = type_

    def _check_use(self, text: str, type_: VectorType | None, environment: _Environment) -> None:
        if text not in environment.types:
            raise InvariantViolation(f"{text} is not defined on every path to its use")
        if (defined_type := environment.types[text]) != type_:
            raise InvariantViolation(f"{text} is defined as {defined_type or 'index'} but used as {type_ or 'index'}")

    def _check_operands(self, environment: _Environment, *operands: object) -> None:
        """Check the uses and types within `operands`, which hold no statements."""
        for node in walk(operands):
            if isinstance(node, Index | Symbol):
                for symbol in node.symbols:
                    self._check_use(symbol.text, None, environment)
            elif isinstance(node, Variable):
                self._check_use(node.name, node.type, environment)
            else:
                check_node_types(node)

    # Statements

    def check_body(self, body: Body, environment: _Environment) -> None:
        """Check `body`, and add its definitions to `environment`."""
        parent, parent_origin = self.statement, self.origin
        for statement in body:
            self.statement, self.origin = statement, getattr(statement, "origin", None) or parent_origin
            self._check_statement(statement, environment)
        self.statement, self.origin = parent, parent_origin

    def _check_statement(self, statement: Statement, environment: _Environment) -> None:
        match statement:
            case ast.Let(target, value) | ast.Assign(target, value):
                self._check_operands(environment, value)
                value_type = None if isinstance(value, Index | ast.AsIndex) else value.type
                text, target_type = _get_name_and_type(target)
                if value_type != target_type:
                    raise InvariantViolation(
                        f"expected type {target_type or 'index'} for the value of {text}, got {value_type or 'index'}"
                    )
                (self.define_name if isinstance(statement, ast.Let) else self._assign_name)(target, environment)
            case ast.Store(access, value):
                self._check_operands(environment, statement)
                check_broadcast(value.type, access.type, "the stored value")
            case ast.Allocate(buffer, _, sizes, lifetime, slot):
                self._check_operands(environment, sizes)
                if self._unit.has_assigned_slots and lifetime != "call" and slot is None:
                    raise InvariantViolation(f"{buffer} has no slot after slot assignment")
                self._assign_name(buffer, environment)
            case ast.Call(str(callee)) if callee not in self._unit.function_names:
                raise InvariantViolation(f"call to the undefined function {callee}")
            case ast.For(induction_variable, start, stop, step, body):
                self._check_operands(environment, start, stop, step)
                body_environment = environment.copy()
                self.define_name(induction_variable, body_environment)
                self.check_body(body, body_environment)
            case ast.ParallelFor():
                self._check_parallel_loop(statement, environment)
            case ast.While(condition_body, condition, body):
                self.check_body(condition_body, environment)  # it runs last, so its definitions outlive the loop
                self._check_operands(environment, condition)
                self.check_body(body, environment.copy())
            case ast.If():
                self._check_branches(statement, environment)
            case ast.Once(flags, index, body):
                self._check_operands(environment, flags, index)
                self.check_body(body, environment.copy())
            case ast.Section(_, body):
                self.check_body(body, environment.copy())
            case ast.Nest():
                self._check_nest(statement, environment)
            case _:
                self._check_operands(environment, statement)

    def _check_branches(self, branch: ast.If, environment: _Environment) -> None:
        self._check_operands(environment, branch.condition)
        then_environment, else_environment = environment.copy(), environment.copy()
        self.check_body(branch.then_body, then_environment)
        self.check_body(branch.else_body, else_environment)
        for text in then_environment.types.keys() & else_environment.types.keys() & self._mutable_types.keys():
            environment.types[text] = self._mutable_types[text]

    def _check_parallel_loop(self, loop: ast.ParallelFor, environment: _Environment) -> None:
        self._check_operands(
            environment, [axis.extent for axis in loop.axes], loop.max_threads, loop.independence_condition
        )
        body_environment = _Environment(dict(environment.types), frozenset(environment.types))
        self.check_body(loop.thread_prologue, body_environment)
        for axis in loop.axes:
            self.define_name(axis.induction_variable, body_environment)
        self.check_body(loop.body, body_environment)

    def _check_nest(self, nest: ast.Nest, environment: _Environment) -> None:
        if self._unit.has_lowered_nests:
            raise InvariantViolation("a Nest remains after nest lowering")
        body_environment = environment.copy()
        for axis in nest.axes:
            self._check_operands(body_environment, axis.extent)
            self.define_name(axis.induction_variable, body_environment)
        for output in nest.outputs:
            if output.initial_value:
                self._check_operands(body_environment, output.initial_value)
                check_broadcast(output.initial_value.type, output.access.type, "the initial value of an output")
            if output.accumulator:
                check_type(output.accumulator.type, output.access.type, f"the accumulator {output.accumulator.name}")
                self.define_name(output.accumulator, body_environment)
        self.check_body(_select_live_statements(nest), body_environment)
        for output in nest.outputs:
            self._check_operands(body_environment, output.access, output.value)
            check_broadcast(output.value.type, output.access.type, "the value of an output")
