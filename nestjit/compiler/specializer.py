"""Variants of a function for large arguments that are thin or are not row-major.

The bits of a result never depend on earlier calls. A variant that may change them, as by summing in another order, is
selected by the shape alone, from a fixed finite set. Any other is optional, and is compiled only up to a limit.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple

from nestjit.analysis.functions import find_function
from nestjit.compiler.dense_views import DenseView, find_dense_view
from nestjit.compiler.driver import compile_function, load_artifact
from nestjit.compiler.options import CompileOptions
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.definition import DEFINITIONS
from nestjit.dialects.scalar import get_fastmath_flags
from nestjit.dialects.structured import as_structured_op
from nestjit.ir.affine import AffineMap
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op
from nestjit.ir.dtypes import Array
from nestjit.ir.errors import NestjitError
from nestjit.ir.types import FunctionType, MemRefType, Shape, TensorType, Type, get_shape
from nestjit.runtime.abi import Signature
from nestjit.runtime.executable import MIN_SPECIALIZED_ELEMENTS, Executable
from nestjit.runtime.global_store import GlobalStore
from nestjit.semantics.keywords import OutputArrays
from nestjit.target.cost_model import DYNAMIC_EXTENT, assume_dynamic_extent
lazy from nestjit.transforms.buffer_aliases.accesses import collect_reachable_functions, get_defined_callee
lazy from nestjit.transforms.specialize import ArgumentLayout, refine_argument_size, set_argument_layout

MAX_OPTIONAL_VARIANTS = 8
_MAX_THIN_SIZE = 4
_MAX_OPTIONAL_THIN_SIZE = 16
_MIN_THIN_ELEMENTS = 1 << 20
_MIN_LONG_SIZE = 1 << 15
"""An array is thin only if a dimension has this size, which excludes a small batch of images or sequences."""
_MAX_LINALG_OP_COUNT = 32
"""A larger function spends too little of its time on its arguments to repay a second compilation."""
_ORDER_SENSITIVE_COMBINERS = (
    "arith.addf",
    "arith.subf",
    "arith.mulf",
    "arith.maxnumf",
    "arith.minnumf",
    "math.fma",
    "complex.add",
)
_SHAPE_SENSITIVE_OPS = (
    "linalg.softmax",
    "linalg.index",
    "tensor.pad",
    "tensor.concat",
    "tensor.extract_slice",
    "tensor.insert_slice",
)
_COPY_FUNCTION_NAME = "copy_argument"


class StaticSize(NamedTuple):
    argument_index: int
    dimension: int
    size: int


@dataclass(frozen=True)
class Specialization:
    """The properties of a call that select a variant."""

    static_size: StaticSize | None = None
    layouts: tuple[tuple[int, ArgumentLayout], ...] = ()
    """Pairs of an argument index and its layout."""
    copied_type: Type | None = None
    """If set, the variant specializes the identity function on this type, and so is a row-major copy."""

    @property
    def is_optional(self) -> bool:
        return bool(self.layouts) or (self.static_size is not None and self.static_size.size > _MAX_THIN_SIZE)

    def __str__(self) -> str:
        properties = [
            f"argument {index} with dimension order {list(layout.permutation)}"
            + (f", sliced in dimensions {list(layout.sliced_dimensions)}" if layout.sliced_dimensions else "")
            for index, layout in self.layouts
        ]
        if self.static_size:
            properties.append("argument {} with dimension {} of size {}".format(*self.static_size))
        subject = "variant" if self.copied_type is None else f"row-major copy of {self.copied_type}"
        return f"{subject} for {' and '.join(properties)}"


@dataclass(frozen=True)
class VariantPolicy:
    """Which variants a function may have."""

    can_fuse_layouts: bool
    max_thin_size: int
    size_checked_index: int | None

    @staticmethod
    def from_function(function: Op, fastmath: bool) -> VariantPolicy:
        ops = [op for callee in {function, *collect_reachable_functions(function)} for op in callee.walk()]
        is_specializable = _is_specializable(function, ops)
        can_fuse_layouts = is_specializable and not fastmath and not any(map(_is_order_sensitive, ops))
        # A static size may make the operand of a math op constant, and the folder may round it differently.
        is_exact = can_fuse_layouts and not any(op.name.startswith("math.") for op in ops)
        has_size_variants = is_specializable and any(map(_is_shape_sensitive, ops))
        types = [argument.type for argument in function.body.arguments]
        return VariantPolicy(
            can_fuse_layouts,
            _MAX_OPTIONAL_THIN_SIZE if is_exact else _MAX_THIN_SIZE,
            _select_size_checked_index(types) if has_size_variants else None,
        )


class Specializer:
    """Compiles and calls the variants of one function. Like `Dispatcher`, it holds no lock."""

    def __init__(
        self,
        get_module: Callable[[], Op],
        signature: Signature,
        policy: VariantPolicy,
        options: CompileOptions,
        global_store: GlobalStore,
    ) -> None:
        self._get_module, self._policy, self._options, self._global_store = get_module, policy, options, global_store
        self._name, self._types = signature.name, signature.type.inputs
        self.size_checked_index = policy.size_checked_index
        self.variants: dict[Specialization, Executable | None] = {}
        """None for a variant that does not compile, as when its static size contradicts another."""

    def explain_variants(self) -> Iterator[str]:
        return (f"compiled a {specialization}" for specialization, variant in list(self.variants.items()) if variant)

    def find_static_size(self, args: Sequence[Array]) -> StaticSize | None:
        index = self.size_checked_index
        if index is None:
            return None
        return _find_thin_size(index, get_shape(self._types[index]), args[index], self._policy.max_thin_size)

    def call_variant(self, arrays: list[Array], out: OutputArrays) -> Any:
        """Return the results of a variant, or None. Elements of `arrays` may be replaced by row-major copies."""
        static_size = self.find_static_size(arrays)
        views = {
            index: view
            for index, (array, type_) in enumerate(zip(arrays, self._types))
            if isinstance(type_, TensorType) and _is_large_and_strided(array) and (view := find_dense_view(array))
        }
        can_fuse = self._policy.can_fuse_layouts and views.keys().isdisjoint(self._options.donated_arguments)
        if views and can_fuse and (results := self._try_call(arrays, out, static_size, views)) is not None:
            return results
        for index, view in views.items():
            array, type_ = arrays[index], self._types[index]
            thin_size = _find_thin_size(0, get_shape(type_), array, _MAX_OPTIONAL_THIN_SIZE)
            if (copy := self._try_call([array], (), thin_size, {0: view}, type_)) is not None:
                arrays[index] = copy
        return self._try_call(arrays, out, static_size, {}) if static_size else None

    def _try_call(
        self,
        arrays: Sequence[Array],
        out: OutputArrays,
        static_size: StaticSize | None,
        views: Mapping[int, DenseView],
        copied_type: Type | None = None,
    ) -> Any:
        """Return None on an error, which the general code then reports, unless a donated argument may have changed."""
        layouts = tuple((index, view.layout) for index, view in views.items())
        if (executable := self._get_executable(Specialization(static_size, layouts, copied_type))) is None:
            return None
        args: list[object] = list(arrays)
        for index, view in views.items():
            args[index] = view.array
            args += view.slice_operands
        try:
            return executable.run(args, out)
        except NestjitError:
            if self._options.donated_arguments:
                raise
            return None

    def _get_executable(self, specialization: Specialization) -> Executable | None:
        if specialization in self.variants:
            return self.variants[specialization]
        optional_count = sum(variant.is_optional for variant in list(self.variants))
        if specialization.is_optional and optional_count >= MAX_OPTIONAL_VARIANTS:
            return None
        return self.variants.setdefault(specialization, self._compile_variant(specialization))

    def _compile_variant(self, specialization: Specialization) -> Executable | None:
        if specialization.copied_type is None:
            module, name, options = self._get_module().clone(), self._name, self._options
        else:
            module, name = _create_identity_module(specialization.copied_type), _COPY_FUNCTION_NAME
            options = replace(self._options, donated_arguments=())
        function = find_function(module, name)
        dynamic_extent = DYNAMIC_EXTENT
        try:
            if static_size := specialization.static_size:
                refine_argument_size(function, *static_size)
                dynamic_extent = _estimate_long_size(
                    function.body.arguments[static_size.argument_index].shaped_type.shape
                )
            for index, layout in specialization.layouts:
                set_argument_layout(function, index, layout)
            with assume_dynamic_extent(dynamic_extent):
                artifact = compile_function(module, name, options)
        except NestjitError:
            return None
        return load_artifact(artifact, self._global_store, {}, self._options.thread_count)


def _is_specializable(function: Op, ops: Sequence[Op]) -> bool:
    """Return whether `function`, which executes `ops`, is small, is not recursive and has no side effects."""
    values = [*function.body.arguments, *(result for op in ops for result in op.results)]
    return (
        bool(function.body.terminator.operands)
        and sum(op.name.startswith("linalg.") and bool(op.get_values("outputs")) for op in ops) <= _MAX_LINALG_OP_COUNT
        and not any(isinstance(value.type, MemRefType) for value in values)
        and not any(op.name == "func.call" and get_defined_callee(op) in (None, function) for op in ops)
        and all(op.name in DEFINITIONS for op in ops)
    )


def _is_order_sensitive(op: Op) -> bool:
    """Return whether the bits of the results of `op` may depend on the schedule."""
    if op.name == "linalg.softmax" or get_fastmath_flags(op):
        return True
    view = as_structured_op(op)
    is_reduction = view is not None and not all(map_.is_permutation for map_ in view.output_maps)
    is_parallel_reduction = has_trait(op, Trait.PARALLEL_LOOP) and bool(op.results)
    may_reassociate = is_reduction or is_parallel_reduction or has_trait(op, Trait.SCAN)
    return may_reassociate and any(nested_op.name in _ORDER_SENSITIVE_COMBINERS for nested_op in op.walk())


def _is_shape_sensitive(op: Op) -> bool:
    """Return whether `op` has loops that may be short. Those of an elementwise op are collapsed into one."""
    if (view := as_structured_op(op)) is None:
        return op.name in _SHAPE_SENSITIVE_OPS
    identity = AffineMap.create_identity(view.loop_count)
    return any(map_ != identity for map_ in view.output_maps) or any(
        map_.results and map_ != identity for map_ in view.input_maps
    )


def _select_size_checked_index(types: Sequence[Type]) -> int | None:
    """Return the first argument of the highest rank that may be thin. Its size propagates to the other arguments."""
    ranks = {
        index: len(shape)
        for index, shape in enumerate(map(get_shape, types))
        if None in shape and sum(size is None or size >= _MIN_LONG_SIZE for size in shape) > 1
    }
    return max(ranks, key=ranks.__getitem__, default=None)


def _find_thin_size(index: int, static_shape: Shape, array: Array, max_size: int) -> StaticSize | None:
    """Return the smallest dynamic dimension of `array`, which is argument `index`, if it is large and thin."""
    if array.size < _MIN_THIN_ELEMENTS or min(array.shape) > max_size or max(array.shape) < _MIN_LONG_SIZE:
        return None
    candidates = [
        StaticSize(index, dimension, size)
        for dimension, (static_size, size) in enumerate(zip(static_shape, array.shape))
        if static_size is None and size <= max_size
    ]
    return min(candidates, key=attrgetter("size"), default=None)


def _estimate_long_size(shape: Shape) -> int:
    """Estimate each dynamic size in the `shape` of a large thin argument."""
    dynamic_element_count = 2 * _MIN_THIN_ELEMENTS // math.prod(filter(None, shape))
    return max(DYNAMIC_EXTENT, 1 << dynamic_element_count.bit_length() // max(1, shape.count(None)))


def _is_large_and_strided(array: Array) -> bool:
    return array.size >= MIN_SPECIALIZED_ELEMENTS and not array.flags.c_contiguous and array.flags.aligned


def _create_identity_module(type_: Type) -> Op:
    body, module_body = Block([type_]), Block()
    Builder(body).create("func.return", {"operands": body.arguments})
    function_type = FunctionType((type_,), (type_,))
    Builder(module_body).create(
        "func.func", None, (), {"sym_name": _COPY_FUNCTION_NAME, "function_type": function_type}, [body]
    )
    return Op("builtin.module", regions=[module_body])
