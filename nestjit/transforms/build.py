"""Builder functions for the ops that most rewrites create."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate, pairwise

from nestjit.analysis.affine_scope import is_affine_symbol
from nestjit.analysis.indices import ValueDimension, get_symbol_value, get_value_symbol
from nestjit.analysis.loops import RANGE_OPERAND_GROUPS
from nestjit.dialects.builtin import SIGN_CAST
from nestjit.dialects.memref import get_strides_and_offset
from nestjit.dialects.scalar import FLOAT_PREDICATES, INTEGER_PREDICATES
from nestjit.dialects.shaped import multiply_sizes
from nestjit.dialects.slices import get_static_sizes
from nestjit.ir.affine import AffineMap, Dim, Sym
from nestjit.ir.attributes import Attribute, DialectAttr, FloatAttr, IntegerAttr
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Mixed, Op, Value
from nestjit.ir.index import ZERO, Atom, Division, Extremum, Index, Symbol
from nestjit.ir.types import (
    I1,
    INDEX,
    ComplexType,
    FloatType,
    IntegerType,
    MemRefType,
    ScalarType,
    Shape,
    ShapedType,
    StridedLayout,
    TensorType,
    Type,
    get_element_type,
    get_signless_type,
)

type IndexLike = Index | Mixed
"""An offset, size or bound: a symbolic `Index`, an integer or an SSA value."""


def build_scalar_attribute(number: float, type_: Type) -> Attribute:
    assert isinstance(type_, ScalarType), type_
    if isinstance(type_, FloatType):
        return FloatAttr(float(number), type_)
    return bool(number) if type_ == I1 else IntegerAttr(int(number), type_)


def create_constant(builder: Builder, number: complex, type_: Type = INDEX) -> Value:
    """Create a constant of the scalar type `type_`, which must represent `number` exactly."""
    if isinstance(type_, ComplexType):
        parts = (create_constant(builder, part, type_.element) for part in (number.real, number.imag))
        return create_scalar_op(builder, "complex.create", *parts, type_=type_)
    number = number.real
    if isinstance(type_, IntegerType) and type_.signedness:
        # `arith.constant` is signless, and its attribute holds the signed value.
        offset = 1 << type_.width - 1
        constant = create_constant(builder, (int(number) + offset) % (2 * offset) - offset, get_signless_type(type_))
        return create_scalar_op(builder, SIGN_CAST, constant, type_=type_)
    return builder.create_value("arith.constant", {}, type_, {"value": build_scalar_attribute(number, type_)})


def create_scalar_op(builder: Builder, name: str, *operands: Value, type_: Type | None = None) -> Value:
    """Create the arith or math op `name`. The result type defaults to the type of the last operand."""
    return builder.create_value(name, {"operands": operands}, type_ or operands[-1].type)


def create_cmpi(builder: Builder, predicate: str, lhs: Value, rhs: Value) -> Value:
    attributes = {"predicate": IntegerAttr(INTEGER_PREDICATES.index(predicate))}
    return builder.create_value("arith.cmpi", {"operands": [lhs, rhs]}, I1, attributes)


def create_cmpf(builder: Builder, predicate: str, lhs: Value, rhs: Value) -> Value:
    attributes = {"predicate": IntegerAttr(FLOAT_PREDICATES.index(predicate))}
    return builder.create_value("arith.cmpf", {"operands": [lhs, rhs]}, I1, attributes)


def create_dim(builder: Builder, source: Value, dimension: int) -> Mixed:
    """Return the static size of `dimension` of `source`, or create a `dim` op on `source` if it is dynamic."""
    if (static_size := source.shaped_type.shape[dimension]) is not None:
        return static_size
    name = "memref.dim" if isinstance(source.type, MemRefType) else "tensor.dim"
    return builder.create_value(name, {"source": source, "index": create_constant(builder, dimension)}, INDEX)


def materialize_value(builder: Builder, size: IndexLike) -> Value:
    """Materialize `size` as an SSA value, even if it is constant."""
    mixed = materialize_index(builder, size)
    return create_constant(builder, mixed) if isinstance(mixed, int) else mixed


def materialize_index(builder: Builder, size: IndexLike) -> Mixed:
    """Create the ops that compute `size`. Its symbols, from `nestjit.analysis.indices`, must all be in scope."""
    if not isinstance(size, Index):
        return size
    if size.constant is not None:
        return size.constant
    atom = size.atom
    if isinstance(atom, Symbol):
        return _materialize_symbol(builder, atom)
    name, results = (f"affine.{atom.kind}", atom.options) if isinstance(atom, Extremum) else ("affine.apply", (size,))
    map_, operands = build_affine_map(builder, results)
    if map_.results in ((Dim(0),), (Sym(0),)):
        return operands[0]
    return builder.create_value(name, {"operands": operands}, INDEX, {"map": map_})


def build_affine_map(builder: Builder, results: Sequence[Index]) -> tuple[AffineMap, list[Value]]:
    """Return an affine map and its operands that compute `results`."""
    results = [_legalize_affine(builder, result) for result in results]
    symbols = sorted({symbol for result in results for symbol in result.symbols})
    dim_symbols = [symbol for symbol in symbols if _has_non_symbol_operand(symbol.index)]
    invariant_symbols = [symbol for symbol in symbols if symbol not in dim_symbols]
    return AffineMap.from_indices(results, dim_symbols, invariant_symbols), [
        get_symbol_value(symbol) for symbol in dim_symbols + invariant_symbols
    ]


def _materialize_symbol(builder: Builder, symbol: Symbol) -> Value:
    value = get_symbol_value(symbol)
    if isinstance(symbol.definition, ValueDimension):
        return materialize_value(builder, create_dim(builder, value, symbol.definition.dimension))
    return value if value.type == INDEX else create_scalar_op(builder, "arith.index_cast", value, type_=INDEX)


def _has_non_symbol_operand(index: Index) -> bool:
    return not all(is_affine_symbol(get_symbol_value(symbol)) for symbol in index.symbols)


def _legalize_affine(builder: Builder, index: Index) -> Index:
    """Return `index` with each non-affine subexpression replaced by the result of new arith ops."""

    def create_binary_op(name: str, lhs: Index, rhs: Index) -> Index:
        return get_value_symbol(
            create_scalar_op(builder, name, materialize_value(builder, lhs), materialize_value(builder, rhs))
        ).index

    def multiply_indices(lhs: Index, rhs: Index) -> Index:
        return (
            create_binary_op("arith.muli", lhs, rhs)
            if _has_non_symbol_operand(lhs) and _has_non_symbol_operand(rhs)
            else lhs * rhs
        )

    def legalize_atom(atom: Atom) -> Index:
        if not isinstance(atom, Division):
            return get_value_symbol(materialize_value(builder, atom.index)).index
        dividend = _legalize_affine(builder, atom.dividend)
        divisor = _legalize_affine(builder, atom.divisor)
        if not _has_non_symbol_operand(divisor):
            return Division(atom.kind, dividend, divisor).index
        quotient = create_binary_op(
            "arith.ceildivsi" if atom.kind == "ceildiv" else "arith.floordivsi", dividend, divisor
        )
        return dividend - multiply_indices(quotient, divisor) if atom.kind == "mod" else quotient

    legalized_atoms = {atom: legalize_atom(atom) for atom in sorted(index.atoms)}
    result = ZERO
    for atoms, coefficient in index.terms.items():
        result += reduce(multiply_indices, (legalized_atoms[atom] for atom in atoms), Index.from_value(coefficient))
    return result


def materialize_indices(builder: Builder, sizes: Iterable[IndexLike]) -> list[Mixed]:
    return [materialize_index(builder, size) for size in sizes]


def create_empty(builder: Builder, sizes: Iterable[IndexLike], scalar_type: Type) -> Value:
    mixed_sizes = materialize_indices(builder, sizes)
    dynamic_sizes = [size for size in mixed_sizes if isinstance(size, Value)]
    return builder.create_value(
        "tensor.empty", {"dynamic_sizes": dynamic_sizes}, TensorType(get_static_sizes(mixed_sizes), scalar_type)
    )


def create_alloc(builder: Builder, sizes: Iterable[IndexLike], scalar_type: Type, name: str = "memref.alloc") -> Value:
    mixed_sizes = materialize_indices(builder, sizes)
    dynamic_sizes = [size for size in mixed_sizes if isinstance(size, Value)]
    return builder.create_value(
        name, {"dynamic_sizes": dynamic_sizes}, MemRefType(get_static_sizes(mixed_sizes), scalar_type)
    )


def create_cast(builder: Builder, value: Value, type_: Type) -> Value:
    """Cast `value` to the tensor or memref type `type_`, unless it already has that type."""
    if value.type == type_:
        return value
    return builder.create_value(
        "memref.cast" if isinstance(type_, MemRefType) else "tensor.cast", {"source": value}, type_
    )


def infer_subview_type(
    source: MemRefType, offsets: Sequence[Mixed], sizes: Sequence[Mixed], strides: Sequence[Mixed],
    dropped_dims: Collection[int] = (),
) -> MemRefType:  # fmt: skip
    """Return the type that MLIR infers for a subview of `source`, without the unit dimensions in `get_dropped_dims`."""

    def scale_by_strides(entries: Sequence[Mixed]) -> list[int | None]:
        return [0 if 0 in pair else multiply_sizes(pair) for pair in zip(get_static_sizes(entries), source_strides)]

    def drop_dimensions(entries: Iterable[int | None]) -> Shape:
        return tuple(entry for dimension, entry in enumerate(entries) if dimension not in dropped_dims)

    layout = get_strides_and_offset(source)
    assert layout is not None, source
    source_strides, source_offset = layout
    offset_terms = [source_offset, *scale_by_strides(offsets)]
    offset = None if None in offset_terms else sum(filter(None, offset_terms))
    return replace(
        source,
        shape=drop_dimensions(get_static_sizes(sizes)),
        layout=StridedLayout(drop_dimensions(scale_by_strides(strides)), offset),
    )


def _materialize_slice_operands(
    builder: Builder, offsets: Sequence[IndexLike], sizes: Sequence[IndexLike], strides: Sequence[IndexLike] | None
) -> dict[str, list[Mixed]]:
    groups = {"offsets": offsets, "sizes": sizes, "strides": [1] * len(sizes) if strides is None else strides}
    return {name: materialize_indices(builder, group) for name, group in groups.items()}


def create_extract_slice(
    builder: Builder, source: Value, offsets: Sequence[IndexLike], sizes: Sequence[IndexLike],
    strides: Sequence[IndexLike] | None = None, dropped_dims: Iterable[int] = (),
) -> Value:  # fmt: skip
    """Create a `tensor.extract_slice` whose result omits the unit dimensions in `get_dropped_dims`."""
    groups = _materialize_slice_operands(builder, offsets, sizes, strides)
    dropped_dims = set(dropped_dims)
    shape = get_static_sizes(size for dimension, size in enumerate(groups["sizes"]) if dimension not in dropped_dims)
    return builder.create_value(
        "tensor.extract_slice", {"source": source, **groups}, source.shaped_type.with_shape(shape)
    )


def create_insert_slice(
    builder: Builder, source: Value, dest: Value, offsets: Sequence[IndexLike], sizes: Sequence[IndexLike],
    strides: Sequence[IndexLike] | None = None,
) -> Value:  # fmt: skip
    groups = _materialize_slice_operands(builder, offsets, sizes, strides)
    return builder.create_value("tensor.insert_slice", {"source": source, "dest": dest, **groups}, dest.type)


def create_parallel_insert_slice(
    loop: Op, source: Value, dest: Value, offsets: Sequence[IndexLike], sizes: Sequence[IndexLike],
    strides: Sequence[IndexLike] | None = None,
) -> Op:  # fmt: skip
    """Append a `tensor.parallel_insert_slice` to the terminator of the `scf.forall` `loop`."""
    terminator = loop.body.terminator
    groups = _materialize_slice_operands(Builder.create_before(terminator), offsets, sizes, strides)
    body_builder = Builder(terminator.body, None, loop.location)
    return body_builder.create("tensor.parallel_insert_slice", {"source": source, "dest": dest, **groups})


def infer_collapsed_type(type_: ShapedType, groups: Iterable[Iterable[int]]) -> ShapedType:
    return type_.with_shape(multiply_sizes(tuple(type_.shape[dimension] for dimension in group)) for group in groups)


def build_consecutive_groups(lengths: Iterable[int]) -> list[range]:
    return [range(start, stop) for start, stop in pairwise(accumulate(lengths, initial=0))]


def build_reassociation_attribute(groups: Iterable[Iterable[int]]) -> dict[str, Attribute]:
    return {"reassociation": tuple(tuple(map(IntegerAttr, group)) for group in groups)}


def build_iterator_types(is_reduction: Iterable[bool]) -> tuple[Attribute, ...]:
    return tuple(DialectAttr("linalg.iterator_type", "reduction" if flag else "parallel") for flag in is_reduction)


def create_generic(
    builder: Builder, inputs: Sequence[Value], outputs: Sequence[Value], maps: Iterable[AffineMap],
    is_reduction: Iterable[bool], body: Block | Callable[[Builder, list[Value]], Sequence[Value]],
) -> Op:  # fmt: skip
    """Create a `linalg.generic`. `body` is a complete block, or a function from block arguments to yielded values."""
    block = body if isinstance(body, Block) else Block(get_element_type(value.type) for value in [*inputs, *outputs])
    op = builder.create(
        "linalg.generic",
        {"inputs": inputs, "outputs": outputs},
        [output.type for output in outputs if isinstance(output.type, TensorType)],
        {"indexing_maps": tuple(maps), "iterator_types": build_iterator_types(is_reduction)},
        [block],
    )
    if not isinstance(body, Block):
        body_builder = Builder(block, None, builder.location)
        body_builder.create("linalg.yield", {"operands": body(body_builder, list(block.arguments))})
    return op


def create_linalg_index(builder: Builder, loop: int) -> Value:
    return builder.create_value("linalg.index", {}, INDEX, {"dim": IntegerAttr(loop)})


def create_symbolic_linalg_index(builder: Builder, loop: int) -> Index:
    return get_value_symbol(create_linalg_index(builder, loop)).index


def create_for_loop(
    builder: Builder, lower: IndexLike, upper: IndexLike, step: IndexLike, inits: Sequence[Value] = ()
) -> Op:
    """Create an `scf.for` that yields its iter_args unchanged. Build its body before `loop.body.terminator`."""
    bounds = {name: materialize_value(builder, size) for name, size in zip(RANGE_OPERAND_GROUPS, (lower, upper, step))}
    types = [init.type for init in inits]
    body = Block([bounds["lower"].type, *types])
    Builder(body, None, builder.location).create("scf.yield", {"operands": body.arguments[1:]})
    return builder.create("scf.for", {**bounds, "inits": inits}, types, regions=[body])


def create_forall_loop(
    builder: Builder,
    lower: Sequence[IndexLike],
    upper: Sequence[IndexLike],
    step: Sequence[IndexLike],
    inits: Sequence[Value] = (),
) -> Op:
    """Create an `scf.forall` with an empty terminator region. Build its body before `loop.body.terminator`."""
    bounds = {
        name: materialize_indices(builder, sizes) for name, sizes in zip(RANGE_OPERAND_GROUPS, (lower, upper, step))
    }
    types = [init.type for init in inits]
    body = Block([INDEX] * len(upper) + types)
    Builder(body, None, builder.location).create("scf.forall.in_parallel", regions=[Block()])
    return builder.create("scf.forall", {**bounds, "inits": inits}, types, regions=[body])
