"""Random programs of the vector dialect. Floats start as small integers, so that most results are exact."""

import math
import random
from typing import NamedTuple

import ml_dtypes
import numpy as np

import nestjit
from nestjit import ExecutionError

DTYPES = {"f32": np.float32, "f64": np.float64, "bf16": ml_dtypes.bfloat16, "i8": np.int8, "i32": np.int32}
_SIZES = (1, 1, 2, 3, 4, 5, 8, 16, 19)
_LARGE_SIZES = (1, 7, 24, 40, 70)
_MAX_ELEMENTS = 4000


class Value(NamedTuple):
    name: str
    shape: tuple[int, ...]
    element: str

    @property
    def type(self):
        return format_type(self.shape, self.element)

    @property
    def typed_name(self):
        return f"{self.name} : {self.type}"


def format_type(shape, element, keyword="vector"):
    return f"{keyword}<{''.join(f'{size}x' for size in shape)}{element}>"


def format_map(rank, results):
    dimensions = ", ".join(f"d{dimension}" for dimension in range(rank))
    return f"affine_map<({dimensions}) -> ({', '.join('0' if r is None else f'd{r}' for r in results)})>"


class VectorProgram:
    """`text` is a function of `create_arguments()` that returns each vector that no other op uses."""

    def __init__(self, seed, op_count=6):
        self.random, self.lines, self.parameters, self.arguments = random.Random(seed), [], [], []
        self.generator, self.values, self.results = np.random.default_rng(seed), [], {}
        self.element = self.random.choice(["f32", "f32", "f32", "f64", "bf16", "i8", "i32"])
        self.is_float, self.sizes = "f" in self.element, self.random.choice([_SIZES, _SIZES, _LARGE_SIZES])
        self.name_count, self.memrefs = 0, []
        generators = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        for _ in range(op_count):
            self.random.choice(generators)()
        names, types = ", ".join(self.results), ", ".join(self.results.values())
        self.lines.append(f"return {names} : {types}" if names else "return")
        self.text = f"func.func @main({', '.join(self.parameters)}) -> ({types}) {{\n{'\n'.join(self.lines)}\n}}"

    def create_arguments(self):
        return [np.copy(argument) for argument in self.arguments]

    # Operands

    def create_name(self):
        self.name_count += 1
        return f"%v{self.name_count}"

    def emit(self, text, shape=None, element=None):
        """Append an op. With `shape`, its result is a vector that later ops may use."""
        name = self.create_name()
        self.lines.append(f"{name} = {text}")
        return name if shape is None else self.record(Value(name, tuple(shape), element or self.element))

    def record(self, value):
        self.values.append(value)
        self.results[value.name] = value.type
        return value

    def pass_argument(self, type_, array):
        self.parameters.append(f"{(name := self.create_name())}: {type_}")
        self.arguments.append(array)
        return name

    def draw_elements(self, shape):
        return self.generator.integers(-2, 3, shape).astype(DTYPES[self.element])

    def draw_index(self, low, high):
        number = self.random.randint(low, high)
        is_dynamic = self.random.random() < 0.6
        return self.pass_argument("index", number) if is_dynamic else self.emit(f"arith.constant {number} : index")

    def draw_shape(self, min_rank=0, max_rank=3):
        shape = [self.random.choice(self.sizes) for _ in range(self.random.randint(min_rank, max_rank))]
        return tuple(shape) if math.prod(shape) <= _MAX_ELEMENTS else self.draw_shape(min_rank, max_rank)

    def draw_vector(self, shape=None, min_rank=0):
        candidates = [value for value in self.values if shape in (None, value.shape) and len(value.shape) >= min_rank]
        if candidates and self.random.random() < 0.8:
            value = self.random.choice(candidates[-3:])
            self.results.pop(value.name, None)
            return value
        shape = self.draw_shape(min_rank) if shape is None else shape
        value = Value("", shape, self.element)
        if self.random.random() < 0.5:
            return value._replace(name=self.pass_argument(value.type, self.draw_elements(shape)))
        scalar = self.emit(f"vector.broadcast {self.draw_scalar()} : {self.element} to {value.type}")
        if self.random.random() < 0.2:
            return value._replace(name=scalar)
        argument = self.pass_argument(value.type, self.draw_elements(shape))
        value = value._replace(name=self.emit(f"{self.get_op('sub')} {argument}, {scalar} : {value.type}"))
        self.values.append(value)
        return value

    def draw_scalar(self):
        return self.pass_argument(self.element, self.draw_elements(())[()])

    def draw_mask(self, shape):
        type_ = format_type(shape, "i1")
        if self.random.random() < 0.4:
            return Value(self.pass_argument(type_, self.generator.random(shape) < 0.6), shape, "i1")
        sizes = ", ".join(self.draw_index(self.random.choice([-1, size]), size + 1) for size in shape)
        return Value(self.emit(f"vector.create_mask {sizes} : {type_}"), shape, "i1")

    def draw_base(self, shape, keyword=None):
        """Return the name and type of a tensor or memref of `shape`, which may be a strided slice."""
        keyword = keyword or self.random.choice(["tensor", "memref"])
        if keyword == "memref" and (matches := [pair for key, pair in self.memrefs if key == shape]):
            return matches[0]
        type_ = format_type(["?" if self.random.random() < 0.5 else size for size in shape], self.element, keyword)
        if keyword == "tensor" and shape and self.random.random() < 0.3:
            source_shape, rank = [2 * size + 1 for size in shape], len(shape)
            source_type, type_ = (
                format_type(source_shape, self.element, keyword),
                format_type(shape, self.element, keyword),
            )
            source = self.pass_argument(source_type, self.draw_elements(source_shape))
            slice_ = f"{[1] * rank} {list(shape)} {[self.random.randint(1, 2) for _ in shape]}"
            return self.emit(f"tensor.extract_slice {source}{slice_} : {source_type} to {type_}"), type_
        name = self.pass_argument(type_, self.draw_elements(shape))
        self.memrefs += [(shape, (name, type_))] * (keyword == "memref")
        return name, type_

    def get_op(self, name):
        return f"arith.{name}{'f' if self.is_float else 'i'}"

    def draw_kind(self):
        return self.random.choice(
            ["add", "add", *(["maximumf", "minnumf"] if self.is_float else ["maxui", "xor", "mul"])]
        )

    def emit_maskable(self, text, mask_shape, result_type):
        """Return the text of the op `text`, under a `vector.mask` some of the time."""
        if not mask_shape or self.random.random() < 0.6:
            return text
        mask = self.draw_mask(mask_shape)
        return f"vector.mask {mask.name} {{ {text} }} : {mask.type}{f' -> {result_type}' if result_type else ''}"

    def emit_store(self, text, base_type):
        if base_type.startswith("tensor"):
            self.results[self.emit(text)] = base_type
        else:
            self.lines.append(text)

    # Values

    def add_elementwise(self):
        lhs = self.draw_vector()
        rhs, name = self.draw_vector(lhs.shape), self.random.choice(["add", "sub", "mul"])
        self.emit(f"{self.get_op(name)} {lhs.name}, {rhs.typed_name}", lhs.shape)

    def add_select(self):
        lhs = self.draw_vector()
        rhs = self.draw_vector(lhs.shape)
        mask = self.emit(f"{self.get_op('cmp')} {'olt' if self.is_float else 'slt'}, {lhs.name}, {rhs.typed_name}")
        self.emit(
            f"arith.select {mask}, {lhs.name}, {rhs.name} : {format_type(lhs.shape, 'i1')}, {lhs.type}", lhs.shape
        )

    def add_broadcast(self):
        source = self.draw_vector()
        shape = [*[2] * self.random.randint(0, 1), *(3 if size == 1 else size for size in source.shape)]
        self.emit(f"vector.broadcast {source.typed_name} to {format_type(shape, self.element)}", shape)

    def add_transpose(self):
        source = self.draw_vector()
        permutation = self.random.sample(range(len(source.shape)), len(source.shape))
        shape = [source.shape[dimension] for dimension in permutation]
        self.emit(
            f"vector.transpose {source.name}, {permutation} : {source.type} to {format_type(shape, self.element)}",
            shape,
        )

    def add_shape_cast(self):
        source = self.draw_vector()
        shape = self.random.choice([source.shape[::-1], (math.prod(source.shape),), (1, *source.shape, 1)])
        self.emit(f"vector.shape_cast {source.typed_name} to {format_type(shape, self.element)}", shape)

    def add_bitcast(self):
        source, width = self.draw_vector(min_rank=1), np.dtype(DTYPES[self.element]).itemsize * 8
        new_width = self.random.choice([bits for bits in (1, 8, 16, 64) if source.shape[-1] * width % bits == 0])
        type_ = format_type((*source.shape[:-1], source.shape[-1] * width // new_width), f"i{new_width}")
        bits = self.emit(f"vector.bitcast {source.typed_name} to {type_}")
        if not self.is_float:  # The sign of a zero sum depends on the order of its terms.
            self.results[bits] = type_
        self.emit(f"vector.bitcast {bits} : {type_} to {source.type}", source.shape)

    def add_extract_and_insert(self):
        source = self.draw_vector(min_rank=1)
        sizes = source.shape[: self.random.randint(1, len(source.shape))]
        shape = source.shape[len(sizes) :]
        type_ = format_type(shape, self.element) if shape else self.element
        first, second = (
            ", ".join(
                str(self.random.randrange(size)) if self.random.random() < 0.6 else self.draw_index(-1, size - 1)
                for size in sizes
            )
            for _ in range(2)
        )
        part = self.emit(f"vector.extract {source.name}[{first}] : {type_} from {source.type}")
        self.emit(f"vector.insert {part}, {source.name}[{second}] : {type_} into {source.type}", source.shape)

    def add_strided_slices(self):
        source = self.draw_vector(min_rank=1)
        sizes = [self.random.randint(1, size) for size in source.shape]
        first, second = (
            [self.random.randint(0, extent - size) for extent, size in zip(source.shape, sizes)] for _ in range(2)
        )
        strides, type_ = f"strides = {[1] * len(sizes)}", format_type(sizes, self.element)
        attributes = f"{{offsets = {first}, sizes = {sizes}, {strides}}}"
        part = self.emit(f"vector.extract_strided_slice {source.name} {attributes} : {source.type} to {type_}", sizes)
        text = f"vector.insert_strided_slice {part.name}, {source.name} {{offsets = {second}, {strides}}}"
        self.emit(f"{text} : {type_} into {source.type}", source.shape)

    def add_shuffle(self):
        lhs = self.draw_vector()
        rhs, size = self.draw_vector(lhs.shape), 2 * math.prod(lhs.shape[:1])
        mask = [self.random.randrange(-1, size) for _ in range(self.random.randint(1, 9))]
        self.emit(f"vector.shuffle {lhs.name}, {rhs.name} {mask} : {lhs.type}, {rhs.type}", (len(mask), *lhs.shape[1:]))

    def add_interleave(self):
        lhs = self.draw_vector(min_rank=1)
        rhs, shape = self.draw_vector(lhs.shape), (*lhs.shape[:-1], 2 * lhs.shape[-1])
        both = self.emit(f"vector.interleave {lhs.name}, {rhs.typed_name} -> {format_type(shape, self.element)}", shape)
        even, odd = self.create_name(), self.create_name()
        self.lines.append(f"{even}, {odd} = vector.deinterleave {both.typed_name} -> {lhs.type}")
        self.record(lhs._replace(name=self.random.choice([even, odd])))

    def add_loop(self):
        first = self.draw_vector()
        second, lhs, rhs, name = self.draw_vector(first.shape), *(self.create_name() for _ in range(3))
        lower, upper, step = (self.draw_index(*bounds) for bounds in ((0, 0), (0, 3), (1, 1)))
        types = f"{first.type}, {first.type}"
        self.lines.append(
            f"{name}:2 = scf.for %i = {lower} to {upper} step {step} "
            f"iter_args({lhs} = {first.name}, {rhs} = {second.name}) -> ({types}) {{\n"
            f"%sum = {self.get_op('add')} {lhs}, {rhs} : {first.type}\nscf.yield %sum, {lhs} : {types}\n}}"
        )
        for position in range(2):
            self.record(first._replace(name=f"{name}#{position}"))

    # Reductions

    def emit_reduction(self, text, loop_sizes, shape):
        """Append the op `text`, whose placeholders are its accumulator and the type of its result."""
        type_ = format_type(shape, self.element) if shape else self.element
        accumulator = self.draw_vector(shape).name if shape else self.draw_scalar()
        name = self.emit(
            self.emit_maskable(text.replace("$acc", accumulator).replace("$type", type_), loop_sizes, type_)
        )
        if shape:
            self.record(Value(name, shape, self.element))
        else:
            self.results[name] = type_

    def add_multi_reduction(self):
        source = self.draw_vector(min_rank=1)
        dimensions = [dimension for dimension in range(len(source.shape)) if self.random.random() < 0.5]
        shape = tuple(size for dimension, size in enumerate(source.shape) if dimension not in dimensions)
        text = f"vector.multi_reduction <{self.draw_kind()}>, {source.name}, $acc {dimensions} : {source.type} to $type"
        self.emit_reduction(text, source.shape, shape)

    def add_reduction(self):
        source = self.draw_vector(self.draw_shape(0, 1))
        operands = source.name + self.random.choice(["", ", $acc", ", $acc fastmath<reassoc>"])
        self.emit_reduction(
            f"vector.reduction <{self.draw_kind()}>, {operands} : {source.type} into $type", source.shape, ()
        )

    def add_outer_product(self):
        lhs, rhs = (self.draw_vector(self.draw_shape(1, 1)) for _ in range(2))
        text = f"vector.outerproduct {lhs.name}, {rhs.name}, $acc {{kind = #vector.kind<{self.draw_kind()}>}}"
        self.emit_reduction(f"{text} : {lhs.type}, {rhs.type}", lhs.shape + rhs.shape, lhs.shape + rhs.shape)

    def add_contract(self):
        lhs = self.draw_vector(min_rank=1)
        lhs_loops, sizes = list(range(len(lhs.shape))), lhs.shape + self.draw_shape(0, 1)
        reduced = self.random.sample(lhs_loops, self.random.randint(1, len(lhs_loops)))
        batch = [loop for loop in lhs_loops if loop not in reduced and self.random.random() < 0.3]
        rhs_loops = [*reduced, *batch, *range(len(lhs_loops), len(sizes))]
        result_loops = [loop for loop in range(len(sizes)) if loop not in reduced]
        for loops in (rhs_loops, result_loops):
            self.random.shuffle(loops)
        rhs = self.draw_vector(tuple(sizes[loop] for loop in rhs_loops))
        maps = ", ".join(format_map(len(sizes), loops) for loops in (lhs_loops, rhs_loops, result_loops))
        iterators = ", ".join('"reduction"' if loop in reduced else '"parallel"' for loop in range(len(sizes)))
        traits = (
            f"{{indexing_maps = [{maps}], iterator_types = [{iterators}], kind = #vector.kind<{self.draw_kind()}>}}"
        )
        text = f"vector.contract {traits} {lhs.name}, {rhs.name}, $acc : {lhs.type}, {rhs.type} into $type"
        self.emit_reduction(text, sizes, tuple(sizes[loop] for loop in result_loops))

    def add_scan(self):
        source, names = self.draw_vector(min_rank=1), (self.create_name(), self.create_name())
        dimension, is_inclusive = self.random.randrange(len(source.shape)), self.random.choice(["true", "false"])
        initial = self.draw_vector(source.shape[:dimension] + source.shape[dimension + 1 :])
        self.lines.append(
            f"{', '.join(names)} = vector.scan <{self.draw_kind()}>, {source.name}, {initial.name} "
            f"{{inclusive = {is_inclusive}, reduction_dim = {dimension}}} : {source.type}, {initial.type}"
        )
        for name, prototype in zip(names, (initial, source)[::-1]):
            self.record(prototype._replace(name=name))

    # Memory

    def draw_transfer(self, shape, may_broadcast):
        """Return the base with its subscripts, its type, the attributes, and the shape of a mask."""
        rank = len(shape) + self.random.randint(0, 1)
        dimensions = self.random.sample(range(rank), len(shape))
        dimensions = [None if may_broadcast and self.random.random() < 0.2 else each for each in dimensions]
        sizes, in_bounds = (
            dict(zip(dimensions, shape)),
            [each is None or self.random.random() < 0.5 for each in dimensions],
        )
        clipped = [each for each, flag in zip(dimensions, in_bounds) if not flag]
        base, type_ = self.draw_base(tuple(sizes.get(dimension, 1) + 2 for dimension in range(rank)))
        indices = ", ".join(self.draw_index(0, 2 + 4 * (dimension in clipped)) for dimension in range(rank))
        attributes = f"{{permutation_map = {format_map(rank, dimensions)}, in_bounds = {str(in_bounds).lower()}}}"
        return f"{base}[{indices}]", type_, attributes, tuple(sizes[each] for each in range(rank) if each in sizes)

    def draw_mask_operand(self, shape):
        return f", {self.draw_mask(shape).name}" if shape and self.random.random() < 0.3 else ""

    def add_transfer_read(self):
        shape = self.random.choice([self.draw_shape(), *(value.shape for value in self.values[-1:])])
        (base, base_type, attributes, mask_shape), type_ = (
            self.draw_transfer(shape, True),
            format_type(shape, self.element),
        )
        operands = f"{base}, {self.draw_scalar()}{self.draw_mask_operand(mask_shape)}"
        self.emit(
            self.emit_maskable(
                f"vector.transfer_read {operands} {attributes} : {base_type}, {type_}", mask_shape, type_
            ),
            shape,
        )

    add_another_transfer_read = add_transfer_read

    def add_transfer_write(self):
        value = self.draw_vector()
        base, base_type, attributes, mask_shape = self.draw_transfer(value.shape, False)
        text = f"vector.transfer_write {value.name}, {base}{self.draw_mask_operand(mask_shape)} {attributes}"
        result_type = base_type if base_type.startswith("tensor") else None
        self.emit_store(self.emit_maskable(f"{text} : {value.type}, {base_type}", mask_shape, result_type), base_type)

    def add_linear_access(self):
        """Add a load or store that may continue in the next row of its base, or run past its end."""
        name = self.random.choice(["load", "store", "maskedload", "maskedstore", "expandload", "compressstore"])
        value = self.draw_vector(self.draw_shape(1, 1 if "exp" in name or "comp" in name else 2))
        base, type_ = self.draw_base((math.prod(value.shape[:-1]) + 3, value.shape[-1] + 2), "memref")
        base = f"{base}[{self.draw_index(0, 2)}, {self.draw_index(0, 4)}]"
        mask = self.draw_mask(value.shape)
        masked_operands = f"{base}, {mask.name}, {value.name} : {type_}, {mask.type}, {value.type}"
        if name == "load":
            self.emit(f"vector.load {base} : {type_}, {value.type}", value.shape)
        elif name == "store":
            self.lines.append(f"vector.store {value.name}, {base} : {type_}, {value.type}")
        elif name.endswith("load"):
            self.emit(f"vector.{name} {masked_operands} into {value.type}", value.shape)
        else:
            self.lines.append(f"vector.{name} {masked_operands}")

    def add_gather_or_scatter(self):
        value, base_shape = self.draw_vector(min_rank=1), self.random.choice([(30,), (5, 6)])
        (base, type_), mask = self.draw_base(base_shape), self.draw_mask(value.shape)
        offsets_type, limit = format_type(value.shape, "i32"), self.random.choice([20] * 9 + [31])
        offsets = self.pass_argument(offsets_type, self.generator.integers(-1, limit, value.shape, np.int32))
        operands = (
            f"{base}[{', '.join(self.draw_index(1, 1) for _ in base_shape)}][{offsets}], {mask.name}, {value.name}"
        )
        text = f"{operands} : {type_}, {offsets_type}, {mask.type}, {value.type}"
        if self.random.random() < 0.5:
            self.emit(
                self.emit_maskable(f"vector.gather {text} into {value.type}", value.shape, value.type), value.shape
            )
        else:
            self.emit_store(f"vector.scatter {text}{f' -> {type_}' * type_.startswith('tensor')}", type_)


def run_to_outcome(function, arguments):
    """Return the results and the final arguments, or None if the call faults."""
    try:
        results = function(*arguments)
    except ExecutionError:
        return None
    return [*(() if results is None else results if isinstance(results, tuple) else [results]), *arguments]


def assert_same_outcome(program, function):
    expected = run_to_outcome(nestjit.interpret(program.text), program.create_arguments())
    actual = run_to_outcome(function, program.create_arguments())
    assert (actual is None) == (expected is None)
    for actual_array, expected_array in zip(actual or (), expected or (), strict=True):
        actual_numbers, expected_numbers = (np.asarray(array, np.float64) for array in (actual_array, expected_array))
        np.testing.assert_allclose(actual_numbers, expected_numbers, rtol=1e-6 if program.is_float else 0, strict=True)
