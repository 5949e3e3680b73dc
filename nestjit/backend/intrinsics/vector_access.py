"""The LLVM IR of a strided and masked vector access. It touches no memory outside the active elements."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

from llvmlite import ir

from nestjit.backend import compat
from nestjit.backend.intrinsics.definition import (
    POINTER,
    WORD,
    CodegenContext,
    Rows,
    as_word,
)
from nestjit.backend.intrinsics.vector_value import (
    VectorValue,
    concatenate_vectors,
    get_llvm_type,
    get_overload_suffix,
)
from nestjit.ir.types import I1, I8, I32, I64, I128
from nestjit.loop_ir.ast import VectorType
from nestjit.target.host import get_cpu_features
from nestjit.target.model import TRANSPOSE_BYTES

type Integer = int | ir.Value
_MAX_SHUFFLED_STRIDE = 4


@dataclass(frozen=True)
class VectorAccess:
    context: CodegenContext
    vector_type: VectorType
    start: ir.Value
    row_stride: Integer = 0
    lane_stride: Integer = 1
    active_rows: Integer | None = None
    active_lanes: Integer | None = None
    wrap_row: Integer | None = None
    wrap_offset: Integer = 0

    @staticmethod
    def create(
        context: CodegenContext, vector_type: VectorType, buffer: Integer, offset: Integer, **layout: Integer
    ) -> VectorAccess:
        storage_type = replace(vector_type, element_type=I8) if vector_type.element_type == I1 else vector_type
        base = context.builder.inttoptr(as_word(buffer), POINTER)
        return VectorAccess(
            context,
            storage_type,
            context.builder.gep(base, [as_word(offset)], source_etype=get_llvm_type(storage_type.element_type, 1)),
            **layout,
        )

    @property
    def _builder(self) -> ir.IRBuilder:
        return self.context.builder

    @property
    def _alignment(self) -> int:
        """NumPy aligns a complex128, the only wider element, to its parts."""
        return min(self.vector_type.element_bytes, 8)

    def get_pointer(self, row: Integer, lane: Integer = 0) -> ir.Value:
        builder, pointer = self._builder, self.start
        terms = [(row, self.row_stride), (lane, self.lane_stride)]
        if self.wrap_row is not None and row != 0:
            is_wrapped = builder.icmp_signed(">=", as_word(row), as_word(self.wrap_row))
            terms.append((builder.zext(is_wrapped, WORD), self.wrap_offset))
        for index, stride in terms:
            if index != 0:
                is_static = isinstance(index, int) and isinstance(stride, int)
                offset = as_word(index * stride) if is_static else builder.mul(as_word(index), as_word(stride))
                pointer = builder.gep(pointer, [offset], source_etype=get_llvm_type(self.vector_type.element_type, 1))
        return pointer

    def _load_contiguous(self, pointer: ir.Value, lane_count: int) -> VectorValue:
        # A tensor argument may be unaligned, as weights that are mapped from a file often are.
        value = self._builder.load(pointer, typ=get_llvm_type(self.vector_type.element_type, lane_count), align=1)
        return self.context.wrap_lanes(value, VectorType(self.vector_type.element_type, 1, lane_count))

    def store_contiguous(self, pointer: ir.Value, row: VectorValue) -> None:
        self._builder.store(row.value, pointer, align=self._alignment)

    # Loading

    def load(self) -> Rows:
        vector_type = self.vector_type
        if isinstance(self.active_lanes, int):
            narrowed = replace(
                self, vector_type=replace(vector_type, lane_count=self.active_lanes), active_lanes=None
            ).load()
            return [
                row.shuffle(None, [min(lane, row.lane_count - 1) for lane in range(vector_type.lane_count)])
                for row in narrowed
            ]
        if self._is_transposed and self.active_rows is None:
            return self._load_transposed()
        if self._is_transposed:
            can_mask = replace(self, lane_stride=1).has_masked_instructions and vector_type.element_type != I128
            load_partial = self._load_transposed if can_mask else self._load_through_stack
            return self._branch_on_full_vector(VectorAccess.load, load_partial, checks_lanes=False)
        if self.active_lanes is None or self.has_masked_instructions:
            return [self._load_row(self._clamp_row(row)) for row in range(vector_type.row_count)]
        return self._branch_on_full_vector(VectorAccess.load, self._load_through_stack)

    def _clamp_row(self, row: int) -> Integer:
        """Clamp `row` to the last active row, so that an inactive row accesses valid memory."""
        return self._clamp_index(row, self.active_rows)

    def _clamp_index(self, index: int, active_count: Integer | None) -> Integer:
        if active_count is None or index == 0:
            return index
        return (self.context.wrap_lanes(as_word(active_count), VectorType(I64)) - 1).clamp_max(index).value

    def _load_row(self, row: Integer) -> VectorValue:
        lane_count, stride = self.vector_type.lane_count, self.lane_stride
        if self.active_lanes is not None:
            vector = get_llvm_type(self.vector_type.element_type, lane_count)
            loaded = self._call_masked_intrinsic(
                "load", vector, [self.get_pointer(row)], self._build_lane_mask(self.active_lanes), [vector(None)]
            )
            return self.context.wrap_lanes(loaded, self.vector_type)
        if lane_count == 1 or stride == 1:
            return self._load_contiguous(self.get_pointer(row), lane_count)
        if stride == -1:
            return self._load_contiguous(self.get_pointer(row, lane_count - 1), lane_count).shuffle(
                None, reversed(range(lane_count))
            )
        if isinstance(stride, int) and 1 < stride <= _MAX_SHUFFLED_STRIDE and lane_count % 2 == 0:
            # Use two loads of equal width, one from each end, so that neither reads past the last element.
            load_width, half_count = lane_count // 2 * stride, lane_count // 2
            low_half = self._load_contiguous(self.get_pointer(row), load_width)
            high_half = self._load_contiguous(
                replace(self, lane_stride=1).get_pointer(row, (lane_count - 1) * stride + 1 - load_width), load_width
            )
            indices = [lane * stride + (stride - 1) * (lane >= half_count) for lane in range(lane_count)]
            return low_half.shuffle(high_half, indices)
        return self.insert_elements([self.get_pointer(row, lane) for lane in range(lane_count)])

    def load_lanes(self, row: int, first_lane: Integer, lane_count: int) -> VectorValue:
        """Load `lane_count` contiguous elements of `row`, without a lane mask."""
        return self._load_contiguous(self.get_pointer(self._clamp_row(row), first_lane), lane_count)

    def load_elements(self, row: int, lane_offsets: list[ir.Value]) -> VectorValue:
        clamped_row = self._clamp_row(row)
        return self.insert_elements([self.get_pointer(clamped_row, lane_offset) for lane_offset in lane_offsets])

    def insert_elements(self, pointers: list[ir.Value]) -> VectorValue:
        if len(pointers) == 1:
            return self._load_contiguous(pointers[0], 1)
        vector = get_llvm_type(self.vector_type.element_type, len(pointers))(ir.Undefined)
        for lane, pointer in enumerate(pointers):
            vector = self._builder.insert_element(vector, self._load_contiguous(pointer, 1).value, as_word(lane))
        return self.context.wrap_lanes(vector, self.vector_type)

    @property
    def _is_transposed(self) -> bool:
        block_size = TRANSPOSE_BYTES // self.vector_type.element_bytes
        return (
            self.row_stride == 1
            and self.wrap_row is None
            and self.lane_stride != 1
            and self.vector_type.row_count % block_size == self.vector_type.lane_count % block_size == 0
        )

    def _load_transposed(self) -> Rows:
        """Load square blocks with 16-byte rows, and transpose all blocks of a vector at once by interleaving."""
        block_size, lane_count = TRANSPOSE_BYTES // self.vector_type.element_bytes, self.vector_type.lane_count
        interleave_mask = [
            start + lane // 2 + lane_count * (lane % 2)
            for start in range(0, lane_count, block_size)
            for lane in range(block_size)
        ]
        lanes = [self._clamp_index(lane, self.active_lanes) for lane in range(lane_count)]
        rows: Rows = []
        for first_row in range(0, self.vector_type.row_count, block_size):
            chunks = [
                [self._load_column(first_row, lane, block_size) for lane in lanes[first::block_size]]
                for first in range(block_size)
            ]
            vectors = [concatenate_vectors(row) for row in chunks]
            for _ in range(block_size.bit_length() - 1):
                pairs = zip(vectors[: block_size // 2], vectors[block_size // 2 :])
                vectors = [
                    lhs.shuffle(rhs, [index + offset for index in interleave_mask])
                    for lhs, rhs in pairs
                    for offset in (0, block_size // 2)
                ]
            rows += vectors
        return rows

    def _load_column(self, first_row: int, lane: Integer, row_count: int) -> VectorValue:
        """Load `row_count` contiguous rows of `lane`, with zeros for the inactive ones."""
        pointer = self.get_pointer(first_row, lane)
        if self.active_rows is None:
            return self._load_contiguous(pointer, row_count)
        type_ = VectorType(self.vector_type.element_type, 1, row_count)
        active_count = self._builder.sub(as_word(self.active_rows), WORD(first_row))
        return VectorAccess(self.context, type_, pointer, active_lanes=active_count)._load_row(0)

    def _load_through_stack(self) -> Rows:
        stack_buffer = self.allocate_stack_buffer()
        stack_buffer.store(
            [
                self.context.wrap_lanes(
                    get_llvm_type(self.vector_type.element_type, self.vector_type.lane_count)(None), self.vector_type
                )
            ]
            * self.vector_type.row_count
        )
        self._copy_active_elements(self, stack_buffer)
        return stack_buffer.load()

    # Storing

    def store(self, rows: Rows) -> None:
        if isinstance(self.active_lanes, int):
            narrowed = replace(
                self, vector_type=replace(self.vector_type, lane_count=self.active_lanes), active_lanes=None
            )
            narrowed.store([row.shuffle(None, range(self.active_lanes)) for row in rows])
        elif self.active_rows is not None or self.active_lanes is not None:
            self._branch_on_full_vector(lambda unmasked: unmasked.store(rows), lambda: self._store_masked(rows))
        else:
            for row_index, row in enumerate(rows):
                if row.lane_count == 1 or self.lane_stride == 1:
                    self.store_contiguous(self.get_pointer(row_index), row)
                    continue
                for lane in range(row.lane_count):
                    self.store_contiguous(
                        self.get_pointer(row_index, lane),
                        row.with_value(self._builder.extract_element(row.value, as_word(lane))),
                    )

    def _store_masked(self, rows: Rows) -> None:
        if self.lane_stride != 1:
            stack_buffer = self.allocate_stack_buffer()
            stack_buffer.store(rows)
            self._copy_active_elements(stack_buffer, self)
            return
        if self.active_lanes is not None and "avx512bw" not in get_cpu_features():
            self._store_in_chunks(rows, as_word(self.active_lanes))
            return
        for row_index, row in enumerate(rows):
            with self._builder.if_then(
                self._builder.icmp_signed("<", as_word(row_index), as_word(self.active_rows or len(rows)))
            ):
                if self.active_lanes is None:
                    self.store_contiguous(self.get_pointer(row_index), row)
                else:
                    self._call_masked_intrinsic(
                        "store",
                        ir.VoidType(),
                        [row.value, self.get_pointer(row_index)],
                        self._build_lane_mask(self.active_lanes),
                        [],
                    )

    def _store_in_chunks(self, rows: Rows, active_lanes: ir.Value) -> None:
        """Store a chunk for each set bit of `active_lanes`. AVX's masked store takes dozens of cycles on AMD CPUs."""
        builder, row_indices = self._builder, list(map(self._clamp_row, range(len(rows))))
        max_lanes = self.vector_type.lane_count - (self.active_rows is None)
        for width in (1 << bit for bit in reversed(range(max_lanes.bit_length()))):
            has_chunk = builder.icmp_signed("!=", builder.and_(active_lanes, WORD(width)), WORD(0))
            chunks = [row.shuffle(None, range(width)) for row in rows]
            with builder.if_then(has_chunk):
                first_lane = builder.and_(active_lanes, WORD(-2 * width))
                # In reverse, so that the last active row overwrites the inactive ones that are clamped to it.
                for row_index, chunk in reversed(list(zip(row_indices, chunks))):
                    self.store_contiguous(self.get_pointer(row_index, first_lane), chunk)
            tails = (row.shuffle(None, ((width + lane) % row.lane_count for lane in range(width))) for row in rows)
            rows = [
                chunk.with_value(builder.select(has_chunk, tail.value, chunk.value))
                for tail, chunk in zip(tails, chunks)
            ]

    # Masking

    @property
    def has_masked_instructions(self) -> bool:
        required_feature = "avx" if self.vector_type.element_bytes >= 4 else "avx512bw"
        return self.lane_stride == 1 and required_feature in get_cpu_features()

    def _build_lane_mask(self, active_count: Integer) -> ir.Value:
        lane_count = self.vector_type.lane_count
        lane_indices = self.context.wrap_lanes(
            get_llvm_type(I32, lane_count)(list(range(lane_count))), VectorType(I32, 1, lane_count)
        )
        return (
            lane_indices
            < self.context.wrap_lanes(as_word(active_count), VectorType(I64)).cast("trunc", I32).splat(lane_count)
        ).value

    def _call_masked_intrinsic(
        self,
        operation: str,
        result_type: ir.Type,
        operands: list[ir.Value],
        mask: ir.Value,
        passthrough: list[ir.Value],
    ) -> ir.Value:
        if self.vector_type.element_type == I128:
            return self._call_masked_on_parts(operation, result_type, operands, mask, passthrough)
        arguments = [*operands, mask, *passthrough]
        row_type = get_llvm_type(self.vector_type.element_type, self.vector_type.lane_count)
        name = f"llvm.masked.{operation}.{get_overload_suffix(row_type)}.p0"
        function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
        return self._builder.call(compat.get_or_insert_function(self._builder.module, function_type, name), arguments)

    def _call_masked_on_parts(
        self,
        operation: str,
        result_type: ir.Type,
        operands: list[ir.Value],
        mask: ir.Value,
        passthrough: list[ir.Value],
    ) -> ir.Value:
        """Access each i128 lane as two i64 lanes, for which there are masked instructions."""
        lane_count, builder = self.vector_type.lane_count, self._builder
        parts = replace(self, vector_type=VectorType(I64, 1, 2 * lane_count))
        parts_type = get_llvm_type(I64, 2 * lane_count)
        lane_mask = self.context.wrap_lanes(mask, VectorType(I1, 1, lane_count))
        parts_mask = lane_mask.shuffle(None, (lane // 2 for lane in range(2 * lane_count))).value
        if operation == "store":
            operands = [builder.bitcast(operands[0], parts_type), *operands[1:]]
            return parts._call_masked_intrinsic(operation, result_type, operands, parts_mask, [])
        passthrough = [builder.bitcast(value, parts_type) for value in passthrough]
        loaded = parts._call_masked_intrinsic(operation, parts_type, operands, parts_mask, passthrough)
        return builder.bitcast(loaded, result_type)

    def _branch_on_full_vector(
        self,
        emit_unmasked: Callable[[VectorAccess], Rows | None],
        emit_masked: Callable[[], Rows | None],
        *,
        checks_lanes: bool = True,
    ) -> Rows:
        """Branch at run time to `emit_unmasked` if all rows and lanes are active, and to `emit_masked` otherwise.

        Unless `checks_lanes`, the access that `emit_unmasked` receives keeps its lane mask.
        """
        builder = self._builder
        checked_lanes, kept_lanes = (self.active_lanes, None) if checks_lanes else (None, self.active_lanes)
        sizes = ((self.active_rows, self.vector_type.row_count), (checked_lanes, self.vector_type.lane_count))
        conditions = [
            builder.icmp_signed("==", as_word(active_count), as_word(size))
            for active_count, size in sizes
            if active_count is not None
        ]
        emitters: list[Callable[[], Rows | None]] = [
            lambda: emit_unmasked(replace(self, active_rows=None, active_lanes=kept_lanes)),
            emit_masked,
        ]
        incoming = []
        with builder.if_else(reduce(builder.and_, conditions), likely=True) as branches:
            for branch, emit_branch in zip(branches, emitters):
                with branch:
                    if rows := emit_branch():
                        incoming.append((self.context.pack_rows(rows), builder.block))
        if not incoming:
            return []
        phi = builder.phi(incoming[0][0].type)
        for value, block in incoming:
            phi.add_incoming(value, block)
        return self.context.unpack_rows(phi, self.vector_type)

    def allocate_stack_buffer(self) -> VectorAccess:
        element_count = self.vector_type.row_count * self.vector_type.lane_count
        with self._builder.goto_entry_block():
            start = self._builder.alloca(get_llvm_type(self.vector_type.element_type, 1), element_count)
        start.type = POINTER
        return VectorAccess(self.context, self.vector_type, start, self.vector_type.lane_count)

    def _copy_active_elements(self, source: VectorAccess, target: VectorAccess) -> None:
        builder = self._builder
        with (
            compat.for_range(builder, as_word(self.active_rows or self.vector_type.row_count)) as row,
            compat.for_range(builder, as_word(self.active_lanes or self.vector_type.lane_count)) as lane,
        ):
            self.store_contiguous(
                target.get_pointer(row.index, lane.index),
                self._load_contiguous(source.get_pointer(row.index, lane.index), 1),
            )
