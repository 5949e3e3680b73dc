"""Emission of the steps that follow tiling: packing, promotion, vectorization, hoisting and bufferization."""

from collections.abc import Sequence

from nestjit.dialects import is_registered
from nestjit.dialects.definition import DEFINITIONS
from nestjit.ir.errors import ArgumentError
from nestjit.script.writer import (
    ANY_OP_TYPE,
    AttributeEntries,
    ScriptWriter,
    format_dictionary,
    validate_integer,
    validate_integers,
)

_PATTERN_PREFIX = "transform.apply_patterns."


class LoweringWriter(ScriptWriter):
    def _rewrite_target(self, step: str, op_name: str, options: str = "") -> None:
        """Emit the transform op `op_name`, which replaces the target with one op."""
        text = f"structured.{op_name} {self._get_target(step)}{options}"
        [self._target] = self._emit_op(text, [ANY_OP_TYPE], op_name)

    def _emit_statement(self, text: str) -> None:
        self._lines.append(f"transform.{text} : {ANY_OP_TYPE}")

    def _match_functions(self) -> str:
        """Return a handle to all functions, and discard the handles that a rewrite of those invalidates."""
        self._target, self._loops = None, []
        return self._emit_function_match(None)

    def pack(self, sizes: Sequence[int]) -> None:
        self._rewrite_target("pack", "pack", f" packed_sizes = {validate_integers('sizes', sizes)}")

    def pack_greedily(self, sizes: Sequence[int], order: Sequence[int], multiples: Sequence[int] | None) -> None:
        sizes, order = validate_integers("sizes", sizes), _validate_permutation("order", order)
        multiples = [0, 0, 0] if multiples is None else validate_integers("multiples", multiples)
        if {len(sizes), len(order), len(multiples)} != {3} or any(map(min, sizes, multiples)):
            raise ArgumentError(
                "pack_greedily needs 3 entries in each list, and for each loop either a size or a multiple, got "
                f"sizes={sizes}, order={order} and multiples={multiples}"
            )
        padding = f" matmul_padded_sizes_next_multiple_of = {multiples}" if any(multiples) else ""
        options = f" matmul_packed_sizes = {sizes}{padding} matmul_inner_dims_order = {order}"
        self._rewrite_target("pack_greedily", "pack_greedily", options)

    def pack_transpose(self, operand: int, outer: Sequence[int] | None, inner: Sequence[int] | None) -> None:
        op = self._get_target("pack_transpose")
        options = "".join(
            f" {name}_perm = {_validate_permutation(name, permutation)}"
            for name, permutation in (("outer", outer), ("inner", inner))
            if permutation
        )
        if not options:
            raise ArgumentError("pack_transpose needs a permutation in outer or in inner")
        self.producer(operand)
        step = f"structured.pack_transpose {self._target} with_compute_op({op}){options}"
        self._target, _, _ = self._emit_op(step, [ANY_OP_TYPE] * 2, "packed", "pack", "unpack")

    def promote(self, operands: Sequence[int], full_tiles: bool, alloca: bool) -> None:
        entries = [("operands_to_promote", validate_integers("operands", operands))] if operands else []
        options = _format_options(entries, use_full_tiles_by_default=full_tiles, use_alloca=alloca)
        self._rewrite_target("promote", "promote", options)

    def split_reduction(self, factor: int, dimension: int, inner_parallel: bool) -> None:
        entries = [
            ("split_factor", validate_integer("factor", factor, minimum=2)),
            ("insert_split_dimension", validate_integer("dimension", dimension)),
        ]
        step = f"structured.split_reduction {self._get_target('split_reduction')}"
        step += _format_options(entries, inner_parallel=inner_parallel)
        _, _, self._target, _ = self._emit_op(step, [ANY_OP_TYPE], "empty", "fill", "split", "merge")

    def img2col(self) -> None:
        step = f"structured.convert_conv2d_to_img2col {self._get_target('img2col')}"
        _, self._target = self._emit_op(step, [ANY_OP_TYPE], "columns", "reshape")
        self.producer(0)

    def specialize(self) -> None:
        self._rewrite_target("specialize", "specialize")

    def flatten_elementwise(self) -> None:
        self._rewrite_target("flatten_elementwise", "flatten_elementwise")

    def convert_to_loops(self) -> None:
        self._rewrite_target("convert_to_loops", "convert_to_loops")
        self._target = None

    def outline(self, name: str, loop: int | None) -> None:
        if not isinstance(name, str) or not name:
            raise ArgumentError(f"name must be a string that is not empty, but is {name!r}")
        step = f"loop.outline {self._consume_loop_handle('outline', loop, 0)}{_format_options([('func_name', name)])}"
        self._emit_op(step, [ANY_OP_TYPE], "function", "call")

    def vectorize(self, sizes: Sequence[int] | None) -> None:
        options = "" if sizes is None else f" vector_sizes {validate_integers('sizes', sizes, minimum=1)}"
        self._emit_statement(f"structured.vectorize {self._get_target('vectorize')}{options}")
        self._target = None

    def vectorize_children(self, padding: bool, nd_extract: bool) -> None:
        step = f"structured.vectorize_children_and_apply_patterns {self._match_functions()}"
        step += _format_options([], vectorize_padding=padding, vectorize_nd_extract=nd_extract)
        self._emit_op(step, [ANY_OP_TYPE], "function")

    def hoist(self) -> None:
        self._emit_op(
            f"structured.hoist_redundant_vector_transfers {self._match_functions()}", [ANY_OP_TYPE], "function"
        )

    def apply_patterns(self, names: Sequence[str]) -> None:
        for name in names:
            if not isinstance(name, str) or not is_registered(_PATTERN_PREFIX + name):
                valid_names = sorted(
                    op.removeprefix(_PATTERN_PREFIX) for op in DEFINITIONS if op.startswith(_PATTERN_PREFIX)
                )
                raise ArgumentError(f"there is no pattern set {name!r}; the sets are {', '.join(valid_names)}")
        header = f"transform.apply_patterns to {self._emit_function_match(None)} {{"
        self._lines += [header, *(f"  {_PATTERN_PREFIX}{name}" for name in names), f"}} : {ANY_OP_TYPE}"]

    def eliminate_empty_tensors(self) -> None:
        self._emit_statement(f"bufferization.eliminate_empty_tensors {self._emit_function_match(None)}")

    def bufferize(self) -> None:
        self._emit_op(f"bufferization.one_shot_bufferize {self._match_functions()}", [ANY_OP_TYPE], "function")

    def hoist_allocations(self) -> None:
        self._emit_statement(f"bufferization.buffer_loop_hoisting {self._emit_function_match(None)}")


def _format_options(entries: AttributeEntries, **flags: bool) -> str:
    entries = [*entries, *((name, None) for name, is_set in flags.items() if is_set)]
    return f" {format_dictionary(entries)}" if entries else ""


def _validate_permutation(parameter_name: str, values: object) -> list[int]:
    permutation = validate_integers(parameter_name, values)
    if sorted(permutation) != list(range(len(permutation))):
        raise ArgumentError(f"{parameter_name} must be a permutation, but is {permutation}")
    return permutation
