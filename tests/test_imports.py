"""The import graph. `lint-imports` enforces the layers of packages; this covers the files within them."""

import ast
import graphlib
from pathlib import Path

import nestjit
from tests.processes import run_python

PACKAGE_DIRECTORY = Path(nestjit.__file__).parent
MODULE_PATHS = {
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE_DIRECTORY.rglob("*.py")
}


def list_imported_modules(path):
    """Yield the nestjit modules that `path` imports, whether lazily, in a function or only for type checking."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module in MODULE_PATHS:
            submodules = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in MODULE_PATHS else node.module for name in submodules)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULE_PATHS)


def test_no_files_import_each_other_in_a_cycle():
    graph = {name: set(list_imported_modules(path)) for name, path in MODULE_PATHS.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULE_PATHS)


def test_every_stage_works_when_all_imports_are_lazy():
    source = """
        import numpy as np, nestjit
        module = nestjit.load("example:softmax")
        shape = module.function().body.arguments[0].type.shape
        x = np.zeros([size or 8 for size in shape], "f")
        print(*(np.allclose(create(module)(x), 1 / x.shape[-1]) for create in (nestjit.interpret, nestjit.jit)))
    """
    assert run_python(source, options=["-X", "lazy_imports=all"]) == "True True"


def test_no_package_exports_a_name_that_hides_one_of_its_modules():
    """With lazy imports, the order of first use would decide which of the two the name refers to."""
    hidden_modules = [
        f"{package}.{alias.name}"
        for package, path in MODULE_PATHS.items()
        for node in ast.parse(path.read_bytes()).body
        if path.name == "__init__.py" and isinstance(node, ast.ImportFrom) and node.module != package
        for alias in node.names
        if f"{package}.{alias.name}" in MODULE_PATHS
    ]
    assert hidden_modules == []
