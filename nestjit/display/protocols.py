"""The members that the views read from the objects of higher layers."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from nestjit.ir.core import Op
from nestjit.ir.errors import Location, NestjitError
from nestjit.loop_ir.ast import Program


class ModuleLike(Protocol):
    @property
    def op(self) -> Op: ...


class CompiledFunctionLike(Protocol):
    @property
    def ir(self) -> ModuleLike: ...
    @property
    def loops(self) -> Program: ...
    @property
    def kernel_source(self) -> str: ...
    def iter_assembly(self) -> Iterator[str]: ...


class StepLike(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def location(self) -> Location | None: ...
    @property
    def diff(self) -> str: ...
    @property
    def handles(self) -> Sequence[str]: ...
    @property
    def warnings(self) -> Sequence[str]: ...
    @property
    def error(self) -> NestjitError | None: ...
