"""Directives for regions, and for the block arguments that an op declares in its custom syntax."""

from collections.abc import Sequence

from nestjit.dialects.constraints import require
from nestjit.ir.attributes import DenseArray, Dictionary, as_integers
from nestjit.ir.types import INDEX, FunctionType, Type
from nestjit.syntax.directives.directive import Directive, OpParser, OpPrinter
from nestjit.syntax.tree import ParsedRegion, Token

type Parameter = tuple[Token | None, Type, Dictionary | None]
_NO_ATTRIBUTES = Dictionary(())


def _print_region(printer: OpPrinter, name: str, prints_terminator: bool = False) -> str | None:
    """Print the next region. Return None for an empty region that requires a terminator, such as an omitted `else`."""
    if not printer.state.regions:
        return None
    region, has_label, printer.has_named_arguments = (
        printer.state.regions.pop(0),
        not printer.has_named_arguments,
        False,
    )
    is_absent = region.entry.is_empty and (prints_terminator or name == "else")
    return None if is_absent else printer.format_region(region, has_label, prints_terminator)


def _print_inline_region(printer: OpPrinter, name: str) -> str:
    """Print the first op of the region on one line, without its result names. The terminator forwards the results."""
    first_line = (_print_region(printer, name) or "").split("\n")[1].strip()
    return f"{{ {first_line.partition(' = ')[2] if first_line.startswith('%') else first_line} }}"


def _parse_regions(parser: OpParser, _: str, regions: list[ParsedRegion]) -> None:
    for region in regions:
        parser.add_region(region)


def _print_regions(printer: OpPrinter, _: str) -> str | None:
    return ", ".join([printer.format_region(region, True, True) for region in printer.state.regions]) or None


def _parse_cases(parser: OpParser, name: str, cases: list[tuple[int, ParsedRegion]]) -> None:
    parser.state.attributes[name] = DenseArray(tuple(case_value for case_value, _ in cases))
    _parse_regions(parser, name, [region for _, region in cases])


def _print_cases(printer: OpPrinter, name: str) -> str:
    case_values = as_integers(printer.state.attributes.pop(name))
    return "".join(
        f"\n{printer.indent}case {case_value} {_print_region(printer, name, prints_terminator=True)}"
        for case_value in case_values
    )


def _parse_induction_variables(parser: OpParser, _: str, names: list[Token]) -> None:
    parser.arguments += [(name, INDEX) for name in names]


def _print_induction_variables(printer: OpPrinter, _: str) -> str:
    """Print the block arguments, except those bound to `inits`. scf.parallel binds none."""
    arguments, printer.has_named_arguments = printer.op.body.arguments, True
    iter_arg_count = 0 if printer.op.name == "scf.parallel" else len(printer.op.get_mixed_values("inits"))
    return printer.format_operands(arguments[: len(arguments) - iter_arg_count])


def _parse_bindings(parser: OpParser, name: str, bindings: list[tuple[Token, Token]]) -> None:
    values = parser.state.operands[name] = [parser.resolve_value(value) for _, value in bindings]
    parser.arguments += [(argument, value.type) for (argument, _), value in zip(bindings, values)]


def _print_bindings(printer: OpPrinter, name: str) -> str | None:
    values, printer.has_named_arguments = printer.op.get_values(name), True
    pairs = zip(printer.op.body.arguments[-len(values) :], values)
    return (
        ", ".join(f"{printer.get_value_name(argument)} = {printer.get_value_name(value)}" for argument, value in pairs)
        or None
    )


def _parse_arguments(parser: OpParser, _: str, arguments: list[tuple[Token, Type]]) -> None:
    parser.arguments += arguments


def _print_arguments(printer: OpPrinter, _: str) -> str | None:
    if not printer.state.regions:
        return None
    printer.has_named_arguments = True
    return ", ".join(
        f"{printer.get_value_name(argument)}: {printer.formatter.format_type(argument.type)}"
        for argument in printer.op.body.arguments
    )


def _parse_parameters(parser: OpParser, name: str, signature: tuple[list[Parameter], list[Parameter] | None]) -> None:
    inputs, results, state = signature[0], signature[1] or [], parser.state
    parser.arguments += [(argument, type_) for argument, type_, _ in inputs if argument]
    is_consistent = len(parser.arguments) in (0, len(inputs)) and not any(result for result, _, _ in results)
    require(is_consistent, "expected names on all arguments or on none, and no names on results")
    state.attributes[name] = FunctionType(
        tuple(type_ for _, type_, _ in inputs), tuple(type_ for _, type_, _ in results)
    )
    for key, parameters in ("arg_attrs", inputs), ("res_attrs", results):
        if any(attributes and attributes.entries for _, _, attributes in parameters):
            state.attributes[key] = tuple(attributes or _NO_ATTRIBUTES for _, _, attributes in parameters)


def _print_parameters(printer: OpPrinter, name: str) -> str:
    attributes, formatter, type_ = (
        printer.state.attributes,
        printer.formatter,
        printer.op.get_attribute(name, FunctionType),
    )

    def format_parameters(names: Sequence[str], types: Sequence[Type], key: str) -> str:
        dictionaries = attributes.pop(key, None)
        parts = [
            f"{names[index] if names else ''}{formatter.format_type(parameter_type)}"
            for index, parameter_type in enumerate(types)
        ]
        for index, dictionary in enumerate(dictionaries if isinstance(dictionaries, tuple) else ()):
            parts[index] += "" if dictionary == _NO_ATTRIBUTES else f" {formatter.format_attribute(dictionary)}"
        return ", ".join(parts)

    printer.has_named_arguments = True
    arguments = printer.op.regions[0].entry.arguments
    inputs = format_parameters(
        [f"{printer.get_value_name(argument)}: " for argument in arguments], type_.inputs, "arg_attrs"
    )
    if not type_.results:
        return f"({inputs})"
    results = (
        f"({format_parameters([], type_.results, 'res_attrs')})"
        if "res_attrs" in attributes
        else formatter.format_result_types(type_.results)
    )
    return f"({inputs}) -> {results}"


def _parse_region(parser: OpParser, _: str, region: ParsedRegion) -> None:
    parser.add_region(region)


def _parse_successors(parser: OpParser, _: str, labels: list[Token]) -> None:
    parser.successors += map(parser.get_block, labels)


def _print_successors(printer: OpPrinter, _: str) -> str | None:
    return ", ".join(map(printer.get_label, printer.op.successors)) or None


DIRECTIVES = {
    "successors": Directive("labels", _parse_successors, _print_successors),
    "region": Directive("region", _parse_region, _print_region),
    # A region whose terminator is printed even if it is implicit.
    "explicit_region": Directive(
        "region", _parse_region, lambda printer, name: _print_region(printer, name, prints_terminator=True)
    ),
    "inline_region": Directive("region", _parse_region, _print_inline_region),
    "regions": Directive("regions", _parse_regions, _print_regions),
    "cases": Directive("cases", _parse_cases, _print_cases),
    "induction_var": Directive(
        "VALUE",
        lambda parser, name, token: _parse_induction_variables(parser, name, [token]),
        _print_induction_variables,
    ),
    "induction_vars": Directive("values", _parse_induction_variables, _print_induction_variables),
    # `%argument = %operand, ...`
    "bindings": Directive("bindings", _parse_bindings, _print_bindings),
    # `%argument: type, ...`
    "arguments": Directive("arguments", _parse_arguments, _print_arguments),
    # A function's `(%argument: type {attributes}, ...) -> results`
    "parameters": Directive("signature", _parse_parameters, _print_parameters),
}
