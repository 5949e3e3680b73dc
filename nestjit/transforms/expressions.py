"""`Expression`, which builds arith and math ops with Python's operators, for rewrites that expand long formulas."""

import struct
from dataclasses import dataclass, replace

from nestjit.dialects.scalar import FLOAT_PREDICATES, INTEGER_PREDICATES
from nestjit.ir.attributes import Attribute, IntegerAttr
from nestjit.ir.builder import Builder
from nestjit.ir.core import Value
from nestjit.ir.types import F32, I1, FloatType, IntegerType, RankedType, ScalarType, Type, VectorType
from nestjit.transforms.build import create_constant

type Operand = Expression | float
"""A number is a constant of the other operands' type, which must not be a tensor."""


@dataclass(frozen=True)
class Expression:
    """A float, integer or i1 value, or a vector or tensor of them. Float comparisons are false for a NaN."""

    builder: Builder
    value: Value

    @property
    def element(self) -> ScalarType:
        type_ = self.value.type
        element = type_.element if isinstance(type_, RankedType) else type_
        assert isinstance(element, ScalarType)
        return element

    def _get_type(self, element: ScalarType) -> Type:
        return replace(self.value.type, element=element) if isinstance(self.value.type, RankedType) else element

    def materialize(self, operand: Operand) -> Expression:
        """Return `operand`, or for a number a constant of this expression's type."""
        if isinstance(operand, Expression):
            return operand
        if self.element == F32:
            [operand] = struct.unpack("f", struct.pack("f", operand))
        constant = create_constant(self.builder, operand, self.element)
        if isinstance(self.value.type, VectorType):
            constant = self.builder.create_value("vector.broadcast", {"source": constant}, self.value.type)
        return Expression(self.builder, constant)

    def apply(
        self, name: str, *operands: Operand, element: ScalarType | None = None, **attributes: Attribute
    ) -> Expression:
        """Create the op `name` on this expression and `operands`. `element` is that of the result, if it differs."""
        values = [self.value, *(self.materialize(operand).value for operand in operands)]
        type_ = self._get_type(element or self.element)
        return Expression(self.builder, self.builder.create_value(name, {"operands": values}, type_, attributes))

    def _apply_arithmetic(self, name: str, other: Operand) -> Expression:
        return self.apply(f"arith.{name}{'f' if isinstance(self.element, FloatType) else 'i'}", other)

    def __add__(self, other: Operand) -> Expression:
        return self._apply_arithmetic("add", other)

    def __sub__(self, other: Operand) -> Expression:
        return self._apply_arithmetic("sub", other)

    def __rsub__(self, other: float) -> Expression:
        return self.materialize(other) - self

    def __mul__(self, other: Operand) -> Expression:
        return self._apply_arithmetic("mul", other)

    def __truediv__(self, other: Operand) -> Expression:
        return self.apply("arith.divf", other)

    def __rtruediv__(self, other: float) -> Expression:
        return self.materialize(other) / self

    def __neg__(self) -> Expression:
        return self.apply("arith.negf")

    def __abs__(self) -> Expression:
        return self.apply("math.absf")

    def __and__(self, other: Operand) -> Expression:
        return self.apply("arith.andi", other)

    def __or__(self, other: Operand) -> Expression:
        return self.apply("arith.ori", other)

    def __invert__(self) -> Expression:
        return self.apply("arith.xori", -1)

    def compare(self, predicate: str, other: Operand) -> Expression:
        name, predicates = (
            ("arith.cmpf", FLOAT_PREDICATES)
            if isinstance(self.element, FloatType)
            else ("arith.cmpi", INTEGER_PREDICATES)
        )
        return self.apply(name, other, element=I1, predicate=IntegerAttr(predicates.index(predicate)))

    def __lt__(self, other: Operand) -> Expression:
        return self.compare("olt" if isinstance(self.element, FloatType) else "slt", other)

    def __gt__(self, other: Operand) -> Expression:
        return self.compare("ogt" if isinstance(self.element, FloatType) else "sgt", other)

    def equals(self, other: Operand) -> Expression:
        return self.compare("oeq" if isinstance(self.element, FloatType) else "eq", other)

    def classify(self, name: str) -> Expression:
        """Create a test of the math dialect, such as "isnan"."""
        return self.apply(f"math.{name}", element=I1)

    def multiply_add(self, factor: Operand, addend: Operand) -> Expression:
        return self.apply("math.fma", factor, addend)

    def copy_sign(self, sign: Operand) -> Expression:
        return self.apply("math.copysign", sign)

    def replace_where(self, condition: Expression, replacement: Operand) -> Expression:
        values = [condition.value, self.materialize(replacement).value, self.value]
        selected = self.builder.create_value("arith.select", {"operands": values}, self.value.type)
        return Expression(self.builder, selected)

    def convert(self, element: FloatType) -> Expression:
        """Extend or truncate this float to `element`."""
        if element == self.element:
            return self
        return self.apply("arith.extf" if element.width > self.element.width else "arith.truncf", element=element)

    def bitcast(self, element: ScalarType | None = None) -> Expression:
        """Reinterpret the bits as `element`, which defaults to the integer type of the same width."""
        return self.apply("arith.bitcast", element=element or IntegerType(self.element.width))


def add_with_error(lhs: Expression, rhs: Expression) -> tuple[Expression, Expression]:
    """Return the rounded sum and its exact error. The operands are ordered first, so that no step overflows."""
    is_swapped = abs(lhs) < abs(rhs)
    larger, smaller = lhs.replace_where(is_swapped, rhs), rhs.replace_where(is_swapped, lhs)
    total = larger + smaller
    return total, smaller - (total - larger)
