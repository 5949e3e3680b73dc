"""Random `affine` and `scf` loop nests that update memrefs, and linalg ops on views of them.

No induction variable exceeds `extent`, and every memref dimension exceeds `2 * extent`, so all accesses are in bounds.
Explicit loops must be bit-exact under every schedule, so floats need not be integers here.
"""

import contextlib
from typing import NamedTuple

import numpy as np

from tests.properties.elementwise_ops import format_index_cast, get_arith_op_name, get_max_op_name
from tests.properties.writer import DTYPES, ELEMENTS, BodyWriter, Program, format_operands, is_float, join_commas

_MAX_DEPTH = 3
_MAX_ITERATION_COUNT = 30_000


class MemRef(NamedTuple):
    name: str
    rank: int
    type: str


class LoopWriter(BodyWriter):
    def __init__(self, random, scale):
        super().__init__(random)
        self.element, self.is_affine = self.choose(ELEMENTS), self.is_one_in(2)
        self.extent = self.choose(size for size in scale.sizes if size**2 <= _MAX_ITERATION_COUNT)
        self.dimension_size, is_dynamic = 2 * self.extent + 3, self.is_one_in(2)
        dimension_text = "?x" if is_dynamic else f"{self.dimension_size}x"
        ranks = [2, *(self.choose_int(0, 2) for _ in range(self.choose_int(1, 3)))]
        self.arguments = [
            MemRef(f"%m{index}", rank, f"memref<{dimension_text * rank}{self.element}>")
            for index, rank in enumerate(ranks)
        ]
        self.memrefs, self.induction_vars, self.scalars = list(self.arguments), [], [self.emit_constant(self.element)]
        dynamic_size = self.emit(f"memref.dim %m0, {self.emit_constant('index', 0)} : {self.arguments[0].type}")
        self.upper_bound = self.emit(f"affine.apply affine_map<()[s] -> ((s - 3) floordiv 2)>()[{dynamic_size}]")
        if self.is_one_in(4):
            type_ = self.arguments[0].type
            self.memrefs.append(
                MemRef(self.emit(f"memref.alloc({join_commas([dynamic_size] * 2 * is_dynamic)}) : {type_}"), 2, type_)
            )

    def _choose_subscript(self, default):
        """Return an affine subscript. It is usually `default`, so that some nests have no loop-carried dependence."""
        if not self.induction_vars:
            return str(self.choose_int(0, 2))
        lhs, rhs = self.choose(self.induction_vars), self.choose(self.induction_vars)
        alternatives = [lhs, f"{lhs} + 1", f"{lhs} + 2", f"{lhs} * 2", f"{lhs} + {rhs}", f"{self.extent} - {lhs}", "1"]
        return self.choose([default] * 14 + [*alternatives, f"{lhs} floordiv 2", f"{lhs} mod 3"])

    def _choose_access(self, memref):
        defaults = self.choose_order(self.induction_vars) if self.is_one_in(4) else self.induction_vars
        subscripts = [self._choose_subscript(induction_var) for induction_var in [*defaults, "0", "0"][: memref.rank]]
        if not self.is_affine:
            subscripts = list(map(self._emit_index, subscripts))
        return f"{memref.name}[{join_commas(subscripts)}] : {memref.type}"

    def _emit_index(self, expression):
        if expression in self.induction_vars:
            return expression
        dimensions = join_commas(self.induction_vars)
        affine_map = f"({dimensions}) -> ({expression})".replace("%", "")
        return self.emit(f"affine.apply affine_map<{affine_map}>({dimensions})")

    def _get_access_op_name(self, kind):
        return f"{'affine' if self.is_affine else 'memref'}.{kind}"

    def _emit_binary_op(self, lhs, rhs):
        op_names = [get_arith_op_name(name, self.element) for name in ("add", "add", "sub", "mul")] + [
            get_max_op_name(self.element)
        ]
        return self.emit(f"{self.choose(op_names)} {lhs}, {rhs} : {self.element}")

    def emit_value(self, depth=0):
        kind = self.choose(["load", "load", "load", "scalar", "index"] + ["combine"] * (4 - 2 * depth))
        if kind == "combine":
            return self._emit_binary_op(self.emit_value(depth + 1), self.emit_value(depth + 1))
        if kind == "index" and self.induction_vars:
            name = self.create_name()
            statements = format_index_cast(self.choose(self.induction_vars), self.element)
            self.lines += [line.replace("%j", f"{name}_").replace("%k", name) for line in statements]
            return name
        if kind == "load":
            return self.emit(f"{self._get_access_op_name('load')} {self._choose_access(self.choose(self.memrefs))}")
        return self.choose(self.scalars)

    def emit_store(self):
        value, access = self.emit_value(), self._choose_access(self.choose(self.memrefs))
        if self.is_one_in(2):
            value = self._emit_binary_op(self.emit(f"{self._get_access_op_name('load')} {access}"), value)
        self.lines.append(f"{self._get_access_op_name('store')} {value}, {access}")

    @contextlib.contextmanager
    def _open_region(self, header, induction_vars=()):
        outer_scope = self.induction_vars, list(self.scalars)
        self.induction_vars = [*self.induction_vars, *induction_vars]
        self.lines.append(header)
        yield
        self.lines.append("}")
        self.induction_vars, self.scalars = outer_scope

    def _choose_loop_header(self, induction_var):
        """Return the header of a loop whose range may be triangular, strided or empty."""
        lower_bound = self.choose(["0"] * 6 + ["1", "2", *self.induction_vars[-1:]])
        upper_bound = self.choose([self.upper_bound] * 6 + [str(min(3, self.extent)), *self.induction_vars[-1:]])
        if self.extent ** (len(self.induction_vars) + 1) > _MAX_ITERATION_COUNT:
            upper_bound = "2"
        step = self.choose([1, 1, 1, 1, 2, 3])
        if self.is_affine:
            lower_bound, upper_bound = (
                f"affine_map<(d) -> (d)>({bound})" if bound in self.induction_vars else bound
                for bound in (lower_bound, upper_bound)
            )
            return f"affine.for {induction_var} = {lower_bound} to {upper_bound} step {step}"
        lower_bound, upper_bound, step = (
            self.emit_constant("index", bound) if bound.isdigit() else bound
            for bound in (lower_bound, upper_bound, str(step))
        )
        return f"scf.for {induction_var} = {lower_bound} to {upper_bound} step {step}"

    def emit_loop(self):
        induction_var = self.create_name()
        with self._open_region(f"{self._choose_loop_header(induction_var)} {{", [induction_var]):
            self.emit_block()

    def emit_reduction_loop(self):
        induction_var, accumulator, result = (self.create_name() for _ in range(3))
        init = f"iter_args({accumulator} = {self.emit_value(2)}) -> ({self.element})"
        with self._open_region(f"{result} = {self._choose_loop_header(induction_var)} {init} {{", [induction_var]):
            self.scalars.append(accumulator)
            if self.is_one_in(4):
                self.emit_block()
            next_value = self._emit_binary_op(accumulator, self.emit_value(1))
            self.lines.append(f"{'affine' if self.is_affine else 'scf'}.yield {next_value} : {self.element}")
        self.scalars.append(result)
        self.lines.append(
            f"{self._get_access_op_name('store')} {result}, {self._choose_access(self.choose(self.memrefs))}"
        )

    def emit_branch(self):
        if self.is_affine and self.induction_vars:
            operands = f"{self.choose(self.induction_vars)}, {self.choose(self.induction_vars)}"
            header = f"affine.if affine_set<(i, j) : (i * 2 - j - 2 >= 0)>({operands}) {{"
        else:
            comparison = "arith.cmpf olt" if is_float(self.element) else "arith.cmpi slt"
            header = (
                f"scf.if {self.emit(f'{comparison}, {self.emit_value(2)}, {self.emit_value(2)} : {self.element}')} {{"
            )
        with self._open_region(header):
            self.emit_store()

    def emit_parallel_loop(self):
        """Emit a parallel loop in which each iteration updates a distinct element from the other memrefs."""
        target, induction_vars = self.memrefs[0], [self.create_name(), self.create_name()]
        names, upper_bound = join_commas(induction_vars), self.upper_bound
        if self.is_affine:
            header = f"affine.parallel ({names}) = (0, 1) to (symbol({upper_bound}), symbol({upper_bound})) {{"
        elif self.is_one_in(2):
            header = f"scf.forall ({names}) in ({upper_bound}, {upper_bound}) {{"
        else:
            zero, one = self.emit_constant("index", 0), self.emit_constant("index", 1)
            header = (
                f"scf.parallel ({names}) = ({zero}, {one}) to ({upper_bound}, {upper_bound}) step ({one}, {one}) {{"
            )
        self.memrefs.remove(target)
        with self._open_region(header, induction_vars):
            access = f"{target.name}[{names}] : {target.type}"
            value = self._emit_binary_op(self.emit(f"{self._get_access_op_name('load')} {access}"), self.emit_value())
            self.lines.append(f"{self._get_access_op_name('store')} {value}, {access}")
        self.memrefs.insert(0, target)

    def _emit_subview(self):
        """Emit a square subview of a matrix, which may overlap other subviews of it."""
        matrix = self.choose(memref for memref in self.memrefs if memref.rank == 2)
        type_ = (
            f"memref<?x?x{self.element}, strided<[{'?' if '?' in matrix.type else self.dimension_size}, 1], offset: ?>>"
        )
        offsets = join_commas(
            self.choose([self.upper_bound, self.emit_constant("index", self.choose_int(0, 1))]) for _ in range(2)
        )
        slice_spec = f"[{offsets}] [{self.upper_bound}, {self.upper_bound}] [1, 1]"
        return MemRef(self.emit(f"memref.subview {matrix.name}{slice_spec} : {matrix.type} to {type_}"), 2, type_)

    def emit_linalg_op(self):
        source, destination = self._emit_subview(), self._emit_subview()
        maps = join_commas(
            f"affine_map<(i, j) -> ({subscripts})>" for subscripts in (self.choose(["i, j", "j, i", "i, 0"]), "i, j")
        )
        traits = f'{{indexing_maps = [{maps}], iterator_types = ["parallel", "parallel"]}}'
        with self._open_region(
            f"linalg.generic {traits} ins({format_operands([source])}) outs({format_operands([destination])}) {{"
        ):
            self.lines.append(f"^bb0(%x: {self.element}, %y: {self.element}):")
            self.lines.append(f"linalg.yield {self._emit_binary_op('%x', '%y')} : {self.element}")

    def emit_block(self):
        for _ in range(self.choose([1, 1, 1, 2, 3])):
            loop_emitters = [self.emit_loop, self.emit_loop, self.emit_loop, self.emit_reduction_loop] * (
                len(self.induction_vars) < _MAX_DEPTH
            )
            self.choose([*loop_emitters, self.emit_branch, *[self.emit_store] * 2 * len(self.induction_vars)])()


def generate_loop_program(random, scale):
    writer = LoopWriter(random, scale)
    for _ in range(writer.choose_int(1, 3)):
        writer.choose(
            [writer.emit_loop] * 6
            + [writer.emit_reduction_loop, writer.emit_parallel_loop, *[writer.emit_linalg_op] * 2]
        )()
    rng = np.random.default_rng(0)
    standard_deviation = 0.7 if is_float(writer.element) else 4
    arrays = (
        standard_deviation * rng.standard_normal([writer.dimension_size] * memref.rank) for memref in writer.arguments
    )
    arguments = tuple(np.array(array).astype(DTYPES[writer.element]) for array in arrays)
    return Program(writer.format_function(writer.arguments, []), arguments)
