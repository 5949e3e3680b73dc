"""Printing a module for one release of LLVM. Ops that the release lacks are first replaced with equivalent ones."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from nestjit.dialects.definition import prefix_names
from nestjit.dialects.linalg.bodies import LLVM24_FUNCTIONS, NAMED_OP_FUNCTIONS
from nestjit.dialects.linalg.named import convert_to_generic, get_elementwise_loops
from nestjit.dialects.memref import get_strides_and_offset
from nestjit.ir.attributes import DenseElements, DialectAttr, Dictionary
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op
from nestjit.ir.errors import ArgumentError, UnsupportedError
from nestjit.ir.types import MemRefType, OpaqueType, RankedType, TensorType, get_signless_type
from nestjit.syntax import print_op
from nestjit.syntax.clauses import DEFAULT_LLVM_VERSION, LLVM_VERSIONS
from nestjit.transforms.build import create_constant
from nestjit.transforms.expand_arith import EXPANSIONS, expand_arith_op
from nestjit.transforms.expand_rounding import has_rounding_expansion
from nestjit.transforms.memref_packing import convert_relayout_to_tensors, is_memref_relayout
from nestjit.transforms.rewriter import Rewriter
lazy from nestjit.transforms.decompose import convert_elementwise_to_generic

_ELEMENTWISE = "linalg.elementwise"
_LOWER_MULTI_REDUCTION, *_MULTI_REDUCTION_PATTERNS = prefix_names(
    "transform.apply_patterns.vector.",
    "lower_multi_reduction reorder_multi_reduction_dims multi_reduction_flattening multi_reduction_unrolling",
).split()
_LOWER_UNPACK = "transform.structured.lower_unpack"
_LLVM24_FLAGS = (("arith.", "nonNeg"), ("vector.multi_reduction", "fastmath"))
"""Flags that only permit optimizations and that LLVM 22 cannot parse, each with the prefix of its ops' names."""

type _Conversion = Callable[[Op], None]


def print_module(
    module: Op, generic: bool = False, local_scope: bool = False, llvm_version: int = DEFAULT_LLVM_VERSION
) -> str:
    """Return the text of `module` for the release `llvm_version`. `module` is not modified."""
    if llvm_version not in LLVM_VERSIONS:
        raise ArgumentError(f"llvm_version must be {' or '.join(map(str, LLVM_VERSIONS))}, got {llvm_version!r}")
    find_conversion = _find_llvm24_conversion if llvm_version == 24 else _find_llvm22_conversion
    if any(map(find_conversion, module.walk_all_blocks())):
        module = module.clone()
        # Scripts come first, because their conversion inspects the payload as it was written.
        for op in sorted(module.walk_all_blocks(), key=lambda op: not op.name.startswith("transform.")):
            if convert := find_conversion(op):
                convert(op)
    return print_op(module, generic, local_scope, llvm_version)


# LLVM 22


def _find_llvm22_conversion(op: Op) -> _Conversion | None:
    if op.name in EXPANSIONS:
        return lambda op: expand_arith_op(op, Rewriter())
    if "roundingmode" in op.attributes and has_rounding_expansion(op):
        return _expand_rounding_mode
    if op.name == _ELEMENTWISE and op.get_attribute("kind", DialectAttr).body in LLVM24_FUNCTIONS:
        return convert_to_generic
    if is_memref_relayout(op):
        return convert_relayout_to_tensors
    if op.name in _MULTI_REDUCTION_PATTERNS:
        return _merge_multi_reduction_patterns
    if op.name == _LOWER_UNPACK and len(op.results) == 5 and not op.results[-1].is_used:
        return _drop_last_result
    return (
        _drop_flags
        if any(op.name.startswith(prefix) and name in op.attributes for prefix, name in _LLVM24_FLAGS)
        else None
    )


def _merge_multi_reduction_patterns(op: Op) -> None:
    if any(sibling.name == _LOWER_MULTI_REDUCTION for sibling in op.block):
        op.erase()
    else:
        op.name = _LOWER_MULTI_REDUCTION


def _drop_last_result(op: Op) -> None:
    op.results.pop()


def _drop_flags(op: Op) -> None:
    for _, name in _LLVM24_FLAGS:
        op.attributes.pop(name, None)


def _expand_rounding_mode(op: Op) -> None:
    if isinstance(op.result.type, TensorType):
        [op] = convert_elementwise_to_generic(op, Rewriter()).body.without_terminator()
    expand_arith_op(op, Rewriter())


# LLVM 24


def _find_llvm24_conversion(op: Op) -> _Conversion | None:
    if op.name == "arith.constant":
        return _convert_constant if _has_signed_elements(op) else None
    return _LLVM24_CONVERSIONS.get(op.name) or (_convert_handle_types if op.name.startswith("transform.") else None)


def _create_kind(op_name: str) -> DialectAttr:
    return DialectAttr("linalg.elementwise_kind", NAMED_OP_FUNCTIONS[op_name])


def _convert_to_elementwise(op: Op) -> None:
    op.attributes |= {"kind": _create_kind(op.name), "indexing_maps": get_elementwise_loops(op)[0]}
    op.name = _ELEMENTWISE


def _convert_handle_types(op: Op) -> None:
    for result in op.results:
        if str(result.type).removeprefix('!transform.op<"').removesuffix('">') in NAMED_OP_FUNCTIONS:
            result.type = OpaqueType(f'!transform.op<"{_ELEMENTWISE}">')


def _convert_match(op: Op) -> None:
    """Make a match of ops such as linalg.add select the same ops after they become linalg.elementwise."""
    _convert_handle_types(op)
    names = op.get_attribute("ops", tuple) if "ops" in op.attributes else ()
    if not any(name in NAMED_OP_FUNCTIONS for name in names):
        return
    *_, root = op.iter_ancestors()
    other_names = {_ELEMENTWISE, *NAMED_OP_FUNCTIONS}.difference(names)
    other_op = next((payload for payload in root.walk_all_blocks() if payload.name in other_names), None)
    if len(names) == 1:
        entries = op.get_attribute("op_attrs", Dictionary).entries if "op_attrs" in op.attributes else ()
        op.attributes["op_attrs"] = Dictionary((*entries, ("kind", _create_kind(names[0]))))
    elif other_op is not None:
        raise UnsupportedError(
            f"cannot print this match for LLVM 24, where it would also select {other_op.name}; match one op name at a "
            "time, and use transform.merge_handles",
            op.location,
        )
    op.attributes["ops"] = tuple(dict.fromkeys(_ELEMENTWISE if name in NAMED_OP_FUNCTIONS else name for name in names))


def _has_signed_elements(constant: Op) -> bool:
    type_ = constant.result.type
    return isinstance(type_, RankedType) and get_signless_type(type_.element) != type_.element


def _convert_constant(op: Op) -> None:
    """Replace a constant of signed or unsigned elements with a bitcast of a signless one."""
    elements = op.get_attribute("value", DenseElements)
    type_ = replace(elements.type, element=get_signless_type(elements.type.element))
    attributes = op.attributes | {"value": replace(elements, type=type_)}
    op.set_operands(source=Builder.create_before(op).create_value(op.name, {}, type_, attributes))
    op.name, op.attributes = "tensor.bitcast" if isinstance(type_, TensorType) else "vector.bitcast", {}


def _convert_reinterpret_cast(op: Op) -> None:
    """Pass a constant wherever the result type has a `?`, because LLVM 24 rejects a static entry there."""
    type_, builder = op.result.type, Builder.create_before(op)
    assert isinstance(type_, MemRefType)
    strides, offset = get_strides_and_offset(type_) or ((), 0)
    for group, entries in {"offsets": [offset], "sizes": type_.shape, "strides": strides}.items():
        operands = [
            create_constant(builder, operand) if entry is None and isinstance(operand, int) else operand
            for operand, entry in zip(op.get_mixed_values(group), entries, strict=True)
        ]
        op.set_operands(**{group: operands})


def _split_multi_reduction_patterns(op: Op) -> None:
    builder = Builder.create_before(op)
    for name in _MULTI_REDUCTION_PATTERNS:
        builder.create(name, attributes=op.attributes)
    op.erase()


def _add_copy_result(op: Op) -> None:
    if len(op.results) == 4:
        op.add_result(OpaqueType('!transform.op<"linalg.copy">'))


_LLVM24_CONVERSIONS: Mapping[str, _Conversion] = {
    **dict.fromkeys(NAMED_OP_FUNCTIONS, _convert_to_elementwise),
    "memref.reinterpret_cast": _convert_reinterpret_cast,
    "transform.structured.match": _convert_match,
    _LOWER_MULTI_REDUCTION: _split_multi_reduction_patterns,
    _LOWER_UNPACK: _add_copy_result,
}
