"""The disk cache of whole functions. A hit needs neither the module's ops nor Numba's compiler."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

from nestjit.backend.cache import compute_environment_key
from nestjit.backend.loader import MachineCode
from nestjit.compiler.artifact import Artifact
from nestjit.compiler.module_handle import ModuleHandle, describe_ops
from nestjit.compiler.options import CompileOptions
from nestjit.compiler.specializer import VariantPolicy
from nestjit.ir.core import Op
from nestjit.support.digests import Bytes
from nestjit.support.record_cache import (
    compute_record_key,
    read_cache_entry,
    write_cache_entry,
    write_large_cache_entry,
)
from nestjit.support.records import EncodingError
from nestjit.target.cost_model import estimate_extent
from nestjit.target.host import get_host_target

_MIN_MEMOIZED_BYTES = 1 << 20
"""Smaller weights are packed faster than they are read."""


@dataclass(frozen=True)
class FunctionRecord:
    """All that a `Dispatcher` needs for its general code."""

    artifact: Artifact
    schedule_name: str
    is_planned: bool
    variant_policy: VariantPolicy | None
    machine_code: MachineCode | None = None


class FunctionCache:
    """The two entries of one function: its record, and the slots that its first call filled with packed weights."""

    def __init__(self, module: ModuleHandle, name: str, options: CompileOptions) -> None:
        self._buffers = module.buffers
        self._key: str | None = None
        self._slots_key: str | None = None
        if module.digest is not None:
            script = describe_ops(options.schedule) if isinstance(options.schedule, Op) else None
            options = replace(options, schedule="" if script else options.schedule, thread_count=None)
            target = get_host_target(), compute_environment_key(), estimate_extent(None)
            with contextlib.suppress(EncodingError):
                self._key = compute_record_key((module.digest, name, options, script, target))

    def disable(self) -> None:
        self._key = None

    def read_record(self) -> FunctionRecord | None:
        if self._key is None or (entry := read_cache_entry(self._key, self._buffers)) is None:
            return None
        record: FunctionRecord = entry.record
        self._slots_key = entry.checksum
        return record

    def write_record(self, record: FunctionRecord) -> None:
        if self._key is not None:
            self._slots_key = write_cache_entry(self._key, record, self._buffers)

    def read_slots(self) -> Mapping[int, memoryview] | None:
        """The key is the record's checksum, so the slots always have the layout that its machine code expects."""
        entry = read_cache_entry(self._slots_key, is_writable=True) if self._slots_key else None
        return entry.record if entry else None

    def write_slots(self, slots: Mapping[int, Bytes]) -> None:
        if self._slots_key and (byte_count := sum(map(len, slots.values()))) >= _MIN_MEMOIZED_BYTES:
            write_large_cache_entry(self._slots_key, slots, byte_count)
