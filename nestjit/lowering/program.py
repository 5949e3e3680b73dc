"""Lowering whole functions: their parameters, their bodies and their results."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from nestjit.analysis.in_place import analyze_in_place
from nestjit.analysis.inlined_producers import is_inlined
from nestjit.dialects import Trait, has_trait, is_registered
from nestjit.dialects.vector.memory import may_leave_row
from nestjit.ir import types
from nestjit.ir.core import Op
from nestjit.ir.dtypes import is_runnable
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.index import Symbol, product
from nestjit.ir.types import I64, FunctionType, MemRefType, ShapedType, TensorType, Type
from nestjit.loop_ir.ast import Allocate, Body, Function, Let, Program, Release, Statement, Store, VectorType
from nestjit.loop_ir.templates import should_share_loops
from nestjit.loop_ir.walk import find_nodes, map_bodies
from nestjit.lowering.abi import (
    add_bounds_types,
    count_words,
    create_symbolic_view,
    get_symbol_positions,
    read_frame_with_bounds,
    write_frame,
    write_frame_with_bounds,
)
from nestjit.lowering.buffers.views import Lowered, Shaped, View
from nestjit.lowering.context import RULES, Lowering, Rule, as_expr
from nestjit.lowering.interface import Linkage, Size
from nestjit.lowering.ops import (
    calls,
    constants,
    control,
    descriptors,
    guards,
    linalg,
    linalg_ext,
    memrefs,
    pad_concat,
    parallel,
    printing,
    scalars,
    shapes,
    tensors,
)
from nestjit.lowering.vectors import elements, indexed, memory, reductions, scan
from nestjit.transforms.inline_and_decompose import get_callee, inline_and_decompose
from nestjit.transforms.legalize.vector_types import has_illegal_vector_type, pass_vectors_as_tensors

_RULE_MODULES = (
    descriptors,
    printing,
    calls,
    constants,
    control,
    guards,
    linalg,
    linalg_ext,
    memrefs,
    pad_concat,
    parallel,
    scalars,
    shapes,
    tensors,
    indexed,
    memory,
    reductions,
    scan,
)
"""Importing these registers their rules. The reference forces the import under `-X lazy_imports=all`."""


def lower_program(
    entry: Op, has_externs: bool, donated_indices: Sequence[int] = (), *, allows_templates: bool = False
) -> tuple[Program, Linkage]:
    """Lower `entry` and its callees. This modifies their module. `entry` may write its donated arguments."""
    linkage = Linkage(has_externs=has_externs)
    _prepare_functions(entry, linkage)
    functions = [_lower_callee(callee, linkage) for callee in linkage.callees]
    return Program((*functions, _lower_entry(entry, linkage, donated_indices, allows_templates))), linkage


def _prepare_functions(entry: Op, linkage: Linkage) -> None:
    linkage.callees = {
        callee: linkage.scope.create_name(callee.get_attribute("sym_name", str))
        for callee in inline_and_decompose(entry)
    }
    if any(map(has_illegal_vector_type, linkage.callees)):
        *_, module = entry.iter_ancestors()
        pass_vectors_as_tensors(module, list(linkage.callees))
    for function in dict.fromkeys([entry, *linkage.callees]):
        guards.prepare_guards(function)
    for op in (op for function in (entry, *linkage.callees) for op in function.walk()):
        linkage.tracks_allocations |= has_trait(op, Trait.READS_ALLOCATION) or may_leave_row(op)
        linkage.has_externs |= op.name == "vector.print" or (op.name == "func.call" and get_callee(op).body.is_empty)
        for value in (*op.results, *(argument for block in op.blocks for argument in block.arguments)):
            if not is_runnable(value.type):
                raise UnsupportedError(f"cannot execute values of type {value.type}", op.location)


def _lower_op(lowering: Lowering, op: Op) -> None:
    if lowering.linkage.tracks_allocations:
        descriptors.check_base_buffer_operands(lowering, op)
    _get_rule(op)(lowering, op)


def _get_rule(op: Op) -> Rule:
    if is_inlined(op):
        return lambda *_: None  # Its consumer computes the elements.
    if op.name in RULES:
        return RULES[op.name]
    if op.name == "arith.select" and isinstance(op.result.type, MemRefType):
        return control.lower_memref_select
    if has_trait(op, Trait.ELEMENTWISE):
        is_vector = isinstance(op.results[0].type, types.VectorType)
        return elements.lower_elementwise_op if is_vector else scalars.lower_scalar_op
    if has_trait(op, Trait.STRUCTURED):
        return linalg.lower_structured_op
    if is_registered(op.name) or op.blocks:
        raise UnsupportedError(f"no lowering rule for {op.name} in this context", op.location)
    return calls.lower_call


def _lower_callee(function: Op, linkage: Linkage) -> Function:
    lowering = Lowering(function, linkage, _lower_op, analyze_in_place(function))
    type_ = function.get_attribute("function_type", FunctionType)
    frame = linkage.scope.create_symbol("words")
    constant_table, *arguments = read_frame_with_bounds(lowering, frame, 0, inputs := [I64, *type_.inputs])
    lowering.emit(Let(lowering.constant_table, lowering.as_index(constant_table)))
    results = lowering.lower_block(function.body, arguments)
    first_result = count_words(add_bounds_types(lowering, inputs))
    write_frame_with_bounds(lowering, frame, first_result, results, type_.results, function.body.terminator)
    return Function(linkage.callees[function], (frame,), _finalize_body(lowering, ()))


def _lower_entry(function: Op, linkage: Linkage, donated_indices: Sequence[int], allows_templates: bool) -> Function:
    lowering = Lowering(function, linkage, _lower_op, analyze_in_place(function, donated_indices))
    if allows_templates and not linkage.tracks_allocations:
        lowering.shares_loops = should_share_loops(sum(op.name == "scf.forall" for op in function.body))
    parameters, arguments = [lowering.constant_table], list[Lowered]()
    size_sources: dict[Symbol, tuple[int, int]] = {}
    for position, argument in enumerate(function.body.arguments):
        view, descriptor = create_symbolic_view(lowering, argument.name, _as_shaped_type(argument.type))
        parameters += get_symbol_positions(descriptor)
        size_sources |= {
            size.atom: (position, dimension)
            for dimension, size in enumerate(view.sizes)
            if isinstance(size.atom, Symbol)
        }
        lowering.record_array_shape(view.sizes)
        if isinstance(argument.type, MemRefType):
            lowering.argument_indices[view.buffer] = position
        elif position in donated_indices:
            lowering.allocations.top_level[view.buffer], lowering.allocations.donated[view.buffer] = view, position
        arguments.append(view if isinstance(argument.type, ShapedType) else view.read_element([]))
    linkage.argument_sizes.update(size_sources)
    for size in size_sources:
        linkage.scope.bounds.declare_size(size)
    lowering.bind_all(function.body.arguments, arguments)
    arguments = [lowering[argument] for argument in function.body.arguments]
    results = lowering.lower_block(function.body, arguments)
    if linkage.tracks_allocations:
        descriptors.check_base_buffer_operands(lowering, function.body.terminator)
    result_parameters = _lower_results(lowering, results, size_sources)
    name = linkage.scope.create_name(function.get_attribute("sym_name", str))
    return Function(name, (*parameters, *result_parameters), _finalize_body(lowering, result_parameters))


def _as_shaped_type(type_: Type) -> ShapedType:
    return type_ if isinstance(type_, ShapedType) else TensorType((), type_)


def _lower_results(
    lowering: Lowering, results: Sequence[Lowered], size_sources: dict[Symbol, tuple[int, int]]
) -> list[Symbol]:
    """Store each of `results` in a distinct buffer, and return the parameters that the caller must pass for them."""
    op, used_buffers = lowering.function.body.terminator, set[Symbol]()
    result_parameters, dynamic_results = list[Symbol](), list[View]()
    for result_index, result in enumerate(results):
        view = _get_result_buffer(lowering, result, used_buffers)
        used_buffers.add(view.buffer)
        sizes: list[Size | None] = [
            size_sources.get(size.atom) if isinstance(size.atom, Symbol) else size.constant for size in view.sizes
        ]
        shape = tuple(size for size in sizes if size is not None)
        is_shape_known = len(shape) == len(sizes) and all(isinstance(size, tuple) or size >= 0 for size in shape)
        lowering.linkage.interface.result_shapes.append(shape if is_shape_known else None)
        if view.buffer in lowering.allocations.donated and not is_shape_known:
            view = lowering.copy_to_new_buffer(view, op, "result")
        if view.buffer in lowering.allocations.donated:
            lowering.linkage.interface.result_aliases[result_index] = lowering.allocations.donated[view.buffer]
            result_parameters.append(lowering.scope.create_symbol("donated"))
        elif is_shape_known:
            result_parameters.append(view.buffer)
            lowering.scope.result_bytes[view.buffer] = product(view.sizes) * VectorType(view.element).element_bytes
        else:
            lowering.lifetimes[view.buffer] = "call"
            dynamic_results.append(view)
    if dynamic_results:
        result_parameters.append(lowering.scope.create_symbol("results"))
        write_frame(
            lowering,
            result_parameters[-1],
            0,
            dynamic_results,
            [TensorType((None,) * len(view.sizes), view.element) for view in dynamic_results],
            op,
        )
    return result_parameters


def _get_result_buffer(lowering: Lowering, result: Lowered, used_buffers: Collection[Symbol]) -> View:
    op = lowering.function.body.terminator
    if not isinstance(result, Shaped):
        view = lowering.allocate_buffer("result", as_expr(result).type.element_type, [], op)
        lowering.emit(Store(view.create_access([]), as_expr(result)))
        return view
    if isinstance(result, View) and result.buffer not in used_buffers and result.offset == 0 and result.is_contiguous:
        allocation = lowering.allocations.top_level.get(result.buffer)
        if allocation is not None and lowering.substitute_equalities(product(allocation.sizes)) == product(
            result.sizes
        ):
            return result
    return lowering.copy_to_new_buffer(result, op, "result")


def _finalize_body(lowering: Lowering, result_parameters: Collection[Symbol]) -> Body:
    """Return the statements with their final lifetimes, without the allocations and releases that are redundant."""
    allocated_buffers = {allocation.buffer for allocation in find_nodes(lowering.statements, Allocate)}
    managed_buffers = {
        buffer for buffer in allocated_buffers if lowering.lifetimes.get(buffer) != "call"
    } | lowering.argument_indices.keys()

    def rewrite_body(body: Body) -> Body:
        return tuple(update_lifetimes(statement) for statement in body if is_needed(statement))

    def is_needed(statement: Statement) -> bool:
        if isinstance(statement, Release):
            return statement.buffer not in managed_buffers
        return not (isinstance(statement, Allocate) and statement.buffer in result_parameters)

    def update_lifetimes(statement: Statement) -> Statement:
        if isinstance(statement, Allocate) and statement.buffer in lowering.lifetimes:
            return replace(statement, lifetime=lowering.lifetimes[statement.buffer])
        return map_bodies(statement, rewrite_body)

    return rewrite_body(tuple(lowering.statements))
