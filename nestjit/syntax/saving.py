"""Saving a module with its weights in a safetensors file."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from nestjit.ir.attributes import DenseElements
from nestjit.ir.core import Op
from nestjit.ir.errors import NestjitError
from nestjit.ir.types import get_byte_size
from nestjit.syntax.output_files import open_output_file, write_output_text
from nestjit.syntax.printer import print_op
from nestjit.syntax.safetensors import LENGTH_BYTES, get_stored_dtype, get_weights_path

_ALIGNMENT_BYTES = 64
_MIN_EXTERNAL_BYTES = 64 << 10
"""Smaller `dense<...>` attributes stay in the text, where the folder can use them."""


def save_with_weights(module: Op, path: str | os.PathLike[str]) -> None:
    """Write `module` to `path`, with its resources and large constants in a safetensors file beside it."""
    if (weights_path := get_weights_path(path)) == os.fspath(path):
        raise NestjitError(f"cannot write the module to {weights_path}, which is the path of its weights")
    module = module.clone()
    attributes = [
        (op, key, attribute)
        for op in module.walk_all_blocks()
        for key, attribute in op.attributes.items()
        if isinstance(attribute, DenseElements)
    ]
    used_names = {elements.resource for *_, elements in attributes}
    names, tensors = dict[DenseElements, str](), dict[str, DenseElements]()
    for index, (op, key, elements) in enumerate(attributes):
        is_external = elements.data if elements.resource is not None else len(elements.data) >= _MIN_EXTERNAL_BYTES
        if is_external and get_stored_dtype(elements.type.element):
            if elements not in names:
                name = elements.resource or f"constant_{index}"
                while name in tensors or name == "__metadata__" or (name in used_names and name != elements.resource):
                    name += "_"
                names[elements], tensors[name] = name, elements
            op.attributes[key] = replace(elements, data=b"", resource=names[elements])
    if tensors:
        _write_tensors(Path(weights_path), tensors)
    write_output_text(path, print_op(module))


def _write_tensors(path: Path, tensors: Mapping[str, DenseElements]) -> None:
    # The format allows no padding, so the tensors whose sizes keep the next one aligned come first.
    ordered = sorted(tensors.items(), key=lambda item: -math.gcd(len(item[1].data), _ALIGNMENT_BYTES))
    entries, end = {}, 0
    for name, elements in ordered:
        element, shape = elements.type.element, elements.type.static_shape
        start, end = end, end + math.prod(shape) * get_byte_size(element)
        entries[name] = {"dtype": get_stored_dtype(element), "shape": shape, "data_offsets": (start, end)}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-(LENGTH_BYTES + len(header)) % _ALIGNMENT_BYTES)
    with open_output_file(path) as stream:
        stream.writelines([len(header).to_bytes(LENGTH_BYTES, "little"), header])
        stream.writelines(elements.data for _, elements in ordered)
