"""Compiling kernels, or reading them from the disk cache, and linking them into the process."""

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

from llvmlite import binding

from nestjit.backend import compat
from nestjit.backend.cache import read_object_file, write_object_file
from nestjit.backend.kernel import Kernel, KernelKind, sort_callees_first
from nestjit.backend.library import KernelLibrary, Optimization, create_target_machine
from nestjit.backend.pipeline import translate_kernel
from nestjit.backend.precompilation import is_precompiling, wait_for_precompilation
from nestjit.support.digests import Bytes
from nestjit.support.garbage_collection import collect_young_garbage, pause_gc
from nestjit.support.interrupts import defer_interrupts
from nestjit.support.pipelined_map import map_pipelined
from nestjit.target.host import get_host_target


@dataclass(frozen=True)
class ObjectFile:
    symbol: str
    kind: KernelKind
    code: Bytes


@dataclass(frozen=True)
class MachineCode:
    """The object files of some kernels and of all their callees, as plain data."""

    function_symbols: tuple[str, ...]
    object_files: tuple[ObjectFile, ...]

    @property
    def has_launcher(self) -> bool:
        return any(object_file.kind is KernelKind.LAUNCHER for object_file in self.object_files)


_resident_kernels: dict[str, tuple[int, ObjectFile]] = {}
"""The address and the code of each kernel that stays loaded, by symbol."""


class KernelImage:
    """Linked machine code. Its emitted kernels are unloaded when this object is destroyed."""

    def __init__(self, machine_code: MachineCode) -> None:
        self.machine_code = machine_code
        with defer_interrupts(), compat.global_compiler_lock:
            _link_resident_kernels(machine_code.object_files)
            placeholder = binding.parse_assembly("")
            self._engine = binding.create_mcjit_compiler(placeholder, create_target_machine())
            self._engine.remove_module(placeholder)
            emitted = [each for each in machine_code.object_files if each.kind is KernelKind.EMITTED]
            addresses = _link_object_files(self._engine, emitted)
        self.function_addresses = [addresses[symbol] for symbol in machine_code.function_symbols]


def load_kernels(kernels: Sequence[Kernel], on_compiled: Callable[[], None] = lambda: None) -> KernelImage:
    """Load emitted `kernels` and their callees. `on_compiled` is called for each one that is not in the cache."""
    with defer_interrupts() as check_interrupt, compat.global_compiler_lock:
        object_files = _get_object_files(kernels, on_compiled, check_interrupt)
    return KernelImage(MachineCode(tuple(kernel.symbol for kernel in kernels), object_files))


def load_resident_kernel(kernel: Kernel) -> int:
    """Return the address of a kernel that stays loaded."""
    if kernel.symbol not in _resident_kernels:
        with defer_interrupts() as check_interrupt, compat.global_compiler_lock:
            _link_resident_kernels(_get_object_files([kernel], lambda: None, check_interrupt))
    return _resident_kernels[kernel.symbol][0]


def _get_object_files(
    kernels: Sequence[Kernel], on_compiled: Callable[[], None], check_interrupt: Callable[[], None]
) -> tuple[ObjectFile, ...]:
    """Return the code of `kernels` and their callees: from this process, from the disk cache, or newly compiled."""
    ordered = sort_callees_first(kernels)
    codes = _find_codes(ordered)
    if is_precompiling():
        emitted = [each for each in ordered if each.kind is KernelKind.EMITTED and each.symbol not in codes]
        codes.update(_compile_kernels(emitted, on_compiled, check_interrupt))
        wait_for_precompilation()
        codes |= _find_codes([kernel for kernel in ordered if kernel.symbol not in codes])
    for kernel in ordered:
        if kernel.kind is KernelKind.LAUNCHER and kernel.symbol not in codes:
            compat.start_threading_layer()
            # Numba links the body of a `prange` as soon as it has compiled it.
            _link_resident_kernels(callees := _get_object_files(kernel.callees, on_compiled, check_interrupt))
            codes.update((callee.symbol, callee.code) for callee in callees)
    if missing := [kernel for kernel in ordered if kernel.symbol not in codes]:
        codes.update(_compile_kernels(missing, on_compiled, check_interrupt))
    return tuple(ObjectFile(kernel.symbol, kernel.kind, codes[kernel.symbol]) for kernel in ordered)


def has_code(kernel: Kernel) -> bool:
    """Return whether `kernel` is loaded or is in the disk cache."""
    return _find_code(kernel.symbol) is not None


def _find_codes(kernels: Sequence[Kernel]) -> dict[str, Bytes]:
    return {kernel.symbol: code for kernel in kernels if (code := _find_code(kernel.symbol))}


def _find_code(symbol: str) -> Bytes | None:
    return _resident_kernels[symbol][1].code if symbol in _resident_kernels else read_object_file(symbol)


def _link_resident_kernels(object_files: Sequence[ObjectFile]) -> None:
    _load_compiler_runtime()
    unlinked = {
        each.symbol: replace(each, code=bytes(each.code))  # A view would keep its whole cache entry mapped.
        for each in object_files
        if each.kind is not KernelKind.EMITTED and each.symbol not in _resident_kernels
    }
    if any(each.kind is KernelKind.LAUNCHER for each in unlinked.values()):
        compat.start_threading_layer()
    # An unoptimized launcher calls Numba's runtime library, which only Numba's engine can resolve.
    if any(b"NRT_" in each.code for each in unlinked.values()):
        compat.initialize_runtime_library()
    for symbol, address in _link_object_files(compat.get_numba_engine(), unlinked.values()).items():
        binding.add_symbol(symbol, address)
        _resident_kernels[symbol] = address, unlinked[symbol]


def _compile_kernels(
    kernels: Sequence[Kernel], on_compiled: Callable[[], None], check_interrupt: Callable[[], None]
) -> list[tuple[str, bytes]]:
    """Numba runs on this thread. LLVM releases the GIL, so it runs on all cores, on the slowest kernels first."""

    def run_numba(kernel: Kernel) -> KernelLibrary:
        check_interrupt()
        library = translate_kernel(kernel, kernel.symbol)
        collect_young_garbage()  # Numba's IR is cyclic, and takes megabytes for each kernel.
        return library

    def run_llvm(library: KernelLibrary) -> tuple[str, bytes]:
        check_interrupt()
        write_object_file(library.name, object_file := library.emit_object_file())
        on_compiled()
        return library.name, object_file

    thread_count = min(len(kernels), get_host_target().core_count)
    with pause_gc():
        return map_pipelined(
            run_llvm, map(run_numba, sorted(kernels, key=_estimate_llvm_cost, reverse=True)), thread_count
        )


def _estimate_llvm_cost(kernel: Kernel) -> int:
    return len(kernel.function.__code__.co_code) // (3 if kernel.optimization is Optimization.MINIMAL else 1)


def _link_object_files(engine: binding.ExecutionEngine, object_files: Collection[ObjectFile]) -> dict[str, int]:
    for object_file in object_files:
        engine.add_object_file(binding.ObjectFileRef.from_data(bytes(object_file.code)))
    if object_files:
        engine.finalize_object()
    return {object_file.symbol: engine.get_function_address(object_file.symbol) for object_file in object_files}


@cache
def _load_compiler_runtime() -> None:
    """LLVM may emit calls such as `__udivti3`, and aborts the process if it cannot resolve them."""
    if sys.platform == "linux":
        binding.load_library_permanently("libgcc_s.so.1")
