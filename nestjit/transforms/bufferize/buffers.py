"""The state of the bufferization of one function: the memref of each tensor, and the copies between memrefs.

A tensor shares memory with another only where the in-place analysis says so. Any other memref is a new one, which is
always safe, because each insertion and each loop iteration copies unless its source is provably in place.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from nestjit.analysis.dependence import is_same_view
from nestjit.analysis.effects import TO_BUFFER, TO_TENSOR, get_underlying_memref
from nestjit.analysis.in_place import InPlaceAnalysis
from nestjit.analysis.indices import get_explicit_sizes
from nestjit.ir.attributes import UNIT
from nestjit.ir.builder import Builder
from nestjit.ir.core import Mixed, Op, Value
from nestjit.ir.types import MemRefType, ShapedType, StridedLayout, TensorType
from nestjit.transforms import build, named_ops
from nestjit.transforms.rewrite_utils import get_defining_op
from nestjit.transforms.rewriter import Rewriter

COPY_OPS = ("memref.copy", "linalg.copy")


@dataclass(frozen=True)
class BufferizationOptions:
    function_boundaries: bool = False
    """Whether tensor arguments and results become memrefs. Otherwise they are converted within each function."""
    identity_layout: bool = False
    """Whether such an argument has the identity layout, and not dynamic strides."""
    copy_op: str = COPY_OPS[0]

    def get_argument_type(self, type_: ShapedType) -> MemRefType:
        layout = None if self.identity_layout else StridedLayout((None,) * type_.rank, None)
        return MemRefType(type_.shape, type_.element, layout)


def get_buffer_type(type_: ShapedType) -> MemRefType:
    return MemRefType(type_.shape, type_.element)


def skip_casts(memref: Value) -> Value:
    while cast := get_defining_op(memref, "memref.cast"):
        memref = cast.get_operand("source")
    return memref


class BufferMap:
    def __init__(
        self,
        analysis: InPlaceAnalysis,
        options: BufferizationOptions,
        converted_functions: Collection[Op],
        rewriter: Rewriter,
    ) -> None:
        self.analysis, self.options, self.rewriter = analysis, options, rewriter
        self.converted_functions = converted_functions
        """The functions whose signatures have memrefs instead of tensors."""
        self.buffers: dict[Value, Value] = {}
        self.undefined_tensors: set[Value] = set()
        """Their elements need no copy."""
        self.owned_buffers: set[Value] = set()
        """The memrefs of the identity layout that alias no earlier one. Only views of these are written."""
        self.cleanups: list[Callable[[], object]] = []
        """They remove the tensors, and run in reverse order once every user is rewritten."""

    def __getitem__(self, value: Value) -> Value:
        """Return the memref of `value`, or `value` if it is not a tensor."""
        return self.buffers.get(value, value)

    def replace_op(self, op: Op, buffer: Value) -> None:
        self.buffers[op.result] = buffer
        self.cleanups.append(lambda: self.rewriter.erase(op))

    def allocate(self, builder: Builder, type_: ShapedType, sizes: Sequence[Mixed]) -> Value:
        mixed_sizes = [
            build.materialize_value(builder, size) if static_size is None else static_size
            for size, static_size in zip(sizes, type_.shape)
        ]
        buffer = build.create_alloc(builder, mixed_sizes, type_.element)
        self.owned_buffers.add(buffer)
        return buffer

    def allocate_like(self, builder: Builder, buffer: Value) -> Value:
        type_ = buffer.shaped_type
        sizes = get_explicit_sizes(buffer) or [
            build.create_dim(builder, buffer, dimension) for dimension in range(type_.rank)
        ]
        return self.allocate(builder, type_, sizes)

    def clone_buffer(self, builder: Builder, buffer: Value) -> Value:
        clone = self.allocate_like(builder, buffer)
        self.create_copy(builder, buffer, clone)
        return clone

    def clone_tensor(self, builder: Builder, tensor: Value) -> Value:
        """Return a new buffer with the elements of `tensor`."""
        create = self.allocate_like if tensor in self.undefined_tensors else self.clone_buffer
        return create(builder, self[tensor])

    def create_copy(self, builder: Builder, source: Value, dest: Value) -> None:
        if self.options.copy_op == "linalg.copy":
            named_ops.build_copy(builder, source, dest)
        else:
            builder.create("memref.copy", {"source": source, "dest": dest})

    def copy_in_parallel(self, builder: Builder, assignments: Sequence[tuple[Value, Value]]) -> None:
        """Copy each tensor of `assignments` to its memref, as if all were read before any memref is written."""
        copies = [
            (self[tensor], dest)
            for tensor, dest in assignments
            if tensor not in self.undefined_tensors and not is_same_view(skip_casts(self[tensor]), skip_casts(dest))
        ]
        overwritten_buffers = {get_underlying_memref(dest) for _, dest in copies}
        sources = [
            self.clone_buffer(builder, source) if get_underlying_memref(source) in overwritten_buffers else source
            for source, _ in copies
        ]
        for source, (_, dest) in zip(sources, copies):
            self.create_copy(builder, source, dest)

    def get_destination(self, op: Op, result: Value, destination: Value, *, is_read: bool) -> Value:
        """Return the memref that `op` writes `result` to. If `is_read`, it holds the elements of `destination`."""
        is_in_place = self.analysis.get_decision(result).storage in ("destination", "unchanged")
        if is_in_place and get_underlying_memref(self[destination]) in self.owned_buffers:
            return self[destination]
        builder = Builder.create_before(op)
        return self.clone_tensor(builder, destination) if is_read else self.allocate_like(builder, self[destination])

    def transfer_ownership(self, op: Op, tensors: Sequence[Value], *, is_last_use: bool) -> list[Value]:
        """Return `tensors` as distinct owned buffers. With `is_last_use`, one that the block of `op` owns is reused."""
        values: list[Value] = []
        for tensor in tensors:
            buffer = self[tensor]
            is_reusable = (
                is_last_use and buffer in self.owned_buffers and buffer.block is op.block and buffer not in values
            )
            needs_copy = tensor in self.buffers and not is_reusable
            values.append(self.clone_tensor(Builder.create_before(op), tensor) if needs_copy else buffer)
        return values

    def retype_as_owned(self, value: Value) -> None:
        """Change the block argument or result `value`, if it is a tensor, to an owned buffer."""
        if isinstance(value.type, TensorType):
            value.type = get_buffer_type(value.type)
            self.buffers[value] = value
            self.owned_buffers.add(value)

    def convert_to_buffer(self, builder: Builder, tensor: Value) -> None:
        """Give `tensor`, whose definition is not bufferized, a read-only memref."""
        type_ = get_buffer_type(tensor.shaped_type)
        self.buffers[tensor] = builder.create_value(TO_BUFFER, {"source": tensor}, type_, {"read_only": UNIT})

    def convert_to_tensor(self, user: Op, tensor: Value) -> Value:
        """Return a tensor for `user`, which is not bufferized. It aliases no memref that is written later."""
        buffer = self[tensor]
        if (conversion := get_defining_op(buffer, TO_BUFFER)) and "read_only" in conversion.attributes:
            return conversion.get_operand("source")
        builder = Builder.create_before(user)
        if user.name != "func.return" and get_underlying_memref(buffer) in self.owned_buffers:
            buffer = self.clone_tensor(builder, tensor)
        type_ = buffer.shaped_type
        return builder.create_value(TO_TENSOR, {"source": buffer}, TensorType(type_.shape, type_.element))
