"""`x[mask]` for a mask that depends on the arguments. Its length is unknown, so it is kept as the pair."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from nestjit.frontends.numpy import tensors
from nestjit.frontends.numpy.array import Traceable, TracedArray
from nestjit.frontends.numpy.creation import create_indices
from nestjit.frontends.numpy.graph import get_graph
from nestjit.frontends.numpy.locations import find_user_location, raise_unsupported
from nestjit.frontends.numpy.operands import as_array, assign_elements, implements
from nestjit.frontends.numpy.quantiles import QUANTILE_FUNCTIONS
from nestjit.frontends.numpy.reductions import REDUCING_UFUNCS, get_identity, normalize_axes
from nestjit.frontends.numpy.symbolic import is_number
from nestjit.frontends.numpy.tensors import Tensor
from nestjit.ir.errors import Location

_ELEMENTWISE_FUNCTIONS = (np.where, np.clip, np.ndarray.clip, np.round, np.ndarray.astype, np.ndarray.copy, np.copy)
_REDUCTIONS = (*REDUCING_UFUNCS, np.mean, np.var, np.std)
UNKNOWN_SHAPE_MESSAGE = (
    "the shape of x[mask] depends on the elements, as does that of np.nonzero(mask), so it can only be reduced, or be "
    "assigned to y[mask] with the same mask; use np.where(mask, a, b) instead"
)


def raise_unknown_shape(*_: Any, **__: Any) -> NoReturn:
    raise_unsupported(UNKNOWN_SHAPE_MESSAGE)


@dataclass(eq=False)
class Selection(Traceable):
    data: TracedArray
    """All elements, selected or not. The dimensions of the mask are followed by `trailing_rank` others."""
    mask: Tensor
    trailing_rank: int
    index_axis: int | None = None
    """For an item of `np.nonzero`, the axis whose indices it holds."""
    location: Location | None = field(default_factory=find_user_location)

    @staticmethod
    def create(array: TracedArray, axis: int, mask: TracedArray) -> Selection:
        return Selection(TracedArray.from_tensor(array.read()), mask.read(), array.ndim - axis - mask.ndim)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def mask_axis(self) -> int:
        return self.data.ndim - self.mask.ndim - self.trailing_rank

    @property
    def ndim(self) -> int:
        return self.mask_axis + 1 + self.trailing_rank

    @property
    def shape(self) -> tuple[Any, ...]:
        sizes, count = self.data.shape, TracedArray.from_tensor(self.mask).sum().item()
        return (*sizes[: self.mask_axis], count, *sizes[self.mask_axis + self.mask.ndim :])

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def get_length(self) -> Any:
        return self.shape[0]

    def get_broadcast_mask(self) -> TracedArray:
        return TracedArray.from_tensor(tensors.reshape(self.mask, self.mask.shape + (1,) * self.trailing_rank))

    def align_operand(self, value: Any) -> Any:
        """Return the array that stands for `value` in an elementwise operation on `data`."""
        if isinstance(value, Selection):
            is_aligned = value.mask is self.mask and value.trailing_rank == self.trailing_rank
            return value.data if is_aligned else raise_unknown_shape()
        if isinstance(value, TracedArray | np.ndarray | list | tuple) and not is_number(value):
            shape = as_array(value).shape
            if any(size != 1 for size in shape[: max(len(shape) - self.trailing_rank, 0)]) or len(shape) > self.ndim:
                raise_unknown_shape()
        return value

    def __getitem__(self, key: Any) -> Any:
        return get_graph().dispatch(operator.getitem, (self, key), {})

    __array__ = __bool__ = __setitem__ = __iter__ = __len__ = __float__ = raise_unknown_shape


@implements(np.nonzero)
def find_nonzero(a: Any) -> tuple[Selection, ...]:
    array = as_array(a)
    if array.ndim == 0:
        raise ValueError("Calling nonzero on 0d arrays is not allowed")
    mask = array.astype(bool).read()
    return tuple(Selection(create_indices(array.shape, axis), mask, 0, axis) for axis in range(array.ndim))


@implements(np.flatnonzero)
def _find_flat_nonzero(a: Any) -> Selection:
    return find_nonzero(as_array(a).flatten())[0]


@implements(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    return as_array(arr).flatten()[find_nonzero(as_array(condition).flatten())]


def convert_nonzero_indices(array: Any, key: Any) -> Any:
    """Return the mask if `key` is `np.nonzero(mask)` and that has the leading sizes of `array`, and else `key`."""
    items = key if isinstance(key, tuple) else (key,)
    if not (items and isinstance(items[0], Selection) and isinstance(array, TracedArray)):
        return key
    mask = items[0].mask
    axes = [item.index_axis if isinstance(item, Selection) and item.mask is mask else None for item in items]
    if axes[: mask.ndim] != [*range(mask.ndim)] or array.shape[: mask.ndim] != mask.shape:
        return key
    return (TracedArray.from_tensor(mask), *items[mask.ndim :])


def assign_selection(target: TracedArray, axis: int, mask: TracedArray, value: Any) -> None:
    selection = Selection.create(target, axis, mask)
    assign_elements(target, selection.align_operand(value), selection.get_broadcast_mask())


def call_with_selection(selection: Selection, function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Trace a call of `function`, whose arguments include `selection`."""
    if function in _REDUCTIONS and args[0] is selection:
        return _reduce_selection(function, *args, **keywords)
    if function is operator.getitem:
        return _index_selection(*args) if args[0] is selection else _gather_selection(selection, *args)
    if function in QUANTILE_FUNCTIONS and args[0] is selection and selection.ndim == 1 and not keywords:
        return QUANTILE_FUNCTIONS[function](selection.data, *args[1:], where=selection.get_broadcast_mask())
    if (
        function in (np.dot, np.matmul, np.inner)
        and not keywords
        and all(getattr(each, "ndim", 0) == 1 for each in args)
    ):
        product = args[0] * args[1]
        return product.sum(dtype=product.dtype)
    if not (function in _ELEMENTWISE_FUNCTIONS or (isinstance(function, np.ufunc) and function.signature is None)):
        raise_unknown_shape()
    options = {name: selection.align_operand(value) for name, value in keywords.items() if name != "out"}
    if "out" in keywords:
        [target] = keywords["out"] if isinstance(keywords["out"], tuple) else [keywords["out"]]
        options["out"] = selection.align_operand(target) if isinstance(target, Selection) else raise_unknown_shape()
    operands = [selection.align_operand(value) for value in args]
    if function is np.power and isinstance(args[1], Selection) and args[1].dtype.kind == "i":
        operands[1] = _zero_unselected(args[1])  # A negative exponent is an error only if it is selected.
    result = get_graph().dispatch(function, operands, options)
    if "out" in keywords:
        target.index_axis = None
        return target
    return (
        replace(selection, data=result, index_axis=None) if isinstance(result, TracedArray) else raise_unknown_shape()
    )


def _zero_unselected(selection: Selection) -> Any:
    return np.where(selection.get_broadcast_mask(), selection.data, 0)


def _index_selection(selection: Selection, key: Any) -> Any:
    """Trace `x[mask][0]`, `x[mask][-1]`, or a subscript of the dimensions after the selected one."""
    first, *rest = key if isinstance(key, tuple) and key else [key]
    if selection.mask_axis or not all(item is None or isinstance(item, slice) or is_number(item) for item in rest):
        raise_unknown_shape()
    mask = selection.mask
    if isinstance(first, slice) and first == slice(None):
        data = selection.data[(*[first] * mask.ndim, *rest)]
        return Selection(data, mask, data.ndim - mask.ndim)
    if not is_number(first) or isinstance(first, bool) or first not in (0, -1):
        raise_unknown_shape()
    flags = TracedArray.from_tensor(mask).flatten()
    tensors.require_true(flags.any().read(), f"index {first!r} is out of bounds for axis 0 with size 0")
    index = flags.argmax() if first == 0 else flags.size - 1 - flags[::-1].argmax()
    return selection.data[(*np.unravel_index(index, mask.shape), *rest)]


def _gather_selection(selection: Selection, array: Any, key: Any) -> Selection:
    """Trace `table[indices[mask]]`. An index that is not selected may be out of bounds, so 0 replaces it."""
    items = key if isinstance(key, tuple) else (key,)
    if selection.mask_axis or not all(isinstance(item, Selection) and item.dtype.kind in "iu" for item in items):
        raise_unknown_shape()
    indices = [_zero_unselected(replace(selection, data=selection.align_operand(item))) for item in items]
    data = as_array(array)[tuple(indices)]
    return Selection(data, selection.mask, data.ndim - selection.mask.ndim)


def _reduce_selection(function: Any, selection: Selection, axis: Any = None, *args: Any, **options: Any) -> Any:
    axes, mask_axis, mask_rank = normalize_axes(axis, selection.ndim), selection.mask_axis, selection.mask.ndim
    data_axes = [each + (mask_rank - 1) * (each > mask_axis) for each in axes if each != mask_axis]
    if mask_axis not in axes:
        data = function(selection.data, tuple(data_axes), *args, **options)
        removed_count = 0 if options.get("keepdims") else sum(each > mask_axis for each in axes)
        return Selection(data, selection.mask, selection.trailing_rank - removed_count)
    ufunc, mask = REDUCING_UFUNCS.get(function), selection.get_broadcast_mask()
    needs_element = ufunc is not None and ufunc.identity is None and "initial" not in options
    if ufunc and needs_element:
        options["initial"] = get_identity(ufunc, selection.dtype)
    data_axes += range(mask_axis, mask_axis + mask_rank)
    result = function(selection.data, tuple(data_axes), *args, where=mask, **options)
    if options.get("keepdims"):
        result = np.squeeze(result, tuple(range(mask_axis + 1, mask_axis + mask_rank)))
    if ufunc and needs_element:
        message = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        tensors.require_true(mask.any().read(), message)
    return result
