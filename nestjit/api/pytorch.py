"""`from_torch`, and the `torch.compile` back end. PyTorch is imported when one of them is called."""

import importlib.util
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nestjit.api.jit import CompiledFunction, check_fastmath, check_threads, jit
from nestjit.api.module import Module
from nestjit.api.schedule_source import resolve_schedule
from nestjit.ir.core import Op
from nestjit.ir.errors import ArgumentError, NestjitError
lazy from nestjit.frontends.torch.backend import compile_dynamo_graph
lazy from nestjit.frontends.torch.export import export_module

_DEFAULT_OPTIONS: dict[str, Any] = {
    "schedule": "auto", "threads": None, "fastmath": False, "freezing": False, "fallback": True,
}  # fmt: skip
_LOGGER = logging.getLogger("nestjit.torch")


def from_torch(model: Callable[..., Any], *example_inputs: object, dynamic_shapes: Any = None) -> Module:
    """Return the `torch.nn.Module` or function `model` as unfused linalg, with a copy of its weights as constants.

    The module's function takes the tensors among `example_inputs`. It returns the model's results, and then the new
    value of each input that the model updates in place. `dynamic_shapes` is as in `torch.export.export`.
    """
    _check_installation()
    return Module(export_module(model, example_inputs, dynamic_shapes))


def compile_torch_graph(
    graph_module: Any, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """The entry point of `torch.compile(backend="nestjit")`."""
    _check_installation()
    if mode is not None:
        raise ArgumentError(f"mode={mode!r} is specific to Inductor; pass options={{...}} instead")
    settings = _resolve_options(options or {})

    def compile_region(op: Op, donated_indices: tuple[int, ...]) -> CompiledFunction:
        jit_options = {name: settings[name] for name in ("schedule", "threads", "fastmath")}
        function = jit(Module(op), donate_argnums=donated_indices, **jit_options)
        if _LOGGER.isEnabledFor(logging.INFO):
            _LOGGER.info("%s", function.explain(), extra={"function": function})
        return function

    return compile_dynamo_graph(
        graph_module, example_inputs, compile_region, settings["freezing"], settings["fallback"]
    )


def _resolve_options(options: Mapping[str, Any]) -> dict[str, Any]:
    if unknown_names := [name for name in options if name not in _DEFAULT_OPTIONS]:
        raise ArgumentError(f"unknown option {unknown_names[0]!r}; expected one of {', '.join(_DEFAULT_OPTIONS)}")
    settings = _DEFAULT_OPTIONS | dict(options)
    check_threads(settings["threads"])
    check_fastmath(settings["fastmath"])
    for name in ("freezing", "fallback"):
        if not isinstance(settings[name], bool):
            raise ArgumentError(f"{name} must be True or False, got {settings[name]!r}")
    settings["schedule"] = resolve_schedule(Module(Op("builtin.module")), settings["schedule"])
    return settings


def _check_installation() -> None:
    for name in ("torch", "torch_mlir"):
        if importlib.util.find_spec(name) is None:
            raise NestjitError(f'the PyTorch front end needs the package {name}; run pip install "nestjit[torch]"')
