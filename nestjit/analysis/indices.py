"""Index-typed values and sizes of the IR, in the normal form of `nestjit.ir.index`.

The `meaning` of each symbol is either a `Value` or a `ValueDimension`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from nestjit.analysis.loops import RANGE_OPERAND_GROUPS, TILE_LOOPS, find_tied_loop_init, get_carried_arguments
from nestjit.dialects import Trait, get_property, has_trait
from nestjit.dialects.scalar import get_constant_value
from nestjit.dialects.shaped import get_reassociation
from nestjit.dialects.slices import get_dropped_dims
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import as_integer
from nestjit.ir.bounds import Bounds
from nestjit.ir.core import Block, Mixed, Op, Value
from nestjit.ir.index import ONE, ZERO, Extremum, Index, Symbol, maximum, minimum, product
from nestjit.ir.types import INDEX

_MAX_DEPTH = 24
_MAX_EXPRESSION_LENGTH = 2_000
"""In characters. A map that uses its operand twice doubles the expression at each op of a chain."""

_ARITHMETIC_OPS: dict[str, Callable[[Index, Index], Index]] = {
    name: function
    for names, function in [
        ("arith.addi index.add", Index.__add__),
        ("arith.subi index.sub", Index.__sub__),
        ("arith.muli index.mul", Index.__mul__),
        ("arith.minsi index.mins", minimum),
        ("arith.maxsi index.maxs", maximum),
    ]
    for name in names.split()
}


@dataclass(frozen=True)
class ValueDimension:
    value: Value
    dimension: int


def evaluate_index_op(op: Op, get_index: Callable[[Mixed], Index]) -> list[Index] | None:
    """Return the results of `op` if it is index arithmetic, or None. `get_index` evaluates an operand."""
    if not op.results or op.results[0].type != INDEX:
        return None
    if has_trait(op, Trait.CONSTANT_LIKE):
        return [Index.from_value(as_integer(op.attributes["value"]))]
    if op.name in _ARITHMETIC_OPS:
        return [_ARITHMETIC_OPS[op.name](*map(get_index, op.operands))]
    if op.name in ("affine.apply", "affine.min", "affine.max"):
        map_results = op.get_attribute("map", AffineMap).apply([get_index(operand) for operand in op.operands])
        return [(maximum if op.name == "affine.max" else minimum)(*map_results)]
    if op.name == "affine.linearize_index":
        indices = [get_index(operand) for operand in op.get_mixed_values("indices")]
        return [linearize(indices, _get_basis(op, len(indices), get_index))]
    if op.name == "affine.delinearize_index":
        return delinearize(get_index(op.get_operand("index")), _get_basis(op, len(op.results), get_index))
    return None


def _get_basis(op: Op, rank: int, get_index: Callable[[Mixed], Index]) -> list[Index]:
    """Return the basis of `op`, with a placeholder for the outermost size, which is optional and unused."""
    basis = op.get_mixed_values("basis")
    return [ONE, *map(get_index, basis[len(basis) - rank + 1 :])]


def compute_row_major_strides(sizes: Sequence[Index]) -> list[Index]:
    return [product(sizes[dimension + 1 :]) for dimension in range(len(sizes))]


def linearize(indices: Iterable[Index], sizes: Sequence[Index]) -> Index:
    return sum((index * stride for index, stride in zip(indices, compute_row_major_strides(sizes))), ZERO)


def delinearize(linear_index: Index, sizes: Sequence[Index]) -> list[Index]:
    quotients = [linear_index // stride for stride in compute_row_major_strides(sizes)]
    return quotients[:1] + [quotient % size for quotient, size in zip(quotients[1:], sizes[1:])]


def get_value_symbol(value: Value) -> Symbol:
    return Symbol(f"v{value.serial:010}", value)


def get_size_symbol(value: Value, dimension: int) -> Symbol:
    return Symbol(f"v{value.serial:010}_{dimension}", ValueDimension(value, dimension))


def get_symbol_value(symbol: Symbol) -> Value:
    """Return the value that `symbol` denotes, or whose dimension it denotes."""
    value = symbol.definition.value if isinstance(symbol.definition, ValueDimension) else symbol.definition
    assert isinstance(value, Value), symbol
    return value


def get_extremum_operands(index: Index, kind: str) -> tuple[Index, ...]:
    """Return the operands of `index` if it is an extremum of `kind` ("min" or "max"), or else `(index,)`."""
    return index.atom.options if isinstance(index.atom, Extremum) and index.atom.kind == kind else (index,)


def get_unexpanded_index(operand: Mixed) -> Index:
    """Return an integer `operand` of any width as a constant or a symbol, without expanding its definition."""
    if isinstance(operand, int):
        return Index.from_value(operand)
    constant = get_constant_value(operand)
    return get_value_symbol(operand).index if constant is None else Index.from_value(int(constant))


def expand_index(value: Mixed, depth: int = 0) -> Index:
    """Return `value` as an expression, expanding index arithmetic and `dim` ops recursively."""
    if isinstance(value, int):
        return Index.from_value(value)
    op = value.producer
    if op is not None and depth < _MAX_DEPTH:
        # Each operand counts toward the depth, so that shared subexpressions cannot make the recursion exponential.
        operand_depth = depth + max(1, len(op.operands))
        if has_trait(op, Trait.SHAPED_DIM):
            source = op.get_operand("source")
            dimension = expand_index(op.get_operand("index"), operand_depth).constant
            if dimension is not None and 0 <= dimension < source.shaped_type.rank:
                return compute_size(source, dimension, operand_depth)
        elif (results := evaluate_index_op(op, lambda operand: expand_index(operand, operand_depth))) is not None:
            result = results[value.position]
            if len(result.text) <= _MAX_EXPRESSION_LENGTH:
                return result
    return get_value_symbol(value).index


def compute_size(value: Value, dimension: int, depth: int = 0) -> Index:
    """Return the size of `value` along `dimension`, in terms of the earliest values that determine it."""
    while (static_size := value.shaped_type.shape[dimension]) is None:
        if (shape_source := find_shape_source(value)) is not None:
            value = shape_source
            continue
        get_index, get_size = partial(expand_index, depth=depth + 1), partial(compute_size, depth=depth + 1)
        size = compute_result_size(value, dimension, get_index, get_size) if depth < _MAX_DEPTH else None
        return get_size_symbol(value, dimension).index if size is None else size
    return Index.from_value(static_size)


def compute_shape(value: Value) -> list[Index]:
    return [compute_size(value, dimension) for dimension in range(value.shaped_type.rank)]


def get_tied_destination(result: Value) -> Value | None:
    """Return the destination operand that is tied to `result`, or None if its op is not destination-style."""
    op = result.producer
    if op is None:
        return None
    candidates = (
        op.get_values("inits") if op.name == "scf.forall" else op.get_values("outputs") or op.get_values("dest")
    )
    return candidates[result.position] if candidates else None


def find_shape_source(value: Value) -> Value | None:
    """Return an earlier value that provably has the shape of `value`, or None."""
    op = value.producer
    if op is None:
        loop_init = find_tied_loop_init(value)
        return _get_shape_invariant_init(*loop_init) if loop_init else None
    if op.name in TILE_LOOPS:
        return _get_shape_invariant_init(op, value.position)
    if op.name == "scf.if":
        sources = {_trace_shape_out_of(op, block.terminator.operands[value.position]) for block in op.blocks}
        source = sources.pop()
        return None if sources else source
    if has_trait(op, Trait.CAST_LIKE) or op.name == "tensor.bitcast":
        return op.get_operand("source")
    return get_tied_destination(value)


def _get_shape_invariant_init(loop: Op, position: int) -> Value | None:
    """Return the init of `loop` at `position`, or None if an iteration may change the tensor's shape."""
    init = loop.get_values("inits")[position]
    if loop.name == "scf.forall":
        return init
    source = _trace_shape_out_of(loop, loop.body.terminator.operands[position])
    return init if source is get_carried_arguments(loop)[position] else None


def _trace_shape_out_of(op: Op, value: Value) -> Value | None:
    """Return the block argument, or the value from outside `op`, whose shape `value` provably has, or None."""
    source: Value | None = value
    while source is not None and source.producer is not None and op.defines(source):
        source = find_shape_source(source)
    return source


def get_dropped_dimensions(slice_op: Op) -> tuple[int, ...]:
    """Return the unit dimensions that the rank-reducing `extract_slice` or `subview` `slice_op` drops."""
    return get_dropped_dims(slice_op.get_mixed_values("sizes"), slice_op.result.shaped_type.shape)


def get_explicit_sizes(value: Value) -> list[Mixed] | None:
    """Return the sizes of `value` if they are operands or attributes of its defining op, or None."""
    op = value.producer
    if op is None:
        return None
    if has_trait(op, Trait.DYNAMIC_SIZES) and not op.get_values("copy"):
        dynamic_sizes = iter(op.get_values("dynamic_sizes"))
        return [next(dynamic_sizes) if size is None else size for size in value.shaped_type.shape]
    if has_trait(op, Trait.EXTRACT_SLICE):
        dropped_dimensions = get_dropped_dimensions(op)
        return [
            size for dimension, size in enumerate(op.get_mixed_values("sizes")) if dimension not in dropped_dimensions
        ]
    return list(op.get_mixed_values("output_shape")) if has_trait(op, Trait.EXPAND_SHAPE) else None


def compute_result_size(
    value: Value, dimension: int, get_index: Callable[[Mixed], Index], get_size: Callable[[Value, int], Index]
) -> Index | None:
    """Return a size of `value` from the operands of its producer, or None if they do not determine it."""
    op = value.producer
    if op is None:
        return None
    if sizes := get_explicit_sizes(value):
        return get_index(sizes[dimension])
    if has_trait(op, Trait.COLLAPSE_SHAPE):
        return product(
            get_size(op.get_operand("source"), source_dimension)
            for source_dimension in get_reassociation(op)[dimension]
        )
    if op.name == "tensor.pad":
        low, high = (get_index(op.get_mixed_values(side)[dimension]) for side in ("low", "high"))
        return low + get_size(op.get_operand("source"), dimension) + high
    return None


def compute_bounds(indices: Iterable[Index]) -> Bounds:
    """Return the bounds of the sizes and induction variables that `indices` depend on."""
    bounds = Bounds()
    visited: set[Symbol] = set()

    def declare_symbols(indices: Iterable[Index]) -> None:
        for symbol in sorted({symbol for index in indices for symbol in index.symbols}):
            if symbol in visited:
                continue
            visited.add(symbol)
            if isinstance(symbol.definition, ValueDimension):
                bounds.declare_symbol(symbol, 0)
            elif isinstance(symbol.definition, Value) and (loop_range := get_induction_range(symbol.definition)):
                declare_symbols(loop_range)
                bounds.declare_induction_variable(symbol, *loop_range)

    declare_symbols(indices)
    return bounds


def get_induction_range(value: Value) -> tuple[Index, Index, Index] | None:
    """Return the start, stop and step of `value` if it is a signed induction variable of type `index`, or None."""
    loop = value.owner.parent_op if isinstance(value.owner, Block) else None
    if loop is None or value.type != INDEX or get_property(loop, "unsignedCmp") is not None:
        return None
    if loop.name in ("scf.for", "scf.forall", "scf.parallel") and value.position < len(loop.get_mixed_values("step")):
        start, stop, step = (
            expand_index(loop.get_mixed_values(group)[value.position]) for group in RANGE_OPERAND_GROUPS
        )
        return start, stop, step
    if loop.name == "affine.for" and value.position == 0:
        return get_affine_for_range(loop, expand_index)
    return None


def get_affine_for_range(loop: Op, get_index: Callable[[Mixed], Index]) -> tuple[Index, Index, Index]:
    lower = loop.get_attribute("lowerBoundMap", AffineMap).apply(
        [get_index(operand) for operand in loop.get_mixed_values("lower")]
    )
    upper = loop.get_attribute("upperBoundMap", AffineMap).apply(
        [get_index(operand) for operand in loop.get_mixed_values("upper")]
    )
    return maximum(*lower), minimum(*upper), Index.from_value(as_integer(loop.attributes["step"]))
