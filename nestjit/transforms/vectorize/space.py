"""The iteration space of an op as the shape of a vector, and the values that vary along some of its loops."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from nestjit.analysis.hyperrectangles import is_at_most
from nestjit.dialects.vector.masks import create_masked_op
from nestjit.dialects.vector.reductions import get_kind_attribute
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import Attribute, DenseArray
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Operands, Value
from nestjit.ir.index import ZERO, Atom, Division, Extremum, Index, Symbol
from nestjit.ir.types import I1, INDEX, TensorType, Type, VectorType, get_lane_type
from nestjit.transforms import build
from nestjit.transforms.element_access import build_load
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewriter import fail_match

type Loops = tuple[int, ...]


@dataclass(frozen=True)
class Lanes:
    """A vector with one dimension for each of `loops`, or a scalar. It is broadcast along the other loops."""

    value: Value
    loops: Loops = ()

    @property
    def element(self) -> Type:
        return get_lane_type(self.value.type)


def check_vector_size(
    insertion_point: InsertionPoint, subject: str, extents: Sequence[Index], size: int | None, is_exact: bool = False
) -> int:
    """Return the vector size for a loop or dimension whose size is each of `extents`. It defaults to the static size.

    Create a run-time check unless the extent is proved to fit, or with `is_exact` to equal the vector size.
    """
    op, extent, builder = insertion_point.anchor, extents[0], insertion_point.builder
    size = extent.constant if size is None else size
    if size is None:
        fail_match(op, f"{subject} has a dynamic size, so vector_sizes must give a size for it")
    if size < 1:
        fail_match(op, f"expected a positive vector size for {subject}, got {size}")
    if extent.constant is not None and extent.constant > size:
        fail_match(op, f"{subject} has size {extent.constant}, which exceeds its vector size {size}")
    if extent.constant is None and (is_exact or not any(is_at_most(equal_extent, size) for equal_extent in extents)):
        operands = insertion_point.materialize_value(extent), build.create_constant(builder, size)
        condition = build.create_cmpi(builder, "eq" if is_exact else "sle", *operands)
        message = (
            f"the size of {subject} of {op.name} {'differs from' if is_exact else 'exceeds'} its vector size {size}"
        )
        builder.create("cf.assert", {"condition": condition}, attributes={"msg": message})
    return size


class VectorSpace:
    """Creates vector ops. Lanes beyond the extent of a loop are masked off in accesses and reductions."""

    def __init__(self, insertion_point: InsertionPoint, sizes: Mapping[int, int], extents: Mapping[int, Index]) -> None:
        self.insertion_point, self.sizes, self.extents = insertion_point, sizes, extents
        self.masked_loops = {loop for loop, size in sizes.items() if not is_at_most(size, extents[loop])}
        self._masks: dict[tuple[Loops, Loops], Value] = {}

    @property
    def builder(self) -> Builder:
        return self.insertion_point.builder

    def get_type(self, loops: Loops, element: Type) -> Type:
        return VectorType(tuple(self.sizes[loop] for loop in loops), element) if loops else element

    def create_constant(self, number: float, type_: Type = INDEX) -> Lanes:
        return Lanes(build.create_constant(self.builder, number, type_))

    def create_step(self, loop: int) -> Lanes:
        return Lanes(self.builder.create_value("vector.step", {}, self.get_type((loop,), INDEX)), (loop,))

    def create_mask(self, loops: Loops, limited_loops: Iterable[int] | None = None) -> Value | None:
        """Return the mask of the lanes within the extents of `limited_loops`, by default all, or None if it is full."""
        limited = tuple(sorted(self.masked_loops.intersection(loops if limited_loops is None else limited_loops)))
        if limited and (loops, limited) not in self._masks:
            bounds = [self.extents[loop] if loop in limited else Index.from_value(self.sizes[loop]) for loop in loops]
            operands = {"operands": list(map(self.insertion_point.materialize_value, bounds))}
            self._masks[loops, limited] = self.builder.create_value(
                "vector.create_mask", operands, self.get_type(loops, I1)
            )
        return self._masks.get((loops, limited))

    def create_active_lanes(self) -> Lanes | None:
        """Return which lanes are iterations of the op, or None if all are."""
        loops = tuple(sorted(self.masked_loops))
        mask = self.create_mask(loops)
        return None if mask is None else Lanes(mask, loops)

    def align(self, lanes: Lanes, loops: Loops) -> Value:
        """Broadcast and transpose `lanes` to `loops`, which include its own."""
        value, order = lanes.value, (*(loop for loop in loops if loop not in lanes.loops), *lanes.loops)
        if order != lanes.loops:
            value = self.builder.create_value(
                "vector.broadcast", {"source": value}, self.get_type(order, lanes.element)
            )
        if order != loops:
            attributes = {"permutation": DenseArray(tuple(map(order.index, loops)))}
            value = self.builder.create_value(
                "vector.transpose", {"source": value}, self.get_type(loops, lanes.element), attributes
            )
        return value

    def create_elementwise(
        self,
        name: str,
        operands: Sequence[Lanes],
        elements: Sequence[Type],
        attributes: Mapping[str, Attribute] | None = None,
    ) -> list[Lanes]:
        loops = get_common_loops(operands)
        values = {"operands": [self.align(operand, loops) for operand in operands]}
        op = self.builder.create(name, values, [self.get_type(loops, element) for element in elements], attributes)
        return [Lanes(result, loops) for result in op.results]

    def apply(self, name: str, *operands: Lanes, element: Type | None = None) -> Lanes:
        """Create the elementwise op `name`. Its element type defaults to that of the last operand."""
        return self.create_elementwise(name, operands, [element or operands[-1].element])[0]

    def evaluate_index(self, index: Index, get_lanes: Callable[[Symbol], Lanes]) -> Lanes:
        def evaluate_atom(atom: Atom) -> Lanes:
            if isinstance(atom, Symbol):
                return get_lanes(atom)
            if isinstance(atom, Extremum):
                options = (self.evaluate_index(option, get_lanes) for option in atom.options)
                return reduce(lambda lhs, rhs: self.apply(f"arith.{atom.kind}si", lhs, rhs), options)
            assert isinstance(atom, Division), atom
            dividend, divisor = (self.evaluate_index(part, get_lanes) for part in (atom.dividend, atom.divisor))
            divisor = divisor if atom.divisor.constant else self.replace_inactive_lanes(divisor, 1)
            quotient = self.apply(
                "arith.ceildivsi" if atom.kind == "ceildiv" else "arith.floordivsi", dividend, divisor
            )
            return (
                self.apply("arith.subi", dividend, self.apply("arith.muli", quotient, divisor))
                if atom.kind == "mod"
                else quotient
            )

        terms = []
        for atoms, coefficient in index.terms.items():
            factors = [
                *map(evaluate_atom, atoms),
                *([self.create_constant(coefficient)] if coefficient != 1 or not atoms else []),
            ]
            terms.append(reduce(lambda lhs, rhs: self.apply("arith.muli", lhs, rhs), factors))
        return reduce(lambda lhs, rhs: self.apply("arith.addi", lhs, rhs), terms or [self.create_constant(0)])

    def replace_inactive_lanes(self, lanes: Lanes, number: int) -> Lanes:
        mask = self.create_mask(lanes.loops)
        if mask is None:
            return lanes
        return self.apply("arith.select", Lanes(mask, lanes.loops), lanes, self.create_constant(number, lanes.element))

    def create_reduction(
        self, name: str, operands: Operands, attributes: Mapping[str, Attribute], loops: Loops, accumulator: Lanes
    ) -> Lanes:
        """Create the reduction `name` over an iteration space of `loops`, in which masked-off terms are skipped."""
        mask = self.create_mask(loops, set(loops).difference(accumulator.loops))
        op = self.builder.create(name, {**operands, "acc": accumulator.value}, [accumulator.value.type], attributes)
        return Lanes((op if mask is None else create_masked_op(self.builder, mask, op)).result, accumulator.loops)

    def reduce_lanes(self, combiner: str, terms: Lanes, accumulator: Lanes, result_loops: Loops) -> Lanes:
        """Combine `accumulator` with `terms` along every loop of the space that is not in `result_loops`."""
        loops = (*(loop for loop in self.sizes if loop not in terms.loops), *terms.loops)
        kept_loops = tuple(loop for loop in loops if loop in result_loops)
        kind = get_kind_attribute(combiner)
        assert kind is not None, combiner
        dimensions = tuple(dimension for dimension, loop in enumerate(loops) if loop not in result_loops)
        operands = {"source": self.align(terms, loops)}
        attributes = {"kind": kind, "reduction_dims": DenseArray(dimensions)}
        accumulator = Lanes(self.align(accumulator, kept_loops), kept_loops)
        return self.create_reduction("vector.multi_reduction", operands, attributes, loops, accumulator)

    def create_assertion(self, condition: Lanes, message: Attribute) -> None:
        """Assert `condition` in every active lane."""
        if condition.loops:
            subspace = VectorSpace(
                self.insertion_point, {loop: self.sizes[loop] for loop in condition.loops}, self.extents
            )
            condition = subspace.reduce_lanes("andi", condition, self.create_constant(1, I1), ())
        self.builder.create("cf.assert", {"condition": condition.value}, attributes={"msg": message})

    def _build_transfer_fields(
        self, dimension_loops: Sequence[int | None], offsets: Sequence[Index] | None
    ) -> tuple[Loops, dict[str, list[Value]], dict[str, Attribute]]:
        loops = tuple(loop for loop in dimension_loops if loop is not None)
        mask = self.create_mask(loops)
        operands = {
            "indices": list(map(self.insertion_point.materialize_value, offsets or [ZERO] * len(dimension_loops)))
        }
        attributes: dict[str, Attribute] = {"in_bounds": (True,) * len(loops)}
        if loops and None in dimension_loops:
            attributes["permutation_map"] = AffineMap.create_projection(
                len(dimension_loops), map(dimension_loops.index, loops)
            )
        return loops, operands | ({"mask": [mask]} if mask else {}), attributes

    def read(
        self,
        source: Value,
        dimension_loops: Sequence[int | None],
        offsets: Sequence[Index] | None = None,
        padding: Value | None = None,
    ) -> Lanes:
        """Read `source` from `offsets`, along the loop of each dimension. A dimension without a loop has one index."""
        loops, operands, attributes = self._build_transfer_fields(dimension_loops, offsets)
        if not loops:
            return Lanes(build_load(self.builder, source, operands["indices"]))
        element = source.shaped_type.element
        operands |= {"source": [source], "padding": [padding or self.create_constant(0, element).value]}
        return Lanes(
            self.builder.create_value("vector.transfer_read", operands, self.get_type(loops, element), attributes),
            loops,
        )

    def write(
        self, lanes: Lanes, dest: Value, dimension_loops: Sequence[int | None], offsets: Sequence[Index] | None = None
    ) -> Op:
        """Write `lanes` to the elements of `dest` that `read` would read."""
        loops, operands, attributes = self._build_transfer_fields(dimension_loops, offsets)
        operands |= {"value": [self.align(lanes, loops)], "dest": [dest]}
        result_types = [dest.type] if isinstance(dest.type, TensorType) else []
        if loops:
            return self.builder.create("vector.transfer_write", operands, result_types, attributes)
        return self.builder.create("tensor.insert" if result_types else "memref.store", operands, result_types)


def get_common_loops(operands: Sequence[Lanes]) -> Loops:
    """Return all loops of `operands`, in the order of an operand that has them all, so that it needs no transpose."""
    loops = {loop for operand in operands for loop in operand.loops}
    return next((operand.loops for operand in operands if len(operand.loops) == len(loops)), tuple(sorted(loops)))
