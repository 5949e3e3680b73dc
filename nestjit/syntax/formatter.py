"""Formats attributes and types, and collects the aliases and resources that they reference."""

from collections.abc import Iterable
from operator import itemgetter

from nestjit.ir.affine import AffineMap, IntegerSet
from nestjit.ir.attributes import (
    UNIT,
    DenseArray,
    DenseElements,
    Dictionary,
    FloatAttr,
    IntegerAttr,
    SymbolRef,
    UnitAttr,
)
from nestjit.ir.types import F64, I64, FunctionType, MemRefType, Type, UnrankedMemRefType
from nestjit.syntax.clauses import DEFAULT_LLVM_VERSION
from nestjit.syntax.elements import format_elements
from nestjit.syntax.numbers import format_scalar
from nestjit.syntax.strings import quote_if_needed, quote_string


class AttributeFormatter:
    def __init__(self, uses_aliases: bool, llvm_version: int = DEFAULT_LLVM_VERSION) -> None:
        self.llvm_version = llvm_version
        self._uses_aliases = uses_aliases
        self._aliases: dict[str, dict[str, str]] = {"map": {}, "set": {}}
        self._resources: dict[str, DenseElements] = {}
        self._types: dict[Type, str] = {}

    def format_type(self, type_: Type) -> str:
        text = self._types.get(type_)
        if text is None:
            text = self._types[type_] = self._format_uncached_type(type_)
        return text

    def _format_uncached_type(self, type_: Type) -> str:
        if isinstance(type_, FunctionType):
            return f"({self.format_types(type_.inputs)}) -> {self.format_result_types(type_.results)}"
        if isinstance(type_, UnrankedMemRefType) and type_.memory_space is not None:
            return f"memref<*x{type_.element}, {self.format_attribute(type_.memory_space, True)}>"
        if not isinstance(type_, MemRefType):
            return str(type_)
        suffix = "".join(
            f", {self.format_attribute(parameter, True)}"
            for parameter in (type_.layout, type_.memory_space)
            if parameter is not None
        )
        return f"{str(MemRefType(type_.shape, type_.element))[:-1]}{suffix}>"

    def format_types(self, types: Iterable[Type]) -> str:
        return ", ".join(map(self.format_type, types))

    def format_result_types(self, types: Iterable[Type]) -> str:
        """Format a result type list: a single type without parentheses, and any other count with them."""
        result_types = list(types)
        is_bare = len(result_types) == 1 and not isinstance(result_types[0], FunctionType)
        return self.format_type(result_types[0]) if is_bare else f"({self.format_types(result_types)})"

    def format_attribute(self, attribute: object, may_omit_type: bool = False) -> str:
        match attribute:
            case bool():
                return str(attribute).lower()
            case str():
                return quote_string(attribute)
            case tuple():
                return f"[{', '.join(self.format_attribute(item, True) for item in attribute)}]"
            case IntegerAttr(value, type_) | FloatAttr(value, type_):
                text = format_scalar(value, type_)
                return text if may_omit_type and type_ in (I64, F64) and "x" not in text else f"{text} : {type_}"
            case AffineMap():
                return self._get_alias("map", f"affine_map<{attribute}>")
            case IntegerSet():
                return self._get_alias("set", f"affine_set<{attribute}>")
            case DenseArray(values, type_):
                return (
                    f"array<{type_}{': ' * bool(values)}{', '.join(format_scalar(value, type_) for value in values)}>"
                )
            case DenseElements():
                return f"{self.format_elements_literal(attribute)} : {attribute.type}"
            case Dictionary(entries):
                return self.format_dictionary(entries)
            case SymbolRef(name, nested):
                return "::".join(f"@{quote_if_needed(symbol_name)}" for symbol_name in (name, *nested))
            case UnitAttr():
                return "unit"
            case Type():
                return self.format_type(attribute)
        return str(attribute)

    def format_elements_literal(self, elements: DenseElements) -> str:
        if elements.resource is None:
            return f"dense<{format_elements(elements)}>"
        if elements.data:
            self._resources[elements.resource] = elements
        return f"dense_resource<{quote_if_needed(elements.resource)}>"

    def format_dictionary(self, entries: Iterable[tuple[str, object]]) -> str:
        formatted_entries = (
            quote_if_needed(name) + ("" if value == UNIT else f" = {self.format_attribute(value)}")
            for name, value in sorted(entries, key=itemgetter(0))
        )
        return f"{{{', '.join(formatted_entries)}}}"

    def _get_alias(self, prefix: str, text: str) -> str:
        aliases = self._aliases[prefix]
        return aliases.setdefault(text, f"#{prefix}{len(aliases) or ''}") if self._uses_aliases else text

    def format_aliases(self) -> str:
        return "".join(f"{name} = {text}\n" for aliases in self._aliases.values() for text, name in aliases.items())

    def format_resources(self) -> str:
        if not self._resources:
            return ""
        entries = []
        for name, elements in self._resources.items():
            blob = elements.alignment.to_bytes(4, "little") + elements.data
            entries.append(f'      {quote_if_needed(name)}: "0x{blob.hex().upper()}"')
        blobs = ",\n".join(entries)
        return f"\n{{-#\n  dialect_resources: {{\n    builtin: {{\n{blobs}\n    }}\n  }}\n#-}}\n"
