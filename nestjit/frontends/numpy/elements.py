"""The scalars in the body of a linalg op, with NumPy's dtypes. Integers are signless in the IR."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from nestjit.dialects.linalg.bodies import build_cast
from nestjit.dialects.scalar import FLOAT_PREDICATES
from nestjit.frontends.numpy.locations import raise_unsupported
from nestjit.ir.attributes import IntegerAttr
from nestjit.ir.builder import Builder
from nestjit.ir.core import Value
from nestjit.ir.types import BF16, COMPLEX64, COMPLEX128, F16, F32, F64, I1, INDEX, IntegerType, ScalarType
from nestjit.transforms import build

type DType = np.dtype[Any]

BOOL, INT32, INT64, UINT64 = map(np.dtype, (np.bool_, np.int32, np.int64, np.uint64))
FLOAT32, FLOAT64, BFLOAT16 = map(np.dtype, (np.float32, np.float64, ml_dtypes.bfloat16))
_NON_INTEGER_TYPES: dict[DType, ScalarType] = {
    BOOL: I1, np.dtype(np.float16): F16, BFLOAT16: BF16, FLOAT32: F32, FLOAT64: F64,
    np.dtype(np.complex64): COMPLEX64, np.dtype(np.complex128): COMPLEX128,
}  # fmt: skip


def get_scalar_type(dtype: DType) -> ScalarType:
    if dtype.kind in "iu":
        return IntegerType(8 * dtype.itemsize)
    return _NON_INTEGER_TYPES.get(dtype) or raise_unsupported(f"cannot trace arrays of dtype {dtype}")


def get_part_dtype(dtype: DType) -> DType:
    return np.zeros((), dtype).real.dtype


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def is_inexact(dtype: DType) -> bool:
    return is_float(dtype) or dtype.kind == "c"


def _define_arithmetic(
    float_op: str, signed_op: str, unsigned_op: str = "", bool_op: str = ""
) -> Callable[..., Element]:
    names = {"i": signed_op, "u": unsigned_op or signed_op, "b": bool_op or signed_op}
    op_names = {kind: f"arith.{name}" for kind, name in names.items()}
    op_names |= {"c": f"complex.{float_op[:3]}"} if float_op in ("addf", "subf", "mulf", "divf") else {}
    return lambda lhs, rhs: lhs.apply(op_names.get(lhs.dtype.kind, f"arith.{float_op}"), rhs)


def _define_comparison(predicate: str) -> Callable[..., Element]:
    return lambda lhs, rhs: lhs.compare(predicate, rhs)


@dataclass(frozen=True, eq=False)
class Element:
    """The operands of its operators have its dtype, or are Python numbers."""

    builder: Builder
    value: Value
    dtype: DType
    constant: Any = None
    """The NumPy scalar that it equals, if that is known."""

    @staticmethod
    def create_constant(builder: Builder, number: Any, dtype: DType) -> Element:
        scalar = np.asarray(number, dtype)
        signed = scalar.view(f"i{dtype.itemsize}") if dtype.kind == "u" else scalar
        value = build.create_constant(builder, signed.item(), get_scalar_type(dtype))
        return Element(builder, value, dtype, scalar[()])

    @staticmethod
    def from_index(builder: Builder, index: Value) -> Element:
        return Element(builder, build_cast(builder, index, get_scalar_type(INT64)), INT64)

    def to_index(self) -> Value:
        return build.create_scalar_op(self.builder, "arith.index_cast", self.astype(INT64).value, type_=INDEX)

    def convert_operand(self, other: Any) -> Element:
        return other if isinstance(other, Element) else Element.create_constant(self.builder, other, self.dtype)

    def apply(self, op_name: str, *others: Any, dtype: DType | None = None) -> Element:
        """Return the result of the arith or math op `op_name`, whose dtype defaults to this one's."""
        if self.dtype.kind == "c" and not op_name.startswith("complex."):
            raise_unsupported(f"cannot trace {op_name} on arrays of dtype {self.dtype}")
        dtype, operands = dtype or self.dtype, [self.convert_operand(other).value for other in others]
        value = build.create_scalar_op(self.builder, op_name, self.value, *operands, type_=get_scalar_type(dtype))
        return Element(self.builder, value, dtype)

    __add__ = _define_arithmetic("addf", "addi", bool_op="ori")
    __sub__ = _define_arithmetic("subf", "subi")
    __mul__ = _define_arithmetic("mulf", "muli", bool_op="andi")
    __truediv__ = _define_arithmetic("divf", "divsi", "divui")
    __mod__ = _define_arithmetic("remf", "remsi", "remui")
    __and__, __or__, __xor__ = (_define_arithmetic("", name) for name in ("andi", "ori", "xori"))
    __lshift__, __rshift__ = _define_arithmetic("", "shli"), _define_arithmetic("", "shrsi", "shrui")
    maximum = _define_arithmetic("maximumf", "maxsi", "maxui", "ori")
    minimum = _define_arithmetic("minimumf", "minsi", "minui", "andi")
    __lt__, __le__, __gt__, __ge__, equals, differs = map(_define_comparison, ("lt", "le", "gt", "ge", "eq", "ne"))

    def __neg__(self) -> Element:
        return self.apply("arith.negf") if is_float(self.dtype) else self.convert_operand(0) - self

    def __abs__(self) -> Element:
        return self if self.dtype.kind in "bu" else self.apply("math.absf" if is_float(self.dtype) else "math.absi")

    def __invert__(self) -> Element:
        return self ^ ~np.zeros((), self.dtype)

    def compare(self, predicate: str, other: Any) -> Element:
        if self.dtype.kind == "c":
            return self.apply(
                {"eq": "complex.eq", "ne": "complex.neq"}.get(predicate, "an ordering"), other, dtype=BOOL
            )
        operands = self.value, self.convert_operand(other).value
        if is_float(self.dtype):
            index = FLOAT_PREDICATES.index("une" if predicate == "ne" else f"o{predicate}")
            value = self.builder.create_value(
                "arith.cmpf", {"operands": operands}, I1, {"predicate": IntegerAttr(index)}
            )
        else:
            sign = "" if predicate in ("eq", "ne") else "s" if self.dtype.kind == "i" else "u"
            value = build.create_cmpi(self.builder, sign + predicate, *operands)
        return Element(self.builder, value, BOOL)

    @property
    def real(self) -> Element:
        return self.apply("complex.re", dtype=get_part_dtype(self.dtype)) if self.dtype.kind == "c" else self

    @property
    def imag(self) -> Element:
        is_complex = self.dtype.kind == "c"
        return self.apply("complex.im", dtype=get_part_dtype(self.dtype)) if is_complex else self.convert_operand(0)

    def create_complex(self, imaginary: Element) -> Element:
        return self.apply("complex.create", imaginary, dtype=np.result_type(self.dtype, 0j))

    def is_nan(self) -> Element:
        return self.differs(self) if is_inexact(self.dtype) else Element.create_constant(self.builder, False, BOOL)

    def select(self, if_true: Any, if_false: Any) -> Element:
        """Return one of the operands, of which at least one is an `Element`, according to this Boolean."""
        typed = if_true if isinstance(if_true, Element) else if_false
        return self.apply("arith.select", *map(typed.convert_operand, (if_true, if_false)), dtype=typed.dtype)

    def require(self, message: str) -> None:
        """Fail at run time unless this Boolean is true."""
        self.builder.create("cf.assert", {"condition": self.value}, (), {"msg": message})

    def astype(self, dtype: DType) -> Element:
        if dtype == self.dtype:
            return self
        if self.constant is not None:
            with np.errstate(all="ignore"):
                return Element.create_constant(self.builder, self.constant.astype(dtype), dtype)
        if dtype == BOOL:
            return self.differs(0)
        if dtype.kind == "c":
            return self.real.astype(get_part_dtype(dtype)).create_complex(self.imag.astype(get_part_dtype(dtype)))
        if self.dtype.kind == "c":
            return self.real.astype(dtype)
        if is_float(self.dtype) and is_float(dtype) and self.dtype.itemsize == dtype.itemsize:
            return self.astype(FLOAT32).astype(dtype)
        if is_float(self.dtype) and dtype.kind in "iu" and dtype not in (INT32, INT64):
            # As in C on x86, the conversion goes through a wider signed integer, so -1.0 becomes a uint8 of 255.
            wrapped = self.astype(INT32 if dtype.itemsize < 4 else INT64).astype(dtype)
            return (self < 0).select(wrapped, self.apply("arith.fptoui", dtype=dtype)) if dtype == UINT64 else wrapped
        return Element(
            self.builder, build_cast(self.builder, self.value, get_scalar_type(dtype), self.dtype.kind in "bu"), dtype
        )


def extract_element(builder: Builder, source: Value, dtype: DType, indices: Sequence[Value]) -> Element:
    value = builder.create_value("tensor.extract", {"source": source, "indices": indices}, get_scalar_type(dtype))
    return Element(builder, value, dtype)
