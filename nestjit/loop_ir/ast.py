"""The loop-nest AST: small, immutable, and independent of MLIR's ops.

Induction variables, sizes, offsets and buffer addresses are `Index` expressions over symbols. Data is typed by
`VectorType`, and operands of different shapes broadcast as in NumPy.
"""

from dataclasses import dataclass, field
from typing import Literal

from nestjit.ir.bounds import Bounds
from nestjit.ir.errors import Location, NestjitError
from nestjit.ir.index import ONE, ZERO, Index, Symbol
from nestjit.ir.types import ScalarType


@dataclass(frozen=True)
class VectorType:
    """The type of a value in registers: `row_count` vectors of `lane_count` elements. Both are 1 for a scalar."""

    element_type: ScalarType
    row_count: int = 1
    lane_count: int = 1

    def __str__(self) -> str:
        sizes = (
            (self.row_count, self.lane_count)
            if self.row_count > 1
            else (self.lane_count,)
            if self.lane_count > 1
            else ()
        )
        return "x".join(map(str, (self.element_type, *sizes)))

    @property
    def element_count(self) -> int:
        return self.row_count * self.lane_count

    @property
    def element_bytes(self) -> int:
        return max(1, self.element_type.width // 8)

    def count_registers(self, register_bytes: int) -> int:
        return self.row_count * -(-self.lane_count * self.element_bytes // register_bytes)


@dataclass(frozen=True)
class RowWrap:
    """The rows from `first_row` on are displaced by `offset` elements, as when pixels continue on the next line."""

    first_row: Index
    offset: Index


@dataclass(frozen=True)
class Access:
    """A strided memory access of one `VectorType`. `offset` and the strides are in elements."""

    type: VectorType
    buffer: Symbol
    offset: Index
    row_stride: Index = ZERO
    lane_stride: Index = ONE
    active_rows: Index | None = None
    active_lanes: Index | None = None
    """The numbers of in-bounds rows and lanes, each at least 1. None means that the dimension is not masked."""
    row_wrap: RowWrap | None = None


# Expressions


@dataclass(frozen=True)
class Variable:
    name: str
    type: VectorType


@dataclass(frozen=True)
class Constant:
    """A literal or an index as data. Element `(row, lane)` is `value + row * row_step + lane * lane_step`."""

    type: VectorType
    value: Index | float
    row_step: Index = ZERO
    lane_step: Index = ZERO


@dataclass(frozen=True)
class Load:
    access: Access

    @property
    def type(self) -> VectorType:
        return self.access.type


GATHER_WINDOW_BYTES = 32


@dataclass(frozen=True)
class Gather(Load):
    """A load of the elements at the i64 `offsets` from the single-lane `access`. It ignores the tables' lane masks.

    With `window_lanes`, the lanes form groups of `GATHER_WINDOW_BYTES`. Each group loads that many contiguous bytes at
    the offset of its first lane, and permutes them by the i32 `window_lanes`.
    """

    offsets: Access
    window_lanes: Access | None = None

    @property
    def type(self) -> VectorType:
        return VectorType(self.access.type.element_type, self.access.type.row_count, self.offsets.type.lane_count)


@dataclass(frozen=True)
class MaskedLoad(Load):
    """A load of the elements where `mask` is true. The others are those of `passthrough`, and are not accessed."""

    mask: Expr
    passthrough: Expr
    offsets: Expr | None = None
    """The i64 offset of each element from the start of its row. Without them, the lanes must be contiguous."""
    is_packed: bool = False
    """Whether the active lanes of the single row access consecutive lanes of memory."""


@dataclass(frozen=True)
class Apply:
    """An elementwise application of a primitive from `nestjit.loop_ir.primitives`."""

    primitive: str
    operands: tuple[Expr, ...]
    type: VectorType


@dataclass(frozen=True)
class Broadcast:
    operand: Expr
    type: VectorType


@dataclass(frozen=True)
class VectorReduce:
    """A horizontal reduction of the lanes of each row of `operand`."""

    combiner: str
    operand: Expr

    @property
    def type(self) -> VectorType:
        return VectorType(self.operand.type.element_type, self.operand.type.row_count)


@dataclass(frozen=True)
class Shuffle:
    """The elements at the indices `mask` in the row-major concatenation of `operands`, as `row_count` rows."""

    operands: tuple[Expr, ...]
    mask: tuple[int, ...]
    row_count: int = 1

    @property
    def type(self) -> VectorType:
        return VectorType(self.operands[0].type.element_type, self.row_count, len(self.mask) // self.row_count)


type Expr = Variable | Constant | Load | Apply | Broadcast | VectorReduce | Shuffle


@dataclass(frozen=True)
class AsIndex:
    """A cast of a scalar i64 to an index."""

    operand: Expr


@dataclass(frozen=True)
class Compare:
    predicate: Literal["<", "<=", "==", "!="]
    lhs: Index
    rhs: Index


@dataclass(frozen=True)
class BooleanOp:
    kind: Literal["and", "or"]
    operands: tuple[Condition, ...]


@dataclass(frozen=True)
class AllLanes:
    operand: Expr


type Condition = Compare | BooleanOp | AllLanes

# Statements


@dataclass(frozen=True)
class Let:
    """The definition of an immutable name."""

    target: Variable | Symbol
    value: Expr | Index | AsIndex


@dataclass(frozen=True)
class Assign:
    target: Variable | Symbol
    value: Expr | Index | AsIndex


@dataclass(frozen=True)
class Store:
    access: Access
    value: Expr
    nontemporal_condition: Condition | None = None
    """The condition under which the store is non-temporal, provided that its address is cache-line aligned."""


@dataclass(frozen=True, kw_only=True)
class MaskedStore(Store):
    """A store of the elements where `mask` is true, in row-major order. The fields are those of `MaskedLoad`."""

    mask: Expr
    offsets: Expr | None = None
    is_packed: bool = False


@dataclass(frozen=True)
class Prefetch:
    """A prefetch hint. `access` may be out of bounds."""

    access: Access


@dataclass(frozen=True)
class CompilerBarrier:
    """Stops LLVM from reusing an earlier load for a later one. It emits no instruction."""


@dataclass(frozen=True)
class Allocate:
    """Binds `buffer` to uninitialized memory, or to zero-initialized memory if `lifetime` is "site"."""

    buffer: Symbol
    element_type: ScalarType
    sizes: tuple[Index, ...]
    lifetime: Literal["last use", "site", "call"] = "last use"
    """When the memory becomes free for reuse.

    "last use": after the last use of `buffer`. "site": when this statement runs again with a larger size. "call": when
    the function returns.
    """
    slot: int | None = None
    """The index of the workspace slot, or None before slot assignment."""


@dataclass(frozen=True)
class Release:
    """Frees `buffer` for reuse by later allocations, if its lifetime is "call"."""

    buffer: Symbol


@dataclass(frozen=True)
class ErrorSpec:
    """A run-time error. The `{}` fields of `message` are formatted with the `values` of the failed `Check`."""

    error_type: type[NestjitError]
    message: str
    location: Location | None


@dataclass(frozen=True)
class Check:
    condition: Condition
    error: ErrorSpec
    values: tuple[Index, ...] = ()
    is_bounds_check: bool = False
    """Whether `condition` is exactly `0 <= values[0] < values[1]`."""


@dataclass(frozen=True)
class For:
    induction_variable: Symbol
    start: Index
    stop: Index
    step: Index
    body: Body
    origin: Origin | None = None
    """The source loop, or None if the compiler generated this loop."""


@dataclass(frozen=True)
class Axis:
    """A normalized loop: lower bound 0 and step 1."""

    induction_variable: Symbol
    extent: Index


@dataclass(frozen=True)
class ParallelFor:
    """A parallel loop. Each thread runs its iterations in row-major order of `axes`."""

    axes: tuple[Axis, ...]
    body: Body
    origin: Origin
    thread_prologue: Body = ()
    """The statements that each thread runs before its first iteration."""
    max_threads: Index | None = None
    independence_condition: Condition | None = None
    """The run-time independence check. If it fails, the loop runs serially. A pass folds it into `max_threads`."""


@dataclass(frozen=True, eq=False)
class LoopTemplate:
    """Loops with names of their own. The line of each of their origins is an index into a list."""

    parameters: tuple[Symbol | Variable, ...]
    statement: ParallelFor | Section
    bounds: Bounds = field(default_factory=Bounds)
    """The ranges of the symbols, while the loops are not yet optimized."""


@dataclass(frozen=True)
class TemplateInstance:
    """Runs the loops that repeated layers share. `expand_templates` replaces it with a copy of them."""

    template: LoopTemplate
    arguments: tuple[Symbol | Variable, ...]
    origins: tuple[Origin, ...]

    @property
    def bindings(self) -> dict[Symbol | Variable, Symbol | Variable]:
        return dict(zip(self.template.parameters, self.arguments))


@dataclass(frozen=True)
class While:
    """A loop that runs `condition_body`, exits if `condition` is false, runs `body`, and repeats."""

    condition_body: Body
    condition: Condition
    body: Body
    origin: Origin | None = None


@dataclass(frozen=True)
class If:
    condition: Condition
    then_body: Body
    else_body: Body = ()


@dataclass(frozen=True)
class Once:
    """Runs `body` once across all calls, guarded by the word `flags[index]`. Other threads wait until it completes."""

    flags: Symbol
    index: Index
    body: Body


@dataclass(frozen=True)
class Call:
    """A call of a function by name, or of an extern by index. `frame` is a buffer of 64-bit argument words."""

    callee: str | int
    frame: Symbol


@dataclass(frozen=True)
class PollInterrupt:
    """Runs Python's signal handlers if a signal is pending, and fails like a `Check` if one raises."""


@dataclass(frozen=True)
class Clock:
    """Starts or stops the clock of a per-thread profile counter. Only an instrumented program has counters."""

    counter_index: int
    is_start: bool


@dataclass(frozen=True)
class Count:
    """Adds operation and byte counts to a per-thread profile counter."""

    counter_index: int
    flop_count: Index
    byte_count: Index
    integer_op_count: Index


@dataclass(frozen=True)
class Origin:
    op_name: str
    location: Location | None = field(compare=False)
    serial_reason: str = ""
    """Why a parallel loop runs serially, along some or all of its axes."""
    kind: str = field(default="", compare=False)
    """What a structured op computes, such as "matmul"."""


@dataclass(frozen=True)
class Section:
    """The statements that one op was lowered to. Their definitions are not visible after the section."""

    origin: Origin
    body: Body
    epilogue_origin: Origin | None = None
    """The op that `body` also applies to each result, before it leaves the registers."""


@dataclass(frozen=True)
class Output:
    """The element that each iteration of a nest writes: `value`, or `combiner(old element, value)` in any order."""

    access: Access
    value: Expr
    combiner: str | None = None
    accumulator: Variable | None = None
    """The variable through which the body reads the old element."""
    initial_value: Expr | None = None
    """The initial value of every element, or None to start from the contents of memory."""


@dataclass(frozen=True)
class Nest:
    """A perfect loop nest with a scalar body. The lower-nests pass replaces each one with loops.

    Its semantics are those of row-major iteration. Unless `is_ordered`, no iteration reads an element that another
    writes, and two iterations write the same element only if they differ solely in axes that its offset does not use.
    """

    axes: tuple[Axis, ...]
    body: Body
    outputs: tuple[Output, ...]
    is_ordered: bool = False
    is_staging: bool = False
    """Whether it fills the scratch buffer from which another nest reads a transposed operand."""


type Statement = (
    Let | Assign | Store | Prefetch | Allocate | Check | For | ParallelFor | While | If | Once | Call | Section | Nest
    | Release | Clock | Count | PollInterrupt | CompilerBarrier | TemplateInstance
)  # fmt: skip
type Body = tuple[Statement, ...]


@dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[Symbol | Variable, ...]
    body: Body


@dataclass(frozen=True)
class Program:
    """The recursive functions of a program, followed by its entry function."""

    functions: tuple[Function, ...]
