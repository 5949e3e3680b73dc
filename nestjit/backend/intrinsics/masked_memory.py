"""The intrinsics for `ast.MaskedLoad` and `ast.MaskedStore`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from llvmlite import ir

from nestjit.backend import compat
from nestjit.backend.intrinsics.definition import POINTER, WORD, CodegenContext, Rows, as_word, define_intrinsic
from nestjit.backend.intrinsics.memory import from_storage_type, to_storage_type
from nestjit.backend.intrinsics.values import broadcast_rows
from nestjit.backend.intrinsics.vector_access import Integer, VectorAccess
from nestjit.backend.intrinsics.vector_value import get_overload_suffix
from nestjit.ir.types import I1, I64
from nestjit.loop_ir.ast import VectorType
from nestjit.target.host import get_cpu_features

_MAX_GATHERED_ELEMENTS = 96
_MAX_SCALARIZED_ELEMENTS = 32
"""Without an instruction, LLVM emits a branch for each element. A larger access is a loop, to bound compile time."""


@define_intrinsic(lambda vector_type, *_: vector_type)
def masked_load(
    context: CodegenContext,
    vector_type: VectorType,
    buffer: Integer,
    offset: Integer,
    mask: Rows,
    passthrough: Rows,
    offsets: Rows | None = None,
    is_packed: int = 0,
    **layout: Integer,
) -> Rows:
    access = _MaskedAccess.create(
        VectorAccess.create(context, vector_type, buffer, offset, **layout), mask, offsets, is_packed
    )
    return from_storage_type(access.load(to_storage_type(passthrough, vector_type)), vector_type)


@define_intrinsic(lambda *_: None)
def masked_store(
    context: CodegenContext,
    vector_type: VectorType,
    buffer: Integer,
    offset: Integer,
    mask: Rows,
    value: Rows,
    offsets: Rows | None = None,
    is_packed: int = 0,
    **layout: Integer,
) -> None:
    access = _MaskedAccess.create(
        VectorAccess.create(context, vector_type, buffer, offset, **layout), mask, offsets, is_packed
    )
    access.store(to_storage_type(value, vector_type))


@dataclass(frozen=True)
class _MaskedAccess:
    memory: VectorAccess
    mask: Rows
    offsets: Rows | None
    is_packed: bool

    @staticmethod
    def create(memory: VectorAccess, mask: Rows, offsets: Rows | None, is_packed: int) -> _MaskedAccess:
        shape = memory.vector_type.row_count, memory.vector_type.lane_count
        return _MaskedAccess(
            memory, broadcast_rows(mask, *shape), offsets and broadcast_rows(offsets, *shape), bool(is_packed)
        )

    @property
    def _builder(self) -> ir.IRBuilder:
        return self.memory.context.builder

    @property
    def _needs_loop(self) -> bool:
        vector_type = self.memory.vector_type
        if self.is_packed and self.memory.lane_stride != 1:
            return True
        if self.is_packed:
            is_native = vector_type.element_bytes >= 4 and "avx512f" in get_cpu_features()
        else:
            is_native = not self.offsets and self.memory.has_masked_instructions
        return not is_native and vector_type.element_count > _MAX_SCALARIZED_ELEMENTS

    def load(self, passthrough: Rows) -> Rows:
        vector_type = self.memory.vector_type
        if vector_type.lane_count == 1 or (self.offsets and vector_type.element_count <= _MAX_GATHERED_ELEMENTS):
            return self._load_elements(passthrough)
        if self._needs_loop:
            stack_buffer = self._spill_rows(passthrough)
            self._emit_element_loop(
                lambda pointer, row, lane: self._copy_element(pointer, stack_buffer.get_pointer(row, lane))
            )
            return stack_buffer.load()
        return [
            values.with_value(self._call_intrinsic("expandload" if self.is_packed else "load", row, [], [values.value]))
            for row, values in enumerate(passthrough)
        ]

    def _load_elements(self, passthrough: Rows) -> Rows:
        """Load each element without a branch: from memory if it is active, and else from a valid dummy address."""
        builder, dummy, rows = self._builder, self.memory.allocate_stack_buffer().start, []
        for row, (mask, fallback) in enumerate(zip(self.mask, passthrough)):
            offsets = self.offsets[row] if self.offsets else mask.cast("zext", I64).coerce_operand(0)
            start = offsets.with_value(builder.ptrtoint(self.memory.get_pointer(row), WORD))
            start, fallback_address = (
                replace(start, value=address, lane_count=1).splat(mask.lane_count)
                for address in (start.value, builder.ptrtoint(dummy, WORD))
            )
            addresses = mask.select(start + offsets * self.memory.vector_type.element_bytes, fallback_address)
            pointers = [
                builder.inttoptr(addresses.shuffle(None, [lane]).value, POINTER) for lane in range(mask.lane_count)
            ]
            rows.append(mask.select(self.memory.insert_elements(pointers), fallback))
        return rows

    def store(self, rows: Rows) -> None:
        builder = self._builder
        if self._needs_loop:
            stack_buffer = self._spill_rows(rows)
            self._emit_element_loop(
                lambda pointer, row, lane: self._copy_element(stack_buffer.get_pointer(row, lane), pointer)
            )
            return
        for row, (mask, values) in enumerate(zip(self.mask, rows)):
            if self.offsets or mask.lane_count == 1:
                for lane in range(mask.lane_count):
                    offset = self.offsets[row].shuffle(None, [lane]).value if self.offsets else 0
                    with builder.if_then(mask.shuffle(None, [lane]).value):
                        pointer = replace(self.memory, lane_stride=1).get_pointer(row, offset)
                        self.memory.store_contiguous(pointer, values.shuffle(None, [lane]))
            elif self.is_packed:
                self._call_intrinsic("compressstore", row, [values.value], [])
            else:
                # A masked store takes dozens of cycles on some CPUs, whatever its mask.
                with builder.if_else((~mask).reduce_or()) as (partial_branch, full_branch):
                    with partial_branch, builder.if_then(mask.reduce_or()):
                        self._call_intrinsic("store", row, [values.value], [])
                    with full_branch:
                        self.memory.store_contiguous(self.memory.get_pointer(row), values)

    def _call_intrinsic(
        self, operation: str, row: int, stored: list[ir.Value], passthrough: list[ir.Value]
    ) -> ir.Value:
        row_type = (stored or passthrough)[0].type
        name = f"llvm.masked.{operation}.{get_overload_suffix(row_type)}{'' if self.is_packed else '.p0'}"
        arguments = [*stored, self.memory.get_pointer(row), self.mask[row].value, *passthrough]
        function_type = ir.FunctionType(
            ir.VoidType() if stored else row_type, [argument.type for argument in arguments]
        )
        return self._builder.call(compat.get_or_insert_function(self._builder.module, function_type, name), arguments)

    def _spill_rows(self, rows: Rows) -> VectorAccess:
        vector_type = VectorType(rows[0].type, len(rows), rows[0].lane_count)
        stack_buffer = replace(self.memory, vector_type=vector_type).allocate_stack_buffer()
        stack_buffer.store(rows)
        return stack_buffer

    def _copy_element(self, source: ir.Value, target: ir.Value) -> None:
        self.memory.store_contiguous(target, self.memory.insert_elements([source]))

    def _emit_element_loop(self, emit_element: Callable[[ir.Value, ir.Value, ir.Value], None]) -> None:
        """Emit a loop that runs the code of `emit_element(pointer, row, lane)` for each active element, in order."""
        builder, vector_type = self._builder, self.memory.vector_type
        masks = self._spill_rows(to_storage_type(self.mask, replace(vector_type, element_type=I1)))
        offsets = self._spill_rows(self.offsets) if self.offsets else None
        with builder.goto_entry_block():
            count = builder.alloca(WORD)
        builder.store(WORD(0), count)
        with (
            compat.for_range(builder, as_word(vector_type.row_count)) as row_loop,
            compat.for_range(builder, as_word(vector_type.lane_count)) as lane_loop,
        ):
            row, lane = row_loop.index, lane_loop.index
            with builder.if_then(masks.insert_elements([masks.get_pointer(row, lane)]).compare("ne", 0).value):
                if offsets:
                    offset = offsets.insert_elements([offsets.get_pointer(row, lane)]).value
                    pointer = replace(self.memory, lane_stride=1).get_pointer(row, offset)
                else:
                    pointer = self.memory.get_pointer(row, builder.load(count) if self.is_packed else lane)
                emit_element(pointer, row, lane)
                builder.store(builder.add(builder.load(count), WORD(1)), count)
