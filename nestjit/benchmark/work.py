"""The work of one call of the untransformed program, which is the numerator of every variant's rates."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Work:
    flops: int
    """The number of arithmetic operations: integer operations if `element` is an integer type, else FLOPs."""
    bytes: int
    """The minimum memory traffic: each argument, constant and result once, and no intermediate."""
    element: str = "f32"
    """The type whose peak rate applies. It is an integer type only if most of the arithmetic is on integers."""

    @property
    def unit(self) -> str:
        return "OP" if self.element.startswith("i") else "FLOP"
