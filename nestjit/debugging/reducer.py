"""Test-case reduction on the IR: ops are removed in ever smaller chunks, and every candidate verifies."""

from collections.abc import Callable, Sequence

from nestjit.debugging.slicing import set_signature
from nestjit.dialects import Trait, has_trait, verify
from nestjit.dialects.func import is_declaration
from nestjit.ir.attributes import DenseElements, SymbolRef
from nestjit.ir.core import Op, Value
from nestjit.ir.errors import NestjitError
from nestjit.ir.types import ShapedType
from nestjit.syntax import print_op
from nestjit.transforms.cse import eliminate_dead_code
from nestjit.transforms.rewriter import Rewriter

_MAX_INLINE_CONSTANT_BYTES = 256

type _Select[Item] = Callable[[Op], list[Item]]


def reduce_module(module: Op, is_interesting: Callable[[str], bool], on_progress: Callable[[Op, str], None]) -> Op:
    """Return a smaller module whose text `is_interesting`. `on_progress` receives each improvement and its text."""
    reducer = _Reducer(module, is_interesting, on_progress)
    while True:
        previous = reducer.module
        reducer.remove_chunks(_select_weights, _remove_ops, min_fraction=1)
        reducer.remove_chunks(_select_computations, _remove_ops)
        reducer.remove_chunks(_select_results, _remove_results)
        reducer.remove_chunks(_select_symbols, _remove_ops)
        reducer.remove_chunks(_select_nested_ops, _remove_ops)
        if reducer.module is previous:
            return previous


def count_ops(module: Op) -> int:
    """Return the number of ops in the functions of `module`, without terminators."""
    functions = (op for op in module.walk_all_blocks() if op.name == "func.func")
    return sum(
        not has_trait(op, Trait.TERMINATOR) for root in functions for op in root.walk_all_blocks() if op is not root
    )


class _Reducer:
    def __init__(
        self, module: Op, is_interesting: Callable[[str], bool], on_progress: Callable[[Op, str], None]
    ) -> None:
        self.module, self._is_interesting, self._on_progress = module, is_interesting, on_progress
        self._tested_hashes = {hash(print_op(module))}

    def remove_chunks[Item](
        self, select: _Select[Item], remove: Callable[[Sequence[Item]], None], min_fraction: float = 0
    ) -> None:
        """Try to `remove` all items, and then chunks of half the size, down to `min_fraction` of them."""
        chunk_size = initial_count = len(select(self.module))
        while chunk_size >= max(1, min_fraction * initial_count):
            end = len(select(self.module))
            while end > 0:  # From the end, so that a removal does not shift the remaining chunks.
                candidate, start = self.module.clone(), max(0, end - chunk_size)
                if items := select(candidate)[start:end]:
                    self._try_candidate(candidate, remove, items)
                end = start
            chunk_size = (chunk_size + 1) // 2 if chunk_size > 1 else 0

    def _try_candidate[Item](
        self, candidate: Op, remove: Callable[[Sequence[Item]], None], items: Sequence[Item]
    ) -> None:
        try:
            remove(items)
            for function in _select_entry_functions(candidate):
                eliminate_dead_code(function, Rewriter())
                used_arguments = [argument for argument in function.body.arguments if argument.is_used]
                if len(used_arguments) < len(function.body.arguments):
                    set_signature(function, used_arguments, function.body.terminator.operands)
            verify(candidate)
        except NestjitError:
            return
        text = print_op(candidate)
        if hash(text) not in self._tested_hashes:
            self._tested_hashes.add(hash(text))
            if self._is_interesting(text):
                self.module = candidate
                self._on_progress(candidate, text)


def _select_entry_functions(module: Op) -> list[Op]:
    """Return the single-block functions that nothing refers to, whose signatures may therefore change."""
    ops = list(module.walk_all_blocks())
    names = {value.name for op in ops for value in op.attributes.values() if isinstance(value, SymbolRef)}
    return [
        op
        for op in ops
        if op.name == "func.func" and not is_declaration(op) and op.attributes["sym_name"] not in names
        if all(len(region.blocks) == 1 for nested_op in op.walk_all_blocks() for region in nested_op.regions)
    ]


def _is_weight(op: Op) -> bool:
    value = op.attributes.get("value")
    return isinstance(value, DenseElements) and len(value.data) > _MAX_INLINE_CONSTANT_BYTES


def _is_initializer(op: Op) -> bool:
    """Return whether `op` needs no data. As an argument it would be random, so it stays for as long as it is used."""
    return has_trait(op, Trait.CONSTANT_LIKE) or op.name in ("tensor.empty", "tensor.dim", "linalg.fill")


def _select_weights(module: Op) -> list[Op]:
    return [op for function in _select_entry_functions(module) for op in function.body if _is_weight(op)]


def _select_computations(module: Op) -> list[Op]:
    ops = (op for function in _select_entry_functions(module) for op in function.body.without_terminator())
    return [op for op in ops if not op.results or not _is_initializer(op)]


def _select_symbols(module: Op) -> list[Op]:
    return [op for op in module.walk_all_blocks() if op.parent_op is not None and op.parent_op.name == "builtin.module"]


def _select_nested_ops(module: Op) -> list[Op]:
    """Return the ops in loop bodies, callees and transform scripts."""
    excluded_parents = set(_select_entry_functions(module))
    return [
        op
        for op in module.walk_all_blocks()
        if op.parent_op is not None and op.parent_op.name != "builtin.module" and op.parent_op not in excluded_parents
        if not has_trait(op, Trait.TERMINATOR) and not _is_initializer(op)
    ]


def _select_results(module: Op) -> list[tuple[Op, int]]:
    functions = _select_entry_functions(module)
    return [(function, index) for function in functions for index in range(len(function.body.terminator.operands))]


def _remove_results(results: Sequence[tuple[Op, int]]) -> None:
    for function in dict.fromkeys(function for function, _ in results):
        returned = enumerate(function.body.terminator.operands)
        kept = [value for index, value in returned if (function, index) not in results]
        set_signature(function, list(function.body.arguments), kept)


def _remove_ops(ops: Sequence[Op]) -> None:
    """Erase `ops`, and keep the rest of the program live and well defined.

    At the top of an entry function, their results become arguments and their inputs are returned. Elsewhere an operand
    replaces each result.
    """
    *_, module = ops[0].iter_ancestors()
    functions, removed = set(_select_entry_functions(module)), set(ops)
    for op in reversed(ops):
        function = op.parent_op
        if function is None or function not in functions:
            for result in (result for result in op.results if result.is_used):
                replacement = next((value for value in op.operands if value.type == result.type), None)
                if replacement is None:
                    raise NestjitError(f"no operand of {op.name} can replace its result")
                result.replace_uses(replacement)
            op.erase()
            continue
        terminator, inputs = function.body.terminator, [*op.operands, *op.get_captured_values()]
        results = [value for value in terminator.operands if value.producer is not op]
        terminator.set_operands(operands=results)
        for result in (result for result in op.results if result.is_used):
            result.replace_uses(function.body.add_argument(result.type))
        op.erase()
        results += (value for value in dict.fromkeys(inputs) if _is_orphaned(value, removed))
        set_signature(function, list(function.body.arguments), results)


def _is_orphaned(value: Value, removed_ops: set[Op]) -> bool:
    op = value.producer
    is_computed = op is not None and op not in removed_ops and not _is_initializer(op)
    return is_computed and not value.is_used and (isinstance(value.type, ShapedType) or bool(op and op.operands))
