"""Prints ops as mlir-opt does."""

from nestjit.dialects.definition import DEFINITIONS, OpDefinition, OperationState, get_printed_name
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.core import Block, Op, Region, Value
from nestjit.syntax.clauses import DEFAULT_LLVM_VERSION
from nestjit.syntax.directives.directive import OpPrinter
from nestjit.syntax.formats import Field, Format, get_generic_format, get_op_format
from nestjit.syntax.formatter import AttributeFormatter
from nestjit.syntax.generic import get_flat_operands, to_generic
from nestjit.syntax.names import SSANameState
from nestjit.syntax.strings import quote_string


def print_op(op: Op, generic: bool = False, local_scope: bool = False, llvm_version: int = DEFAULT_LLVM_VERSION) -> str:
    """Return `op` as MLIR with a trailing newline. Maps are inlined if `local_scope` is set or `op` is nested."""
    is_top_level = op.parent is None and not local_scope
    isolated_ops = (
        ancestor
        for ancestor in (op, *op.iter_ancestors())
        if ancestor.parent is None or has_trait(ancestor, Trait.ISOLATED_FROM_ABOVE)
    )
    formatter = AttributeFormatter(is_top_level, llvm_version)
    text = Printer(SSANameState(next(isolated_ops), generic), formatter, generic).format_op(op, "", "builtin")
    return f"{formatter.format_aliases()}{text}\n{formatter.format_resources()}"


def _create_custom_state(op: Op, definition: OpDefinition) -> OperationState:
    state = OperationState(op.name, attributes=definition.drop_defaults(op.attributes), regions=list(op.regions))
    for name, items in op.groups.items():
        if items:
            state.operands[name] = items
            state.types[name] = [item.type for item in items if isinstance(item, Value)]
    if "operands" not in definition.operands:
        state.types["operands"] = [value.type for value in get_flat_operands(op)]
    if op.results:
        state.types["results"] = [result.type for result in op.results]
    if definition.on_print:
        definition.on_print(op, state)
    return state


class Printer:
    """Prints ops with the given SSA names and attribute formatter."""

    def __init__(self, names: SSANameState, formatter: AttributeFormatter, is_generic: bool) -> None:
        self._names, self._formatter, self._is_generic = names, formatter, is_generic

    def format_op(self, op: Op, indent: str, default_dialect: str | None) -> str:
        definition = None if self._is_generic else DEFINITIONS.get(op.name)
        op_name = get_printed_name(op)
        if definition is None:
            name, format, state = (
                quote_string(op_name),
                get_generic_format(),
                to_generic(op, self._formatter.llvm_version),
            )
        else:
            dialect, _, short_name = op_name.partition(".")
            name = short_name if dialect == default_dialect and "." not in short_name else op_name
            format, state = get_op_format(op.name), _create_custom_state(op, definition)

        def format_ops(block: Block, prints_terminator: bool) -> str:
            ops = list(block)
            if (
                definition
                and not prints_terminator
                and has_trait(op, Trait.IMPLICIT_TERMINATOR)
                and _is_implicit_terminator(ops[-1], op)
            ):
                ops.pop()
            dialect = definition.default_dialect if definition else None
            return "".join([f"{indent}  {self.format_op(nested_op, f'{indent}  ', dialect)}\n" for nested_op in ops])

        def format_region(region: Region, has_label: bool, prints_terminator: bool) -> str:
            entry, *other_blocks = region.blocks
            parts = [f"{indent}{self._format_header(entry)}\n"] if has_label and self._needs_label(entry) else []
            parts.append(format_ops(entry, prints_terminator))
            if other_blocks:
                predecessors = self._collect_predecessor_labels(region)
                for block in other_blocks:
                    parts.append(
                        f"{indent}{self._format_header(block)}  // {_format_predecessors(predecessors[block])}\n"
                    )
                    parts.append(format_ops(block, prints_terminator))
            return f"{{\n{''.join(parts)}{indent}}}"

        elided_attributes = format.names.intersection(definition.properties) if definition else frozenset()
        printer = OpPrinter(
            op,
            state,
            elided_attributes,
            self._names.get_value_name,
            self._names.get_label,
            self._formatter,
            format_region,
            indent,
        )
        return f"{self._names.get_result_list(op)}{name}{_print_format(printer, format, is_optional=False)}"

    def _format_header(self, block: Block) -> str:
        arguments = ", ".join(
            f"{self._names.get_value_name(argument)}: {self._formatter.format_type(argument.type)}"
            for argument in block.arguments
        )
        return f"{self._names.get_label(block)}{f'({arguments})' if arguments else ''}:"

    def _collect_predecessor_labels(self, region: Region) -> dict[Block, list[str]]:
        labels: dict[Block, list[str]] = {block: [] for block in region.blocks}
        for block in region.blocks:
            for successor in block.successors:
                labels[successor].append(self._names.get_label(block))
        return labels

    def _needs_label(self, entry: Block) -> bool:
        if entry.arguments:
            return True
        # The generic form distinguishes an empty block from no block. The former is valid only without a terminator.
        definition = DEFINITIONS.get(entry.parent_op.name) if entry.parent_op else None
        return self._is_generic and entry.is_empty and definition is not None and not definition.terminator


def _format_predecessors(labels: list[str]) -> str:
    if not labels:
        return "no predecessors"
    return f"{'pred' if len(labels) == 1 else f'{len(labels)} preds'}: {', '.join(labels)}"


def _is_implicit_terminator(terminator: Op, parent: Op) -> bool:
    has_contents = (
        terminator.operands or terminator.attributes or any(not block.is_empty for block in terminator.blocks)
    )
    return not has_contents and not parent.results


def _print_format(printer: OpPrinter, format: Format, is_optional: bool = True) -> str:
    """Print `format`. Elide an optional group if its anchor is absent or, lacking one, all subgroups are empty."""
    parts, is_anchored, has_contents = [], not is_optional, False
    for element in format.elements:
        if isinstance(element, str):
            parts.append(element.replace("\n", f"\n{printer.indent}"))
        elif isinstance(element, Field):
            text = element.directive.print(printer, element.name)
            if text is None and not is_anchored:
                return ""
            is_anchored = True
            parts.append(text or "")
        else:
            parts.append(_print_format(printer, element))
            has_contents = has_contents or bool(parts[-1])
    return "".join(parts) if is_anchored or has_contents else ""
