"""Opening the source of `jit` without parsing it, if the disk cache already holds what `jit` needs to know."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from weakref import WeakValueDictionary

from nestjit.analysis.functions import find_function, has_unranked_arguments
from nestjit.api.examples import resolve_example_path
from nestjit.api.module import Module, ModuleSource, as_module, is_path
from nestjit.compiler.module_handle import ModuleHandle
from nestjit.ir.core import Op
from nestjit.ir.errors import Source
from nestjit.runtime.abi import Signature
from nestjit.support.digests import digest_file
from nestjit.support.pass_manager import is_instrumented
from nestjit.support.record_cache import (
    compute_record_key,
    read_cache_entry,
    write_cache_entry,
    write_large_cache_entry,
)
from nestjit.support.records import RecordEncoder
from nestjit.syntax import parse_module, read_source
from nestjit.syntax.safetensors import get_weights_path
from nestjit.syntax.sources import MIN_STREAMED_BYTES

_live_handles = WeakValueDictionary[tuple[str, frozenset[str]], ModuleHandle]()
"""While a function of a source exists, another one reuses its parsed module."""


@dataclass(frozen=True)
class ModuleSummary:
    signature: Signature
    has_script: bool
    has_unranked_arguments: bool


@dataclass(frozen=True)
class DecodedFile:
    source: Source
    file_digest: str
    """The digest of the bytes that `source` was decoded from."""

    @property
    def digest(self) -> str:
        """Also covers the path, which is part of every location."""
        return compute_record_key((self.source.name, self.file_digest))


class CachedModule(Module):
    """A module that is parsed on first use. It holds its source, so later changes to the file do not affect it."""

    __slots__ = ("summary",)
    handle: ModuleHandle

    def __init__(self, source: Source, handle: ModuleHandle, summary: ModuleSummary) -> None:
        self._source, self.handle, self.summary = source, handle, summary

    @property
    def _op(self) -> Op:  # type: ignore[override]
        return self.handle.get_op()

    @property
    def has_script(self) -> bool:
        return self.summary.has_script


def get_module_handle(module: Module) -> ModuleHandle:
    handle = module.handle or ModuleHandle.from_op(module.op)
    if is_instrumented():
        return ModuleHandle(handle.get_op)
    module.handle = handle
    return handle


def get_summary(module: Module, name: str | None) -> ModuleSummary:
    """A `CachedModule` must have been opened for the function `name`."""
    return module.summary if isinstance(module, CachedModule) else _summarize_module(module, name)


def open_module(module_source: ModuleSource, name: str | None, extern_names: Collection[str]) -> Module:
    """Like `as_module`, for compiling the function `name`."""
    if isinstance(module_source, CachedModule):
        return Module(module_source.op, module_source._source)
    if is_instrumented() or not isinstance(module_source, str | os.PathLike):
        return as_module(module_source, extern_names)
    if not is_path(module_source):
        return _open_source(Source("<text>", str(module_source)), None, name, extern_names)
    return _open_source(*_read_cached_source(os.fspath(resolve_example_path(module_source))), name, extern_names)


def _open_source(source: Source, digest: str | None, name: str | None, extern_names: Collection[str]) -> Module:
    encoder = RecordEncoder(source.decoded_strings)
    digest = digest or compute_record_key(source, encoder)
    handle = ModuleHandle(cache(partial(parse_module, source, extern_names)), digest, encoder.buffers)
    handle = _live_handles.setdefault((digest, frozenset(extern_names)), handle)
    key = compute_record_key(("summary", digest, name, frozenset(extern_names)))
    if entry := read_cache_entry(key):
        return CachedModule(source, handle, entry.record)
    write_cache_entry(key, summary := _summarize_module(Module(handle.get_op()), name))
    return CachedModule(source, handle, summary)


def _summarize_module(module: Module, name: str | None) -> ModuleSummary:
    is_unranked = has_unranked_arguments(find_function(module.op, name))
    return ModuleSummary(Signature.from_function(module.function(name)), module.has_script, is_unranked)


def _read_cached_source(path: str) -> tuple[Source, str | None]:
    """Return the source at `path`, with its digest if it is large. Then its decoded form is cached.

    A path has one entry, so editing a large file does not fill the cache, and a new file is hashed only once.
    """
    if not _is_large_file(path) or os.path.exists(get_weights_path(path)):
        return read_source(path), None
    key = compute_record_key(("source", path))
    if (entry := read_cache_entry(key)) and entry.record.file_digest == _digest_path(path):
        return entry.record.source, entry.record.digest
    digests: list[str] = []
    source = read_source(path, digests.append)
    if not digests or source.tensors:  # A string is malformed, or the files have changed since they were examined.
        return source, None
    write_large_cache_entry(key, record := DecodedFile(source, *digests), sum(map(len, source.decoded_strings)))
    return source, record.digest


def _is_large_file(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) >= MIN_STREAMED_BYTES


def _digest_path(path: str) -> str | None:
    with suppress(OSError), open(path, "rb") as stream:
        return digest_file(stream, os.fstat(stream.fileno()).st_size)
    return None
