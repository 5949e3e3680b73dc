"""The scalar bodies of named ops. A linalg function, such as `add`, selects its arith op by element type."""

from collections.abc import Callable

from nestjit.dialects.constraints import VerificationFailure
from nestjit.dialects.linalg.structured_base import get_structured_operands
from nestjit.ir.attributes import FloatAttr
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.types import I1, INDEX, ComplexType, FloatType, IntegerType, Type, get_element_type

UNARY_FUNCTIONS = (
    "exp",
    "log",
    "abs",
    "ceil",
    "floor",
    "negf",
    "reciprocal",
    "round",
    "sqrt",
    "rsqrt",
    "square",
    "tanh",
    "erf",
)
_FLOAT_OPS = {"abs": "math.absf", "negf": "arith.negf"}
_COMPLEX_OPS = {
    function: f"complex.{function.removesuffix('f')}"
    for function in "add sub mul div powf negf exp log log1p sqrt rsqrt sin cos tan tanh".split()  # noqa: SIM905
}
BINARY_FUNCTIONS = {
    # The op for floats, for integers, and for i1.
    "add": ("arith.addf", "arith.addi", "arith.ori"),
    "sub": ("arith.subf", "arith.subi", None),
    "mul": ("arith.mulf", "arith.muli", "arith.andi"),
    "div": ("arith.divf", "arith.divsi", None),
    "div_unsigned": (None, "arith.divui", None),
    "max_signed": ("arith.maximumf", "arith.maxsi", "arith.maxsi"),
    "min_signed": ("arith.minimumf", "arith.minsi", "arith.minsi"),
    "max_unsigned": ("arith.maximumf", "arith.maxui", "arith.maxui"),
    "min_unsigned": ("arith.minimumf", "arith.minui", "arith.minui"),
    "powf": ("math.powf", None, None),
}
LLVM24_FUNCTIONS = ("sin", "cos", "tan", "acos", "acosh", "asin", "asinh", "atan", "atanh", "log10", "log1p", "log2")
"""The unary kinds of `linalg.elementwise` that LLVM 22 lacks."""
ARITIES = dict.fromkeys(UNARY_FUNCTIONS + LLVM24_FUNCTIONS, 1) | dict.fromkeys(BINARY_FUNCTIONS, 2) | {"select": 3}
NAMED_OP_FUNCTIONS = {
    f"linalg.{function.removesuffix('_signed')}": function
    for function in ARITIES
    if function not in ("max_unsigned", "min_unsigned", *LLVM24_FUNCTIONS)
}
"""The function of each op such as `linalg.add`. LLVM 24 has dropped these ops for `linalg.elementwise`."""


def build_function(builder: Builder, function: str, *operands: Value) -> Value:
    type_ = operands[-1].type
    if function == "select":
        op_name: str | None = "arith.select"
    elif function == "square" and isinstance(type_, FloatType | ComplexType):
        return build_function(builder, "mul", *operands, *operands)
    elif isinstance(type_, ComplexType):
        op_name = _COMPLEX_OPS.get(function)
    elif function in BINARY_FUNCTIONS:
        op_name = BINARY_FUNCTIONS[function][0 if isinstance(type_, FloatType) else 2 if type_ == I1 else 1]
    elif not isinstance(type_, FloatType):
        op_name = None
    elif function == "reciprocal":
        return build_function(
            builder,
            "div",
            builder.create_value("arith.constant", {}, type_, {"value": FloatAttr(1.0, type_)}),
            *operands,
        )
    else:
        op_name = _FLOAT_OPS.get(function, f"math.{function}")
    if op_name is None:
        raise VerificationFailure(f"function '{function}' does not support element type {type_}")
    return builder.create_value(op_name, {"operands": operands}, type_)


def build_cast(builder: Builder, value: Value, target: Type, is_unsigned: bool = False) -> Value:
    source, sign = value.type, "ui" if is_unsigned else "si"
    match source, target:
        case _ if source == target:
            return value
        case _, ComplexType(element=FloatType() as part_type) if source != INDEX:
            parts = [build_cast(builder, part, part_type, is_unsigned) for part in _get_parts(builder, value)]
            if len(parts) == 1:
                parts.append(
                    builder.create_value("arith.constant", {}, part_type, {"value": FloatAttr(0.0, part_type)})
                )
            return builder.create_value("complex.create", {"operands": parts}, target)
        case IntegerType(), IntegerType():
            op_name = f"ext{sign}" if source.width < target.width else "trunci"
        case FloatType(), FloatType() if source.width != target.width:
            op_name = "extf" if source.width < target.width else "truncf"
        case IntegerType(), FloatType():
            op_name = f"{sign}tofp"
        case FloatType(), IntegerType():
            op_name = f"fpto{sign}"
        case _, IntegerType() if source == INDEX:
            op_name = "index_cast"
        case _:
            raise VerificationFailure(f"cannot cast element type {source} to {target}")
    return builder.create_value(f"arith.{op_name}", {"operands": value}, target)


def _get_parts(builder: Builder, value: Value) -> list[Value]:
    """Return the real and the imaginary part of a complex `value`, and otherwise `value` alone."""
    if not isinstance(type_ := value.type, ComplexType):
        return [value]
    return [builder.create_value(f"complex.{name}", {"operands": value}, type_.element) for name in ("re", "im")]


type BodyBuilder = Callable[[Op, Builder, list[Value], Value], Value]
"""Builds the new output element of an op from the input elements and the current output element."""


def build_body(op: Op, body_builder: BodyBuilder) -> Block:
    body = Block(get_element_type(operand.type) for operand in get_structured_operands(op))
    builder = Builder(body, location=op.location)
    builder.create("linalg.yield", {"operands": body_builder(op, builder, body.arguments[:-1], body.arguments[-1])})
    return body


def are_bodies_equivalent(lhs: Block, rhs: Block) -> bool:
    """Return whether `lhs` and `rhs`, which have no nested regions or captured values, are structurally equal."""

    def get_structure(block: Block) -> list[object]:
        values = [*block.arguments, *(result for op in block for result in op.results)]
        value_numbers = {value: number for number, value in enumerate(values)}
        ops = [(op.name, op.attributes, [value_numbers.get(value) for value in op.operands]) for op in block]
        return [[value.type for value in values], ops]

    return get_structure(lhs) == get_structure(rhs)
