"""The example programs bundled with nestjit."""

import itertools
import os
from pathlib import Path

from nestjit.ir.errors import ArgumentError

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_PREFIX = "example:"


def _find_example_paths() -> dict[str, Path]:
    # A wheel contains the repository's ir/ as example_programs/. An editable install reads ir/ directly.
    bundled_directory = _PACKAGE_DIRECTORY / "example_programs"
    directory = bundled_directory if bundled_directory.is_dir() else _PACKAGE_DIRECTORY.parent / "ir"
    return dict(sorted((path.stem, path) for path in directory.rglob("*.mlir")))


def _read_summary(path: Path) -> str:
    comment_lines = itertools.takewhile(lambda line: line.startswith("// "), path.read_text("utf-8").splitlines())
    return " ".join(line.removeprefix("// ") for line in comment_lines).split(". ")[0].removesuffix(".")


def examples() -> dict[str, str]:
    """Return a mapping from the name of each example to its one-line summary."""
    return {name: _read_summary(path) for name, path in _find_example_paths().items()}


def example(name: str) -> Path:
    """Return the path of the example `name`, for `load`, `jit`, `interpret`, `compare` or `tune`."""
    paths = _find_example_paths()
    if name not in paths:
        raise ArgumentError(f"unknown example {name!r}; expected one of {', '.join(paths)}")
    return paths[name]


def is_example(source: object) -> bool:
    return isinstance(source, str) and source.startswith(_PREFIX)


def resolve_example_path(path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Return the path of the example if `path` is `example:NAME`, and otherwise `path` itself."""
    return example(str(path).removeprefix(_PREFIX)) if is_example(path) else path
