"""`Module`: a parsed program, and the rewrites that derive new modules from it."""

import os
from collections.abc import Callable, Collection

from nestjit.analysis.functions import collect_functions, find_function, format_names
from nestjit.api.examples import is_example, resolve_example_path
from nestjit.dialects import is_registered, verify
from nestjit.ir.core import Op
from nestjit.ir.errors import ArgumentError, Source
from nestjit.syntax import parse_module, print_op, read_source
from nestjit.syntax.clauses import DEFAULT_LLVM_VERSION
lazy from nestjit.api.schedule import Schedule
lazy from nestjit.compiler.module_handle import ModuleHandle
lazy from nestjit.debugging.steps import Steps, record_steps
lazy from nestjit.display.views import render_module
lazy from nestjit.frontends.torch.torch_mlir_module import print_linalg
lazy from nestjit.planner.plan_pass import PlannerPass
lazy from nestjit.script import apply_script
lazy from nestjit.syntax.saving import save_with_weights
lazy from nestjit.transforms.legalize import legalize_function
lazy from nestjit.transforms.llvm_versions import print_module
lazy from nestjit.transforms.passes import PLAN_PASS_NAME, run_passes


class Module:
    """A verified, immutable program. Each rewrite returns a new module."""

    __slots__ = ("_op", "_source", "handle")
    handle: ModuleHandle | None
    """Set by the first `jit`, for later ones."""

    def __init__(self, op: Op, source: Source | None = None) -> None:
        """Take ownership of `op`. `source` is the text that it was parsed from, or None if it has been rewritten."""
        self._op, self._source, self.handle = op, source, None

    @property
    def op(self) -> Op:
        """The `builtin.module` op. Clone it before mutating it."""
        return self._op

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<nestjit.Module with {format_names(collect_functions(self._op)) or 'no functions'}>"

    def _repr_html_(self) -> str:
        return render_module(self._op)

    def __reduce__(self) -> tuple[Callable[..., Module], tuple[Source, set[str] | bool]]:
        # Ops link to each other, so pickling them as objects would recurse once for each.
        unregistered_names = {op.name for op in self._op.walk_all_blocks() if not is_registered(op.name)}
        return from_source, (self._source or Source("<rewritten>", print_op(self._op)), unregistered_names or True)

    def text(
        self, *, generic: bool = False, local_scope: bool = False, llvm_version: int = DEFAULT_LLVM_VERSION
    ) -> str:
        """Return the MLIR text for the release `llvm_version`, 22 or 24.

        The other options correspond to `-mlir-print-op-generic` and `-mlir-print-local-scope`.
        """
        return print_module(self._op, generic, local_scope, llvm_version)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the text to `path`, and the weights to a `.safetensors` file beside it, which `load` maps."""
        save_with_weights(self._op, path)

    @property
    def has_script(self) -> bool:
        """Whether the module holds a transform script with an entry point."""
        return any(
            op.name == "transform.named_sequence" and op.attributes["sym_name"] == "__transform_main"
            for op in self._op.walk_all_blocks()
        )

    def function(self, name: str | None = None) -> Op:
        """Return the function `name`. The default is `main`, or else the only public function with a body.

        If the module has branches, function values or unranked types, the result is in a legalized copy of it.
        """
        return legalize_function(find_function(self._op, name))

    def transform(self, script: ScriptSource | None = None) -> Module:
        """Return the module after applying `script`, which defaults to the embedded script."""
        op = self._op.clone()
        apply_script(op, None if script is None else as_script(script).op, {PLAN_PASS_NAME: PlannerPass()})
        verify(op)
        return Module(op)

    def steps(self, script: ScriptSource | None = None) -> Steps[Module]:
        """Apply `script` as `transform` does, and return a record of each step. A failing step is recorded last."""
        has_branches = any(op.successors for op in self._op.walk_all_blocks())
        payload = self.run_passes("lift-cf-to-scf").op if has_branches else self._op
        return record_steps(payload, None if script is None else as_script(script).op, self._wrap_op)

    def _wrap_op(self, op: Op) -> Module:
        return self if op is self._op else Module(op)

    def run_passes(self, *names: str) -> Module:
        """Return the module after running the passes `names` in order. Each is a flag or a pipeline of mlir-opt."""
        op = self._op.clone()
        run_passes(op, names)
        return Module(op)


type ModuleSource = Module | str | os.PathLike[str]
"""A module, MLIR text, or a path: an `os.PathLike`, a one-line string that ends in `.mlir`, or "example:NAME"."""
type ScriptSource = ModuleSource | Schedule


def as_script(script: ScriptSource) -> Module:
    return parse(str(script), name="<schedule>") if isinstance(script, Schedule) else as_module(script)


def from_source(source: Source, allow_unregistered: bool | Collection[str]) -> Module:
    return Module(parse_module(source, allow_unregistered), source)


def parse(text: str, allow_unregistered: bool | Collection[str] = False, *, name: str = "<text>") -> Module:
    """Parse MLIR `text`. `allow_unregistered` permits unregistered ops in generic form: all, or the named ones."""
    if not isinstance(text, str):
        raise ArgumentError(f"expected MLIR text as a str, got {type(text).__name__}; to read a file, use load")
    return from_source(Source(name, text), allow_unregistered)


def load(path: str | os.PathLike[str], allow_unregistered: bool | Collection[str] = False) -> Module:
    """Parse the MLIR file at `path`, which may also be "example:NAME"."""
    return from_source(read_source(resolve_example_path(path)), allow_unregistered)


def is_path(source: object) -> bool:
    is_file_name = isinstance(source, str) and source.endswith(".mlir") and "\n" not in source
    return isinstance(source, os.PathLike) or is_file_name or is_example(source)


def _is_mlir_module(source: object) -> bool:
    """Return whether `source` is a module of MLIR's Python bindings, which each project builds under its own name."""
    return "._mlir_libs." in type(source).__module__ and type(source).__name__ == "Module"


def as_module(source: ModuleSource, allow_unregistered: bool | Collection[str] = False) -> Module:
    if isinstance(source, Module):
        return source
    if is_path(source):
        return load(source, allow_unregistered)
    if _is_mlir_module(source):
        return parse(
            print_linalg(source) if "torch_mlir" in type(source).__module__ else str(source), allow_unregistered
        )
    if not isinstance(source, str):
        raise ArgumentError(f"expected a Module, a path or MLIR text, got {type(source).__name__}")
    return parse(source, allow_unregistered)
