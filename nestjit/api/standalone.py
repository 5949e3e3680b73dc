"""The `main` of an emitted Python module."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from nestjit.api.module import ModuleSource, as_module
from nestjit.backend.kernel import Kernel
from nestjit.compiler.driver import load_artifact
from nestjit.compiler.serialization import Metadata, compute_digest, deserialize_artifact
from nestjit.ir.attributes import DenseElements
from nestjit.ir.errors import UnsupportedError
from nestjit.lowering.interface import Constant
from nestjit.runtime.executable import Executable
from nestjit.runtime.global_store import GlobalStore


class StandaloneFunction:
    """Callable like the MLIR function. Add any externs to `externs` before the first call."""

    def __init__(self, metadata: Metadata, kernels: Sequence[Kernel], constant_files: Sequence[str] = ()) -> None:
        self.externs: dict[str, Callable[..., Any]] = {}
        self.constants_from: ModuleSource | None = None
        """The IR that holds the large constants, if they are no longer in the file that they came from."""
        self._metadata, self._kernels, self._constant_files = metadata, kernels, constant_files
        self._global_store = GlobalStore()

    def __call__(self, /, *args: object, **keywords: object) -> Any:
        return self._executable.get_caller()(*args, **keywords)

    @cached_property
    def _executable(self) -> Executable:
        get_constants = cache(self._read_constants)

        def resolve_constant(digest: str, constant: Constant) -> DenseElements:
            if digest not in get_constants():
                files = " or ".join(self._constant_files)
                cause = f"{files} has changed" if files else "it came from no file"
                raise UnsupportedError(
                    f"a constant of type {constant.type} is missing, since {cause}; "
                    "set main.constants_from to the IR that has it"
                )
            return get_constants()[digest]

        artifact = deserialize_artifact(self._metadata, "", resolve_constant)
        return load_artifact(artifact, self._global_store, self.externs, code=self._kernels)

    def _read_constants(self) -> dict[str, DenseElements]:
        sources = map(Path, self._constant_files) if self.constants_from is None else [self.constants_from]
        ops = (op for source in sources for op in as_module(source, allow_unregistered=True).op.walk())
        attributes = (attribute for op in ops for attribute in op.attributes.values())
        return {compute_digest(each): each for each in attributes if isinstance(each, DenseElements)}
