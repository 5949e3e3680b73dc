"""The safetensors file beside a module, which holds the data of its `dense_resource` attributes.

The format is the length of a JSON header, the header, and the data. Its reference library copies every tensor.
"""

import json
import os

from nestjit.ir.errors import NestjitError, ParseError, StoredTensor
from nestjit.ir.types import FloatType, IndexType, IntegerType, Type
from nestjit.support.mapped_files import map_file

LENGTH_BYTES = 8
_FLOAT_DTYPES = frozenset({"F16", "BF16", "F32", "F64"})


def get_weights_path(module_path: str | os.PathLike[str]) -> str:
    return f"{os.path.splitext(module_path)[0]}.safetensors"


def get_stored_dtype(element: Type) -> str | None:
    """Return the safetensors name of `element`, or None if the format lacks it."""
    match element:
        case FloatType(name) if name.upper() in _FLOAT_DTYPES:
            return name.upper()
        case IntegerType(1):
            return "BOOL"
        case IntegerType(8 | 16 | 32 | 64 as width, signedness):
            return f"{'U' if signedness == 'u' else 'I'}{width}"
        case IndexType():
            return "I64"
    return None


def map_tensors(path: str) -> dict[str, StoredTensor]:
    try:
        with open(path, "rb") as stream:
            content = map_file(stream)
        data_start = LENGTH_BYTES + int.from_bytes(content[:LENGTH_BYTES], "little")
        if data_start > len(content):
            raise ValueError(f"the header ends at byte {data_start}, but the file has {len(content)} bytes")
        tensors, data = {}, content[data_start:]
        for name, entry in json.loads(bytes(content[LENGTH_BYTES:data_start])).items():
            if name != "__metadata__":
                start, end = entry["data_offsets"]
                if not 0 <= start <= end <= len(data):
                    raise ValueError(f"{name!r} is at bytes {start} to {end}, but the data has {len(data)} bytes")
                tensors[name] = StoredTensor(str(entry["dtype"]), tuple(map(int, entry["shape"])), data[start:end])
    except OSError as error:
        raise NestjitError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise ParseError(f"{path} is not a valid safetensors file: {error}") from None
    return tensors
