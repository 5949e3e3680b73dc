"""Expressions of the loop-nest AST as Python."""

import math

from nestjit.ir.index import Index
from nestjit.loop_ir import ast
from nestjit.loop_ir.ast import VectorType
from nestjit.loop_ir.index_printer import format_index
from nestjit.loop_ir.primitives import CONVERSIONS
from nestjit.support.version import VERSION


def format_call(callee: str, *arguments: object) -> str:
    return f"{callee}({', '.join(map(str, arguments))})"


def _wrap_coefficients(index: Index) -> Index:
    """Return `index` with each coefficient reduced to a signed 64-bit value."""
    if all(abs(factor) < 2**63 for factor in index.terms.values()):
        return index
    return Index({monomial: (factor + 2**63) % 2**64 - 2**63 for monomial, factor in index.terms.items()})


class ExpressionEmitter:
    """Formats expressions, and collects the imports and definitions that they need in the module's header."""

    def __init__(self) -> None:
        self._imports: set[str] = set()
        self._type_definitions: dict[VectorType, str] = {}
        self._constants: dict[str, int] = {}
        self._shuffle_masks: dict[tuple[int, ...], str] = {}

    def format_header(self) -> list[str]:
        # The version check precedes the import, which could fail first under another version.
        lines = ["import numba", ""] * ("launcher" in self._imports) + ["from nestjit import prelude", ""]
        lines += [
            f'prelude.require_version("{VERSION}")',
            "",
            f"from nestjit.prelude import ({', '.join(sorted(self._imports))})",
        ]
        constants = [f"{name} = {value}" for name, value in self._constants.items()]
        constants += [f"{name} = ShuffleMask({indices})" for indices, name in self._shuffle_masks.items()]
        for definitions in (sorted(self._type_definitions.values()), constants):
            lines += ["", *definitions] * bool(definitions)
        return lines

    def import_name(self, name: str) -> str:
        self._imports.add(name)
        return name

    def define_constant(self, name: str, value: int) -> str:
        """Return the name of a module-level constant. It is `name`, with a suffix if that has another value."""
        if self._constants.setdefault(name, value) != value:
            return self.define_constant(f"{name}_{abs(value)}", value)
        return name

    def format_intrinsic_call(self, name: str, *arguments: object) -> str:
        return format_call(self.import_name(name), *map(self.format_expression, arguments))

    def format_type(self, type_: VectorType) -> str:
        element = self.import_name(str(type_.element_type))
        if type_ != VectorType(type_.element_type):
            arguments = element, f"rows={type_.row_count}", f"lanes={type_.lane_count}"
            self._type_definitions[type_] = f"{type_} = {self.format_intrinsic_call('vector_type', *arguments)}"
        return str(type_)

    def format_access(self, access: ast.Access) -> list[str]:
        """Return the arguments of `load` and `store`. Strides and masks that have their defaults are omitted."""
        layout = {
            "row_stride": access.row_stride
            if access.row_stride != 0 and (access.type.row_count > 1 or access.lane_stride != 1)
            else None,
            "lane_stride": access.lane_stride if access.lane_stride != 1 else None,
            "active_rows": access.active_rows,
            "active_lanes": access.active_lanes,
            "wrap_row": access.row_wrap and access.row_wrap.first_row,
            "wrap_offset": access.row_wrap and access.row_wrap.offset,
        }
        keywords = [f"{name}={self.format_expression(value)}" for name, value in layout.items() if value is not None]
        return [self.format_type(access.type), access.buffer.text, self.format_expression(access.offset), *keywords]

    def format_masked_access(self, name: str, node: ast.MaskedLoad | ast.MaskedStore, values: ast.Expr) -> str:
        """Return a call of `masked_load` or `masked_store`. `values` are the passthrough or the stored value."""
        type_, buffer, offset, *keywords = self.format_access(node.access)
        keywords += ["is_packed=1"] * node.is_packed
        operands = node.mask, values, *([node.offsets] if node.offsets else [])
        return self.format_intrinsic_call(name, type_, buffer, offset, *operands, *keywords)

    def _format_shuffle(self, node: ast.Shuffle) -> str:
        self.import_name("ShuffleMask")
        mask_name = self._shuffle_masks.setdefault(node.mask, f"SHUFFLE{len(self._shuffle_masks)}")
        return self.format_intrinsic_call("shuffle", self.format_type(node.type), mask_name, *node.operands)

    def _format_constant(self, node: ast.Constant) -> str:
        value = self.format_expression(node.value)
        if isinstance(node.value, float) and not math.isfinite(node.value):
            value = "-" * (math.copysign(1, node.value) < 0) + self.import_name(repr(abs(node.value)))
        steps = (
            {"row_step": node.row_step, "lane_step": node.lane_step}
            if node.type != VectorType(node.type.element_type)
            else {}
        )
        keywords = [f"{name}={self.format_expression(step)}" for name, step in steps.items() if step != 0]
        return self.format_intrinsic_call("constant", self.format_type(node.type), value, *keywords)

    def format_expression(self, node: object) -> str:
        match node:
            case ast.Variable(name):
                return name
            case ast.Constant():
                return self._format_constant(node)
            case ast.Gather(access, offsets, window_lanes):
                _, buffer, offset, *layout = self.format_access(access)
                tables = offsets.buffer.text, offsets.offset, *([window_lanes.buffer.text] if window_lanes else [])
                name = "gather_windows" if window_lanes else "gather"
                return self.format_intrinsic_call(name, self.format_type(node.type), buffer, offset, *tables, *layout)
            case ast.MaskedLoad():
                return self.format_masked_access("masked_load", node, node.passthrough)
            case ast.Shuffle():
                return self._format_shuffle(node)
            case ast.Load(access):
                return self.format_intrinsic_call("load", *self.format_access(access))
            case ast.Apply(primitive, operands, type_):
                result_type = [self.format_type(VectorType(type_.element_type))] if primitive in CONVERSIONS else []
                return self.format_intrinsic_call(primitive, *operands, *result_type)
            case ast.Broadcast(operand, type_):
                return self.format_intrinsic_call("broadcast", self.format_type(type_), operand)
            case ast.VectorReduce(combiner, operand):
                return self.format_intrinsic_call("reduce_lanes", self.import_name(combiner), operand)
            case ast.AsIndex(operand):
                return self.format_intrinsic_call("as_index", operand)
            case ast.AllLanes(operand):
                return self.format_intrinsic_call("all_lanes", operand)
            case ast.Compare(relation, lhs, rhs):
                return f"{self.format_expression(lhs)} {relation} {self.format_expression(rhs)}"
            case ast.BooleanOp(kind, operands):
                # `&` and `|` add no branches, which Numba is slow to compile.
                operator = " & " if kind == "and" else " | "
                return operator.join(f"({self.format_expression(operand)})" for operand in operands) or str(
                    kind == "and"
                )
            case Index():
                text = format_index(_wrap_coefficients(node))
                if "ceildiv(" in text:
                    self.import_name("ceildiv")
                return text
        return str(node)
