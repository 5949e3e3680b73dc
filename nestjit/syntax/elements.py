"""Parsing and printing of `dense<...>` literals and `dense_resource<...>` blobs, both of which can be large."""

import binascii
import itertools
import math
import re
from dataclasses import dataclass, replace

from nestjit.ir.attributes import Attribute, DenseElements, Dictionary
from nestjit.ir.errors import Source, StoredTensor
from nestjit.ir.types import I1, ComplexType, MemRefType, RankedType, ScalarType, Type, get_byte_size
from nestjit.support.text import shorten_text
from nestjit.syntax.hex_strings import RESOURCE_HEADER_BYTES, read_placeholder
from nestjit.syntax.numbers import check_literal_type, decode_scalars, format_scalar, parse_bits
from nestjit.syntax.safetensors import get_stored_dtype
from nestjit.syntax.strings import STRING_PATTERN, unquote_if_needed
from nestjit.syntax.tree import TextError, Token, create_unsupported_error

_ELEMENT = re.compile(r"-?(?:0x[0-9a-fA-F]+|\d+(?:\.\d*(?:[eE][-+]?\d+)?)?)|true|false", re.ASCII)
_WHITESPACE = re.compile(r"\s+|//.*")
_HEX_ELEMENT_THRESHOLD = 100
"""MLIR prints more elements than this in hexadecimal."""


def read_hex(source: Source, start: int, skip_bytes: int = 0) -> tuple[bytes | memoryview, int]:
    """Return the bytes of the `"0x..."` at `start` without the first `skip_bytes`, and the end offset."""
    if decoded := read_placeholder(source, start):
        return decoded
    text = source.text
    end = text.find('"', start + 1)
    try:
        if end >= start + 3 + 2 * skip_bytes:
            return binascii.a2b_hex(text[start + 3 + 2 * skip_bytes : end]), end + 1
    except ValueError:
        pass
    raise TextError("expected pairs of hexadecimal digits, up to a closing quote", start)


def _check_type(type_: Type, offset: int) -> tuple[RankedType, ScalarType]:
    if isinstance(type_, MemRefType):
        raise create_unsupported_error("elements of a memref type", offset)
    if not isinstance(type_, RankedType) or not type_.is_static:
        raise TextError(f"expected a statically shaped tensor or vector type, but got {type_}", offset)
    if not isinstance(type_.element, ScalarType):
        raise TextError(f"expected an integer, index or float element type, but got {type_.element}", offset)
    check_literal_type(type_.element, offset)
    return type_, type_.element


def build_dense_elements(literal: Token, type_: Type) -> DenseElements:
    """Build dense elements from `literal`: hexadecimal bytes, or the text of a splat or of nested lists."""
    shaped, element = _check_type(type_, literal.offset)
    element_bytes, element_count = get_byte_size(element), math.prod(shaped.static_shape)
    try:
        data = (
            _decode_hex_elements(literal.value, shaped)
            if isinstance(literal.value, bytes)
            else _parse_text_elements(literal.value, shaped)
        )
    except ValueError as error:
        raise TextError(str(error), literal.offset) from None
    first_element = data[:element_bytes]
    is_splat = (
        element_count > 0 and data.endswith(first_element) and data.count(first_element) * element_bytes == len(data)
    )
    return DenseElements(shaped, first_element if is_splat else data if element_count else b"", is_splat)


def _decode_hex_elements(data: bytes, type_: RankedType) -> bytes:
    element_bytes, element_count = get_byte_size(type_.element), math.prod(type_.static_shape)
    if type_.element == I1:
        if data in (b"\x00", b"\xff"):
            return bytes([data[0] & 1])
        if len(data) == -(-element_count // 8):
            return bytes(data[index >> 3] >> (index & 7) & 1 for index in range(element_count))
        data = bytes(map(bool, data))
    if len(data) not in (element_bytes, element_bytes * element_count):
        raise ValueError(
            f"expected {element_bytes * element_count} bytes of hexadecimal data for {type_}, but got {len(data)}"
        )
    return data


def _parse_text_elements(text: str, type_: RankedType) -> bytes:
    assert isinstance(type_.element, ScalarType)
    element, shape = type_.element, type_.static_shape
    placeholder = "(#,#)" if isinstance(element, ComplexType) else "#"
    element = element.element if isinstance(element, ComplexType) else element
    element_bytes, element_count = get_byte_size(element), math.prod(shape)
    literals, skeleton = _ELEMENT.findall(re.sub("//.*", "", text)), _WHITESPACE.sub("", _ELEMENT.sub("#", text))
    if not literals:
        is_valid = 0 in shape and not skeleton.strip("[],")
    else:
        is_valid = skeleton == placeholder or (
            len(literals) == element_count * placeholder.count("#")
            and skeleton == _format_nested_lists([placeholder] * element_count, shape, ",")
        )
    if not is_valid:
        raise ValueError(f"expected a splat value, or nested lists with the shape of {type_}")
    return b"".join([parse_bits(literal, element).to_bytes(element_bytes, "little") for literal in literals])


def _format_nested_lists(items: list[str], shape: tuple[int, ...], separator: str) -> str:
    for size in reversed(shape):
        items = [f"[{separator.join(items[start : start + size])}]" for start in range(0, len(items), size)]
    return items[0]


def format_elements(elements: DenseElements) -> str:
    """Return the text between the brackets of `dense<...>`."""
    element, shape = elements.type.element, elements.type.static_shape
    assert isinstance(element, ScalarType)
    if 0 in shape:
        return ""
    if not elements.is_splat and math.prod(shape) > _HEX_ELEMENT_THRESHOLD and element.width % 8 == 0:
        return f'"0x{elements.data.hex().upper()}"'
    part = element.element if isinstance(element, ComplexType) else element
    literals = [format_scalar(value, part) for value in decode_scalars(bytes(elements.data), part)]
    if part != element:
        literals = [f"({real},{imaginary})" for real, imaginary in itertools.batched(literals, 2, strict=True)]
    return literals[0] if len(set(literals)) == 1 else _format_nested_lists(literals, shape, ", ")


# Resources


@dataclass(frozen=True)
class Blob:
    data: bytes | memoryview
    alignment: int
    offset: int
    tensor: StoredTensor | None = None
    """Its entry, if it is in a safetensors file."""


_METADATA_ITEM = re.compile(
    rf'(?:\s++|//.*+|,)*+(?:(#-\}})|(\}})|([\w$.-]++|{STRING_PATTERN})\s*:\s*(?:(\{{)|(?="0x)|{STRING_PATTERN}|\w++))'
)


def _parse_alignment(text: str, start: int) -> int:
    try:
        return int.from_bytes(binascii.a2b_hex(text[start + 3 : start + 3 + 2 * RESOURCE_HEADER_BYTES]), "little")
    except ValueError:
        raise TextError("expected an alignment of 8 hexadecimal digits", start) from None


def read_metadata(source: Source, start: int, blobs: dict[str, Blob]) -> int:
    """Add the builtin resources of the `{-# ... #-}` at `start` to `blobs`, and return the end offset."""
    text, position, path = source.text, start + 3, list[str]()
    while (match := _METADATA_ITEM.match(text, position)) and not (match[1] if path else match[2]):
        position = match.end()
        if match[1]:
            return position
        if match[2]:
            path.pop()
        elif match[4]:
            path.append(match[3])
        elif text.startswith('"0x', position):
            data, end = read_hex(source, position, RESOURCE_HEADER_BYTES)
            if path == ["dialect_resources", "builtin"]:
                alignment = _parse_alignment(text, position)
                blobs[unquote_if_needed(match[3])] = Blob(data, alignment, position)
            position = end
    raise TextError("expected 'name: value' entries in nested braces, up to '#-}'", position)


def build_resource_elements(name: Token, type_: Type) -> DenseElements:
    """Build elements without data. The blob, if present, follows at the end of the file."""
    return DenseElements(_check_type(type_, name.offset)[0], b"", resource=name.value)


def _check_stored_tensor(elements: DenseElements, tensor: StoredTensor, offset: int) -> None:
    dtype, shape = get_stored_dtype(elements.type.element), elements.type.static_shape
    # A signless integer type accepts either signedness.
    if tensor.dtype.replace("U", "I") != (dtype or "").replace("U", "I") or tensor.shape != shape:
        raise TextError(
            f"expected {shorten_text(elements.resource or '')} to be {dtype}{list(shape)} for {elements.type}, "
            f"but the safetensors file has {shorten_text(f'{tensor.dtype}{list(tensor.shape)}')}",
            offset,
        )


def attach_blobs(attribute: Attribute, blobs: dict[str, Blob], op_offset: int) -> Attribute:
    if isinstance(attribute, DenseElements) and attribute.resource in blobs:
        blob = blobs[attribute.resource]
        if blob.tensor:
            _check_stored_tensor(attribute, blob.tensor, op_offset)
        expected_bytes = math.prod(attribute.type.static_shape) * get_byte_size(attribute.type.element)
        if len(blob.data) != expected_bytes:
            raise TextError(
                f"expected a blob of {expected_bytes} bytes for {attribute.type}, but got {len(blob.data)}", blob.offset
            )
        return replace(attribute, data=blob.data, alignment=blob.alignment)
    if isinstance(attribute, tuple):
        return tuple(attach_blobs(item, blobs, op_offset) for item in attribute)
    if isinstance(attribute, Dictionary):
        return Dictionary(tuple((name, attach_blobs(value, blobs, op_offset)) for name, value in attribute.entries))
    return attribute
