"""Matching the top-level ops of `unfused` with the fusion groups of `auto`, by the source ops that they contain."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nestjit.analysis.functions import find_function
from nestjit.analysis.indices import get_size_symbol
from nestjit.analysis.op_kinds import classify_op
from nestjit.analysis.reified_sizes import SizeReifier
from nestjit.benchmark.inputs import copy_arguments
from nestjit.benchmark.profile import profile_call
from nestjit.benchmark.report import FusionSaving
from nestjit.compiler.dispatcher import Dispatcher
from nestjit.debugging.source_ops import SourceOps, format_op_shape
from nestjit.dialects.structured import as_structured_op
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array
from nestjit.ir.index import Index, product
from nestjit.ir.types import TensorType, get_byte_size


@dataclass(eq=False)
class _Kernel:
    """A top-level op that stores tensors: a structured op, or a parallel loop of them."""

    op: Op
    kind: str
    stored_bytes: int | None
    seconds: float = 0


def measure_fusion_savings(
    unfused: Dispatcher,
    fused: Dispatcher,
    arguments: Sequence[Array],
    call_seconds: tuple[float, float],
    should_profile: bool,
) -> tuple[FusionSaving, ...]:
    """Return the saving of each group of `fused` that replaces several kernels of `unfused`, in program order.

    Without `should_profile`, only a group that is the entire function has times: `call_seconds` of the two variants.
    """
    source_ops = SourceOps(fused.source_module)
    unfused_kernels, groups = (_list_kernels(variant, arguments) for variant in (unfused, fused))
    owners = _find_owners(unfused_kernels, groups, source_ops)
    members = {group: [kernel for kernel in unfused_kernels if group in owners[kernel]] for group in groups}
    members = {group: kernels for group, kernels in members.items() if len(kernels) > 1}
    if members and should_profile:
        _add_profiled_times(unfused, unfused_kernels, arguments)
        _add_profiled_times(fused, groups, arguments)

    savings = []
    for group, kernels in members.items():
        # A producer that is recomputed in several groups is divided equally among them.
        times: tuple[float | None, float | None] = call_seconds if len(groups) == 1 else (None, None)
        if should_profile:
            times = sum(kernel.seconds / len(owners[kernel]) for kernel in kernels), group.seconds
        unfused_bytes = sum((kernel.stored_bytes or 0) // len(owners[kernel]) for kernel in kernels)
        is_sized = all(kernel.stored_bytes is not None for kernel in (group, *kernels))
        location = group.op.location
        savings.append(
            FusionSaving(
                tuple(kernel.kind for kernel in kernels),
                format_op_shape(source_ops.find_op(location) or group.op, has_reduction_sizes=False),
                location.line if location else None,
                max(0, unfused_bytes - (group.stored_bytes or 0)) if is_sized else None,
                *times,
            )
        )
    return tuple(savings)


def _get_scheduled_function(variant: Dispatcher) -> Op:
    return find_function(variant.compilation.scheduled.module, variant.artifact.signature.name)


def _list_kernels(variant: Dispatcher, arguments: Sequence[Array]) -> list[_Kernel]:
    function, reifier = _get_scheduled_function(variant), SizeReifier()
    argument_sizes = {
        get_size_symbol(value, dimension): Index.from_value(size)
        for value, array in zip(function.body.arguments, arguments)
        for dimension, size in enumerate(array.shape)
    }
    kernels = []
    for op in function.body:
        sizes = [
            (product(reifier.reify_sizes(result)) * get_byte_size(result.type.element))
            .substitute(argument_sizes)
            .constant
            for result in op.results
            if isinstance(result.type, TensorType) and result.is_used
        ]
        views = filter(None, map(as_structured_op, op.walk() if op.name == "scf.forall" else [op]))
        kinds = [kind for kind in map(classify_op, views) if kind != "fill"]
        if sizes and kinds:
            kernels.append(_Kernel(op, kinds[-1], None if None in sizes else sum(filter(None, sizes))))
    return kernels


def _iter_source_numbers(op: Op) -> Iterator[int]:
    return (nested.id.source_number for nested in op.walk() if nested.id)


def _find_owners(kernels: list[_Kernel], groups: list[_Kernel], source_ops: SourceOps) -> dict[_Kernel, set[_Kernel]]:
    """Return the groups that compute each of `kernels`. An inlined op is recognized by the scalar ops of its body."""
    groups_by_number, groups_by_root = defaultdict[int, set[_Kernel]](set), defaultdict[Op | None, set[_Kernel]](set)
    for group in groups:
        groups_by_root[source_ops.find_op(group.op.location)].add(group)
        for number in _iter_source_numbers(group.op):
            groups_by_number[number].add(group)
    kernels_by_op, owners = {kernel.op: kernel for kernel in kernels}, dict[Op, set[_Kernel]]()
    for op in reversed(list(kernels[0].op.block) if kernels else []):
        owners[op] = set()
        if op in kernels_by_op and (source_op := source_ops.find_op(op.location)):
            containing_groups = (groups_by_number[number] for number in _iter_source_numbers(source_op))
            owners[op] = groups_by_root[source_op] or set().union(*containing_groups)
        if not owners[op]:  # A view, or a transpose or broadcast that was folded into the indexing maps of its users.
            users = (user for result in op.results for user in result.users)
            top_level_users = (ancestor for user in users for ancestor in (user, *user.iter_ancestors()))
            owners[op] = set().union(*(owners.get(user, ()) for user in top_level_users))
    return {kernel: owners[kernel.op] for kernel in kernels}


def _add_profiled_times(variant: Dispatcher, kernels: list[_Kernel], arguments: Sequence[Array]) -> None:
    """Set `seconds` of each kernel. The copies of an op in several kernels share its time equally."""
    op_ids = {kernel: {op.id for op in kernel.op.walk() if op.id and as_structured_op(op)} for kernel in kernels}
    copy_counts = Counter(op_id for ids in op_ids.values() for op_id in ids)
    seconds_by_id = defaultdict[object, float](float)
    for row in profile_call(variant, copy_arguments(_get_scheduled_function(variant), arguments)):
        seconds_by_id[row.location and row.location.op_id] += row.seconds
    for kernel, ids in op_ids.items():
        kernel.seconds = sum(seconds_by_id[op_id] / copy_counts[op_id] for op_id in ids)
