"""Everything that the runtime must know about a compiled function in order to call it, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nestjit.ir.core import Block, Op
from nestjit.ir.errors import Location
from nestjit.ir.types import FunctionType
from nestjit.loop_ir.ast import ErrorSpec
from nestjit.lowering.interface import Constant, ExternCall, Size


@dataclass(frozen=True)
class Signature:
    name: str
    type: FunctionType
    argument_names: tuple[str | None, ...]
    location: Location | None

    @staticmethod
    def from_function(function: Op) -> Signature:
        names = tuple(argument.name for argument in function.regions[0].entry.arguments)
        type_ = function.get_attribute("function_type", FunctionType)
        return Signature(function.get_attribute("sym_name", str), type_, names, function.location)

    def create_declaration(self) -> Op:
        """Return a `func.func` with this signature and no ops, which is what argument conversion takes."""
        body = Block(self.type.inputs)
        for argument, name in zip(body.arguments, self.argument_names):
            argument.name = name
        attributes = {"sym_name": self.name}
        return Op("func.func", None, (), {**attributes, "function_type": self.type}, [body], self.location)


@dataclass(frozen=True)
class FunctionAbi:
    """See `nestjit.lowering.interface.Interface` for the order of the entry kernel's parameters."""

    result_shapes: tuple[tuple[Size, ...] | None, ...]
    """The shape of each result that the caller allocates, or `None` where the kernel allocates it."""
    constants: tuple[Constant, ...]
    externs: tuple[ExternCall, ...]
    disjoint_arguments: Mapping[tuple[int, int], bool]
    """The pairs of memref arguments that must not overlap, and whether they may be the identical view."""
    faults: tuple[ErrorSpec, ...]
    """The error table, indexed by the number that a failed check reports."""
    slot_count: int
    donated_arguments: tuple[int, ...] = ()
    """The indices of the tensor arguments that the kernels may overwrite."""
    result_aliases: Mapping[int, int] = field(default_factory=dict)
    """Each result that is stored in a donated argument, mapped to the index of that argument."""
    memoized_slots: tuple[int, ...] = ()
    """The slots of the calling thread whose contents, such as packed weights, depend only on the constants."""
    flag_slots: tuple[int, ...] = ()
    """Those of `memoized_slots` that may record which parts of the others are filled."""
