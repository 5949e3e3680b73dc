"""Lowering a kernel's Numba IR to LLVM IR, with an entry point that has the C ABI."""

import operator
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types

from nestjit.backend import compat
from nestjit.backend.control_flow import analyze_control_flow
from nestjit.backend.integer_operators import emit_operator, infer_operator_type, is_boolean, is_word
from nestjit.backend.intrinsics.definition import (
    POINTER,
    WORD,
    CodegenContext,
    Intrinsic,
    NumbaVectorType,
    Rows,
    StaticType,
    unwrap_argument,
)
from nestjit.backend.intrinsics.words import STATUS, call_c_function, compute_frame_offsets
from nestjit.backend.ir_builder import KernelBuilder
from nestjit.backend.kernel import KERNEL_TYPE, KernelKind, emit_kernel_call
from nestjit.backend.library import Optimization
from nestjit.backend.loop_hints import create_loop_id
from nestjit.backend.range_iterator import RANGE_ITERATOR, advance_range_iterator, create_range_iterator, get_trip_count
from nestjit.backend.type_inference import get_callee

OPTIONS_ATTRIBUTE = "kernel_options"
"""The attribute of the function under compilation that holds its `KernelKind` and its `Optimization`."""
_CONSTANT_TYPE_CLASSES = frozenset(
    {StaticType, types.IntegerLiteral, types.StringLiteral, types.Function, types.NoneType}
)
"""A variable of such a type has only one possible value, and so needs no storage."""

type _Lowered = ir.Value | Rows | tuple[ir.Value, ...]
"""An LLVM value, or the rows of a vector or the fields of a structure that have not been packed into one."""


class _EntryPointMixin:
    """A mixin for `Lower` that emits a single entry point with the function's name.

    The entry point takes the first argument and the address of a frame that holds the other arguments. It
    returns 0 unless the kernel fails. For `KernelKind.PYTHON_ENTRY`, it is a `PyCFunction` instead.
    """

    context: Any
    fndesc: Any
    func_ir: Any
    function: Any
    module: Any

    def lower_normal_function(self, descriptor: Any) -> None:
        super().lower_normal_function(descriptor)  # type: ignore[misc]
        self.function.linkage = "internal"
        self.function.attributes.add("alwaysinline")
        if vars(self.func_ir.func_id.func)[OPTIONS_ATTRIBUTE][0] is KernelKind.PYTHON_ENTRY:
            self._emit_python_entry(self._create_entry_point(WORD))
            return
        builder = self._create_entry_point(STATUS)
        first_argument, frame = builder.function.args[0], builder.inttoptr(builder.function.args[1], POINTER)
        value_types = [self.context.get_value_type(type_) for type_ in descriptor.argtypes[1:]]
        frame_arguments = [
            builder.load(builder.gep(frame, [WORD(offset)], source_etype=WORD), typ=type_, align=8)
            for offset, type_ in zip(compute_frame_offsets(value_types), value_types)
        ]
        builder.ret(self._emit_body_call(builder, [first_argument, *frame_arguments]))

    def _emit_python_entry(self, builder: ir.IRBuilder) -> None:
        call_python = partial(call_c_function, CodegenContext(self.context, builder))
        self_object, arguments = builder.function.args
        first_argument, thread_state = call_python("PyLong_AsLongLong", self_object), call_python("PyEval_SaveThread")
        status = self._emit_body_call(builder, [first_argument, arguments, thread_state])
        call_python("PyEval_RestoreThread", thread_state)
        builder.ret(call_python("PyBool_FromLong", builder.zext(status, WORD)))

    def _create_entry_point(self, result_type: ir.Type) -> ir.IRBuilder:
        function = ir.Function(self.module, ir.FunctionType(result_type, [WORD, WORD]), self.fndesc.qualname)
        return ir.IRBuilder(function.append_basic_block())

    def _emit_body_call(self, builder: ir.IRBuilder, arguments: list[ir.Value]) -> ir.Value:
        descriptor = self.fndesc
        call_function = self.context.call_conv.call_function
        status, _ = call_function(builder, self.function, descriptor.restype, descriptor.argtypes, arguments)
        return builder.zext(status.is_error, STATUS)


class LauncherLower(_EntryPointMixin, compat.ParforLower):  # type: ignore[misc]
    pass


class KernelLower(_EntryPointMixin, compat.Lower):  # type: ignore[misc]
    """Lowers the frequent expressions directly, and gives a variable a stack slot only if it would need a phi.

    Kernels have no reference counts or debug information, which is most of what Numba does for each variable.
    """

    def init(self) -> None:
        self._types: dict[str, Any] = self.fndesc.typemap
        self._block_values: dict[str, _Lowered] = {}
        """The variables that the current block has loaded or assigned."""
        self._assigned_values: dict[str, _Lowered] = {}
        self._unique_values: dict[str, tuple[_Lowered, int]] = {}
        """The value of each variable that has one assignment, and the position of its block."""
        self._dominators = 0
        """`BlockInfo.dominators` of the current block."""
        self._trip_count: int | None = None
        """That of the loop whose header is the current block, if it is a constant."""
        self._stack_slots: dict[str, ir.Value] = {}
        self._block_exits: list[tuple[ir.Block, dict[str, _Lowered]]] = []

    def lower(self) -> None:
        """Numba would also link its runtime library, which ties the module to LLVM's global context and its lock."""
        self.genlower = None
        self.lower_normal_function(self.fndesc)
        self.library.add_ir_module(self.module)

    def setup_function(self, descriptor: Any) -> None:
        super().setup_function(descriptor)
        self.builder = KernelBuilder(self.entry_block)

    # Variables

    def loadvar(self, name: str) -> ir.Value:
        type_ = self._types[name]
        if type(type_) is types.IntegerLiteral:
            return WORD(type_.literal_value)
        if type(type_) in _CONSTANT_TYPE_CLASSES:
            return self.context.get_dummy_value()
        return self._pack_value(self._get_value(name))

    def storevar(self, value: _Lowered, name: str, argidx: int | None = None) -> None:
        self._block_values[name] = self._assigned_values[name] = value

    def _get_value(self, name: str) -> _Lowered:
        if (value := self._block_values.get(name)) is not None:
            return value
        if (definition := self._unique_values.get(name)) and self._dominators >> definition[1] & 1:
            return definition[0]
        if name not in self._stack_slots:
            self._stack_slots[name] = compat.alloca_once(self.builder, self.context.get_value_type(self._types[name]))
        value = self._block_values[name] = self.builder.load(self._stack_slots[name])
        return value

    def _get_fields(self, name: str) -> tuple[ir.Value, ...]:
        value: Any = self._get_value(name)
        return value if type(value) is tuple else tuple(compat.unpack_tuple(self.builder, value))

    def _pack_value(self, value: _Lowered) -> ir.Value:
        if type(value) is tuple:
            return compat.make_anonymous_struct(self.builder, value)
        return self._codegen.pack_rows(value) if type(value) is list else value

    def _load_as(self, variable: Any, type_: Any) -> ir.Value:
        value, source_type = self.loadvar(variable.name), self._types[variable.name]
        if source_type is type_ or (type_ is types.int64 and is_word(source_type)):
            return value
        if type_ is types.boolean and is_boolean(source_type):
            return value
        if type_ is types.int64 and is_boolean(source_type):
            return self.builder.zext(value, WORD)
        self.context.refresh()
        return self.context.cast(self.builder, value, source_type, type_)

    def _load_argument(self, variable: Any) -> object:
        """Return the variable in the form that `Intrinsic.build` takes."""
        type_ = self._types[variable.name]
        value = None if type(type_) in (StaticType, types.IntegerLiteral) else self._get_argument_value(variable.name)
        if type(value) is list:
            if value[0].type is type_.vector_type.element_type:
                return value
            return [self._codegen.wrap_lanes(row.value, type_.vector_type) for row in value]
        argument: Any = unwrap_argument(self._codegen, type_, value)
        if type(type_) is NumbaVectorType:
            self._block_values[variable.name] = list(argument)
        return argument

    def _get_argument_value(self, name: str) -> _Lowered:
        return self._get_value(name) if type(self._types[name]) is NumbaVectorType else self.loadvar(name)

    # Statements

    def lower_function_body(self) -> ir.Block:
        self._codegen = CodegenContext(self.context, self.builder, self.library.optimization is Optimization.MINIMAL)
        entry_block, infos = self.builder.block, analyze_control_flow(blocks := self.func_ir.blocks)
        self.blkmap.update(
            (label, self.function.append_basic_block(f"B{label}")) for label in sorted(i.label for i in infos)
        )
        self.pre_lower()
        statements = (statement for block in blocks.values() for statement in block.body)
        counts = Counter(each.target.name for each in statements if type(each) is compat.numba_ir.Assign)
        trip_counts: dict[int, int | None] = {}
        for position, info in enumerate(infos):
            self._dominators = info.dominators
            self.builder.preheaders = [self._block_exits[preheader][0] for preheader in info.preheaders]
            self.builder.position_at_end(self.blkmap[info.label])
            self.lower_block(blocks[info.label])
            assigned = self._assigned_values.items()
            if info.is_innermost_header:
                trip_counts[info.label] = self._trip_count
            for header in trip_counts.keys() & blocks[info.label].terminator.get_targets():
                self._annotate_back_edge(trip_counts[header], [name for name, _ in assigned if counts[name] > 1])
            self._unique_values.update((name, (value, position)) for name, value in assigned if counts[name] == 1)
        self.builder.preheaders = ()
        for block, values in self._block_exits:
            self.builder.position_before(block.terminator)
            for name, value in values.items():
                if name in self._stack_slots:
                    self.builder.store(self._pack_value(value), self._stack_slots[name])
        return entry_block

    def _annotate_back_edge(self, trip_count: int | None, carried_names: Sequence[str]) -> None:
        carried = (self._types[name] for name in carried_names)
        vector_types = [type_.vector_type for type_ in carried if type(type_) is NumbaVectorType]
        if loop_id := create_loop_id(self.module, self.library.optimization, trip_count, vector_types):
            self.builder.block.terminator.set_metadata("llvm.loop", loop_id)

    def lower_block(self, block: Any) -> None:
        self._block_values, self._assigned_values, self._trip_count = {}, {}, None
        for statement in block.body:
            self.loc, kind = statement.loc, type(statement)
            if kind is compat.numba_ir.Assign:
                self._lower_assignment(statement)
            elif kind is compat.numba_ir.Jump:
                self.builder.branch(self.blkmap[statement.target])
            elif kind is compat.numba_ir.Branch:
                condition = self._load_as(statement.cond, types.boolean)
                self.builder.cbranch(condition, self.blkmap[statement.truebr], self.blkmap[statement.falsebr])
            elif kind is compat.numba_ir.Return:
                self.call_conv.return_native_none(self.builder)
            else:
                self.lower_inst(statement)
        self._block_exits.append((self.builder.block, self._assigned_values))

    def _lower_assignment(self, statement: Any) -> None:
        source, name = statement.value, statement.target.name
        type_ = self._types[name]
        if type(source) is compat.numba_ir.Expr:
            value = self._lower_expression(type_, source)
        elif type(type_) in _CONSTANT_TYPE_CLASSES:
            return
        elif type(source) is compat.numba_ir.Arg and self.fndesc.argtypes[source.index] is type_:
            value = self.fnargs[source.index]
        elif type(source) in (compat.numba_ir.Const, compat.numba_ir.Global) and type(source.value) in (bool, float):
            value = self.context.get_value_type(type_)(source.value)
        elif type(source) is compat.numba_ir.Global and type_ is KERNEL_TYPE:
            value = source.value.emit_address(self.builder)
        elif type(source) is not compat.numba_ir.Var:
            self.context.refresh()
            value = self.lower_assign(type_, statement)
        elif self._types[source.name] is type_:
            value = self._get_value(source.name)
        else:
            value = self._load_as(source, type_)
        self.storevar(value, name)

    # Expressions

    def _lower_expression(self, result_type: Any, expression: Any) -> _Lowered:
        lowered: _Lowered | None = None
        match expression.op:
            case "call":
                lowered = self._lower_call(expression)
            case "binop":
                lowered = self._lower_operator(expression.fn, (expression.lhs, expression.rhs))
            case "inplace_binop":
                lowered = self._lower_operator(expression.immutable_fn, (expression.lhs, expression.rhs))
            case "unary" if result_type is types.float64 and expression.fn is operator.neg:
                lowered = self.builder.fneg(self.loadvar(expression.value.name))
            case "unary":
                lowered = self._lower_operator(expression.fn, (expression.value,))
            case "getiter" if self._types[expression.value.name] is RANGE_ITERATOR:
                lowered = self._get_value(expression.value.name)
            case "iternext" if self._types[expression.value.name] is RANGE_ITERATOR:
                self._trip_count = get_trip_count(iterator := self._get_fields(expression.value.name))
                lowered = advance_range_iterator(self.builder, iterator)
            case "pair_first" | "pair_second" if type(pair := self._get_value(expression.value.name)) is tuple:
                lowered = pair[expression.op == "pair_second"]
            case "cast" if result_type is types.none:
                lowered = self.context.get_dummy_value()
        return self.lower_expr(result_type, expression) if lowered is None else lowered

    def _lower_call(self, call: Any) -> _Lowered | None:
        """Calls of kernels and intrinsics avoid Numba's overload lookup, which caches every signature."""
        builder, callee_type = self.builder, self._types[call.func.name]
        function = get_callee(callee_type)
        if function is range:
            return create_range_iterator(builder, [self._load_as(argument, types.int64) for argument in call.args])
        if callee_type is not KERNEL_TYPE and type(function) is not Intrinsic:
            return self._lower_operator(function, call.args)
        arguments = [self._load_argument(argument) for argument in call.args]
        if call.vararg:
            values = compat.unpack_tuple(builder, self.loadvar(call.vararg.name))
            arguments += map(partial(unwrap_argument, self._codegen), self._types[call.vararg.name].types, values)
        if callee_type is KERNEL_TYPE:
            emit_kernel_call(self._codegen, self.loadvar(call.func.name), *arguments)
            return self.context.get_dummy_value()
        keywords = {name: self._load_argument(value) for name, value in call.kws}
        result = function.build(self._codegen, *arguments, **keywords)
        return self.context.get_dummy_value() if result is None else result

    def _lower_operator(self, function: object, operands: Sequence[Any]) -> ir.Value | None:
        if infer_operator_type(function, [self._types[operand.name] for operand in operands]) is None:
            return None
        return emit_operator(self.builder, function, [self.loadvar(operand.name) for operand in operands])
