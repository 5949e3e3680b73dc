"""Converting trees of nestjit's dataclasses to JSON-compatible data, with their byte strings kept apart.

Unlike unpickling, decoding calls nothing but the constructors of nestjit's own dataclasses, named tuples and enums.
"""

import dataclasses
import importlib
import struct
from collections.abc import Mapping, Sequence
from enum import Enum
from functools import cache
from typing import Any

from nestjit.support.digests import Bytes


class EncodingError(Exception):
    """A value is not plain data, or encoded data names something other than a class of nestjit."""


class RecordEncoder:
    def __init__(self, buffers: Sequence[Bytes] = ()) -> None:
        self.buffers = list(buffers)
        """The byte strings that the encoded data refers to by index: those given, and then any others."""
        self._indices = {id(buffer): index for index, buffer in enumerate(buffers)}
        self._encoded_records: dict[int, tuple[object, object]] = {}

    def encode(self, value: object) -> object:
        """Return `value` if it is a JSON scalar other than a float, and otherwise a list that starts with a tag."""
        if value is None or type(value) in (bool, int, str):
            return value
        if id(value) not in self._encoded_records:
            self._encoded_records[id(value)] = value, self._encode_compound(value)  # The value keeps its id unique.
        return self._encoded_records[id(value)][1]

    def _encode_compound(self, value: object) -> list[object]:
        if type(value) is tuple:
            return ["tuple", *map(self.encode, value)]
        class_: type = type(value)
        if (field_names := _get_field_names(class_)) is not None:
            return [_get_class_path(class_), *(self.encode(getattr(value, name)) for name in field_names)]
        match value:
            case bytes() | memoryview():
                if id(value) not in self._indices:
                    self._indices[id(value)] = len(self.buffers)
                    self.buffers.append(value)
                return ["bytes", self._indices[id(value)]]
            case Enum():
                return [_get_class_path(class_), self.encode(value.value)]
            case float():
                return ["float", struct.pack("<d", value).hex()]
            case frozenset():
                return ["frozenset", *sorted(map(self.encode, value), key=repr)]
            case Mapping():
                return ["dict", *(self.encode(item) for item in value.items())]
            case type():
                return ["class", _get_class_path(value)]
        raise EncodingError(f"cannot encode a value of type {type(value).__name__}")


def decode_record(data: Any, buffers: Sequence[Bytes]) -> Any:
    """Invert `RecordEncoder.encode`, given the encoder's `buffers`."""
    if type(data) is not list:
        return data
    tag, *items = data
    items = [decode_record(item, buffers) if type(item) is list else item for item in items]
    match tag:
        case "tuple":
            return tuple(items)
        case "bytes":
            return buffers[items[0]]
        case "float":
            return struct.unpack("<d", bytes.fromhex(items[0]))[0]
        case "frozenset":
            return frozenset(items)
        case "dict":
            return dict(items)
        case "class":
            return _resolve_class(items[0])
    class_ = _resolve_class(tag)
    if (field_names := _get_field_names(class_)) is not None:
        return class_(**dict(zip(field_names, items, strict=True)))
    if issubclass(class_, Enum):
        return class_(*items)
    raise EncodingError(f"{tag} is not a dataclass, a named tuple or an enum")


@cache
def _get_field_names(class_: type) -> tuple[str, ...] | None:
    if dataclasses.is_dataclass(class_):
        return tuple(field.name for field in dataclasses.fields(class_) if field.init)
    return getattr(class_, "_fields", None) if issubclass(class_, tuple) else None


@cache
def _get_class_path(class_: type) -> str:
    if _resolve_class(path := f"{class_.__module__}:{class_.__name__}") is not class_:
        raise EncodingError(f"{path} is not a top-level class")
    return path


@cache
def _resolve_class(path: str) -> type:
    module_name, _, name = path.partition(":")
    is_own_module = module_name.startswith("nestjit.") and "__" not in module_name
    class_ = getattr(importlib.import_module(module_name), name, None) if is_own_module else None
    if not isinstance(class_, type) or class_.__module__ != module_name:
        raise EncodingError(f"{path} is not a class of nestjit")
    return class_
