"""The interface between a lowered program and its caller."""

from dataclasses import dataclass, field

from nestjit.ir.attributes import DenseElements
from nestjit.ir.core import Op
from nestjit.ir.errors import Location
from nestjit.ir.index import Symbol
from nestjit.ir.types import FunctionType, ShapedType
from nestjit.loop_ir.builder import Scope

type Size = int | tuple[int, int]
"""A static size, or an argument index and a dimension of that argument."""


@dataclass(frozen=True)
class Constant:
    type: ShapedType
    elements: DenseElements | None
    """None means all zeros."""
    global_name: str | None
    """The key of a mutable constant in its function's `GlobalStore`. `None` for a read-only constant."""
    location: Location | None

    @property
    def is_mutable(self) -> bool:
        return self.global_name is not None


@dataclass(frozen=True)
class ExternCall:
    name: str
    type: FunctionType
    location: Location | None = None


@dataclass
class Interface:
    """The signature of the entry function.

    It takes the address of the constant table, the arguments, the results whose shapes are known before the call, and a
    frame for the descriptors of the other results. An argument is passed as its address, its dynamic sizes and the
    dynamic strides of its layout. Every other array is passed as an address. A scalar is an array of rank 0.
    """

    result_shapes: list[tuple[Size, ...] | None] = field(default_factory=list)
    constants: list[Constant] = field(default_factory=list)
    externs: list[ExternCall] = field(default_factory=list)
    no_alias_pairs: dict[tuple[int, int], bool] = field(default_factory=dict)
    """Each pair of memref arguments that must be disjoint, mapped to whether they may instead be identical."""
    result_aliases: dict[int, int] = field(default_factory=dict)
    """Each result that is stored in a donated argument, mapped to the index of that argument."""


@dataclass
class Linkage:
    """The state that the functions of one program share during lowering."""

    scope: Scope = field(default_factory=Scope)
    interface: Interface = field(default_factory=Interface)
    callees: dict[Op, str] = field(default_factory=dict)
    """The name in the program of each function that is called rather than inlined."""
    has_externs: bool = False
    tracks_allocations: bool = False
    """Whether `AllocationBounds` are passed with each memref."""
    constant_indices: dict[object, int] = field(default_factory=dict)
    argument_sizes: set[Symbol] = field(default_factory=set)
    """The symbols of the arguments' sizes."""
