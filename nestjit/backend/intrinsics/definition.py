"""Intrinsics, which Numba compiles by calling their LLVM IR builders, and the Numba type of a vector.

`numba.extending.intrinsic` does the same through a template and a registration for each signature. Emitted code
consists mostly of intrinsic calls, so these use the underlying typing and lowering hooks directly.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, typeof_impl

from nestjit.backend import compat
from nestjit.backend.intrinsics.vector_value import VectorValue, concatenate_vectors, get_llvm_type
from nestjit.ir.types import I1
from nestjit.loop_ir.ast import VectorType
from nestjit.target.host import get_cpu_features, get_host_target

WORD, POINTER = ir.IntType(64), ir.PointerType()


class NumbaVectorType(types.Type):  # type: ignore[misc]
    def __init__(self, vector_type: VectorType) -> None:
        self.vector_type = vector_type
        super().__init__(str(vector_type))


@register_model(NumbaVectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """Represents a 2-D vector as one Numba value, which compiles three times as fast as a variable for each row."""

    def __init__(self, manager: Any, type_: NumbaVectorType) -> None:
        super().__init__(manager, type_, _get_packed_type(type_.vector_type))


def _get_chunk_lane_count(vector_type: VectorType) -> int:
    """Return the lane count of the LLVM vectors that store one row of `vector_type`.

    Across basic blocks, LLVM scalarizes a wide mask, and any vector whose length is not a power of two.
    """
    padded_count = 1 << (vector_type.lane_count - 1).bit_length()
    return (
        padded_count
        if padded_count == vector_type.lane_count and vector_type.element_type != I1
        else min(padded_count, get_host_target().get_lane_count(vector_type.element_bytes))
    )


def _get_packed_type(vector_type: VectorType) -> ir.Type:
    chunk_type, chunk_count = (
        get_llvm_type(vector_type.element_type, _get_chunk_lane_count(vector_type)),
        vector_type.row_count * -(-vector_type.lane_count // _get_chunk_lane_count(vector_type)),
    )
    return chunk_type if chunk_count == 1 else ir.ArrayType(chunk_type, chunk_count)


class StaticType(types.Dummy, types.Callable):  # type: ignore[misc]
    """The singleton type of a Python object, which makes the object a compile-time constant."""

    def __init__(self, value: object) -> None:
        self.value = value
        super().__init__(f"static({value})")

    @property
    def key(self) -> object:
        return self.value

    def get_call_type(self, context: Any, arguments: Sequence[Any], keywords: object) -> Any:
        return compat.signature(self.infer_result_type(arguments), *arguments)

    def infer_result_type(self, argument_types: Iterable[Any]) -> Any:
        assert isinstance(self.value, Intrinsic)
        return get_numba_type(self.value.infer_result(*map(_unwrap_type, argument_types)))

    def get_call_signatures(self) -> tuple[list[object], bool]:
        return [], True

    def get_impl_key(self, signature_: object) -> object:
        return self.value


register_model(StaticType)(models.OpaqueModel)


@cache
def get_numba_type(type_: VectorType | type | None) -> Any:
    """Return the Numba type for a `VectorType`, `int`, `bool` or `None`."""
    if isinstance(type_, VectorType):
        return NumbaVectorType(type_)
    return types.int64 if type_ is int else types.boolean if type_ is bool else types.none


def _unwrap_type(type_: Any) -> object:
    """Return the `VectorType` or the static value that the Numba type `type_` represents, or None."""
    return type_.vector_type if type(type_) is NumbaVectorType else type_.value if type(type_) is StaticType else None


@dataclass(frozen=True)
class CodegenContext:
    """The insertion point of an intrinsic's code."""

    numba_context: Any
    builder: ir.IRBuilder
    is_cold: bool = False
    """Whether the size of the code matters more than its speed."""

    @cached_property
    def failure_block(self) -> ir.Block:
        """A block that returns from the function with a failure status."""
        self.numba_context.call_conv.return_exc(ir.IRBuilder(block := self.builder.append_basic_block()))
        return block

    def wrap_lanes(self, value: ir.Value, vector_type: VectorType) -> VectorValue:
        return VectorValue(self.builder, value, vector_type.element_type, vector_type.lane_count, get_cpu_features())

    def pack_rows(self, rows: Rows) -> ir.Value:
        """Pack `rows` into one LLVM value."""
        vector_type = VectorType(rows[0].type, len(rows), rows[0].lane_count)
        width, chunks = _get_chunk_lane_count(vector_type), rows
        if width != vector_type.lane_count:
            lane_ranges = [range(start, start + width) for start in range(0, vector_type.lane_count, width)]
            chunks = [
                row.shuffle(None, (min(lane, vector_type.lane_count - 1) for lane in lane_range))
                for row in rows
                for lane_range in lane_ranges
            ]
        if len(chunks) == 1:
            return chunks[0].value
        packed = _get_packed_type(vector_type)(ir.Undefined)
        for index, chunk in enumerate(chunks):
            packed = self.builder.insert_value(packed, chunk.value, index)
        return packed

    def unpack_rows(self, packed: ir.Value, vector_type: VectorType) -> Rows:
        """Split `packed` into rows. This is the inverse of `pack_rows`."""
        is_single_chunk, chunk_type = (
            not isinstance(packed.type, ir.ArrayType),
            VectorType(vector_type.element_type, 1, _get_chunk_lane_count(vector_type)),
        )
        values = (
            [packed]
            if is_single_chunk
            else [self.builder.extract_value(packed, index) for index in range(packed.type.count)]
        )
        chunks, chunks_per_row = (
            [self.wrap_lanes(value, chunk_type) for value in values],
            len(values) // vector_type.row_count,
        )
        if chunk_type.lane_count == vector_type.lane_count:
            return chunks
        return [
            concatenate_vectors(chunks[index : index + chunks_per_row]).shuffle(None, range(vector_type.lane_count))
            for index in range(0, len(chunks), chunks_per_row)
        ]


Rows = list[VectorValue]
"""A 2-D vector during code generation: one value for each row."""


@dataclass(eq=False)
class Intrinsic:
    """A function that is lowered inline to LLVM IR.

    `build` takes a `CodegenContext`, then each argument as `Rows`, a static object, an `int` or an LLVM value.
    """

    name: str
    infer_result: Callable[..., VectorType | type | None] = field(repr=False)
    build: Callable[..., Any] = field(repr=False)
    callees: Sequence[Any] = field(default=(), repr=False)
    """The kernels that the intrinsic calls, which must be loaded with its caller."""

    def __post_init__(self) -> None:
        # Kernels call `build` directly. The body of a `prange` goes through Numba's own lookup.
        lower_builtin(self, types.VarArg(types.Any))(self._lower_call)

    def __call__(self, *arguments: object, **keywords: object) -> Any:
        raise TypeError(f"{self.name} can only be called from a kernel")

    def _lower_call(self, numba_context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[Any]) -> ir.Value:
        context = CodegenContext(numba_context, builder)
        result = self.build(context, *(unwrap_argument(context, *argument) for argument in zip(signature.args, values)))
        if result is None:
            return numba_context.get_dummy_value()
        return context.pack_rows(result) if isinstance(result, list) else result


def unwrap_argument(context: CodegenContext, type_: Any, value: ir.Value) -> object:
    if type(type_) is NumbaVectorType:
        return context.unpack_rows(value, type_.vector_type)
    if type(type_) is StaticType:
        return type_.value
    return type_.literal_value if type(type_) is types.IntegerLiteral else value


def define_intrinsic(
    infer_result: Callable[..., VectorType | type | None], callees: Sequence[Any] = ()
) -> Callable[[Callable[..., Any]], Intrinsic]:
    """Return a decorator that turns an LLVM IR builder into an `Intrinsic`.

    `infer_result` takes the vector type or the static value of each positional argument, and returns the result type.
    """
    return lambda build: Intrinsic(build.__name__, infer_result, build, callees)


def as_word(value: int | ir.Value) -> ir.Value:
    return WORD(value) if isinstance(value, int) else value


typeof_impl.register(Intrinsic)(lambda value, _: StaticType(value))
typeof_impl.register(VectorType)(lambda value, _: StaticType(value))
