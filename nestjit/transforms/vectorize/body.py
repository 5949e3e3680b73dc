"""Evaluating the scalar body of a structured op on vectors."""

from collections.abc import Mapping, Sequence

from nestjit.analysis.guards import GUARD, has_constraint
from nestjit.analysis.hyperrectangles import Interval
from nestjit.analysis.indices import (
    compute_shape,
    evaluate_index_op,
    expand_index,
    get_symbol_value,
    get_unexpanded_index,
    get_value_symbol,
    linearize,
)
from nestjit.analysis.loop_order import create_loop_symbols
from nestjit.analysis.structured import find_index_ops
from nestjit.dialects import Trait, has_trait, is_pure, is_speculatable
from nestjit.dialects.scalar import INTEGER_PREDICATES
from nestjit.dialects.structured import StructuredOp
from nestjit.ir.attributes import IntegerAttr
from nestjit.ir.core import Op, Value
from nestjit.ir.index import ONE, ZERO, Index, Symbol
from nestjit.ir.types import I1, INDEX, MemRefType
from nestjit.transforms.memref_reshapes import infer_collapsed_memref_type
from nestjit.transforms.poison_flags import drop_poison_flags
from nestjit.transforms.rewrite_utils import is_valid
from nestjit.transforms.rewriter import fail_match
from nestjit.transforms.structured.flatten import create_flat_view
from nestjit.transforms.vectorize.space import Lanes, VectorSpace, get_common_loops


class BodyVectorizer:
    """Evaluates the body at one `point` of the unrolled loops, for all lanes of the other loops at once."""

    def __init__(self, view: StructuredOp, space: VectorSpace, point: Mapping[int, int]) -> None:
        self._view, self._space = view, space
        self._symbol_loops = {symbol: loop for loop, symbol in enumerate(create_loop_symbols(view.loop_count))}
        self._loop_indices = [
            Index.from_value(point[loop]) if loop in point else symbol.index
            for symbol, loop in self._symbol_loops.items()
        ]
        self._index_ops = find_index_ops(view.op)
        self._values: dict[Value, Lanes] = {}

    def __getitem__(self, value: Value) -> Lanes:
        return self._values.get(value) or Lanes(value)

    def evaluate_body(self, output_elements: Mapping[Value, Lanes], skipped_ops: Sequence[Op]) -> None:
        self._values.update(output_elements)
        for operand, map_, argument in zip(self._view.inputs, self._view.maps, self._view.body.arguments):
            if argument.is_used:
                is_scalar = operand.type == argument.type
                self._values[argument] = (
                    Lanes(operand) if is_scalar else self._read_input(operand, map_.apply(self._loop_indices))
                )
        for op in self._view.body.without_terminator():
            if op not in skipped_ops:
                self._values.update(zip(op.results, self._evaluate_op(op)))

    def _evaluate_op(self, op: Op) -> Sequence[Lanes]:
        space, operands = self._space, [self[operand] for operand in op.operands]
        if op in self._index_ops:
            return [space.evaluate_index(self._get_loop_index(self._index_ops[op]), self._get_symbol_lanes)]
        if op.name == "tensor.extract":
            return [self._evaluate_extract(op)]
        if op.name == "cf.assert":
            space.create_assertion(operands[0], op.attributes["msg"])
            return []
        is_uniform = not op.regions and is_pure(op) and not any(operand.loops for operand in operands)
        if is_uniform or (op.name == GUARD and not has_constraint(op)):
            clone = op.clone({value: lanes.value for value, lanes in zip(op.operands, operands)})
            return list(map(Lanes, space.builder.insert(clone).results))
        if not op.name.startswith("arith.") and (indices := evaluate_index_op(op, get_unexpanded_index)) is not None:
            return [space.evaluate_index(index, self._get_symbol_lanes) for index in indices]
        if has_trait(op, Trait.ELEMENTWISE):
            if not is_speculatable(op):  # A division must not fault on the padding.
                operands[1:] = [
                    space.replace_inactive_lanes(self._broadcast_like(operand, operands), 1) for operand in operands[1:]
                ]
            results = space.create_elementwise(op.name, operands, [result.type for result in op.results], op.attributes)
            if (vector_op := results[0].value.producer) is not None and is_valid(vector_op):
                if space.masked_loops:
                    drop_poison_flags(vector_op)
                return results
        fail_match(self._view.op, f"{op.name} in its body has no form on vectors")

    def _broadcast_like(self, lanes: Lanes, operands: Sequence[Lanes]) -> Lanes:
        loops = get_common_loops(operands)
        return Lanes(self._space.align(lanes, loops), loops)

    def _get_loop_index(self, loop: int) -> Index:
        return ZERO if self._space.sizes.get(loop) == 1 else self._loop_indices[loop]

    def _get_symbol_lanes(self, symbol: Symbol) -> Lanes:
        if symbol in self._symbol_loops:
            return self._space.create_step(self._symbol_loops[symbol])
        if isinstance(symbol.definition, Value):
            return self[symbol.definition]
        return Lanes(self._space.insertion_point.materialize_value(symbol.index))

    def _read_input(self, source: Value, subscripts: Sequence[Index]) -> Lanes:
        return self._read_strided(source, subscripts) or self._gather(source, subscripts)

    def _evaluate_extract(self, op: Op) -> Lanes:
        source, indices = op.get_operand("source"), op.get_values("indices")
        if self._view.op.defines(source):
            fail_match(self._view.op, "tensor.extract in its body reads a tensor that the body defines")
        subscripts = [subscript for index in indices if (subscript := self._expand_subscript(index)) is not None]
        if len(subscripts) == len(indices) and (lanes := self._read_strided(source, subscripts)):
            return lanes
        # The gather checks only the linearized index.
        for dimension, (index, size) in enumerate(zip(indices, compute_shape(source)) if len(indices) > 1 else ()):
            operands = [self[index], Lanes(self._space.insertion_point.materialize_value(size))]
            predicate = {"predicate": IntegerAttr(INTEGER_PREDICATES.index("ult"))}
            [is_in_bounds] = self._space.create_elementwise("arith.cmpi", operands, [I1], predicate)
            self._space.create_assertion(
                is_in_bounds, f"an index of tensor.extract is out of bounds in dimension {dimension}"
            )
        return self._gather(source, [get_value_symbol(index).index for index in indices])

    def _expand_subscript(self, value: Value) -> Index | None:
        """Return the body's `value` in terms of the loop symbols and of scalars, or None if it depends on a vector."""
        index, definitions = expand_index(value), {}
        for symbol in index.symbols:
            symbol_value = get_symbol_value(symbol)
            if symbol_value.producer in self._index_ops:
                definitions[symbol] = self._get_loop_index(self._index_ops[symbol_value.producer])
            elif self._view.op.defines(symbol_value):
                if self[symbol_value].loops or symbol_value.type != INDEX:
                    return None
                definitions[symbol] = get_value_symbol(self[symbol_value].value).index
        return index.substitute(definitions)

    def _read_strided(self, source: Value, subscripts: Sequence[Index]) -> Lanes | None:
        """Read with a transfer if each subscript is a scalar plus a positive multiple of its own loop, else None."""
        dimension_loops, region = list[int | None](), list[Interval]()
        for subscript in subscripts:
            loop_symbols = sorted(subscript.symbols & self._symbol_loops.keys())
            if not loop_symbols:
                dimension_loops.append(None)
                region.append(Interval(subscript, ONE))
                continue
            symbol, *other_symbols = loop_symbols
            loop, stride = self._symbol_loops[symbol], subscript.get_stride(symbol)
            if other_symbols or loop in dimension_loops or stride is None or (stride.constant or 0) < 1:
                return None
            dimension_loops.append(loop)
            region.append(Interval(subscript.substitute({symbol: ZERO}), self._space.extents[loop], stride))
        if all(interval.stride == 1 for interval in region):
            return self._space.read(source, dimension_loops, [interval.offset for interval in region])
        return self._space.read(self._space.insertion_point.create_slice(source, tuple(region)), dimension_loops)

    def _gather(self, source: Value, subscripts: Sequence[Index]) -> Lanes:
        space, type_ = self._space, source.shaped_type
        if isinstance(type_, MemRefType) and not infer_collapsed_memref_type(type_, [range(type_.rank)]):
            fail_match(self._view.op, f"an input must be gathered, and is not proved contiguous: {type_}")
        offsets = space.evaluate_index(linearize(subscripts, compute_shape(source)), self._get_symbol_lanes)
        flat_source, loops = create_flat_view(space.insertion_point, source), offsets.loops
        if not loops:
            return space.read(flat_source, [None], [get_value_symbol(offsets.value).index])
        operands = {
            "source": flat_source,
            "indices": space.create_constant(0).value,
            "offsets": offsets.value,
            "mask": space.create_mask(loops) or space.align(space.create_constant(1, I1), loops),
            "passthru": space.align(space.create_constant(0, type_.element), loops),
        }
        return Lanes(space.builder.create_value("vector.gather", operands, space.get_type(loops, type_.element)), loops)
