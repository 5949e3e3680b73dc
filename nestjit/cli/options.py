"""The options that several commands have in common."""

import argparse
import re
from pathlib import Path

from nestjit.ir.core import Op
from nestjit.ir.errors import ArgumentError
from nestjit.ir.types import get_shape

SCHEDULES = ("as-written", "script", "unfused", "auto")
SCHEDULE_HELP = f"{', '.join(SCHEDULES)}, or a file with a transform script"
type ShapeOption = tuple[str | None, tuple[int | None, ...]]
"""The argument name, if specified, and the sizes, with None for each `?`."""
type Shapes = dict[str | int, int | tuple[int | None, ...]]


def parse_schedule(text: str) -> str | Path:
    if text in SCHEDULES:
        return text
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"expected {SCHEDULE_HELP}, got {text!r}")
    return Path(text)


def _parse_count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a non-negative integer, got {text!r}")
    return int(text)


def _parse_shape(text: str) -> ShapeOption:
    name, _, sizes = text.rpartition("=")
    if not re.fullmatch(r"(\d+|\?)([x,](\d+|\?))*", sizes):
        raise argparse.ArgumentTypeError(
            f"expected a size such as 64, or a shape such as a=64x32 or a=?x32, got {text!r}"
        )
    return name or None, tuple(None if size == "?" else int(size) for size in re.split("[x,]", sizes))


def repeat_array_options(args: list[str]) -> list[str]:
    """Rewrite `--inputs a.npy b.npy` as two options. With `nargs`, the option would also take a FILE after it."""
    rewritten = list[str]()
    for arg in args:
        continues_list = arg.endswith(".npy") and rewritten[-2:-1] in (["--inputs"], ["--expected"])
        rewritten += [rewritten[-2], arg] if continues_list else [arg]
    return rewritten


def add_function_name_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--function", metavar="NAME", help="the entry function (default: main, entry, or the only public one)"
    )


def add_function_options(parser: argparse.ArgumentParser) -> None:
    add_function_name_option(parser)
    parser.add_argument(
        "--threads", type=_parse_count, metavar="N", help="threads for parallel loops (default: all cores)"
    )
    parser.add_argument(
        "--fastmath", action="store_true", help="allow rewrites that change rounding or assume finite values"
    )


def add_schedule_option(parser: argparse.ArgumentParser) -> None:
    description = f"{SCHEDULE_HELP} (default: script if FILE has one, else auto)"
    parser.add_argument("--schedule", type=parse_schedule, help=description)


def add_input_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("inputs")
    exclusive_group = group.add_mutually_exclusive_group()
    exclusive_group.add_argument(
        "--inputs",
        metavar="X.npz",
        action="append",
        help="arrays named arg0, arg1, ... or by argument name, or an .npy file for each argument "
        "(default: seeded random values)",
    )
    exclusive_group.add_argument(
        "--shape",
        type=_parse_shape,
        action="append",
        default=[],
        metavar="[NAME=]SIZES",
        help="the dynamic sizes of seeded inputs: a=64x32 for argument %%a, 64x32 for the next dynamic argument, or "
        "a single 64 for every other ?, such as that of a=?x32; n=100 sets an integer argument (may be repeated)",
    )
    group.add_argument(
        "--seed", type=_parse_count, default=0, metavar="N", help="the seed of random inputs (default: 0)"
    )


def resolve_shape_options(function: Op, shape_options: list[ShapeOption]) -> Shapes:
    """Convert the `--shape` options to the `shapes` argument of `compare`."""
    shapes: Shapes = {name.lstrip("%"): sizes for name, sizes in shape_options if name}
    unnamed_shapes = [sizes for name, sizes in shape_options if name is None]
    if len(unnamed_shapes) == 1 and len(unnamed_shapes[0]) == 1 and unnamed_shapes[0][0] is not None:
        return shapes | {"?": unnamed_shapes[0][0]}
    dynamic_indices = [
        index
        for index, parameter in enumerate(function.body.arguments)
        if None in get_shape(parameter.type) and not shapes.keys() & {parameter.name, str(index), f"arg{index}"}
    ]
    if len(unnamed_shapes) > len(dynamic_indices):
        message = f"expected at most {len(dynamic_indices)} unnamed shapes, got {len(unnamed_shapes)}"
        raise ArgumentError(message, function.location)
    return shapes | dict(zip(dynamic_indices, unnamed_shapes))
