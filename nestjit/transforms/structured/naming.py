"""Specializing a `linalg.generic` to the named op that has the same indexing maps and body."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import permutations

lazy import numpy as np

from nestjit.analysis.loop_order import get_linear_form
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.constraints import VerificationFailure
from nestjit.dialects.definition import DEFINITIONS
from nestjit.dialects.linalg import notation
from nestjit.dialects.linalg.bodies import ARITIES
from nestjit.dialects.linalg.named import create_named_op
from nestjit.dialects.structured import StructuredOp
from nestjit.ir.affine import AffineMap, Dim
from nestjit.ir.attributes import Attribute, DenseArray, DenseElements, DialectAttr
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.errors import TransformError
from nestjit.ir.types import I64, TensorType
from nestjit.transforms.rewrite_utils import is_valid, require_structured_view
from nestjit.transforms.rewriter import Rewriter, fail_match

type _Candidate = tuple[str, Mapping[str, Attribute]]
"""The name of an op without its dialect, and its attributes."""

_MAX_INPUT_COUNT = 4
_MAX_BODY_OP_COUNT = 10
"""That of a quantized contraction, with its terminator and one constant."""
_CAST_ATTRIBUTES: tuple[dict[str, Attribute], ...] = ({}, {"cast": DialectAttr("linalg.type_fn", "cast_unsigned")})


def specialize_generic_op(op: Op, rewriter: Rewriter, as_category: bool = False) -> Op:
    """Replace a `linalg.generic` with an equivalent named op, and return that. A named op is returned unchanged.

    With `as_category`, the result is a `linalg.elementwise` or a `linalg.contract`.
    """
    view = require_structured_view(op)
    if op.name != "linalg.generic":
        return op
    is_small = len(view.inputs) <= _MAX_INPUT_COUNT and len(list(view.body)) <= _MAX_BODY_OP_COUNT
    named_op = None
    if is_small and len(view.outputs) == 1:
        named_op = (
            _find_named_op(view, _list_categories)
            if as_category
            else _find_fill(view) or _find_named_op(view, _list_candidates)
        )
    if named_op is None:
        fail_match(op, "no named op has its indexing maps and its body")
    rewriter.replace(op, named_op)
    return named_op


def specialize_generic_ops(root: Op, rewriter: Rewriter) -> None:
    for op in reversed(list(root.walk())):
        if op.name == "linalg.generic":
            with suppress(TransformError):
                specialize_generic_op(op, rewriter)


def _find_fill(view: StructuredOp) -> Op | None:
    """Create a `linalg.fill` if the body of `view` only yields a value from outside."""
    [value] = view.body.terminator.operands
    if view.op.defines(value) or view.body.without_terminator() or not view.maps[-1].is_permutation:
        return None
    return create_named_op(Builder.create_before(view.op), "linalg.fill", [value], view.outputs)


def _find_named_op(
    view: StructuredOp, list_candidates: Callable[[Sequence[AffineMap]], Iterator[_Candidate]]
) -> Op | None:
    """Create the first candidate that computes what `view` does, with its inputs in any order."""
    for order in permutations(range(len(view.inputs))):
        inputs = [view.inputs[position] for position in order]
        maps = [*(view.maps[position] for position in order), view.maps[-1]]
        arguments = [*(view.body.arguments[position] for position in order), view.body.arguments[-1]]
        expected = _normalize_maps(maps), _normalize_body(view.body, arguments)
        for name, attributes in list_candidates(maps):
            group = DEFINITIONS[f"linalg.{name}"].operands["inputs"]
            if not group.min_count <= len(inputs) <= group.max_count:
                continue
            scratch_block = Block()
            with suppress(VerificationFailure):
                builder = Builder(scratch_block, None, view.op.location)
                candidate = create_named_op(builder, f"linalg.{name}", inputs, view.outputs, attributes)
                actual_maps = _normalize_maps(require_structured_view(candidate).maps)
                if (actual_maps, _normalize_body(candidate.body, candidate.body.arguments)) == expected:
                    Builder.create_before(view.op).insert(candidate)
                    if is_valid(candidate):
                        return candidate
                    candidate.erase()
            for rejected_op in scratch_block:
                rejected_op.erase()
    return None


def _list_categories(maps: Sequence[AffineMap]) -> Iterator[_Candidate]:
    if maps[-1].is_permutation:
        for kind in DEFINITIONS["linalg.elementwise"].properties["kind"].keywords.values():
            if isinstance(kind, DialectAttr) and ARITIES.get(kind.body or "") == len(maps) - 1:
                yield "elementwise", {"kind": kind, "indexing_maps": tuple(maps)}
    else:
        yield from (("contract", {"indexing_maps": tuple(maps), **cast}) for cast in _CAST_ATTRIBUTES)


def _list_candidates(maps: Sequence[AffineMap]) -> Iterator[_Candidate]:
    """Yield named ops, with the attributes that they would need to have `maps`. The most specific ones come first."""
    input_loops, output_loops = maps[0].positions, maps[-1].positions
    if output_loops is None:
        return
    if maps[-1].is_permutation:
        yield "fill", {}
        yield from (("copy", cast) for cast in _CAST_ATTRIBUTES)
        if input_loops is not None and maps[0].is_permutation:
            yield "transpose", {"permutation": DenseArray(tuple(map(input_loops.index, output_loops)))}
        elif input_loops is not None:
            added = tuple(dimension for dimension, loop in enumerate(output_loops) if loop not in input_loops)
            yield "broadcast", {"dimensions": DenseArray(added)}
        names = (function.removesuffix("_signed") for function in ARITIES)
        yield from ((name, {}) for name in names if f"linalg.{name}" in DEFINITIONS)
        return
    renamed_maps = _normalize_maps(maps)
    for name, spec in notation.MATMUL_SPECS.items():
        default_maps = notation.parse_loops(spec)[0]
        if len(maps) == len(default_maps) and _is_transposed_matmul(renamed_maps, default_maps):
            attributes = {} if renamed_maps == default_maps else {"indexing_maps": renamed_maps}
            yield from ((name, {**attributes, **cast}) for cast in _CAST_ATTRIBUTES)
    yield from ((name, {}) for name in notation.FIXED_MAP_SPECS)
    window_attributes = _infer_window_attributes(maps[0], output_loops)
    specs = notation.STRIDED_SPECS | {
        f"pooling_{layout}_{reduction}": spec
        for layout, (reductions, spec) in notation.POOLING_SPECS.items()
        for reduction in reductions.split()
    }
    window_count = sum(not isinstance(expr, Dim) for expr in maps[0].results)
    yield from (
        (name, window_attributes) for name, spec in specs.items() if notation.count_window_dims(spec) == window_count
    )


def _is_transposed_matmul(maps: Sequence[AffineMap], default_maps: Sequence[AffineMap]) -> bool:
    """Return whether each map equals its default, except for the order of its last two results."""
    return all(
        map_.dim_count == default.dim_count
        and map_.results in (default.results, (*default.results[:-2], *default.results[:-3:-1]))
        for map_, default in zip(maps, default_maps)
    )


def _infer_window_attributes(image_map: AffineMap, output_loops: Sequence[int]) -> dict[str, Attribute]:
    """Return the coefficients of the output loops in the windows of `image_map`, and those of the other loops."""
    coefficients: dict[str, list[int]] = {"strides": [], "dilations": []}
    for expr in image_map.results:
        if not isinstance(expr, Dim) and (linear_form := get_linear_form(expr)):
            for loop, coefficient in linear_form[0].items():
                coefficients["strides" if loop in output_loops else "dilations"].append(coefficient)
    return {
        name: DenseElements(TensorType((len(values),), I64), np.array(values, np.int64).tobytes())
        for name, values in coefficients.items()
    }


def _normalize_maps(maps: Sequence[AffineMap]) -> tuple[AffineMap, ...]:
    """Renumber the loops of `maps` in the order in which they first index the output, and then the inputs."""
    dims = (expr.position for map_ in (maps[-1], *maps) for expr in map_.results if isinstance(expr, Dim))
    loops = list(dict.fromkeys([*dims, *range(maps[-1].dim_count)]))
    renumbering = AffineMap.create_projection(len(loops), map(loops.index, range(len(loops))))
    return tuple(map_.compose(renumbering) for map_ in maps)


def _normalize_body(body: Block, arguments: Sequence[Value]) -> Hashable:
    """Return a key that is equal for bodies that differ only in flags and in the order of commutative operands."""
    visited_ops = set()

    def build_key(value: Value) -> Hashable:
        op = value.producer
        if op is None or (op.parent is not body and not has_trait(op, Trait.CONSTANT_LIKE)):
            return arguments.index(value) if value in arguments else value
        visited_ops.add(op)
        operands = [build_key(operand) for operand in op.operands]
        attributes = frozenset(item for item in op.attributes.items() if item[0] not in ("fastmath", "overflowFlags"))
        return (
            op.name,
            value.type,
            attributes,
            frozenset(operands) if has_trait(op, Trait.COMMUTATIVE) else tuple(operands),
        )

    key = build_key(body.terminator.operands[0])
    return key, visited_ops.issuperset(body.without_terminator())
