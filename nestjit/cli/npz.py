"""Reading and writing a function's arguments and results as .npz and .npy files."""

from collections.abc import Container, Mapping, Sequence

import ml_dtypes
import numpy as np

from nestjit.cli.files import open_input, open_output
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.errors import ArgumentError
from nestjit.ir.types import MemRefType, Type
from nestjit.reference.memory import allocate_zeros
from nestjit.semantics.arguments import convert_arguments, describe_argument


def load_arguments(paths: Sequence[str], function: Op) -> list[Array]:
    parameters = function.body.arguments
    names = [(f"arg{index}", str(parameter.name)) for index, parameter in enumerate(parameters)]
    descriptions = [describe_argument(function, index) for index in range(len(parameters))]
    arrays = _select_arrays(paths, names, descriptions)
    return convert_arguments(function, [_convert_array(array, value.type) for array, value in zip(arrays, parameters)])


def load_outputs(paths: Sequence[str], names: Sequence[str]) -> list[Array]:
    """Return the array for each of the output `names`, as `save_arrays` stores them."""
    return list(map(_restore_dtype, _select_arrays(paths, [(name,) for name in names], names)))


def _select_arrays(paths: Sequence[str], names: Sequence[Sequence[str]], descriptions: Sequence[str]) -> list[Array]:
    """Return an array for each entry of `names`: by its last name that is stored, or else by position."""
    candidate_keys = [(*reversed(aliases), f"arr_{index}") for index, aliases in enumerate(names)]
    stored_keys, arrays = list[str](), dict[str, Array]()
    for position, path in enumerate(paths):
        file_keys, file_arrays = _read_arrays(path, position, {key for keys in candidate_keys for key in keys})
        stored_keys, arrays = stored_keys + file_keys, arrays | file_arrays
    if len(paths) > max(1, len(names)):
        raise ArgumentError(f"expected at most {len(names)} array files, got {len(paths)}")
    selected = []
    for keys, aliases, description in zip(candidate_keys, names, descriptions):
        if (key := next((key for key in keys if key in arrays), None)) is None:
            missing = f"{', '.join(paths)} has no array {aliases[0]} for {description}"
            raise ArgumentError(f"{missing}; available arrays: {', '.join(stored_keys) or 'none'}")
        selected.append(arrays[key])
    return selected


def _read_arrays(path: str, position: int, requested_keys: Container[str]) -> tuple[list[str], dict[str, Array]]:
    """Return the names of all arrays in `path`, and those in `requested_keys`. An .npy file is `arr_{position}`."""
    try:
        with open_input(path) as stream:
            if path.endswith(".npy"):
                return [f"arr_{position}"], {f"arr_{position}": np.lib.format.read_array(stream, allow_pickle=False)}
            with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                return list(archive), {key: np.asarray(archive[key]) for key in archive if key in requested_keys}
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # zipfile, its codecs and NumPy's header parser raise unrelated types.
        suffix = ".npy" if path.endswith(".npy") else ".npz"
        raise ArgumentError(f"cannot read {path} as an {suffix} file of numeric arrays: {error}") from None


def _restore_dtype(array: Array) -> Array:
    """NumPy's files store bf16 as raw bytes."""
    return array.view(ml_dtypes.bfloat16) if array.dtype == np.dtype("V2") else array


def _convert_array(array: Array, type_: Type) -> Array:
    """Convert `array` to `type_`: restore bf16 and strides, which .npz cannot store, and apply safe widening casts."""
    dtype, array = get_dtype(type_), _restore_dtype(array)
    if np.can_cast(array.dtype, dtype):
        array = array.astype(dtype, copy=False)
    if isinstance(type_, MemRefType) and (array.dtype, array.ndim) == (dtype, type_.rank):
        strided_copy = allocate_zeros(type_, array.shape)
        strided_copy[...] = array
        return strided_copy
    return array


def save_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    is_single_array = path.endswith(".npy")
    if is_single_array and len(arrays) != 1:
        raise ArgumentError(f"{path} can hold one array, but there are {len(arrays)} outputs; use an .npz file")
    with open_output(path) as stream:
        if is_single_array:
            np.save(stream, next(iter(arrays.values())), allow_pickle=False)
        else:
            np.savez(stream, allow_pickle=False, **arrays)
