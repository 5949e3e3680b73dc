"""An artifact's metadata as JSON-compatible data. Large constants are referenced by the digest of their contents."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import astuple, replace
from typing import Any

from nestjit.compiler.artifact import Artifact
from nestjit.ir import errors
from nestjit.ir.attributes import DenseElements
from nestjit.ir.errors import Location, Source
from nestjit.ir.types import FunctionType, ShapedType, Type
from nestjit.loop_ir.ast import ErrorSpec
from nestjit.lowering.interface import Constant, ExternCall
from nestjit.runtime.abi import FunctionAbi, Signature
from nestjit.syntax import parse_module
from nestjit.syntax.formatter import AttributeFormatter

type Metadata = Mapping[str, Any]
type ConstantResolver = Callable[[str, Constant], DenseElements]
"""Returns the elements with a given digest, for a constant that has only its type and location."""


def compute_digest(elements: DenseElements) -> str:
    return hashlib.sha256(elements.data).hexdigest()


def serialize_artifact(artifact: Artifact, should_embed: Callable[[Constant], bool]) -> dict[str, Any]:
    """Return what `load_artifact` needs of `artifact` apart from its source. Empty tables are omitted."""
    signature, abi = artifact.signature, artifact.abi
    metadata = {
        "name": signature.name,
        "type": _format_type(signature.type),
        "argument_names": list(signature.argument_names),
        "location": _serialize_location(signature.location),
        "kernel_names": list(artifact.kernel_names),
        "slot_count": abi.slot_count,
        "result_shapes": list(abi.result_shapes),
        "disjoint_arguments": [(*pair, may_be_identical) for pair, may_be_identical in abi.disjoint_arguments.items()],
        "donated_arguments": list(abi.donated_arguments),
        "result_aliases": list(abi.result_aliases.items()),
        "constants": [_serialize_constant(constant, should_embed) for constant in abi.constants],
        "externs": [(call.name, _format_type(call.type), _serialize_location(call.location)) for call in abi.externs],
        "faults": [
            (fault.error_type.__name__, fault.message, _serialize_location(fault.location)) for fault in abi.faults
        ],
    }
    return {key: value for key, value in metadata.items() if value != []}


def deserialize_artifact(metadata: Metadata, source: str, resolve_constant: ConstantResolver) -> Artifact:
    signature = Signature(
        metadata["name"],
        _parse_function_type(metadata["type"]),
        tuple(metadata.get("argument_names", ())),
        _deserialize_location(metadata["location"]),
    )
    abi = FunctionAbi(
        tuple(
            None if shape is None else tuple(size if isinstance(size, int) else (size[0], size[1]) for size in shape)
            for shape in metadata.get("result_shapes", ())
        ),
        tuple(_deserialize_constant(entry, resolve_constant) for entry in metadata.get("constants", ())),
        tuple(
            ExternCall(name, _parse_function_type(type_), _deserialize_location(location))
            for name, type_, location in metadata.get("externs", ())
        ),
        {
            (first, second): may_be_identical
            for first, second, may_be_identical in metadata.get("disjoint_arguments", ())
        },
        tuple(
            ErrorSpec(getattr(errors, error_name), message, _deserialize_location(location))
            for error_name, message, location in metadata.get("faults", ())
        ),
        metadata["slot_count"],
        tuple(metadata.get("donated_arguments", ())),
        dict(metadata.get("result_aliases", ())),
    )
    return Artifact(signature, abi, source, tuple(metadata["kernel_names"]))


def _serialize_constant(constant: Constant, should_embed: Callable[[Constant], bool]) -> dict[str, Any]:
    entry = {
        "type": _format_type(constant.type),
        "global_name": constant.global_name,
        "location": _serialize_location(constant.location),
    }
    if constant.elements is None:
        return entry
    if should_embed(constant):
        return entry | {"data": constant.elements.data.hex(), "is_splat": constant.elements.is_splat}
    return entry | {"sha256": compute_digest(constant.elements)}


def _deserialize_constant(entry: Metadata, resolve_constant: ConstantResolver) -> Constant:
    [type_] = _parse_function_type(f"({entry['type']}) -> ()").inputs
    assert isinstance(type_, ShapedType)
    constant = Constant(type_, None, entry["global_name"], _deserialize_location(entry["location"]))
    if "data" in entry:
        return replace(constant, elements=DenseElements(type_, bytes.fromhex(entry["data"]), entry["is_splat"]))
    if "sha256" in entry:
        return replace(constant, elements=replace(resolve_constant(entry["sha256"], constant), type=type_))
    return constant


def _serialize_location(location: Location | None) -> Any:
    return location and astuple(replace(location, op_id=None))[:-1]


def _deserialize_location(fields: Any) -> Location | None:
    return Location(*fields) if fields else None


def _format_type(type_: Type) -> str:
    return AttributeFormatter(uses_aliases=False).format_type(type_)


def _parse_function_type(text: str) -> FunctionType:
    declaration = (
        f'"func.func"() <{{sym_name = "f", sym_visibility = "private", function_type = {text}}}> ({{}}) : () -> ()'
    )
    return parse_module(Source("<type>", declaration), False).body.terminator.get_attribute(
        "function_type", FunctionType
    )
