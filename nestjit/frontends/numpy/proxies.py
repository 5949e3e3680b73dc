"""The stand-in for a mutable Python object that a traced function reads, which guards only what is read."""

import inspect
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial, partialmethod
from types import BuiltinMethodType, FunctionType
from typing import Any, Protocol

import numpy as np

from nestjit.frontends.numpy.graph import get_graph
from nestjit.frontends.numpy.library import reject_impure
from nestjit.frontends.numpy.locations import raise_unsupported
from nestjit.frontends.numpy.operands import has_traced_value
from nestjit.frontends.numpy.symbolic import collect_leaves, format_value, is_number, map_leaves, specialize

_CONTAINERS = (list, dict, set, deque)
_WRITING_METHODS = frozenset(["add", "append", "appendleft", "clear", "discard", "extend", "insert", "update"])
_READING_METHODS = frozenset(["copy", "count", "get", "index", "items", "keys", "values"])
_MAX_SCALAR_ITEMS = 16
"""A longer list of numbers is passed to NumPy as one array, rather than with a guard for each item."""


@dataclass(frozen=True)
class Source:
    """How the host statements reach a value."""

    expression: str
    path: str
    """Identifies the value across traces."""
    is_argument: bool = False

    def append(self, suffix: str, label: object) -> Source:
        return Source(self.expression + suffix, f"{self.path}.{label}", self.is_argument)

    def get_item(self, key: object) -> Source:
        return self.append(f"[{format_value(key)}]", key)


class Capturer(Protocol):
    def capture(self, source: Source, value: Any) -> Any:
        """Return what the traced function sees for `value`, and guard it."""

    def store(self, source: Source, value: Any, assign: Callable[[Any], None]) -> None:
        """Assign `value` to `source`: after each call if it is traced or immutable, and by `assign` unless traced."""

    def get_stored(self, source: Source) -> list[Any]:
        """Return the traced value that was stored at `source`, in a list of at most one item."""


@dataclass(frozen=True)
class _Reference:
    capturer: Capturer
    source: Source
    target: Any

    def get_attribute_source(self, name: str) -> Source:
        if not (name.isidentifier() and name.isascii()):
            raise_unsupported(f"cannot trace the attribute {name!r}, which is not an ASCII identifier")
        return self.source.append(f".{name}", name)

    def guard(self, template: str, value: object) -> None:
        get_graph().add_guard(template.format(self.source.expression, get_graph().bind_constant(value)))

    def copy_container(self) -> Any:
        """Return a real container of the captured items."""
        target = self.target
        if isinstance(target, set):
            self.guard("{} == {}", set(target))
            return set(target)
        if isinstance(target, dict):
            self.guard("list({}) == {}", list(target))
            return {key: self.capturer.capture(self.source.get_item(key), item) for key, item in target.items()}
        self.guard("len({}) == {}", len(target))
        return [self.capturer.capture(self.source.get_item(index), item) for index, item in enumerate(target)]

    def call_builtin_method(self, name: str, /, *args: Any, **keywords: Any) -> Any:
        if not isinstance(self.target, _CONTAINERS):
            raise_unsupported(f"cannot trace the method {name} of a {type(self.target).__name__}; pass its result")
        if name in _READING_METHODS:
            return getattr(self.copy_container(), name)(*args, **keywords)
        if has_traced_value(specialize((args, keywords))):
            raise_unsupported(f"cannot {name} a traced array to an outer {type(self.target).__name__}; return it")
        if name not in _WRITING_METHODS:
            get_graph().add_guard("False")  # The method both reads and writes, so each call must run it.
        return getattr(self.target, name)(*specialize(args), **keywords)


class Proxy:
    """It has no attribute of its own but `_nestjit_reference`, so that none hides one of the target's."""

    __slots__ = ("_nestjit_reference",)
    _nestjit_reference: _Reference

    def __init__(self, capturer: Capturer, source: Source, target: Any) -> None:
        object.__setattr__(self, "_nestjit_reference", _Reference(capturer, source, target))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._nestjit_reference.target)

    def __getattr__(self, name: str) -> Any:
        reference = self._nestjit_reference
        target, source = reference.target, reference.get_attribute_source(name)
        if stored := reference.capturer.get_stored(source):
            return stored[0]
        descriptor = inspect.getattr_static(type(target), name, None)
        if isinstance(descriptor, property) and isinstance(descriptor.fget, FunctionType):
            getter_source = Source(get_graph().bind_constant(descriptor.fget), source.path)
            return reference.capturer.capture(getter_source, descriptor.fget)(self)
        if not hasattr(target, name):
            reference.guard("not hasattr({}, {})", name)
        value = getattr(target, name)
        if callable(value):
            reject_impure(value)
        if isinstance(value, BuiltinMethodType) and value.__self__ is target:
            return partial(reference.call_builtin_method, name)
        return reference.capturer.capture(source, value)

    def __setattr__(self, name: str, value: Any) -> None:
        reference = self._nestjit_reference
        reference.capturer.store(reference.get_attribute_source(name), value, partial(setattr, reference.target, name))

    def __getitem__(self, key: Any) -> Any:
        reference, target = self._nestjit_reference, self._nestjit_reference.target
        if not isinstance(reference.target, _CONTAINERS):
            return self.__getattr__("__getitem__")(key)
        if isinstance(key, slice) or has_traced_value(key := specialize(key)):
            return reference.copy_container()[key]
        source = reference.source.get_item(key)
        if stored := reference.capturer.get_stored(source):
            return stored[0]
        if isinstance(reference.target, dict) and key not in reference.target:
            reference.guard("{1} not in {0}", key)
        return reference.capturer.capture(source, target[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        reference, key = self._nestjit_reference, specialize(key)
        reference.capturer.store(reference.source.get_item(key), value, partial(reference.target.__setitem__, key))

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        reference = self._nestjit_reference
        if isinstance(type(reference.target).__call__, FunctionType):
            return self.__getattr__("__call__")(*args, **keywords)
        return _resolve_leaf(self)(*args, **keywords)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **keywords: Any) -> Any:
        return get_graph().dispatch(ufunc if method == "__call__" else getattr(ufunc, method), args, keywords)

    def __bool__(self) -> bool:
        reference = self._nestjit_reference
        reference.guard("bool({}) is {}", bool(reference.target))
        return bool(reference.target)

    def __len__(self) -> int:
        reference = self._nestjit_reference
        reference.guard("len({}) == {}", len(reference.target))
        return len(reference.target)

    def __iter__(self) -> Iterator[Any]:
        items: Iterable[Any] = _call_special_method("__iter__", self)
        return iter(items)


def _call_special_method(name: str, proxy: Proxy, *args: Any) -> Any:
    reference = proxy._nestjit_reference
    if isinstance(getattr(type(reference.target), name, None), FunctionType):
        return proxy.__getattr__(name)(*args)
    if isinstance(reference.target, _CONTAINERS):
        receiver = reference.copy_container()
    else:
        receiver = reference.target
        # An iterator or a buffer has state that no guard can check.
        reference.guard("False" if name in ("__iter__", "__contains__") else "{} is {}", receiver)
    method = getattr(receiver, name, None)
    if method is None and name == "__iter__":
        return (proxy[index] for index in range(len(proxy)))
    return NotImplemented if method is None else method(*(_resolve_leaf(arg) for arg in args))


for _name in "contains reversed eq ne hash str format add radd sub rsub mul rmul truediv matmul or enter exit".split():  # noqa: SIM905
    setattr(
        Proxy,
        f"__{_name}__",
        partialmethod(lambda proxy, name, *args: _call_special_method(name, proxy, *args), f"__{_name}__"),
    )


def find_source(value: Any) -> Source | None:
    return value._nestjit_reference.source if type(value) is Proxy else None


def _resolve_leaf(value: Any) -> Any:
    if type(value) is not Proxy:
        return value
    reference = value._nestjit_reference
    target, source = reference.target, reference.source
    if not isinstance(target, _CONTAINERS):
        reference.guard("{} is {}", target)
        return target
    if isinstance(target, list) and (array := _convert_long_list(target)) is not None:
        array_source = Source(f"np.array({source.expression})", source.path, source.is_argument)
        return reference.capturer.capture(array_source, array)
    return resolve_proxies(reference.copy_container())


def _convert_long_list(items: list[Any]) -> Any:
    leaves = collect_leaves(items)
    return np.array(items) if len(leaves) > _MAX_SCALAR_ITEMS and all(map(is_number, leaves)) else None


def resolve_proxies(value: Any) -> Any:
    """Replace each proxy within `value` by a real object that NumPy can read."""
    return map_leaves(_resolve_leaf, value)
