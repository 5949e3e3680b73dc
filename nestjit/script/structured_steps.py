"""The transform ops that rewrite one structured or composite op without creating loops."""

from collections.abc import Sequence

from nestjit.ir.attributes import Attribute, FloatAttr, IntegerAttr, as_integers
from nestjit.ir.core import Op, Value
from nestjit.ir.errors import NestjitError, Source
from nestjit.ir.types import ComplexType, Type, get_element_type
from nestjit.script.steps import ResultOps, StepContext, register_step_per_target
from nestjit.syntax import parse_module
from nestjit.transforms.decompose import decompose_softmax, lower_pack, lower_unpack
from nestjit.transforms.interchange import interchange_generic_op
from nestjit.transforms.padding import COPY_BACK_OPS, pad_operands
from nestjit.transforms.rewriter import fail_match


def _check_op_name(op: Op, expected_name: str) -> None:
    if op.name != expected_name:
        fail_match(op, f"expected {expected_name}")


@register_step_per_target("structured.interchange")
def interchange_loops(context: StepContext, op: Op) -> list[ResultOps]:
    if order := context.get_integers("iterator_interchange"):
        interchange_generic_op(op, order)
    return [op]


@register_step_per_target("structured.decompose_interface")
def decompose_interface(context: StepContext, op: Op) -> list[ResultOps]:
    _check_op_name(op, "linalg.softmax")
    return [decompose_softmax(op, context.rewriter)]


@register_step_per_target("structured.lower_pack")
def lower_pack_op(context: StepContext, op: Op) -> list[ResultOps]:
    _check_op_name(op, "linalg.pack")
    return list(
        lower_pack(op, context.rewriter, insert_single_block=context.get_flag("lowerPadLikeWithInsertSlice", True))
    )


@register_step_per_target("structured.lower_unpack")
def lower_unpack_op(context: StepContext, op: Op) -> list[ResultOps]:
    _check_op_name(op, "linalg.unpack")
    use_extract_slice = context.get_flag("lowerUnpadLikeWithExtractSlice", True)
    lowered = lower_unpack(op, context.rewriter, extract_single_block=use_extract_slice, copy_to_dest=True)
    return list(lowered[: len(context.op.results)])


@register_step_per_target("structured.pad")
def pad_op(context: StepContext, op: Op) -> list[ResultOps]:
    padding_dims = context.get_integers("padding_dimensions")
    sizes = context.get_sizes("pad_to_multiple_of", context.get_ops().index(op)) or [1] * len(padding_dims)
    multiples = [size for size in sizes if isinstance(size, int)]
    if not len(multiples) == len(sizes) == len(padding_dims):
        context.fail(
            f"expected an integer or a parameter in pad_to_multiple_of for each of the {len(padding_dims)} "
            f"padding_dimensions, got {len(multiples)} among {len(sizes)} entries"
        )
    # As in MLIR 22, these have no effect on the result of this step.
    for permutation in map(as_integers, _get_array(context, "transpose_paddings")):
        if sorted(permutation) != list(range(len(permutation))):
            context.fail(f"each entry of transpose_paddings must be a permutation, got {list(permutation)}")
    copy_back = context.op.attributes.get("copy_back_op", COPY_BACK_OPS[0])
    if not isinstance(copy_back, str) or copy_back not in COPY_BACK_OPS:
        context.fail(f"copy_back_op must be one of {', '.join(COPY_BACK_OPS)}, got {copy_back}")
    nofold_indices = [index for index, flag in enumerate(context.get_integers("nofold_flags")) if flag]
    values = _get_padding_values(context, op.get_values("inputs") + op.get_values("outputs"))
    padded = pad_operands(
        op, dict(zip(padding_dims, multiples)), values, context.rewriter, nofold_operands=nofold_indices,
        copy_back=copy_back, use_upper_bounds=not context.get_flag("use_prescribed_tensor_shapes"),
    )  # fmt: skip
    return list(padded)


def _get_array(context: StepContext, name: str) -> tuple[Attribute, ...]:
    return context.op.get_attribute(name, tuple) if name in context.op.attributes else ()


def _get_padding_values(context: StepContext, operands: Sequence[Value]) -> list[complex]:
    """Return one padding value for each of `operands`. Values that the script omits are zero."""
    attributes = _get_array(context, "padding_values")
    values = [_convert_padding_value(context, attribute, operand) for attribute, operand in zip(attributes, operands)]
    return values + [0] * (len(operands) - len(values))


def _convert_padding_value(context: StepContext, attribute: Attribute, operand: Value) -> complex:
    scalar_type = get_element_type(operand.type)
    if isinstance(attribute, str):
        attribute = _parse_literal(attribute, scalar_type)
    if isinstance(attribute, bool):
        return attribute
    if isinstance(attribute, IntegerAttr | FloatAttr) and attribute.type == scalar_type:
        return attribute.value
    if isinstance(scalar_type, ComplexType) and isinstance(attribute, tuple):
        parts = [part.value for part in attribute if isinstance(part, FloatAttr) and part.type == scalar_type.element]
        if len(parts) == len(attribute) == 2:
            return complex(*parts)
    if str(attribute) == "#ub.poison":
        return 0
    context.fail(f"a padding value for {operand.type} must be a number of type {scalar_type}, got {attribute}")


def _parse_literal(text: str, scalar_type: Type) -> Attribute:
    """Parse `text` as a constant whose type defaults to `scalar_type`. Return `text` if it is not such a constant."""
    literal = text if ":" in text or text.strip() in ("true", "false") else f"{text} : {scalar_type}"
    try:
        ops = list(parse_module(Source("<padding value>", f"%0 = arith.constant {literal}")).body)
    except NestjitError:
        return text
    return ops[0].attributes["value"] if len(ops) == 1 and ops[0].result.type == scalar_type else text
