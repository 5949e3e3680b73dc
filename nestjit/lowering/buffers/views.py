"""The representation of tensors and memrefs during lowering: a strided view of memory, or a splat."""

from collections.abc import Sequence
from dataclasses import dataclass

from nestjit.analysis.strided_views import SliceSpec, StridedView
from nestjit.ir.bounds import Bounds
from nestjit.ir.index import Index
from nestjit.ir.types import FloatType, IntegerType, ScalarType, Type, get_element_type, get_lane_type
from nestjit.loop_ir.ast import Access, Expr, Load, VectorType
from nestjit.lowering.vectors.tiles import Vector


def get_storage_type(type_: Type) -> ScalarType:
    """Return the storage type of a scalar `type_`, or of its elements.

    Integers are signless, `index` is `i64`, and a complex number is an integer that holds the bits of both parts.
    """
    element = get_lane_type(get_element_type(type_))
    assert isinstance(element, ScalarType)
    return element if isinstance(element, FloatType) else IntegerType(element.width)


class View(StridedView):
    """A strided view whose `buffer` symbol holds an address."""

    parent: View | None  # type: ignore[assignment]  # mypy does not bind `Self` in an inherited field

    def create_access(self, indices: Sequence[Index]) -> Access:
        return Access(VectorType(self.element), self.buffer, self.linearize(indices))

    def read_element(self, indices: Sequence[Index]) -> Expr:
        return Load(self.create_access(indices))

    @property
    def address(self) -> Index:
        return self.buffer.index + self.offset * VectorType(self.element).element_bytes

    def compute_address_range(self, bounds: Bounds) -> tuple[Index, Index]:
        """Return the half-open range of byte addresses of this view, which must not be empty."""
        low, high = self.compute_offset_range(bounds)
        element_bytes = VectorType(self.element).element_bytes
        return self.buffer.index + low * element_bytes, self.buffer.index + high * element_bytes


@dataclass(frozen=True)
class Splat:
    """A tensor whose elements all equal `value`, such as `tensor.empty`. It has no buffer."""

    value: Expr
    sizes: tuple[Index, ...]

    @property
    def element(self) -> ScalarType:
        return self.value.type.element_type

    def read_element(self, indices: Sequence[Index]) -> Expr:
        return self.value

    def slice(self, spec: SliceSpec) -> Splat:
        return Splat(self.value, spec.drop_dimensions(spec.sizes))


Shaped = View | Splat
type Lowered = Index | Expr | Shaped | Vector
"""The lowered form of an IR value. A value of type `index` is an `Index`."""
