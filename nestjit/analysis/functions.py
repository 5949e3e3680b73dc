"""Looking up the functions of a module by name."""

from collections.abc import Iterable

from nestjit.dialects.func import is_declaration
from nestjit.ir.core import Op
from nestjit.ir.errors import ArgumentError
from nestjit.ir.types import UnrankedType


def find_function(module: Op, name: str | None = None) -> Op:
    """Return the function called `name`. The default is `main`, or else `entry` or the only public function."""
    functions = collect_functions(module)
    if name is None:
        key = _choose_default_name(functions)
    else:
        key = name if name in functions else str(name).removeprefix("@")
    if key not in functions:
        raise ArgumentError(f"the module has no function {key!r}; it has {format_names(functions) or 'none'}")
    function, *duplicates = functions[key]
    if duplicates:
        notes = "".join(f"\n{op.location}: note: @{key} is also defined here" for op in duplicates if op.location)
        message = f"@{key} is ambiguous: {len(duplicates) + 1} nested modules define it; keep one, or rename the others"
        raise ArgumentError(message + notes, function.location)
    return function


def _choose_default_name(functions: dict[str, list[Op]]) -> str:
    definitions = {name: ops for name, ops in functions.items() if not is_declaration(ops[0])}
    public_names = [name for name, ops in definitions.items() if any(map(_is_public, ops))]
    candidates = ["main"] if "main" in definitions else public_names or list(definitions)
    if len(candidates) > 1 and "entry" in candidates:  # The entry point of most of LLVM's integration tests.
        return "entry"
    if not candidates:
        raise ArgumentError("the module has no function with a body")
    if len(candidates) > 1:
        raise ArgumentError(f"a function name is required, because the module has {format_names(candidates)}")
    return candidates[0]


def _is_public(function: Op) -> bool:
    return function.attributes.get("sym_visibility", "public") == "public"


def collect_functions(module: Op) -> dict[str, list[Op]]:
    """Return the candidates for each function name: its definitions, or else its first declaration.

    A function shadows those of the same name in the modules that are nested within its own module.
    """
    top_level_functions = {op.get_attribute("sym_name", str): [op] for op in module.body if op.name == "func.func"}
    nested_functions: dict[str, list[Op]] = {}
    for op in module.body:
        if op.name == "builtin.module":
            for name, candidates in collect_functions(op).items():
                nested_functions.setdefault(name, []).extend(candidates)
    return top_level_functions | {
        name: [op for op in candidates if not is_declaration(op)] or candidates[:1]
        for name, candidates in nested_functions.items()
        if name not in top_level_functions
    }


def has_unranked_arguments(function: Op) -> bool:
    return any(isinstance(argument.type, UnrankedType) for argument in function.regions[0].entry.arguments)


def format_names(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
