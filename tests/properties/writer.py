"""Generate a random function on tensors, op by op.

Arguments hold small integers, and each tensor tracks a bound on the magnitude of its elements. Generators use the bound
to keep floating-point sums exact in any order, so that results can be compared bit for bit.
"""

import contextlib
import itertools
import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import ml_dtypes
import numpy as np

DTYPES = {
    "f32": np.float32, "i32": np.int32, "f64": np.float64, "i8": np.int8, "f16": np.float16, "i64": np.int64,
    "bf16": ml_dtypes.bfloat16, "i16": np.int16, "index": np.int64, "i1": np.bool_,
}  # fmt: skip
ELEMENTS = ("f32", "f32", "f64", "i32", *DTYPES)
SMALL_BOUND = 3
"""The maximum magnitude of an argument element or a constant."""
UNBOUNDED = 1e30


class Scale(NamedTuple):
    sizes: tuple
    max_element_count: int


SMALL = Scale((4, 6, 5, 3, 2, 8, 7, 1, 6, 4, 9, 0), 600)
VECTOR_BOUNDARY = Scale((1, 2, 3, 7, 8, 15, 16, 17, 24, 31, 33, 47, 65, 0), 6_000)
"""Sizes near vector widths and register tile sizes."""
LARGE = Scale((1, 3, 5, 16, 37, 64, 96, 129, 200, 257, 384, 515, 1030, 4099, 70_001), 400_000)
"""Sizes for which the planner tiles and parallelizes."""


@dataclass(frozen=True)
class Program:
    text: str
    arguments: tuple = field(repr=False)
    is_exact: bool = True
    """Whether the results must be bit-identical under every schedule."""

    def __repr__(self):
        return f"// argument shapes: {[argument.shape for argument in self.arguments]}\n{self.text}"


class Size(NamedTuple):
    value: int
    is_dynamic: bool = False
    """Whether the size is `?` in the type."""


@dataclass(frozen=True)
class Tensor:
    name: str
    sizes: tuple
    element: str
    bound: float = SMALL_BOUND

    @property
    def type(self):
        return f"tensor<{''.join('?x' if size.is_dynamic else f'{size.value}x' for size in self.sizes)}{self.element}>"

    @property
    def shape(self):
        return tuple(size.value for size in self.sizes)

    @property
    def rank(self):
        return len(self.sizes)

    def select_sizes(self, dimensions):
        return [self.sizes[dimension] for dimension in dimensions]


def generate_small_integers(rng, tensor):
    return np.array(rng.integers(-SMALL_BOUND, SMALL_BOUND + 1, tensor.shape)).astype(DTYPES[tensor.element])


def is_float(element):
    return element.startswith(("f", "bf"))


def join_commas(items):
    return ", ".join(map(str, items))


def format_operands(tensors):
    return f"{join_commas(tensor.name for tensor in tensors)} : {join_commas(tensor.type for tensor in tensors)}"


def get_loop_names(loop_count):
    return [f"d{loop}" for loop in range(loop_count)]


class BodyWriter:
    """Accumulates the lines of a function body, and makes the random choices for it."""

    def __init__(self, random):
        self.random, self.lines = random, []
        self._value_ids = itertools.count()

    def choose(self, candidates):
        return self.random.choice(list(candidates))

    def choose_int(self, low, high):
        return self.random.randint(low, high)

    def is_one_in(self, denominator):
        return self.choose_int(1, denominator) == denominator

    def choose_order(self, items):
        return self.random.sample(list(items), len(items))

    def create_name(self):
        return f"%v{next(self._value_ids)}"

    def emit(self, text):
        """Append the single-result op `text`, and return the name of its result."""
        name = self.create_name()
        self.lines.append(f"{name} = {text}")
        return name

    def emit_constant(self, element, value=None):
        value = self.choose_int(-SMALL_BOUND, SMALL_BOUND) if value is None else value
        if element == "i1":
            return self.emit(f"arith.constant {'true' if value % 2 else 'false'}")
        return self.emit(f"arith.constant {float(value) if is_float(element) else value} : {element}")

    def format_function(self, parameters, results):
        """Return the text of `@main` with the accumulated body."""
        body = "\n  ".join([*self.lines, f"return {format_operands(results)}" if results else "return"])
        signature = join_commas(f"{parameter.name}: {parameter.type}" for parameter in parameters)
        return f"func.func @main({signature}) -> ({join_commas(result.type for result in results)}) {{\n  {body}\n}}\n"


class Writer(BodyWriter):
    def __init__(self, random, scale: Scale):
        super().__init__(random)
        self.scale = scale
        self.is_dynamic = self.is_one_in(2)
        self.is_exact = True
        """Once False, generators must not emit ops that amplify rounding errors, such as comparisons."""
        self.arguments, self.tensors_in_scope = [], []

    def create_size(self, value):
        return Size(value, self.is_dynamic and not self.is_one_in(4))

    def choose_size(self, other_sizes=()):
        """Return a random size whose product with `other_sizes` does not exceed the scale's element limit."""
        max_size = max(2, self.scale.max_element_count // max(1, math.prod(size.value for size in other_sizes)))
        return self.create_size(self.choose(value for value in self.scale.sizes if value <= max_size))

    def emit_size(self, size):
        """Return `size` as a literal or, if it is dynamic, as a tensor.dim, so that it is unknown until run time."""
        if not size.is_dynamic:
            return str(size.value)
        candidates = [tensor for tensor in self.arguments + self.tensors_in_scope if size in tensor.sizes]
        source = self.choose(candidates) if candidates else self.add_argument([size], "i8")
        return self.emit(
            f"tensor.dim {source.name}, {self.emit_constant('index', source.sizes.index(size))} : {source.type}"
        )

    def emit_size_value(self, size):
        return self.emit_size(size) if size.is_dynamic else self.emit_constant("index", size.value)

    def emit_dynamic_sizes(self, sizes):
        return join_commas(self.emit_size(size) for size in sizes if size.is_dynamic)

    def emit_tensor_op(self, template, text, **changes):
        """Emit the op `text` and return its result, which is `template` with `changes`. `$` is the result type."""
        tensor = replace(template, **changes)
        return replace(tensor, name=self.emit(text.replace("$", tensor.type)), sizes=tuple(tensor.sizes))

    def add_argument(self, sizes, element):
        self.arguments.append(Tensor(f"%a{len(self.arguments)}", tuple(sizes), element))
        return self.arguments[-1]

    def emit_empty(self, sizes, element):
        return self.emit_tensor_op(Tensor("", sizes, element), f"tensor.empty({self.emit_dynamic_sizes(sizes)}) : $")

    def emit_input(self, sizes, element):
        """Return a new function argument or, less often, a splat or a dense constant."""
        template = Tensor("", tuple(sizes), element)
        if self.is_one_in(8):
            dynamic_operands = self.emit_dynamic_sizes(sizes)
            return self.emit_tensor_op(
                template,
                f"tensor.splat {self.emit_constant(element)}{f'[{dynamic_operands}]' if dynamic_operands else ''} : $",
            )
        if self.is_one_in(4) and "?" not in template.type and element != "i1" and math.prod(template.shape):
            hex_data = generate_small_integers(np.random.default_rng(self.choose_int(0, 99)), template).tobytes().hex()
            return self.emit_tensor_op(template, f'arith.constant dense<"0x{hex_data}"> : $')
        return self.add_argument(sizes, element)

    def choose_operand(self, sizes, element):
        """Return a tensor in scope with these `sizes` and `element`, or a new one if there is none."""
        candidates = [
            tensor for tensor in self.tensors_in_scope if (tensor.sizes, tensor.element) == (tuple(sizes), element)
        ]
        return self.choose(candidates) if candidates else self.emit_input(sizes, element)

    def emit_destination(self, sizes, element):
        kind = self.choose(["empty", "fill", "operand"])
        if kind == "operand":
            return self.choose_operand(sizes, element)
        empty = self.emit_empty(sizes, element)
        if kind == "empty":
            return empty
        return self.emit_tensor_op(
            empty, f"linalg.fill ins({self.emit_constant(element)} : {element}) outs({format_operands([empty])}) -> $"
        )

    def emit_generic(self, inputs, outputs, iterator_types, body, bound):
        """Emit a linalg.generic and return its first result. `inputs` and `outputs` are (tensor, subscripts) pairs.

        `body` reads `%x0`, `%x1`, ...; `$` stands for the type of `%x0`; its last entry lists the yielded values.
        """
        operands = [tensor for tensor, _ in inputs + outputs]
        sources, destinations = operands[: len(inputs)], operands[len(inputs) :]
        maps = join_commas(
            f"affine_map<({join_commas(get_loop_names(len(iterator_types)))}) -> ({join_commas(subscripts)})>"
            for _, subscripts in inputs + outputs
        )
        iterators = join_commas(f'"{kind}"' for kind in iterator_types)
        results = [replace(tensor, name=self.create_name(), bound=max(bound, tensor.bound)) for tensor in destinations]
        *statements, yielded = (line.replace("$", operands[0].element) for line in body)
        self.lines += [
            f"{join_commas(result.name for result in results)} = linalg.generic",
            f"    {{indexing_maps = [{maps}], iterator_types = [{iterators}]}}",
            f"    ins({format_operands(sources)}) outs({format_operands(destinations)}) {{",
            f"^bb0({join_commas(f'%x{index}: {tensor.element}' for index, tensor in enumerate(operands))}):",
            *(f"  {statement}" for statement in statements),
            f"  linalg.yield {yielded} : {join_commas(result.element for result in results)}",
            f"}} -> ({join_commas(result.type for result in results)})",
        ]
        self.tensors_in_scope += results[1:]
        return results[0]

    @contextlib.contextmanager
    def open_region(self, header, footer="}"):
        """Emit a region. Tensors defined inside it go out of scope at its end."""
        outer_scope = list(self.tensors_in_scope)
        self.lines.append(header)
        yield
        self.lines.append(footer)
        self.tensors_in_scope = outer_scope

    def build_program(self, results):
        rng = np.random.default_rng(0)
        arguments = tuple(generate_small_integers(rng, tensor) for tensor in self.arguments)
        return Program(self.format_function(self.arguments, results), arguments, self.is_exact)
