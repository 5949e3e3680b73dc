"""A module as the function cache identifies it: by a digest of its text or of its ops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nestjit.compiler.schedules import Checkpoints
from nestjit.ir.core import Block, Op, Value
from nestjit.support.digests import Bytes
from nestjit.support.garbage_collection import pause_gc
from nestjit.support.lru_cache import LruCache
from nestjit.support.pass_manager import is_instrumented
from nestjit.support.record_cache import compute_record_key
from nestjit.support.records import EncodingError, RecordEncoder
lazy from nestjit.transforms.legalize import legalize_module


@dataclass(frozen=True, eq=False)
class ModuleHandle:
    get_op: Callable[[], Op]
    """Returns the module, which it may have to parse first."""
    digest: str | None = None
    """None if the module's functions must not be cached."""
    buffers: Sequence[Bytes] = ()
    """The weights that `digest` covers. A cache entry refers to them by index, rather than holding copies."""
    checkpoints: Checkpoints = field(default_factory=lambda: LruCache(capacity=1))
    _legal_modules: dict[str, Op] = field(default_factory=dict)

    def get_legal_module(self, function_name: str) -> Op:
        if function_name not in self._legal_modules:
            self._legal_modules.setdefault(function_name, legalize_module(self.get_op(), function_name))
        return self._legal_modules[function_name]

    @staticmethod
    @pause_gc()
    def from_op(module: Op) -> ModuleHandle:
        """Return a handle whose digest covers every op, with its names and its location."""
        if is_instrumented():
            return ModuleHandle(lambda: module)
        encoder = RecordEncoder()
        try:
            return ModuleHandle(lambda: module, compute_record_key(describe_ops(module), encoder), encoder.buffers)
        except EncodingError:
            return ModuleHandle(lambda: module)


def describe_ops(root: Op) -> tuple[object, ...]:
    """Return `root` as plain data, with each value and block numbered in order of first appearance."""
    numbers: dict[Value | Block, int] = {}

    def get_number(item: Value | Block) -> int:
        return numbers.setdefault(item, len(numbers))

    def describe_values(values: Sequence[Value]) -> tuple[object, ...]:
        return tuple([field for value in values for field in (get_number(value), value.name, value.type)])

    return tuple(
        (
            op.name,
            op.location,
            op.attributes,
            op.parent and get_number(op.parent),
            repr(
                {
                    name: [item if isinstance(item, int) else f"%{get_number(item)}" for item in group]
                    for name, group in op.groups.items()
                }
            ),
            describe_values(op.results),
            tuple(map(get_number, op.successors)),
            *(
                tuple((get_number(block), *describe_values(block.arguments)) for block in region.blocks)
                for region in op.regions
            ),
        )
        for op in root.walk_all_blocks()
    )
