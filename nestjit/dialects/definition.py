"""`OpDefinition`, the ODS-style helpers that build one, and the registry of all ops."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from nestjit.dialects.constraints import ANY, INDEX_TYPE, UNIT_ATTR, Constraint
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import Attribute, DialectAttr, IntegerAttr
from nestjit.ir.core import Mixed, Op, Region
from nestjit.ir.errors import Location
from nestjit.ir.types import I64, ScalarType, Type, get_element_type


@dataclass(frozen=True, slots=True)
class ValueGroup:
    """A named group of operands or results, with a type constraint and bounds on its size."""

    constraint: Constraint
    min_count: int = 1
    max_count: float = 1
    static_attribute: str | None = None
    """For a group of `int | Value`: the attribute that holds the static entries in the generic form."""
    omits_empty_static: bool = False


def repeated(count: int, constraint: Constraint) -> ValueGroup:
    return ValueGroup(constraint, count, count)


def optional(constraint: Constraint) -> ValueGroup:
    return ValueGroup(constraint, 0, 1)


def variadic(constraint: Constraint = ANY, min_count: int = 0) -> ValueGroup:
    return ValueGroup(constraint, min_count, math.inf)


def mixed_index_list(static_attribute: str) -> ValueGroup:
    return ValueGroup(INDEX_TYPE, 0, math.inf, static_attribute)


@dataclass(frozen=True, slots=True)
class Property:
    """An attribute that belongs to the op's definition. One that has its default value may be absent."""

    constraint: Constraint
    is_required: bool = True
    default: Attribute | None = None
    keywords: Mapping[str, Attribute] = field(default_factory=dict)
    """For an enum: the attribute that each keyword of the custom form denotes."""
    is_implemented: bool = True
    """If false, any value other than `default` raises `UnsupportedError`."""
    is_in_llvm22: bool = True
    """If false, the generic form prints it as a discardable attribute, which LLVM 22 and later both preserve."""


def optional_attr(constraint: Constraint, default: Attribute | None = None) -> Property:
    return Property(constraint, False, default)


OPTIONAL_UNIT_ATTR = optional_attr(UNIT_ATTR)


def mark_not_in_llvm22(property_: Property) -> Property:
    return replace(property_, is_in_llvm22=False)


def mark_unimplemented(property_: Property, default: Attribute | None = None) -> Property:
    """Return an optional property that LLVM 22 lacks and that changes its op's meaning unless it equals `default`."""
    return replace(property_, is_required=False, default=default, is_implemented=False, is_in_llvm22=False)


def enum_attr(keywords: Mapping[str, Attribute], is_required: bool = True) -> Property:
    constraint = Constraint(f"one of {', '.join(keywords)}", lambda attribute: attribute in keywords.values())
    return Property(constraint, is_required, keywords=keywords)


def integer_enum_cases(keywords: Iterable[str], type_: ScalarType = I64, start: int = 0) -> dict[str, Attribute]:
    return {keyword: IntegerAttr(value, type_) for value, keyword in enumerate(keywords, start)}


def dialect_enum_cases(name: str, keywords: Iterable[str]) -> dict[str, Attribute]:
    return {keyword: DialectAttr(name, keyword) for keyword in keywords}


@dataclass(slots=True)
class OperationState:
    """The parsed or printable fields of an op. Its `on_parse` and `on_print` hooks handle what a format cannot express.

    The keys are the format's field names. `types` holds the declared types of operand groups and of "results".
    """

    name: str
    operands: dict[str, Sequence[Mixed]] = field(default_factory=dict)
    types: dict[str, Sequence[Type]] = field(default_factory=dict)
    attributes: dict[str, Attribute] = field(default_factory=dict)
    temporaries: dict[str, Attribute] = field(default_factory=dict)
    """The values of the fields with a leading underscore, which are not attributes of the op."""
    regions: list[Region] = field(default_factory=list)
    location: Location | None = None
    result_count: int = 0
    """The number of results that the source text binds to names."""

    def get_attribute_dict(self, name: str) -> dict[str, Attribute]:
        return self.temporaries if name.startswith("_") else self.attributes


type IndexingInfo = tuple[tuple[AffineMap, ...], tuple[bool, ...]]
"""A structured op's indexing maps, and whether each loop is a reduction."""
type OpPredicate = bool | Callable[[Op], bool]


@dataclass(frozen=True, kw_only=True)
class OpDefinition:
    name: str

    variant_of: str | None = None
    """For an op of `nestjit.dialects.unranked`: the name under which it is parsed and printed."""

    # Operands, results, properties and regions, in the order of the generic form
    operands: Mapping[str, ValueGroup] = field(default_factory=dict)
    results: ValueGroup = ValueGroup(ANY, 0, 0)
    properties: Mapping[str, Property] = field(default_factory=dict)
    get_implied_properties: Callable[[Op], Mapping[str, Attribute]] | None = None
    """Returns the property defaults that depend on the op."""
    regions: int | None = 0
    """The region count, or `None` for variadic regions."""
    split_operands: Callable[[int], list[int]] | None = None
    """Maps the operand count to the group sizes, for several variadic groups without operandSegmentSizes."""
    forces_segment_sizes: bool = False
    """Whether the generic form has operandSegmentSizes even though the groups' sizes are fixed."""

    # Syntax
    format: str
    """See `nestjit.syntax.formats`."""
    on_parse: Callable[[OperationState], None] | None = None
    on_print: Callable[[Op, OperationState], None] | None = None
    finalize: Callable[[Op], None] | None = None
    """Runs on a parsed op after insertion: builds what the text omits, and upgrades legacy syntax."""
    result_names: str | Callable[[Op], str] = ""
    """The printer's name hint for each result. A starred or sole hint covers the rest, and `name:2` two results."""
    argument_names: Callable[[Op], list[str]] | None = None
    default_dialect: str | None = None

    # Verification
    infer_types: Callable[[Op], Sequence[Type]] | None = None
    """Infers the result types from the operands and attributes."""
    verify: Callable[[Op], None] | None = None
    verify_symbol_use: tuple[str, Callable[[Op, Op], None]] | None = None
    """The name of a symbol reference attribute, and a verifier that takes this op and the referenced op."""
    terminator: str | None = None
    parents: tuple[str, ...] = ()

    # Semantics
    traits: frozenset[Trait] = frozenset()
    pure: OpPredicate = False
    """Whether the op has no memory effects, excluding those of its nested ops."""
    may_fault: OpPredicate = False
    get_loops: Callable[[Op], IndexingInfo] | None = None

    @cached_property
    def variadic_groups(self) -> list[str]:
        return [name for name, group in self.operands.items() if group.min_count != group.max_count]

    @property
    def has_segment_sizes(self) -> bool:
        return self.forces_segment_sizes or (len(self.variadic_groups) > 1 and self.split_operands is None)

    @cached_property
    def static_attributes(self) -> frozenset[str]:
        """The attributes of the generic form that hold the static entries of mixed operand groups."""
        return frozenset(group.static_attribute for group in self.operands.values() if group.static_attribute)

    @cached_property
    def defaults(self) -> dict[str, Attribute]:
        return {name: property_.default for name, property_ in self.properties.items() if property_.default is not None}

    def drop_defaults(self, attributes: Mapping[str, Attribute]) -> dict[str, Attribute]:
        defaults = self.defaults
        return {name: value for name, value in attributes.items() if name not in defaults or defaults[name] != value}


DEFINITIONS: dict[str, OpDefinition] = {}
UNRANKED_VARIANTS: dict[str, str] = {}
"""The internal name that each op has if an operand or a result is unranked."""

RENAMED_OPS = {
    "arith.maxf": "arith.maximumf",
    "arith.minf": "arith.minimumf",
    "tensor.pack": "linalg.pack",
    "tensor.unpack": "linalg.unpack",
    "bufferization.to_memref": "bufferization.to_buffer",
}
"""The current name of each op that earlier LLVM versions name differently."""


def define_op(
    names: str,
    format: str,
    operands: Mapping[str, Constraint | ValueGroup] | None = None,
    results: Constraint | ValueGroup | None = None,
    properties: Mapping[str, Constraint | Property] | None = None,
    traits: Collection[Trait] = (),
    **fields: Any,
) -> None:
    """Register each of the space-separated `names`, with `fields` as further `OpDefinition` fields.

    A bare constraint denotes a single operand or result, or a required property.
    """
    for name in names.split():
        op_traits = frozenset([*traits, Trait.TRANSFORM] if name.startswith("transform.") else traits)
        for trait in op_traits:
            trait.op_names.add(name)
        DEFINITIONS[name] = OpDefinition(
            name=name,
            traits=op_traits,
            format=format,
            operands={key: _as_group(group) for key, group in (operands or {}).items()},
            results=repeated(0, ANY) if results is None else _as_group(results),
            properties={
                key: Property(spec) if isinstance(spec, Constraint) else spec
                for key, spec in (properties or {}).items()
            },
            **fields,
        )


def _as_group(group: Constraint | ValueGroup) -> ValueGroup:
    return ValueGroup(group) if isinstance(group, Constraint) else group


def prefix_names(prefix: str, names: str) -> str:
    return " ".join(prefix + name for name in names.split())


def fixed_types(*types: Type) -> Callable[[Op], Sequence[Type]]:
    return lambda _: types


def same_type_as(group: str) -> Callable[[Op], Sequence[Type]]:
    return lambda op: [value.type for value in op.get_values(group)]


def element_type_of(group: str) -> Callable[[Op], Sequence[Type]]:
    return lambda op: [get_element_type(op.get_operand(group).type)]


def get_printed_name(op: Op) -> str:
    definition = DEFINITIONS.get(op.name)
    return (definition and definition.variant_of) or op.name


def is_registered(name: str) -> bool:
    return name in DEFINITIONS


def get_property(op: Op, name: str) -> Attribute | None:
    """Return the attribute `name` if `op` defines it. On any other op it is discardable, and has no meaning."""
    value = op.attributes.get(name)
    return value if value is not None and op.name in DEFINITIONS and name in DEFINITIONS[op.name].properties else None


def is_terminator(op: Op) -> bool:
    return has_trait(op, Trait.TERMINATOR) or bool(op.successors)
