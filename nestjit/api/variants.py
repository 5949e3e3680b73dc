"""Resolving the `variants` argument of `compare` and `sweep`."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from nestjit.api.module import Module, ModuleSource, as_module
from nestjit.api.schedule import Schedule
from nestjit.api.schedule_source import ScheduleSource, resolve_schedule
from nestjit.benchmark.runner import ProgramVariant, VariantSpec
from nestjit.ir.core import Op
from nestjit.ir.errors import ArgumentError
from nestjit.transforms.legalize import legalize_module

type ProgramSource = ScheduleSource | tuple[ModuleSource, ScheduleSource]
"""A schedule or a module that is only a script; or another program, alone or with a schedule."""
type VariantSource = ProgramSource | Callable[..., Any]
type VariantSources = Mapping[str, VariantSource] | Iterable[VariantSource]


def resolve_variants(
    module: Module, function_name: str | None, variants: VariantSources | None, extern_names: frozenset[str]
) -> dict[str, VariantSpec]:
    if variants is None:
        variants = ["as-written", *(["script"] if module.has_script else []), "unfused", "auto"]
    if isinstance(variants, str | Schedule) or not isinstance(variants, Iterable):
        expected = "a list, such as ['as-written', 'auto'], or a mapping from names to variants"
        raise ArgumentError(f"variants must be {expected}, got {type(variants).__name__}")
    if isinstance(variants, Mapping):
        sources = uniquify_names((str(name), source) for name, source in variants.items())
    else:
        sources = uniquify_names((_choose_name(source, number), source) for number, source in enumerate(variants, 1))
    if not sources:
        raise ArgumentError("variants must not be empty")
    for name, source in sources.items():
        is_pair = isinstance(source, tuple) and len(source) == 2
        if not (is_pair or callable(source) or isinstance(source, str | os.PathLike | Module | Schedule | None)):
            expected = "a schedule, a module, a (module, schedule) pair or a callable"
            raise ArgumentError(f"variant {name!r} must be {expected}, got {type(source).__name__}")
    load = functools.partial(_load_program, module, function_name, extern_names)
    return {
        name: source
        if callable(source)
        else ProgramVariant(functools.partial(load, source), _split_source(module, source)[0] is module)
        for name, source in sources.items()
    }


def uniquify_names(pairs: Iterable[tuple[str, VariantSource]]) -> dict[str, VariantSource]:
    """Return `pairs` as a dict. A duplicate name gets its 1-based index as a suffix, as in "auto #2"."""
    sources: dict[str, VariantSource] = {}
    for number, (name, source) in enumerate(pairs, 1):
        while name in sources:
            name += f" #{number}"
        sources[name] = source
    return sources


def _choose_name(source: VariantSource, number: int) -> str:
    if isinstance(source, os.PathLike) or (isinstance(source, str) and "{" not in source):
        return os.fspath(source)
    name = getattr(source, "__name__", "")
    return name if name.isidentifier() else f"variant {number}"


def _split_source(default_module: Module, source: ProgramSource) -> tuple[ModuleSource, ScheduleSource]:
    if isinstance(source, Module) and any(op.name == "func.func" for op in source.op.walk_all_blocks()):
        return source, "script" if source.has_script else "as-written"
    return source if isinstance(source, tuple) else (default_module, source)


def _load_program(
    default_module: Module, function_name: str | None, extern_names: frozenset[str], source: ProgramSource
) -> tuple[Op, str, str | Op]:
    module_source, schedule_source = _split_source(default_module, source)
    module = as_module(module_source, extern_names)
    schedule = resolve_schedule(module, schedule_source)
    name = module.function(function_name).get_attribute("sym_name", str)
    return legalize_module(module.op, name), name, schedule.op if isinstance(schedule, Module) else schedule
