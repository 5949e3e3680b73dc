"""The end of an emitted Python module: the artifact's metadata, and a `main` that loads it."""

import os
import pprint

from nestjit.codegen.line_wrapping import wrap_lines
from nestjit.compiler.artifact import Artifact
from nestjit.compiler.serialization import serialize_artifact
from nestjit.lowering.interface import Constant

_MAX_EMBEDDED_BYTES = 1 << 20
_MAX_EMBEDDED_BYTES_WITH_FILE = 1 << 10
"""The limit for a constant that can be read from its MLIR file instead."""
_OPS_WITH_ELEMENTS = ("arith.constant", "memref.global")


def format_standalone_module(artifact: Artifact) -> str:
    """Return a Python module whose `main` is the compiled function."""

    def should_embed(constant: Constant) -> bool:
        assert constant.elements is not None
        file_path = _find_defining_file(constant)
        is_small = len(constant.elements.data) <= (_MAX_EMBEDDED_BYTES_WITH_FILE if file_path else _MAX_EMBEDDED_BYTES)
        if file_path and not is_small:
            constant_files.add(file_path)
        return is_small

    constant_files = set[str]()
    metadata = pprint.pformat(
        serialize_artifact(artifact, should_embed), indent=4, width=120, sort_dicts=False, expand=True
    )
    arguments = f"METADATA, [{', '.join(artifact.kernel_names)}]"
    if constant_files:
        arguments += f", constant_files={sorted(constant_files)!r}"
    return f"{wrap_lines(artifact.source)}\n\nMETADATA = {metadata}\n\nmain = prelude.StandaloneFunction({arguments})\n"


def _find_defining_file(constant: Constant) -> str | None:
    """Return the file that holds the elements of `constant`, or None if it has none or a rewrite computed them."""
    location = constant.location
    if location is None or location.op_id is None or location.op_id.name not in _OPS_WITH_ELEMENTS:
        return None
    return os.path.abspath(location.file_name) if os.path.isfile(location.file_name) else None
