"""Emulating integers such as `i4` and `i24`. Each is held sign-extended in the next native signless type."""

from dataclasses import replace

from nestjit.dialects import Trait, has_trait, is_registered
from nestjit.dialects.builtin import SIGN_CAST
from nestjit.dialects.vector.reductions import KINDS
from nestjit.ir.attributes import Attribute, DenseElements, IntegerAttr, as_integers
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import (
    FunctionType,
    IntegerType,
    RankedType,
    TensorType,
    Type,
    get_byte_size,
    get_element_type,
    get_lane_type,
)
from nestjit.transforms.expressions import Expression
from nestjit.transforms.generalize import generalize_named_op
from nestjit.transforms.rewriter import Rewriter

_NATIVE_WIDTHS = (1, 8, 16, 32, 64)
_UNSIGNED_OPS = (
    "arith.divui", "arith.remui", "arith.ceildivui", "arith.shrui", "arith.extui", "arith.uitofp", "arith.index_castui",
    "index.castu", "math.ctpop",
)  # fmt: skip
"""The ops that need zero-extended operands. Sign extension preserves the unsigned order, so comparisons do not."""
_PRODUCT_OPS = ("vector.contract", "vector.outerproduct")
_REDUCTION_OPS = ("vector.reduction", "vector.multi_reduction", "vector.scan", *_PRODUCT_OPS)
_RESIZING_OPS = ("arith.extsi", "arith.extui", "arith.trunci", SIGN_CAST)
_WIDTH_DEPENDENT_OPS = (
    "arith.bitcast", "arith.addui_extended", "arith.subui_extended", "arith.mulsi_extended", "arith.mului_extended",
    "math.ctlz", "math.cttz", "memref.atomic_rmw", "memref.view", "tensor.bitcast", "vector.bitcast",
)  # fmt: skip


def get_emulated_type(type_: Type) -> IntegerType | None:
    """Return the scalar type of `type_` if it is an integer type that needs emulation, and otherwise None."""
    element = get_lane_type(get_element_type(type_))
    if isinstance(element, IntegerType) and element.width not in _NATIVE_WIDTHS and 0 < element.width < 64:
        return element
    return None


def _get_values(op: Op) -> list[Value]:
    return [*op.operands, *op.results, *(argument for region in op.regions for argument in region.entry.arguments)]


def _uses_emulated_integers(op: Op) -> bool:
    return any(get_emulated_type(value.type) for value in _get_values(op))


def _widen_type[T: Type](type_: T) -> T:
    if isinstance(type_, FunctionType):
        inputs, results = (tuple(map(_widen_type, types)) for types in (type_.inputs, type_.results))
        return replace(type_, inputs=inputs, results=results)
    if isinstance(type_, RankedType):
        return replace(type_, element=_widen_type(type_.element))
    if isinstance(type_, IntegerType) and get_emulated_type(type_):
        return replace(type_, width=min(width for width in _NATIVE_WIDTHS if width > type_.width), signedness="")
    return type_


def _widen_attribute(attribute: Attribute) -> Attribute:
    if isinstance(attribute, Type):
        return _widen_type(attribute)
    if isinstance(attribute, IntegerAttr):
        return replace(attribute, type=_widen_type(attribute.type))
    if not isinstance(attribute, DenseElements) or (element := get_emulated_type(attribute.type)) is None:
        return attribute
    stored = replace(attribute, is_splat=False)
    sign_bit, byte_count = 1 << element.width - 1, get_byte_size(_widen_type(element))
    numbers = ((number + sign_bit) % (2 * sign_bit) - sign_bit for number in as_integers(stored))
    data = b"".join(number.to_bytes(byte_count, "little", signed=True) for number in numbers)
    return replace(attribute, type=_widen_type(attribute.type), data=data)


def _is_exposed(op: Op, entry: Op) -> bool:
    """Return whether `op` is a function with an emulated type in a signature that Python sees."""
    if op is not entry and not (op.name == "func.func" and op.body.is_empty):
        return False
    signature = op.get_attribute("function_type", FunctionType)
    return _widen_type(signature) != signature


def _can_emulate(op: Op) -> bool:
    if not is_registered(op.name) or op.name in _WIDTH_DEPENDENT_OPS:
        return False
    if op.name == "scf.for":
        return not get_emulated_type(op.body.arguments[0].type)
    if op.name in _PRODUCT_OPS:
        return op.attributes.get("kind", KINDS["add"]) == KINDS["add"]
    return not (has_trait(op, Trait.ELEMENTWISE) and isinstance(op.results[0].type, TensorType))


def emulate_integer_widths(module: Op, entry: Op) -> None:
    """Widen the emulated types of `module`. If an op prevents that, they all stay, and are reported if they run."""
    ops = list(filter(_uses_emulated_integers, module.walk()))
    if not ops or not all(map(_can_emulate, ops)) or any(_is_exposed(op, entry) for op in module.walk()):
        return
    for op in ops:
        if has_trait(op, Trait.STRUCTURED):
            generalize_named_op(op, Rewriter())
    ops = list(module.walk())
    old_types = {value: type_ for op in ops for value in _get_values(op) if (type_ := get_emulated_type(value.type))}
    for value in old_types:
        value.type = _widen_type(value.type)
    # In reverse, so that `old_types` still has the operands of each op.
    for op in reversed(ops):
        op.attributes.update({name: _widen_attribute(attribute) for name, attribute in op.attributes.items()})
        if any(value in old_types for value in (*op.operands, *op.results)):
            _extend_operands_and_results(op, old_types)


def _extend_operands_and_results(op: Op, old_types: dict[Value, IntegerType]) -> None:
    before, after = Builder.create_before(op), Builder.create_after(op)
    op.attributes.pop("overflowFlags", None)
    for value in dict.fromkeys(op.operands):
        type_ = old_types.get(value)
        if type_ and (op.name in _UNSIGNED_OPS or (op.name == "vector.print" and type_.signedness == "u")):
            op.remap_operands({value: (Expression(before, value) & (1 << type_.width) - 1).value})
    if has_trait(op, Trait.ELEMENTWISE) or op.name in _REDUCTION_OPS:
        for result in filter(old_types.__contains__, op.results):
            users, widened = result.users, Expression(after, result)
            shift = widened.element.width - old_types[result].width
            extended = widened.apply("arith.shli", shift).apply("arith.shrsi", shift)
            result.replace_uses(extended.value, users.__contains__)
    if op.name in _RESIZING_OPS and op.operands[0].type == op.result.type:
        Rewriter().replace(op, op.operands)
