"""An LLVM IR builder that hoists and reuses pure instructions, and formats frequent ones as it creates them.

llvmlite offers LLVM's own code motion only as part of a whole pipeline, and takes three times as long to format IR.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

_BOOLEAN, _VOID = ir.IntType(1), ir.VoidType()
_PREDICATES = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


class _FormattedInstruction(ir.Value):  # type: ignore[misc]
    def __init__(self, type_: ir.Type, reference: str, text: str, loop_depth: int) -> None:
        self.type, self._reference, self._text, self.loop_depth = type_, reference, text, loop_depth
        self.operand_text = f"{type_!s} {reference}"

    @property
    def function_type(self) -> ir.FunctionType:
        return self.type.pointee

    def get_reference(self) -> str:
        return self._reference

    def __format__(self, _: str) -> str:
        return self._text


def _format_operand(value: ir.Value) -> str:
    return value.operand_text if type(value) is _FormattedInstruction else f"{value.type!s} {value.get_reference()}"


def _format_operands(operands: Sequence[ir.Value]) -> str:
    return ", ".join(map(_format_operand, operands))


def _define_binary_instruction(opcode: str) -> Callable[..., ir.Value]:
    def emit_instruction(
        self: KernelBuilder, lhs: ir.Value, rhs: ir.Value, name: str = "", flags: Sequence[str] = ()
    ) -> ir.Value:
        return self.emit_binary_instruction(" ".join((opcode, *flags)), lhs, rhs)

    return emit_instruction


def _define_cast(opcode: str) -> Callable[..., ir.Value]:
    def emit_cast(self: KernelBuilder, value: ir.Value, type_: ir.Type, name: str = "") -> ir.Value:
        if value.type == type_:
            return value
        return self._emit_pure(type_, f"{opcode} {_format_operand(value)} to {type_!s}", (value,))

    return emit_cast


class KernelBuilder(ir.IRBuilder):  # type: ignore[misc]
    """It must insert only at the end of a block's body. It ignores names, and leaves type checks to LLVM's parser."""

    def __init__(self, block: ir.Block) -> None:
        super().__init__(block)
        self.preheaders: Sequence[ir.Block] = ()
        """For each loop around the insertion point, outermost first, a terminated block that dominates it."""
        self._value_count = 0
        self._pure_instructions: dict[tuple[ir.Block, str], ir.Value] = {}

    def _insert(self, instruction: ir.Value) -> None:
        instruction.loop_depth = len(self.preheaders)
        super()._insert(instruction)

    def _create_instruction(self, type_: ir.Type, text: str, loop_depth: int) -> ir.Value:
        self._value_count += 1
        reference = f"%v{self._value_count}"
        return _FormattedInstruction(type_, reference, f"{reference} = {text}", loop_depth)

    def _emit_pure(self, type_: ir.Type, text: str, operands: Sequence[ir.Value]) -> ir.Value:
        """Emit an instruction that cannot trap, outside each loop in which its operands are invariant."""
        depth = max([getattr(operand, "loop_depth", 0) for operand in operands])
        is_hoisted = depth < len(self.preheaders)
        key = block, _ = self.preheaders[depth] if is_hoisted else self.block, text
        if (instruction := self._pure_instructions.get(key)) is None:
            instruction = self._pure_instructions[key] = self._create_instruction(type_, text, depth)
            if is_hoisted:
                block.instructions.insert(-1, instruction)
            else:
                self._insert(instruction)
        return instruction

    def emit_binary_instruction(self, opcode: str, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
        """It may be executed speculatively, so a divisor must be safe."""
        return self._emit_pure(lhs.type, f"{opcode} {_format_operand(lhs)}, {rhs.get_reference()}", (lhs, rhs))

    def emit_comparison(self, opcode: str, predicate: str, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
        type_ = ir.VectorType(_BOOLEAN, lhs.type.count) if type(lhs.type) is ir.VectorType else _BOOLEAN
        return self._emit_pure(type_, f"{opcode} {predicate} {_format_operand(lhs)}, {rhs.get_reference()}", (lhs, rhs))

    # Overrides

    add, sub, mul, and_, or_, xor = map(_define_binary_instruction, ("add", "sub", "mul", "and", "or", "xor"))
    shl, ashr, lshr, fadd, fsub, fmul = map(_define_binary_instruction, ("shl", "ashr", "lshr", "fadd", "fsub", "fmul"))
    inttoptr, ptrtoint, zext, sext, trunc = map(_define_cast, ("inttoptr", "ptrtoint", "zext", "sext", "trunc"))

    def icmp_signed(self, relation: str, lhs: ir.Value, rhs: ir.Value, name: str = "") -> ir.Value:
        predicate = {"==": "eq", "!=": "ne"}.get(relation) or f"s{_PREDICATES[relation]}"
        return self.emit_comparison("icmp", predicate, lhs, rhs)

    def select(self, *operands: ir.Value, name: str = "") -> ir.Value:
        return self._emit_pure(operands[1].type, f"select {_format_operands(operands)}", operands)

    def insert_element(self, *operands: ir.Value, name: str = "") -> ir.Value:
        return self._emit_pure(operands[0].type, f"insertelement {_format_operands(operands)}", operands)

    def shuffle_vector(self, *operands: ir.Value, name: str = "") -> ir.Value:
        type_, lane_count = operands[0].type, operands[2].type.count
        type_ = type_ if type_.count == lane_count else ir.VectorType(type_.element, lane_count)
        return self._emit_pure(type_, f"shufflevector {_format_operands(operands)}", operands)

    def extract_value(self, aggregate: ir.Value, index: Any, name: str = "") -> ir.Value:
        if type(aggregate.type) is not ir.ArrayType:
            return super().extract_value(aggregate, index, name)
        return self._emit_pure(
            aggregate.type.element, f"extractvalue {_format_operand(aggregate)}, {index}", (aggregate,)
        )

    def insert_value(self, aggregate: ir.Value, value: ir.Value, index: Any, name: str = "") -> ir.Value:
        operands = aggregate, value
        if type(aggregate.type) is not ir.ArrayType:
            return super().insert_value(*operands, index, name)
        return self._emit_pure(aggregate.type, f"insertvalue {_format_operands(operands)}, {index}", operands)

    def gep(
        self, pointer: ir.Value, indices: Sequence[ir.Value], source_etype: ir.Type | None = None, **options: Any
    ) -> ir.Value:
        operands = pointer, *indices
        if source_etype is None or options:
            return super().gep(pointer, indices, source_etype=source_etype, **options)
        return self._emit_pure(pointer.type, f"getelementptr {source_etype!s}, {_format_operands(operands)}", operands)

    def store(self, value: ir.Value, pointer: ir.Value, align: int | None = None, metadata: str = "") -> None:
        text = f"store {_format_operands((value, pointer))}{f', align {align}' if align else ''}{metadata}"
        self._insert(_FormattedInstruction(_VOID, "", text, 0))

    def load(self, pointer: ir.Value, name: str = "", align: int | None = None, typ: ir.Type | None = None) -> ir.Value:
        if typ is None:
            return super().load(pointer, name, align)
        text = f"load {typ!s}, {_format_operand(pointer)}{f', align {align}' if align else ''}"
        self._insert(instruction := self._create_instruction(typ, text, 0))
        return instruction
