"""The memref view that backs a tensor, and the ops that compute that view."""

from dataclasses import dataclass, replace

from nestjit.analysis.indices import get_dropped_dimensions
from nestjit.dialects.memref import get_strides_and_offset
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import MemRefType, StridedLayout
from nestjit.transforms.build import infer_subview_type

_MEMREF_OPS = {
    "tensor.extract_slice": "memref.subview",
    "tensor.cast": "memref.cast",
    "tensor.expand_shape": "memref.expand_shape",
    "tensor.collapse_shape": "memref.collapse_shape",
}


@dataclass(frozen=True)
class Backing:
    origin: Op
    """The `bufferization.to_tensor`."""
    version: Value
    """The result of `origin`, or of the last in-place update, from which the tensor has its elements."""
    view_ops: tuple[Op, ...] | None = ()
    """The tensor ops that select the view of the memref. None if the tensor only may alias the memref."""
    is_loop_carried: bool = False
    """Whether an enclosing loop carries the tensor. The memref is then updated once, after that loop."""

    @property
    def memref(self) -> Value:
        return self.origin.get_operand("source")

    @property
    def is_writable(self) -> bool:
        return "writable" in self.origin.attributes

    def apply_view_op(self, op: Op) -> Backing:
        if self.view_ops is None or _infer_view_type(op, self.infer_type()) is None:
            return replace(self, view_ops=None)
        return replace(self, view_ops=(*self.view_ops, op))

    def infer_type(self) -> MemRefType:
        type_: object = self.memref.type
        for op in self.view_ops or ():
            assert isinstance(type_, MemRefType)
            type_ = _infer_view_type(op, type_)
        assert isinstance(type_, MemRefType)
        return type_

    def is_castable_to(self, type_: MemRefType) -> bool:
        """Return whether the view is known to have every static stride and the static offset of `type_`."""
        view_type = self.infer_type()
        actual, expected = get_strides_and_offset(view_type), get_strides_and_offset(type_)
        if self.view_ops is None or actual is None or expected is None or view_type.memory_space != type_.memory_space:
            return False
        if type_.layout is None and None in expected[0]:
            return view_type.layout is None
        return all(
            expected_value in (None, actual_value)
            for expected_value, actual_value in zip((*expected[0], expected[1]), (*actual[0], actual[1]))
        )

    def build_view(self, builder: Builder) -> Value:
        assert self.view_ops is not None
        view = self.memref
        for op in self.view_ops:
            assert isinstance(view.type, MemRefType)
            type_ = _infer_view_type(op, view.type)
            assert type_ is not None
            view = builder.create_value(_MEMREF_OPS[op.name], {**op.groups, "source": view}, type_, op.attributes)
        return view


def _infer_view_type(op: Op, source: MemRefType) -> MemRefType | None:
    """Return the type of the memref equivalent of `op`, or None if it has none for every `source` of that type."""
    shape = op.result.shaped_type.shape
    if op.name not in _MEMREF_OPS or get_strides_and_offset(source) is None:
        return None
    if op.name == "tensor.extract_slice":
        return infer_subview_type(
            source,
            op.get_mixed_values("offsets"),
            op.get_mixed_values("sizes"),
            op.get_mixed_values("strides"),
            get_dropped_dimensions(op),
        )
    if op.name == "tensor.cast" or source.layout is None:
        return replace(source, shape=shape)
    is_expansion = op.name == "tensor.expand_shape"
    return replace(source, shape=shape, layout=StridedLayout((None,) * len(shape), None)) if is_expansion else None
