"""Replacing an op that can only fail. The error is raised at run time, since the op may never execute."""

from collections.abc import Iterable

from nestjit.ir.builder import Builder
from nestjit.ir.core import Value
from nestjit.ir.types import I1, Type
from nestjit.transforms import build


def create_fault(builder: Builder, message: str, result_types: Iterable[Type]) -> list[Value]:
    """Create an assertion that fails with `message`, and return a poison value of each of `result_types`."""
    builder.create("cf.assert", {"condition": build.create_constant(builder, False, I1)}, [], {"msg": message})
    return [builder.create_value("ub.poison", {}, type_) for type_ in result_types]
