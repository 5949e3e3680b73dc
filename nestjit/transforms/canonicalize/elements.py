"""Folding of accesses to elements with known values, and removal of redundant memref ops."""

from nestjit.analysis.dependence import get_subscripts
from nestjit.analysis.hyperrectangles import is_in_bounds
from nestjit.analysis.indices import compute_shape, linearize
from nestjit.dialects import Trait, lookup_symbol
from nestjit.ir.attributes import DenseElements, SymbolRef
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index
from nestjit.ir.types import get_element_type
from nestjit.transforms.constants import (
    create_constant_from_array,
    get_constant_array,
    get_inline_elements,
    get_splat_value,
    replace_with_splat,
)
from nestjit.transforms.rewrite_utils import are_equal_indices, get_defining_op, replace_with_value
from nestjit.transforms.rewriter import PatternSet, Rewriter

ELEMENT_PATTERNS = PatternSet()


def get_fill_value(tensor: Value) -> Value | None:
    """Return the scalar that `linalg.fill` or `tensor.splat` wrote to every element of `tensor`, or else None."""
    op = get_defining_op(tensor, "linalg.fill", "tensor.splat")
    scalar = op and op.get_operand("inputs" if op.name == "linalg.fill" else "value")
    return scalar if scalar and scalar.type == get_element_type(tensor.type) else None


def _is_in_bounds(access: Op) -> bool:
    """Return whether `access` is provably in bounds. Folding any other access could remove a run-time error."""
    pairs = zip(get_subscripts(access), compute_shape(access.get_operand("source")))
    return all(is_in_bounds(subscript, size) for subscript, size in pairs)


def _get_constant_indices(access: Op) -> tuple[int, ...] | None:
    subscripts = get_subscripts(access)
    if any(subscript.constant is None for subscript in subscripts):
        return None
    return tuple(subscript.offset for subscript in subscripts)


@ELEMENT_PATTERNS.register("tensor.extract")
def fold_extract(op: Op, rewriter: Rewriter) -> bool:
    source = op.get_operand("source")
    if source.producer is None or not _is_in_bounds(op):
        return False
    if replace_with_splat(op, get_splat_value(source), rewriter) or replace_with_value(
        op, get_fill_value(source), rewriter
    ):
        return True
    if insert := get_defining_op(source, "tensor.insert"):
        has_same_indices = are_equal_indices(insert.get_mixed_values("indices"), op.get_mixed_values("indices"))
        return has_same_indices and replace_with_value(op, insert.get_operand("value"), rewriter)
    if (indices := _get_constant_indices(op)) is None:
        return False
    if from_elements := get_defining_op(source, "tensor.from_elements"):
        linear_index = linearize(map(Index.from_value, indices), compute_shape(source))
        return replace_with_value(op, from_elements.get_values("elements")[linear_index.offset], rewriter)
    if (array := get_constant_array(source)) is None:
        return False
    return replace_with_value(
        op, create_constant_from_array(Builder.create_before(op), array[indices], op.result.type), rewriter
    )


@ELEMENT_PATTERNS.register("tensor.splat")
def fold_constant_splat(op: Op, rewriter: Rewriter) -> bool:
    return replace_with_splat(op, get_splat_value(op.get_operand("value")), rewriter)


@ELEMENT_PATTERNS.register(*Trait.LOAD.op_names)
def fold_load_of_constant(op: Op, rewriter: Rewriter) -> bool:
    get_global = get_defining_op(op.get_operand("source"), "memref.get_global")
    global_op = get_global and lookup_symbol(get_global, get_global.get_attribute("name", SymbolRef).name)
    initial_value = (
        global_op.attributes.get("initial_value") if global_op and "constant" in global_op.attributes else None
    )
    if (
        not isinstance(initial_value, DenseElements)
        or not _is_in_bounds(op)
        or (array := get_inline_elements(initial_value)) is None
    ):
        return False
    indices = (0,) * array.ndim if initial_value.is_splat else _get_constant_indices(op)
    if indices is None:
        return False
    return replace_with_value(
        op, create_constant_from_array(Builder.create_before(op), array[indices], op.result.type), rewriter
    )


@ELEMENT_PATTERNS.register(*Trait.ALLOCATION.op_names)
def erase_write_only_allocation(op: Op, rewriter: Rewriter) -> bool:
    users = op.result.users
    if any(
        user.name not in ("memref.store", "memref.dealloc") or op.result in user.get_values("value") for user in users
    ):
        return False
    for user in [*users, op]:
        rewriter.erase(user)
    return True


@ELEMENT_PATTERNS.register("memref.copy")
def erase_noop_copy(op: Op, rewriter: Rewriter) -> bool:
    source, dest = op.get_operand("source"), op.get_operand("dest")
    if source is not dest and 0 not in source.shaped_type.shape + dest.shaped_type.shape:
        return False
    rewriter.erase(op)
    return True


@ELEMENT_PATTERNS.register("memref.assume_alignment")
def fold_repeated_assume_alignment(op: Op, rewriter: Rewriter) -> bool:
    producer = get_defining_op(op.get_operand("source"), op.name)
    return (
        producer is not None
        and producer.attributes == op.attributes
        and replace_with_value(op, producer.result, rewriter)
    )
