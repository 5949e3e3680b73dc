"""Replacing one op on complex scalars with its formula."""

import operator
from collections.abc import Callable

from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import COMPLEX64, COMPLEX128, F64, ComplexType, FloatType
from nestjit.transforms.build import create_constant, create_scalar_op
from nestjit.transforms.complex import formulas
from nestjit.transforms.complex.formulas import Complex
from nestjit.transforms.expressions import Expression
from nestjit.transforms.rewriter import Rewriter


def _power_of_integer(base: Complex, exponent: Expression) -> Complex:
    real = exponent.apply("arith.sitofp", element=F64)
    return formulas.power(base, Complex(real, real.materialize(0)))


_FORMULAS: dict[str, Callable[..., Complex | Expression]] = {
    **{
        f"complex.{name}": getattr(formulas, name)
        for name in "angle sign sqrt rsqrt exp expm1 log log1p sin cos tan tanh atan2".split()  # noqa: SIM905
    },
    "complex.add": operator.add,
    "complex.sub": operator.sub,
    "complex.mul": operator.mul,
    "complex.neg": operator.neg,
    "complex.conj": Complex.conjugate,
    "complex.abs": formulas.absolute,
    "complex.div": formulas.divide,
    "complex.pow": formulas.power,
    "complex.powi": _power_of_integer,
    "complex.re": lambda z: z.real,
    "complex.im": lambda z: z.imaginary,
    "complex.eq": lambda lhs, rhs: lhs.equals(*rhs.parts),
    "complex.neq": lambda lhs, rhs: ~lhs.equals(*rhs.parts),
    "arith.select": lambda condition, if_true, if_false: if_false.replace_where(condition, *if_true.parts),
}


def get_part_type(value: Value) -> FloatType:
    assert isinstance(value.type, ComplexType) and isinstance(value.type.element, FloatType), value
    return value.type.element


def split_complex(builder: Builder, value: Value) -> Complex:
    """Return the parts of the complex scalar `value`."""
    if value.producer is not None and value.producer.name == "complex.create":
        parts = value.producer.operands
    else:
        parts = [
            create_scalar_op(builder, f"complex.{name}", value, type_=get_part_type(value)) for name in ("re", "im")
        ]
    return Complex(*(Expression(builder, part) for part in parts))


def create_complex(builder: Builder, real: Value, imaginary: Value) -> Value:
    assert isinstance(real.type, FloatType), real
    return create_scalar_op(builder, "complex.create", real, imaginary, type_=ComplexType(real.type))


def _is_expandable(op: Op) -> bool:
    if op.name in ("complex.re", "complex.im"):
        return op.operands[0].producer is not None and op.operands[0].producer.name == "complex.create"
    if op.name == "complex.constant":
        return True
    # A type that cannot run is left for lowering to report.
    return op.name in _FORMULAS and op.operands[op.name == "arith.select"].type in (COMPLEX64, COMPLEX128)


def expand_complex_op(op: Op, rewriter: Rewriter) -> None:
    """Expand `op` if it computes on complex scalars. Leave any other op unchanged."""
    if not _is_expandable(op):
        return
    builder, producers = Builder.create_before(op), [operand.producer for operand in op.operands]
    if op.name == "complex.constant":
        parts = (create_constant(builder, part.value, part.type) for part in op.get_attribute("value", tuple))
        rewriter.replace(op, [create_complex(builder, *parts)])
        return
    result = _FORMULAS[op.name](
        *(
            split_complex(builder, operand) if isinstance(operand.type, ComplexType) else Expression(builder, operand)
            for operand in op.operands
        )
    )
    if isinstance(result, Complex):
        value = create_complex(builder, *(part.value for part in result.convert(get_part_type(op.result)).parts))
    else:
        value = result.value
    rewriter.replace(op, [value])
    rewriter.erase_if_dead(*producers)
