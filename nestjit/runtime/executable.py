"""Calling compiled code: passing arguments, allocating results, and turning a failure status into an exception."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from nestjit.backend.loader import KernelImage, MachineCode, load_resident_kernel
from nestjit.dialects.memref import get_strides_and_offset
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.errors import ExecutionError, NestjitError, OverlapError
from nestjit.ir.types import MemRefType, ShapedType, TensorType, Type, get_shape
from nestjit.lowering.abi import count_words
from nestjit.runtime.abi import FunctionAbi, Signature
from nestjit.runtime.blocks import copy_array
from nestjit.runtime.global_store import GlobalStore
from nestjit.runtime.host_callback import call_host
from nestjit.runtime.idle_memory import RECLAIMER
from nestjit.runtime.marshal import bind_extern, split_words
from nestjit.runtime.outputs import OutputAllocator, can_write_output, create_alias_getter, create_output_allocator
from nestjit.runtime.threading_layer import SHARED_THREADS
from nestjit.runtime.trampoline import Parameter, create_trampoline
from nestjit.runtime.workspace import Workspace
from nestjit.runtime.workspace_layout import SIGNATURE_MISMATCH
from nestjit.semantics.arguments import Externs, convert_arguments, convert_results, describe_argument
from nestjit.semantics.keywords import KeywordBinder, OutputArrays
from nestjit.semantics.layouts import may_overlap
from nestjit.semantics.torch_tensors import borrow_tensors

MIN_SPECIALIZED_ELEMENTS = 1 << 18
"""A call whose arguments all have fewer elements is too short to repay the compilation of a variant."""
_INVALID_SIZE_ERRORS = (AttributeError, IndexError, TypeError, ValueError, ExecutionError)
"""What allocating a result can raise if the unchecked argument that gives its size is invalid."""


class VariantSelector(Protocol):
    """Receives each large call that needs a conversion or has a size variant."""

    size_checked_index: int | None
    """The only argument whose shape can select a size variant."""

    def find_static_size(self, args: Sequence[Any]) -> object | None:
        """Return None unless the shapes of `args`, which may be unchecked, select a size variant."""

    def call_variant(self, arrays: list[Array], out: OutputArrays) -> Any:
        """Return the results, or None to run the general code on `arrays`, whose elements it may have replaced."""


class _CallContext(NamedTuple):
    """The state of one call at a time.

    It is reused only after a call that returned or failed a check. An interrupt can leave it inconsistent, and
    unbounded recursion leaves it large.
    """

    trampoline: Callable[..., bool]
    output_allocators: list[OutputAllocator]
    workspace: Workspace


class Executable:
    """Loaded machine code that is callable from any number of threads."""

    def __init__(
        self,
        signature: Signature,
        abi: FunctionAbi,
        image: KernelImage,
        global_store: GlobalStore,
        externs: Externs,
        thread_count: int,
    ) -> None:
        self._function, self._type, self._abi = signature.create_declaration(), signature.type, abi
        self._image = image
        *self._callee_addresses, self._entry_point = image.function_addresses
        is_parallel = thread_count > 1 and image.machine_code.has_launcher
        self._thread_count, self._thread_pool = (thread_count, SHARED_THREADS.prepare()) if is_parallel else (1, 0)
        self._externs = [bind_extern(call, externs) for call in abi.externs]
        self._constants = [global_store.get_array(constant) for constant in abi.constants]
        self._constant_table = np.array([array.ctypes.data for array in self._constants], np.int64)
        self._parameters = [
            _describe_parameter(type_, index in abi.donated_arguments) for index, type_ in enumerate(self._type.inputs)
        ]
        self._keyword_binder = KeywordBinder(self._function)

        results = list(zip(self._type.results, abi.result_shapes))
        self._callee_allocated_types = [
            TensorType(get_shape(type_), type_) for type_, shape in results if shape is None
        ]
        self._outputs = [(get_dtype(type_), shape) for type_, shape in results if shape is not None]
        self._output_results = [index for index, shape in enumerate(abi.result_shapes) if shape is not None]
        """The index of the result that each output holds."""
        if self._callee_allocated_types:
            self._outputs.append((np.dtype(np.int64), (count_words(self._callee_allocated_types),)))
        self._always_converts = bool(self._externs) or _requires_conversion(self._type.inputs)
        self._can_borrow_arguments = not (self._externs or abi.donated_arguments)  # No view outlives the call.
        self._call_counts_when_polled: dict[int, int] = {}
        self._variant_selector: VariantSelector | None = None
        self._size_checked_index: int | None = None
        self._idle_contexts = [self._create_context()]

    @property
    def machine_code(self) -> MachineCode:
        return self._image.machine_code

    def set_variant_selector(self, selector: VariantSelector) -> None:
        self._variant_selector, self._size_checked_index = selector, selector.size_checked_index

    # Memory

    @property
    def temporary_bytes(self) -> int:
        return sum(context.workspace.temporary_bytes for context in self._idle_contexts[-1:])

    @property
    def workspace(self) -> Workspace:
        """The workspace of the call that ended last."""
        return self._idle_contexts[-1].workspace

    def snapshot_memoized_slots(self) -> dict[int, bytes | memoryview]:
        """Return the packed weights of an earlier call. Later calls write only where the copied flags are not set."""
        context = self._acquire_context()
        contents = context.workspace.get_slot_contents(self._abi.memoized_slots)
        flags = {slot: bytes(contents[slot]) for slot in self._abi.flag_slots if slot in contents}
        self._release_context(context)
        return contents | flags

    def release_memory(self) -> None:
        """Free the temporaries and the pooled results. The next call allocates them again."""
        self._idle_contexts.clear()

    def release_idle_memory(self) -> bool:
        """Drop the extra contexts of concurrent calls that have not been used since the previous poll."""
        previous, contexts = self._call_counts_when_polled, list(self._idle_contexts)
        self._call_counts_when_polled = {each.workspace.address: each.workspace.call_count for each in contexts}
        for context in contexts[:-1]:
            if previous.get(context.workspace.address) == context.workspace.call_count:
                with contextlib.suppress(ValueError):  # A call has just taken it.
                    self._idle_contexts.remove(context)
        return len(self._idle_contexts) > 1

    # Calls

    def get_caller(self) -> Callable[..., Any]:
        """Return the fastest method that calls this function."""
        results = self._type.results
        returns_one_array = len(results) == 1 and isinstance(results[0], ShapedType)
        needs_general_path = self._always_converts or self._abi.disjoint_arguments or self._callee_allocated_types
        return self._call_returning_array if returns_one_array and not needs_general_path else self.call

    def _call_returning_array(self, /, *args: Any, **keywords: Any) -> Any:
        """The fast path, which saves about a microsecond if the arguments need no conversion."""
        if keywords:
            return self._keyword_binder.call(self.run, args, keywords)
        try:
            trampoline, (allocate_output,), workspace = context = self._idle_contexts.pop()
        except IndexError:
            return self.call(*args)
        try:
            index = self._size_checked_index
            if index is not None and args[index].size >= MIN_SPECIALIZED_ELEMENTS and self._has_size_variant(args):
                raise ValueError  # The handler takes the general path.
            result = allocate_output(args)
        except _INVALID_SIZE_ERRORS:
            self._idle_contexts.append(context)
            return self._call_after_mismatch(args)
        if not trampoline(*args, result):
            workspace.call_allocations.clear()
            self._idle_contexts.append(context)
            return result
        if not workspace.words[SIGNATURE_MISMATCH]:
            raise self._take_failure(context)
        self._idle_contexts.append(context)
        del result
        return self._call_after_mismatch(args)

    def _call_after_mismatch(self, args: Sequence[Any]) -> Any:
        views = borrow_tensors(args) if self._can_borrow_arguments else None
        return self.run(args) if views is None else self._call_returning_array(*views)

    def call(self, /, *args: Any, **keywords: Any) -> Any:
        return self._keyword_binder.call(self.run, args, keywords) if keywords else self.run(args)

    def call_or_fall_back(
        self, args: Sequence[Any], keywords: Mapping[str, Any], get_fallback: Callable[[], Executable]
    ) -> Any:
        """Call the function, or `get_fallback()` if memrefs overlap that the kernels need disjoint."""
        if keywords:
            return self._keyword_binder.call(partial(self.run, get_fallback=get_fallback), args, keywords)
        return self.run(args, (), get_fallback)

    def run(
        self, args: Sequence[Any], out: OutputArrays = (), get_fallback: Callable[[], Executable] | None = None
    ) -> Any:
        """Return the results. Each is in its array in `out` if the kernels can write that array directly."""
        if args and type(args[0]) is not np.ndarray and self._can_borrow_arguments and (views := borrow_tensors(args)):
            return self.run(views, out, get_fallback)
        context = self._acquire_context()
        outputs = None if self._always_converts else self._call_without_conversion(context, args, out)
        if outputs is None:
            try:
                arrays = convert_arguments(self._function, args)
                if (variant_results := self._call_variant(arrays, out)) is not None:
                    self._release_context(context)
                    return variant_results
                self._prepare_arguments(arrays)
                outputs = self._allocate_checked_outputs(context, arrays, out)
            except NestjitError as error:
                self._idle_contexts.append(context)
                if not (isinstance(error, OverlapError) and get_fallback):
                    raise
                return get_fallback().run(args, out)
            if self._externs:
                context.workspace.retain_arrays([*self._constants, *arrays, *outputs])
            if context.trampoline(*arrays, *outputs):
                if not (self._abi.donated_arguments and context.workspace.words[SIGNATURE_MISMATCH]):
                    raise self._take_failure(context)
                self._release_context(context)
                return self.run(self._copy_shared_donations(arrays), out)
        results = self._box_results(context.workspace, outputs)
        self._release_context(context)
        return results

    def _has_size_variant(self, args: Sequence[Any]) -> bool:
        return self._variant_selector is not None and self._variant_selector.find_static_size(args) is not None

    def _call_variant(self, arrays: list[Array], out: OutputArrays) -> Any:
        if self._variant_selector is not None:
            for array in arrays:
                if array.size >= MIN_SPECIALIZED_ELEMENTS:
                    return self._variant_selector.call_variant(arrays, out)
        return None

    def _call_without_conversion(
        self, context: _CallContext, args: Sequence[Any], out: OutputArrays
    ) -> list[Array] | None:
        """Return the outputs, or None if an argument must be converted or checked first."""
        try:
            index = self._size_checked_index
            if index is not None and args[index].size >= MIN_SPECIALIZED_ELEMENTS and self._has_size_variant(args):
                return None
            if self._abi.disjoint_arguments and any(
                _may_overlap(args[first], args[second]) for first, second in self._abi.disjoint_arguments
            ):
                return None
            outputs = self._allocate_outputs(context, args, out)
        except _INVALID_SIZE_ERRORS:
            return None
        if not context.trampoline(*args, *outputs):
            return outputs
        if context.workspace.words[SIGNATURE_MISMATCH]:
            return None
        raise self._take_failure(context)

    def _acquire_context(self) -> _CallContext:
        try:
            return self._idle_contexts.pop()
        except IndexError:
            return self._create_context()

    def _release_context(self, context: _CallContext) -> None:
        context.workspace.call_allocations.clear()
        self._idle_contexts.append(context)
        if len(self._idle_contexts) > 1:
            RECLAIMER.watch_owner(self)

    def create_workspace(self) -> Workspace:
        """Return a workspace with a signature table, for a caller that does not go through Python."""
        return self._create_context().workspace

    def _create_context(self) -> _CallContext:
        workspace = Workspace(
            self._abi.slot_count,
            self._thread_count,
            len(self._type.results),
            load_resident_kernel(call_host),
            self._thread_pool,
            self._callee_addresses,
            self._externs,
            self._function.location,
        )
        constant_table, parameters = self._constant_table.ctypes.data, self._parameters
        trampoline = create_trampoline(workspace, self._entry_point, constant_table, parameters, len(self._outputs))
        allocators = [create_output_allocator(workspace, *output, parameters) for output in self._outputs]
        for result_index, argument_index in self._abi.result_aliases.items():
            position = self._output_results.index(result_index)
            allocators[position] = create_alias_getter(argument_index, *self._outputs[position])
        return _CallContext(trampoline, allocators, workspace)

    def _take_failure(self, context: _CallContext) -> BaseException:
        is_reusable, error = not context.workspace.has_exception, self.take_error(context.workspace)
        if is_reusable:
            self._release_context(context)
        return error

    def take_error(self, workspace: Workspace) -> BaseException:
        """Return the exception for the call that has failed on `workspace`."""
        if workspace.has_exception:
            return workspace.take_exception()
        fault_index, values = workspace.take_fault()
        fault = self._abi.faults[fault_index]
        return fault.error_type(fault.message.format(*values), fault.location)

    # Arguments and results

    def _prepare_arguments(self, arrays: list[Array]) -> None:
        """Check that memrefs are disjoint, and replace each of `arrays` by one that the trampoline accepts."""
        for pair, may_be_identical in self._abi.disjoint_arguments.items():
            first, second = (arrays[index] for index in pair)
            is_identical = (first.ctypes.data, first.strides) == (second.ctypes.data, second.strides)
            if not (may_be_identical and is_identical) and may_overlap(first, second):
                names = " and ".join(describe_argument(self._function, index) for index in pair)
                message = f"{names} overlap, but a linalg op or a rewrite requires them to be disjoint; pass a copy"
                raise OverlapError(message, self._function.location)
        memrefs = [array for array, parameter in zip(arrays, self._parameters) if parameter.is_written]
        for index, (array, parameter) in enumerate(zip(arrays, self._parameters)):
            if not parameter.is_written:
                is_usable = array.flags.c_contiguous and (array.flags.aligned or not parameter.is_donated)
                if not is_usable or any(np.may_share_memory(array, memref) for memref in memrefs):
                    array = copy_array(array, self._function.location)
            arrays[index] = array.view(parameter.dtype, np.ndarray)

    def _copy_shared_donations(self, arrays: list[Array]) -> list[Array]:
        """Replace each donated argument that is read-only or overlaps another argument by a copy."""
        for index in self._abi.donated_arguments:
            donated, others = arrays[index], arrays[:index] + arrays[index + 1 :]
            if not donated.flags.writeable or any(np.may_share_memory(donated, other) for other in others):
                arrays[index] = copy_array(donated, self._function.location)
        return arrays

    def _allocate_outputs(self, context: _CallContext, args: Sequence[Any], out: OutputArrays) -> list[Array]:
        if not out:
            return [allocate_output(args) for allocate_output in context.output_allocators]
        outputs = []
        for index, (_, shape), allocate_output in zip(self._output_results, self._outputs, context.output_allocators):
            array = None if index in self._abi.result_aliases else out[index]
            outputs.append(
                array if array is not None and can_write_output(array, shape, args) else allocate_output(args)
            )
        return [*outputs, context.output_allocators[-1](args)] if self._callee_allocated_types else outputs

    def _allocate_checked_outputs(
        self, context: _CallContext, arrays: Sequence[Array], out: OutputArrays
    ) -> list[Array]:
        try:
            return self._allocate_outputs(context, arrays, out)
        except ValueError as error:
            raise self._create_shape_error(error) from None

    def _create_shape_error(self, error: ValueError) -> ExecutionError:
        """NumPy rejects even an empty array if the product of its other sizes overflows an index."""
        return ExecutionError(f"cannot allocate a result: {error}", self._function.location)

    def _box_results(self, workspace: Workspace, outputs: list[Array]) -> Any:
        types, preallocated = self._callee_allocated_types, iter(outputs)
        descriptors = split_words(outputs[-1], types) if types else iter(())
        results = []
        for type_, shape in zip(self._type.results, self._abi.result_shapes):
            if shape is None:
                address, *sizes = next(descriptors)[1].tolist()
                try:
                    results.append(np.ndarray(sizes, get_dtype(type_), workspace.call_allocations[address]))
                except ValueError as error:
                    raise self._create_shape_error(error) from None
            else:
                results.append(next(preallocated))
        return convert_results(self._type.results, results)


def _describe_parameter(type_: Type, is_donated: bool) -> Parameter:
    layout = get_strides_and_offset(type_) if isinstance(type_, MemRefType) and type_.layout is not None else None
    return Parameter(
        get_dtype(type_), get_shape(type_), isinstance(type_, MemRefType), layout and tuple(layout[0]), is_donated
    )


def _may_overlap(first: object, second: object) -> bool:
    return not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)) or np.may_share_memory(first, second)


def _requires_conversion(types: Sequence[Type]) -> bool:
    """Return whether every call needs a check or a conversion that the trampoline does not make."""
    memrefs = [type_ for type_ in types if isinstance(type_, MemRefType)]
    tensor_may_alias_memref = 0 < len(memrefs) < len(types)
    has_scalars = not all(isinstance(type_, ShapedType) for type_ in types)
    return tensor_may_alias_memref or has_scalars or any(memref.layout is not None for memref in memrefs)
