"""Random programs that update, slice and carry tensors, to detect in-place writes that overwrite a live value."""

import itertools
import random

import pytest

from tests.compiling import assert_matches_interpreter

SQUARE, ROW = "tensor<4x4xi32>", "tensor<1x4xi32>"


class ProgramGenerator:
    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), []
        self.names = (f"%v{number}" for number in itertools.count())

    def choose_value(self, values):
        """Return a random element of `values`, biased toward the last one so that use-def chains form."""
        return values[-1] if self.random.random() < 0.4 else self.random.choice(values)

    def emit_op(self, text):
        self.lines.append(f"{(name := next(self.names))} = {text}")
        return name

    def emit_compute_op(self, values, type_):
        lhs, rhs, destination = self.choose_value(values), self.choose_value(values), self.choose_value(values)
        if self.random.random() < 0.3:
            destination = self.emit_op(f"tensor.empty() : {type_}")
        outs = f"outs({destination} : {type_})"
        choices = [
            f"linalg.sub ins({lhs}, {rhs} : {type_}, {type_}) {outs} -> {type_}",
            f"linalg.add ins({lhs}, {destination} : {type_}, {type_}) {outs} -> {type_}",
            f"linalg.fill ins(%seven : i32) {outs} -> {type_}",
            f"tensor.insert %seven into {lhs}[%c0, %c2] : {type_}",
            f"linalg.matmul ins({lhs}, {rhs if type_ == SQUARE else '%b'} : {type_}, {SQUARE}) {outs} -> {type_}",
        ]
        transposes = [f"linalg.transpose ins({lhs} : {type_}) {outs} permutation = [1, 0]"] * (type_ == SQUARE)
        return self.emit_op(self.random.choice(choices + transposes))

    def emit_pad_or_concat(self, squares, rows):
        if len(rows) > 1 and self.random.random() < 0.6:
            operands = ", ".join([*rows[-2:], self.choose_value(rows), self.choose_value(rows)])
            return self.emit_op(f"tensor.concat dim(0) {operands} : ({', '.join([ROW] * 4)}) -> {SQUARE}")
        body = "{ ^bb0(%p: index, %q: index): tensor.yield %seven : i32 }"
        padded = self.emit_op(
            f"tensor.pad {self.choose_value(squares)} low[0, 1] high[1, 0] {body} : {SQUARE} to tensor<5x5xi32>"
        )
        return self.emit_op(f"tensor.extract_slice {padded}[1, 0] [4, 4] [1, 1] : tensor<5x5xi32> to {SQUARE}")

    def extract_row(self, square, index):
        return self.emit_op(f"tensor.extract_slice {square}[{index}, 0] [1, 4] [1, 1] : {SQUARE} to {ROW}")

    def extract_block_as_row(self, square):
        """Flatten a 2x2 block, which is not contiguous, or a 1x4 block, which is. Its sizes may be dynamic."""
        sizes, shape = self.random.choice([("2, 2", "2x2"), ("%two, %two", "?x?"), ("1, %four", "1x?")])
        offsets, vector_type = f"{self.random.randrange(3)}, 0", "tensor<?xi32>" if "?" in shape else "tensor<4xi32>"
        block = self.emit_op(
            f"tensor.extract_slice {square}[{offsets}] [{sizes}] [1, 1] : {SQUARE} to tensor<{shape}xi32>"
        )
        vector = self.emit_op(f"tensor.collapse_shape {block} [[0, 1]] : tensor<{shape}xi32> into {vector_type}")
        vector = self.emit_op(f"tensor.cast {vector} : {vector_type} to tensor<4xi32>")
        return self.emit_op(f"tensor.expand_shape {vector} [[0, 1]] output_shape [1, 4] : tensor<4xi32> into {ROW}")

    def insert_reshaped_row(self, row, square, index):
        """Insert `row` as a column, as a block with strides, or with a size that no analysis can prove to be 4."""
        kind = self.random.randrange(3)
        if kind == 0:
            slice_type, spec = "tensor<1x?xi32>", f"[{index}, 0] [1, %four] [1, 1]"
            row = self.emit_op(f"tensor.cast {row} : {ROW} to {slice_type}")
        else:
            slice_type, spec = "tensor<4xi32>", f"[0, {index}] [4, 1] [1, 1]"
            row = self.emit_op(f"tensor.collapse_shape {row} [[0, 1]] : {ROW} into {slice_type}")
        if kind == 2:
            slice_type, spec = "tensor<2x2xi32>", f"[1, 0] [2, 2] [1, {self.random.choice([1, 2])}]"
            row = self.emit_op(
                f"tensor.expand_shape {row} [[0, 1]] output_shape [2, 2] : tensor<4xi32> into {slice_type}"
            )
        return self.emit_op(f"tensor.insert_slice {row} into {square}{spec} : {slice_type} into {SQUARE}")

    def emit_block(self, squares, rows, indices, depth):
        squares, rows = list(squares), list(rows)
        for _ in range(self.random.randint(2, 7 - depth)):
            kind, index, square = (
                self.random.randrange(11 if depth < 2 else 7),
                self.choose_value(indices),
                self.choose_value(squares),
            )
            if kind < 2:
                squares.append(self.emit_compute_op(squares, SQUARE))
                squares += [self.emit_pad_or_concat(squares, rows)] if self.random.random() < 0.4 else []
            elif kind == 2 or not rows:
                is_block = self.random.random() < 0.4
                rows.append(self.extract_block_as_row(square) if is_block else self.extract_row(square, index))
            elif kind == 3:
                rows.append(self.emit_compute_op(rows, ROW))
            elif kind < 7:
                if kind > 4:
                    rows.append(self.emit_compute_op([*rows, self.extract_row(square, index)], ROW))
                if self.random.random() < 0.4:
                    squares.append(self.insert_reshaped_row(self.choose_value(rows), square, index))
                    continue
                spec = f"[{index}, 0] [1, 4] [1, 1] : {ROW} into {SQUARE}"
                squares.append(self.emit_op(f"tensor.insert_slice {self.choose_value(rows)} into {square}{spec}"))
            else:
                name = next(self.names)
                [self.emit_for, self.emit_if, self.emit_forall, self.emit_while][kind - 7](
                    name, squares, rows, indices, depth + 1
                )
                squares += [f"{name}#0", f"{name}#1"]
        return squares, rows

    def emit_yield(self, squares, suffix=""):
        operands = f"{self.choose_value(squares)}, {self.choose_value(squares)}"
        self.lines.append(f"scf.yield {operands}{suffix or f' : {SQUARE}, {SQUARE}'} }}")

    def create_loop_arguments(self, squares):
        loop_index, first_argument, second_argument = itertools.islice(self.names, 3)
        return (
            loop_index,
            first_argument,
            second_argument,
            f"{first_argument} = {self.choose_value(squares)}, {second_argument} = {self.choose_value(squares)}",
        )

    def emit_for(self, name, squares, rows, indices, depth):
        loop_index, first_argument, second_argument, inits = self.create_loop_arguments(squares)
        stop = self.choose_value([*indices, "%c4"])
        self.lines.append(
            f"{name}:2 = scf.for {loop_index} = %c0 to {stop} step %c1 iter_args({inits}) -> ({SQUARE}, {SQUARE}) {{"
        )
        self.emit_yield(
            self.emit_block([*squares[-3:], second_argument, first_argument], rows, [*indices, loop_index], depth)[0]
        )

    def emit_while(self, name, squares, rows, indices, depth):
        (loop_index, first_argument, second_argument, inits), types = (
            self.create_loop_arguments(squares),
            f"{SQUARE}, {SQUARE}, index",
        )
        self.lines.append(f"{name}:3 = scf.while ({inits}, {loop_index} = %c0) : ({types}) -> ({types}) {{")
        before_values, _ = self.emit_block(
            [*squares[-3:], second_argument, first_argument], rows, [*indices, loop_index], 2
        )
        condition = self.emit_op(f"arith.cmpi slt, {loop_index}, %c2 : index")
        forwarded = f"{self.choose_value(before_values)}, {self.choose_value(before_values)}, {loop_index}"
        self.lines.append(f"scf.condition({condition}) {forwarded} : {types}")
        self.lines.append(
            f"}} do {{ ^bb0({first_argument}: {SQUARE}, {second_argument}: {SQUARE}, {loop_index}: index):"
        )
        incremented = self.emit_op(f"arith.addi {loop_index}, %c1 : index")
        self.emit_yield(
            self.emit_block([*squares[-3:], second_argument, first_argument], rows, [*indices, loop_index], depth)[0],
            f", {incremented} : {types}",
        )

    def emit_if(self, name, squares, rows, indices, depth):
        condition = self.emit_op(f"arith.cmpi slt, {self.choose_value(indices)}, %c2 : index")
        for header in (f"{name}:2 = scf.if {condition} -> ({SQUARE}, {SQUARE}) {{", "else {"):
            self.lines.append(header)
            self.emit_yield(self.emit_block(squares, rows, indices, depth)[0])

    def emit_forall(self, name, squares, rows, indices, depth):
        loop_index, first_argument, second_argument, inits = self.create_loop_arguments(squares)
        stop = self.random.choice([3, 4, 4])
        self.lines.append(
            f"{name}:2 = scf.forall ({loop_index}) in ({stop}) shared_outs({inits}) -> ({SQUARE}, {SQUARE}) {{"
        )
        _, rows = self.emit_block(
            squares,
            [*rows, self.extract_row(second_argument, loop_index), self.extract_row(first_argument, loop_index)],
            [*indices, loop_index],
            depth,
        )
        spec = f"[{loop_index}, 0] [1, 4] [1, 1] : {ROW} into {SQUARE}"
        inserts = [
            f"tensor.parallel_insert_slice {self.choose_value(rows)} into {shared}{spec}"
            for shared in (first_argument, second_argument)
        ]
        self.lines += ["scf.forall.in_parallel {", *inserts, "} }"]


def generate_program(seed):
    generator = ProgramGenerator(seed)
    squares, _ = generator.emit_block(["%a", "%b", "%temp"], [], ["%c0", "%c2", "%n"], 0)
    constants = [f"%c{value} = arith.constant {value} : index" for value in (0, 1, 2, 4)]
    return "\n".join([
        f"func.func @main(%a: {SQUARE}, %b: {SQUARE}) -> ({SQUARE}, {SQUARE}) {{", *constants,
        "%seven = arith.constant 7 : i32",
        f"%first = tensor.extract %a[%c0, %c0] : {SQUARE}",
        "%any = arith.index_cast %first : i32 to index",
        "%n = affine.apply affine_map<()[s] -> (s mod 4)>()[%any]",
        "%four = arith.maxui %n, %c4 : index",
        "%two = arith.shrui %four, %c1 : index",
        f"%temp = arith.muli %a, %b : {SQUARE}", *generator.lines,
        f"return {squares[-1]}, {generator.choose_value(squares)} : {SQUARE}, {SQUARE} }}",
    ])  # fmt: skip


@pytest.mark.parametrize("schedule", ["as-written", "auto"])
@pytest.mark.parametrize("seed", range(20))
def test_compiled_result_matches_the_interpreter(seed, schedule):
    assert_matches_interpreter(generate_program(seed), schedule=schedule)
