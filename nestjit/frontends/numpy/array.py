"""The object that a traced function receives in place of each array."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nestjit.frontends.numpy.elements import DType
from nestjit.frontends.numpy.graph import get_graph
from nestjit.frontends.numpy.locations import raise_unsupported
from nestjit.frontends.numpy.storage import Storage, Views
from nestjit.frontends.numpy.symbolic import Shape, Size, get_example, has_symbolic
from nestjit.frontends.numpy.tensors import Tensor
from nestjit.frontends.numpy.views import View, has_traced_index
from nestjit.ir.dtypes import Array

_FUNCTION_METHODS = frozenset(
    """all any argmax argmin argsort choose conj conjugate cumprod cumsum diagonal dot max mean min nonzero prod ravel
    repeat round searchsorted squeeze std sum swapaxes take trace var""".split()  # noqa: SIM905
)
"""The methods that equal the NumPy function of the same name."""


class Traceable(NDArrayOperatorsMixin):
    """Forwards NumPy's protocols, and the methods that are also functions, to the active graph."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **keywords: Any) -> Any:
        if getattr(keywords.get("out", [None])[0], "is_scalar", False):
            del keywords["out"]  # A scalar is immutable, so `s += 1` rebinds its variable.
        return get_graph().dispatch(ufunc if method == "__call__" else getattr(ufunc, method), args, keywords)

    def __array_function__(self, function: Any, _types: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        return get_graph().dispatch(function, args, keywords)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        function = getattr(np if name in _FUNCTION_METHODS else np.ndarray, name)
        if not callable(function):
            raise_unsupported(f"cannot trace ndarray.{name}")
        return lambda *args, **keywords: get_graph().dispatch(function, (self, *args), keywords)


class TracedArray(Traceable):
    """A chain of `views` of `storage`. `is_scalar` marks a NumPy scalar, and `is_weak` a Python number."""

    def __init__(self, storage: Storage, views: Views = (), *, is_scalar: bool = False, is_weak: bool = False) -> None:
        self.storage, self.views, self.is_scalar, self.is_weak = storage, views, is_scalar, is_weak

    @staticmethod
    def from_tensor(tensor: Tensor, *, is_scalar: bool | None = None, like: Sequence[Any] = ()) -> TracedArray:
        """Return a new array, or by default a scalar for rank 0. It has the memory order of the arrays in `like`."""
        arrays = [array for array in like if isinstance(array, TracedArray) and array.ndim == tensor.ndim > 1]
        orders = {array.get_axis_order() for array in arrays if get_example(array.shape) == get_example(tensor.shape)}
        storage = Storage(tensor.shape, tensor.dtype, tensor, axis_order=orders.pop() if len(orders) == 1 else None)
        return TracedArray(storage, is_scalar=tensor.ndim == 0 if is_scalar is None else is_scalar)

    @staticmethod
    def from_constant(array: Array) -> TracedArray:
        return TracedArray(Storage(array.shape, array.dtype.newbyteorder("="), constant=array))

    def read(self) -> Tensor:
        return self.storage.read(self.views)

    def write(self, update: Tensor) -> None:
        """Replace the elements by those of `update`, which has this array's shape and dtype."""
        if self.is_scalar:
            raise TypeError(f"'numpy.{self.dtype}' object does not support item assignment")
        self.storage.write(self.views, update)

    def add_view(self, view: View) -> TracedArray:
        array = TracedArray.from_tensor(self.read()) if self.is_scalar else self
        return TracedArray(array.storage, (*array.views, view))

    def get_axis_order(self) -> tuple[int, ...]:
        strides = self.storage.inspect_layout(self.views, operator.attrgetter("strides"))
        return tuple(sorted(range(self.ndim), key=lambda axis: -abs(strides[axis])))

    def get_elements(self, purpose: str) -> Any:
        """Return the real array. `purpose` completes the error if its elements are not known while tracing."""
        array = self.storage.find_elements(self.views)
        return self._raise_data_dependence(purpose) if array is None else array

    def _raise_data_dependence(self, purpose: str) -> NoReturn:
        raise_unsupported(f"the elements of an array depend on the arguments, so they cannot be used {purpose}")

    # Attributes

    @property
    def shape(self) -> Shape:
        return self.views[-1].shape if self.views else self.storage.shape

    @property
    def dtype(self) -> DType:
        return next((view.dtype for view in reversed(self.views) if view.dtype is not None), self.storage.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        is_static = not has_symbolic([view.arguments for view in self.views])
        return self.storage.constant is not None and is_static and not has_traced_index(self.views)

    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.dtype.itemsize)
    T, mT, real, imag = (property(function) for function in (np.transpose, np.matrix_transpose, np.real, np.imag))

    @property
    def flat(self) -> FlatIterator:
        return FlatIterator(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        self.flat[:] = value

    def __repr__(self) -> str:
        return f"<traced array of shape {get_example(self.shape)} and dtype {self.dtype}>"

    # Python's protocols

    def __getitem__(self, key: Any) -> Any:
        return get_graph().dispatch(operator.getitem, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        get_graph().dispatch(operator.setitem, (self, key, value), {})

    def get_length(self) -> Size:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __len__(self) -> int:
        return operator.index(self.get_length())

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __copy__(self, _memo: Any = None) -> Any:
        return get_graph().dispatch(np.copy, (self,), {})

    __deepcopy__ = __copy__

    def __pow__(self, exponent: Any) -> Any:
        """NumPy's operator uses `np.square`, which differs from `np.power` only in the dtype for Booleans."""
        is_square = self.dtype.kind == "b" and type(get_example(exponent)) is int and exponent == 2
        return np.square(self) if is_square else super().__pow__(exponent)

    def __round__(self, digits: int | None = None) -> Any:
        return np.rint(self).astype(int).item() if digits is None else np.round(self, digits)

    def __bool__(self) -> bool:
        return bool(self.get_elements("in a Python condition; use np.where, or & and | for `and` and `or`"))

    def __index__(self) -> int:
        return operator.index(self.get_elements("as a size, an axis, a slice bound or an index of a list"))

    def __int__(self) -> int:
        return int(self.get_elements("as a Python int"))

    def __float__(self) -> float:
        return float(self.get_elements("as a Python float"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.get_elements("by code that needs a real ndarray"), dtype, copy=copy)


class FlatIterator(TracedArray):
    """`array.flat`. Unlike with `ravel`, a subscript always reads a copy and always writes to `array`."""

    def __init__(self, array: TracedArray) -> None:
        elements = array.flatten()
        super().__init__(elements.storage, elements.views)
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        return self._array.flatten()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        elements, values = self._array.flatten(), get_graph().dispatch(np.asarray, (value,), {})
        is_cyclic = values.size != 1 and values.shape != elements[key].shape
        elements[key] = np.resize(values, elements[key].shape) if is_cyclic else value
        self._array[...] = elements.reshape(self._array.shape)
