"""Properties that several ops share, so that a pass tests for the property instead of a list of op names."""

from enum import Enum, auto

from nestjit.ir.core import Op


class Trait(Enum):
    """An op trait. Where MLIR has a trait or an interface for the same property, the member has its name."""

    # Structure
    TERMINATOR = auto()
    IMPLICIT_TERMINATOR = auto()
    """The custom form may omit a terminator that has no operands."""
    ISOLATED_FROM_ABOVE = auto()
    """The regions use no value that is defined outside the op."""
    CFG_REGIONS = auto()
    """MLIR allows several blocks in a region. The regions of every other registered op have a single block."""
    SYMBOL = auto()
    SYMBOL_TABLE = auto()
    FUNCTION_LIKE = auto()
    CALL_LIKE = auto()
    TRANSFORM = auto()
    """An op of a transform script, as opposed to a payload op."""

    # Control flow
    BRANCH = auto()
    """A terminator that passes operands to successor blocks."""
    REGION_BRANCH = auto()
    """Structured control flow: a loop, a conditional or scf.execute_region."""
    LOOP_LIKE = auto()
    COUNTED_LOOP = auto()
    """A sequential loop with one induction variable."""
    PARALLEL_LOOP = auto()
    NON_REPETITIVE_REGIONS = auto()
    """Each execution of the op executes each region at most once."""

    # Scalars
    CONSTANT_LIKE = auto()
    """The `value` attribute is the result."""
    ELEMENTWISE = auto()
    """An op of arith, math or index that maps scalars to scalars, and tensors or vectors element by element."""
    COMMUTATIVE = auto()
    """Swapping the two operands does not change the results."""
    REDUCTION_COMBINER = auto()
    """A reduction may apply the op in any order."""

    # Tensors and memrefs
    SHAPE_QUERY = auto()
    """Reads the shape of `source`, and none of its elements."""
    SHAPED_DIM = auto()
    """Returns the size of dimension `index` of `source`."""
    DYNAMIC_SIZES = auto()
    """The `emit_dynamic_sizes` operands are the `?` sizes of the result."""
    CAST_LIKE = auto()
    """Changes only the static shape or layout information in the type of `source`."""
    RESHAPE = auto()
    """Regroups the dimensions of `source` according to the `reassociation` attribute."""
    EXPAND_SHAPE = auto()
    COLLAPSE_SHAPE = auto()
    EXTRACT_SLICE = auto()
    """The result is the slice of `source` at `offsets`, `sizes` and `strides`."""
    INSERT_SLICE = auto()
    """Writes `source` to the slice of `dest` at `offsets`, `sizes` and `strides`."""
    DESTINATION_STYLE = auto()
    """Each tensor result is tied to an operand in `outputs`, `dest` or `inits`."""
    STRUCTURED = auto()
    """MLIR's LinalgOp: has the view of `nestjit.dialects.structured`."""
    RELAYOUT = auto()
    """Converts between an unpacked and a packed layout."""
    LINALG_EXT = auto()
    """A scan, scatter, sort or top-k: has the operands of `nestjit.dialects.linalg_ext.operands`."""
    SCAN = auto()
    SCATTER = auto()
    SORT = auto()
    TOP_K = auto()

    # Memory
    VIEW_LIKE = auto()
    """The result is a memref that aliases the memref `source`."""
    REINTERPRETING_VIEW = auto()
    """The first result is a memref in the allocation of `source`, with subscripts that no analysis relates to it."""
    ALLOCATION = auto()
    """The result is a newly allocated memref."""
    READS_ALLOCATION = auto()
    """Depends on the allocation that a memref operand is a view of, and not only on the elements of the view."""
    LOAD = auto()
    """Reads one element of the memref `source`."""
    STORE = auto()
    """Writes `value` to one element of the memref `dest`."""
    VECTOR_LOAD = auto()
    """Reads a vector from the tensor or memref `source`."""
    VECTOR_STORE = auto()
    """Writes the vector `value` to the memref `dest`, or to a copy of the tensor `dest`."""
    MASKABLE = auto()
    """May be the op in the region of a vector.mask."""
    AFFINE_MAP_ACCESS = auto()
    """A load or store whose subscripts are the `map` attribute applied to `indices`."""

    def __init__(self, _: int) -> None:
        self.op_names: set[str] = set()
        """The ops that have the trait. It is complete once `nestjit.dialects` has been imported."""


def has_trait(op: Op, trait: Trait) -> bool:
    """Return whether `op` has `trait`. An unregistered op has none."""
    # Indexed by trait, because hashing an enum member is a Python-level call and this function is in hot loops.
    return op.name in trait.op_names
