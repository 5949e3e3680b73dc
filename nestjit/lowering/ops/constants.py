"""Lowering constants and globals. Their elements reach compiled code as arrays, through a table of addresses."""

from dataclasses import replace

from nestjit.dialects import Trait, get_property, lookup_symbol
from nestjit.dialects.memref import get_strides_and_offset
from nestjit.dialects.scalar import get_constant_value
from nestjit.ir import types
from nestjit.ir.attributes import DenseElements, SymbolRef
from nestjit.ir.core import Op
from nestjit.ir.dtypes import get_dtype
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.index import Index
from nestjit.ir.types import I64, ComplexType, MemRefType, ShapedType, TensorType
from nestjit.loop_ir.ast import Access, AsIndex, Expr, Let, Load, VectorType
from nestjit.loop_ir.builder import build_apply, build_constant
from nestjit.lowering.buffers.views import Splat, View, get_storage_type
from nestjit.lowering.context import Lowering, register_lowering
from nestjit.lowering.interface import Constant


@register_lowering(*Trait.CONSTANT_LIKE.op_names, "ub.poison")
def _lower_constant(lowering: Lowering, op: Op) -> None:
    type_, elements = op.result.type, get_property(op, "value")
    _check_elements(elements, op)
    if isinstance(type_, types.VectorType):
        type_ = TensorType(type_.shape, type_.element)
    if not isinstance(type_, ShapedType):
        value = get_constant_value(op.result)
        lowering.bind(op.result, build_constant(get_storage_type(type_), 0 if value is None else value))
    elif isinstance(type_, TensorType) and not (isinstance(elements, DenseElements) and not elements.is_splat):
        sizes = tuple(Index.from_value(size or 0) for size in type_.shape)
        if isinstance(elements, DenseElements) and all(type_.shape):
            element = _build_splat_element(lowering, elements)
        else:
            element = build_constant(get_storage_type(type_), 0)
        lowering.bind(op.result, Splat(element, sizes))
    elif isinstance(type_, MemRefType):
        lowering.bind(op.result, _load_poison_memref(lowering, op, type_))
    else:
        assert isinstance(elements, DenseElements)
        constant = Constant(type_, elements, None, op.location)
        lowering.bind(op.result, _load_constant_address(lowering, op, id(elements), constant))


def _load_poison_memref(lowering: Lowering, op: Op, type_: MemRefType) -> View:
    """Return a memref of zeros that has the static strides of `type_`, and 0 for each dynamic size."""
    static_type = type_.with_shape(size or 0 for size in type_.shape)
    layout = get_strides_and_offset(static_type) or get_strides_and_offset(replace(static_type, layout=None))
    assert layout is not None
    sizes, strides = static_type.static_shape, [stride or 0 for stride in layout[0]]
    distances = [max(size - 1, 0) * stride for size, stride in zip(sizes, strides)]
    storage_type = MemRefType((1 + sum(map(abs, distances)),), type_.element)
    constant = Constant(storage_type, None, f"{op.location} {storage_type}", op.location)
    return replace(
        _load_constant_address(lowering, op, op, constant),
        offset=Index.from_value(-sum(distance for distance in distances if distance < 0)),
        sizes=tuple(map(Index.from_value, sizes)),
        strides=tuple(map(Index.from_value, strides)),
    )


def _build_splat_element(lowering: Lowering, elements: DenseElements) -> Expr:
    element = elements.type.element
    storage_type = get_storage_type(element.element if isinstance(element, ComplexType) else element)
    numbers = elements.get_stored_elements().view(get_dtype(storage_type))
    parts = [build_constant(storage_type, number.item()) for number in numbers]
    return parts[0] if len(parts) == 1 else lowering.materialize_expr(build_apply("complex_create", *parts))


@register_lowering("memref.get_global")
def _lower_get_global(lowering: Lowering, op: Op) -> None:
    global_op = lookup_symbol(op, op.get_attribute("name", SymbolRef).name)
    assert global_op is not None
    if global_op not in lowering.globals:
        initial_value = global_op.attributes.get("initial_value")
        elements = initial_value if isinstance(initial_value, DenseElements) else None
        _check_elements(elements, global_op)
        constant = Constant(op.result.shaped_type, elements, f"@{global_op.attributes['sym_name']}", global_op.location)
        # One symbol per function lets the dependence tests identify accesses to the same global.
        with lowering.enter_region(lowering.top_level_statements):
            view = _load_constant_address(lowering, op, global_op, constant)
        lowering.globals[global_op] = view
        lowering.scope.aliased_buffers.add(view.buffer)
        if "constant" in global_op.attributes:
            lowering.read_only_buffers.add(view.buffer)
    lowering.bind(op.result, lowering.globals[global_op])


def _check_elements(elements: object, op: Op) -> None:
    """Raise `UnsupportedError` at `op` if its resource was elided."""
    if isinstance(elements, DenseElements):
        try:
            elements.get_stored_elements()
        except UnsupportedError as error:
            raise UnsupportedError(error.message, op.location) from None


def _load_constant_address(lowering: Lowering, op: Op, key: object, constant: Constant) -> View:
    constant_indices, constants = lowering.linkage.constant_indices, lowering.linkage.interface.constants
    if key not in constant_indices:
        constant_indices[key] = len(constants)
        constants.append(constant)
    buffer = lowering.scope.create_symbol(op.result.name or "constant")
    if not constant.is_mutable:
        lowering.scope.constant_buffers.add(buffer)
    lowering.emit(
        Let(
            buffer,
            AsIndex(Load(Access(VectorType(I64), lowering.constant_table, Index.from_value(constant_indices[key])))),
        )
    )
    return View.create_contiguous(
        buffer, get_storage_type(constant.type), [Index.from_value(size) for size in constant.type.static_shape]
    )
