"""LLVM scalars and vectors with overloaded operators, so that arithmetic is generated from ordinary expressions."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
from llvmlite import ir

from nestjit.ir.types import BF16, F16, F32, F64, I1, FloatType, IntegerType, ScalarType

type Operand = VectorValue | float
"""A Python number denotes a splat constant."""

FRACTION_BITS: dict[ScalarType, int] = {F16: 10, BF16: 7, F32: 23, F64: 52}

_NATIVE_FLOATS: dict[ScalarType, ir.Type] = {F32: ir.FloatType(), F64: ir.DoubleType()}
_LANE_INDEX_TYPE = ir.IntType(32)
_FIRST_LANE = _LANE_INDEX_TYPE(0)


def get_exponent_bias(type_: ScalarType) -> int:
    return (1 << (type_.width - FRACTION_BITS[type_] - 2)) - 1


@cache
def get_llvm_type(type_: ScalarType, lane_count: int) -> ir.Type:
    """Return the LLVM type of `lane_count` elements. f16 and bf16 are stored as i16, and one lane as a scalar."""
    element_type = _NATIVE_FLOATS.get(type_) or ir.IntType(type_.width)
    return element_type if lane_count == 1 else ir.VectorType(element_type, lane_count)


def encode_float(value: float, type_: ScalarType) -> int:
    """Return the bit pattern of the `type_` float nearest to `value`, without double rounding through f32."""
    fraction_bits, bias = FRACTION_BITS[type_], get_exponent_bias(type_)
    infinity = (2 * bias + 1) << fraction_bits
    sign = (math.copysign(1, value) < 0) << (type_.width - 1)
    if math.isnan(value):
        return sign | infinity | 1 << (fraction_bits - 1)
    if math.isinf(value):
        return sign | infinity
    if value == 0:
        return sign
    exponent = max(math.frexp(value)[1] - 1, 1 - bias)
    significand = round(math.ldexp(abs(value), fraction_bits - exponent))
    return sign | min(((exponent + bias - 1) << fraction_bits) + significand, infinity)


def build_splat_constant(
    builder: ir.IRBuilder, value: float, type_: ScalarType, lane_count: int, features: frozenset[str]
) -> VectorValue:
    """Return a splat of `value`. Floats round to nearest, and integers wrap."""
    bits = encode_float(value, type_) if isinstance(type_, FloatType) else int(value) % (1 << type_.width)
    if type_ == F32:  # LLVM IR writes an f32 literal as the f64 of the same value.
        bits = encode_float(float(np.uint32(bits).view(np.float32)), F64)
    literal = _create_literal(get_llvm_type(type_, 1), f"0x{bits:016X}" if type_ in _NATIVE_FLOATS else str(bits))
    return VectorValue(builder, literal, type_, 1, features).splat(lane_count)


def _create_literal(type_: ir.Type, text: str) -> ir.Constant:
    literal = ir.FormattedConstant(_LANE_INDEX_TYPE, text)
    literal.type = type_  # Given a vector type, llvmlite would repeat the text for each lane.
    return literal


@cache
def _get_poison(type_: ir.Type) -> ir.Constant:
    return _create_literal(type_, "poison")


def call_pure_function(
    builder: ir.IRBuilder, name: str, result_type: ir.Type, arguments: Sequence[ir.Value]
) -> ir.Value:
    """Call the side-effect-free external function `name`, declaring it on first use."""
    function = builder.module.globals.get(name)
    if function is None:
        function = ir.Function(
            builder.module, ir.FunctionType(result_type, [argument.type for argument in arguments]), name
        )
        function.attributes.add("readnone")
        function.attributes.add("nounwind")
    return builder.call(function, arguments)


def get_overload_suffix(type_: ir.Type) -> str:
    """Return the mangled name of `type_` in an overloaded LLVM intrinsic, such as `v8f32`."""
    if isinstance(type_, ir.VectorType):
        return f"v{type_.count}{type_.element.intrinsic_name}"
    return str(type_.intrinsic_name)


def _define_operator(
    integer_opcode: str, float_opcode: str = "", *, reflected: bool = False
) -> Callable[[VectorValue, Operand], VectorValue]:
    def emit_operator(self: VectorValue, operand: Operand) -> VectorValue:
        lhs, rhs = (self.coerce_operand(operand), self) if reflected else (self, self.coerce_operand(operand))
        return lhs.emit_instruction(float_opcode if self.is_float else integer_opcode, rhs)

    return emit_operator


def _define_comparison(relation: str) -> Callable[[VectorValue, Operand], VectorValue]:
    return lambda self, rhs: self.compare(("o" if self.is_float else "s") + relation, rhs)


@dataclass(eq=False, slots=True)
class VectorValue:
    """An LLVM value of `lane_count` elements of `type`, in a function under construction.

    Each operator emits the corresponding LLVM instruction, with its undefined behavior. Integers are signed, and float
    comparisons are ordered. No operator applies to f16 or bf16.
    """

    builder: ir.IRBuilder
    value: Any
    type: ScalarType
    lane_count: int
    features: frozenset[str]
    """The LLVM names of the CPU features that the code may use."""

    @property
    def is_float(self) -> bool:
        return isinstance(self.type, FloatType)

    @property
    def is_arm(self) -> bool:
        """Whether the target is AArch64, which has vectors, FMA and f16 conversions regardless of `features`."""
        return str(self.builder.module.triple).startswith(("aarch64", "arm64"))

    @property
    def has_fma(self) -> bool:
        return self.is_arm or "fma" in self.features

    def with_value(self, value: ir.Value, type_: ScalarType | None = None) -> VectorValue:
        """Return a wrapper for `value` with the same lane count."""
        return VectorValue(self.builder, value, type_ or self.type, self.lane_count, self.features)

    def coerce_operand(self, operand: Operand) -> VectorValue:
        """Return `operand`, converting a Python number to a splat of this type and lane count."""
        if isinstance(operand, VectorValue):
            return operand
        return build_splat_constant(self.builder, operand, self.type, self.lane_count, self.features)

    def emit_instruction(self, opcode: str, rhs: Operand) -> VectorValue:
        return self.with_value(getattr(self.builder, opcode)(self.value, self.coerce_operand(rhs).value))

    def call_intrinsic(self, name: str, *operands: Operand) -> VectorValue:
        """Call `llvm.<name>` on `self` and `operands`. The result has the type of `self`."""
        arguments = [self.value, *(self.coerce_operand(operand).value for operand in operands)]
        name = f"llvm.{name}.{get_overload_suffix(self.value.type)}"
        return self.with_value(call_pure_function(self.builder, name, self.value.type, arguments))

    __add__ = __radd__ = _define_operator("add", "fadd")
    __mul__ = __rmul__ = _define_operator("mul", "fmul")
    __sub__ = _define_operator("sub", "fsub")
    __rsub__ = _define_operator("sub", "fsub", reflected=True)
    __truediv__ = _define_operator("sdiv", "fdiv")
    __rtruediv__ = _define_operator("sdiv", "fdiv", reflected=True)
    __and__ = _define_operator("and_")
    __or__ = _define_operator("or_")
    __xor__ = _define_operator("xor")
    __lshift__ = _define_operator("shl")
    __rshift__ = _define_operator("ashr")
    shift_right_unsigned = _define_operator("lshr")
    __lt__ = _define_comparison("lt")
    __le__ = _define_comparison("le")
    __gt__ = _define_comparison("gt")
    __ge__ = _define_comparison("ge")

    def __neg__(self) -> VectorValue:
        return self.with_value(self.builder.fneg(self.value)) if self.is_float else 0 - self

    def __invert__(self) -> VectorValue:
        return self ^ -1

    def __abs__(self) -> VectorValue:
        return self.call_intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    def __bool__(self) -> bool:
        raise TypeError("a vector value has no truth value at compile time; use select()")

    def compare(self, predicate: str, rhs: Operand) -> VectorValue:
        """Compare with `rhs` by the LLVM `predicate`. MLIR uses the same predicate names."""
        opcode, operand = "fcmp" if self.is_float else "icmp", self.coerce_operand(rhs)
        return self.with_value(self.builder.emit_comparison(opcode, predicate, self.value, operand.value), I1)

    def equals(self, rhs: Operand) -> VectorValue:
        return self.compare("oeq" if self.is_float else "eq", rhs)

    def is_nan(self) -> VectorValue:
        return self.compare("uno", self)

    def select(self, true_value: Operand, false_value: Operand) -> VectorValue:
        """Return `true_value` where this mask is set and `false_value` elsewhere. One may be a Python number."""
        prototype = true_value if isinstance(true_value, VectorValue) else false_value
        assert isinstance(prototype, VectorValue)
        return prototype.with_value(
            self.builder.select(
                self.value, prototype.coerce_operand(true_value).value, prototype.coerce_operand(false_value).value
            )
        )

    def clamp_min(self, bound: Operand) -> VectorValue:
        """Return the maximum of `self` and `bound` in one x86 instruction. A tie or a NaN operand yields `self`."""
        return (self < bound).select(bound, self)

    def clamp_max(self, bound: Operand) -> VectorValue:
        """Return the minimum of `self` and `bound` in one x86 instruction. A tie or a NaN operand yields `self`."""
        return (self > bound).select(bound, self)

    def multiply_add(self, factor: Operand, addend: Operand) -> VectorValue:
        """Return `self * factor + addend`, fused if the CPU has FMA. `llvm.fmuladd` could differ between uses."""
        return self.call_intrinsic("fma", factor, addend) if self.has_fma else self * factor + addend

    def cast(self, opcode: str, type_: ScalarType) -> VectorValue:
        return self.with_value(getattr(self.builder, opcode)(self.value, get_llvm_type(type_, self.lane_count)), type_)

    def bitcast(self, type_: ScalarType) -> VectorValue:
        return self.cast("bitcast", type_)

    @property
    def bits(self) -> VectorValue:
        return self.bitcast(IntegerType(self.type.width))

    def reduce_or(self) -> ir.Value:
        """Return a scalar i1 that is true if any lane of this mask is set."""
        mask = self.builder.bitcast(self.value, ir.IntType(self.lane_count))
        return self.builder.icmp_unsigned("!=", mask, mask.type(0))

    def splat(self, lane_count: int) -> VectorValue:
        """Broadcast this scalar to `lane_count` lanes."""
        if lane_count == 1:
            return self
        type_ = get_llvm_type(self.type, lane_count)
        if isinstance(self.value, ir.Constant):
            value = _create_literal(type_, f"splat ({self.value.type} {self.value.get_reference()})")
        else:
            vector = self.builder.insert_element(_get_poison(type_), self.value, _FIRST_LANE)
            value = self._emit_shuffle(vector, _get_poison(type_), [0] * lane_count)
        return VectorValue(self.builder, value, self.type, lane_count, self.features)

    def shuffle(self, rhs: VectorValue | None, indices: Iterable[int]) -> VectorValue:
        """Return the lanes at `indices` in the concatenation of `self` and `rhs`, whose lane counts may differ."""
        indices = list(indices)
        if indices == list(range(self.lane_count)):
            return self
        rhs = self if rhs is None else rhs
        width = max(self.lane_count, rhs.lane_count)
        mask = [index if index < self.lane_count else index - self.lane_count + width for index in indices]
        value = self._emit_shuffle(self._pad_to_width(width), rhs._pad_to_width(width), mask)
        if len(mask) == 1:
            value = self.builder.extract_element(value, _FIRST_LANE)
        return VectorValue(self.builder, value, self.type, len(mask), self.features)

    def _pad_to_width(self, width: int) -> ir.Value:
        """Return an LLVM vector of `width` lanes that starts with the lanes of `self`."""
        vector = self.value
        if self.lane_count == 1:
            vector = self.builder.insert_element(ir.VectorType(vector.type, 1)(None), vector, _FIRST_LANE)
        return (
            vector
            if width == self.lane_count
            else self._emit_shuffle(vector, vector, [i % self.lane_count for i in range(width)])
        )

    def _emit_shuffle(self, lhs: ir.Value, rhs: ir.Value, mask: list[int]) -> ir.Value:
        return self.builder.shuffle_vector(lhs, rhs, _get_shuffle_mask(tuple(mask)))


@lru_cache(maxsize=1024)
def _get_shuffle_mask(indices: tuple[int, ...]) -> ir.Constant:
    """A constant keeps its text, which is slow to format."""
    return ir.VectorType(_LANE_INDEX_TYPE, len(indices))(list(indices))


def concatenate_vectors(vectors: list[VectorValue]) -> VectorValue:
    if len(vectors) == 1:
        return vectors[0]
    middle = (len(vectors) + 1) // 2
    lhs, rhs = concatenate_vectors(vectors[:middle]), concatenate_vectors(vectors[middle:])
    return lhs.shuffle(rhs, range(lhs.lane_count + rhs.lane_count))
