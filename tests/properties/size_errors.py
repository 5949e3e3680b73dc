"""Random programs whose dynamic sizes disagree for some arguments, also in and after control flow."""

import math
from dataclasses import replace

import numpy as np

import nestjit
from tests.properties import control_ops, elementwise_ops
from tests.properties.programs import OP_GENERATORS, assert_results_equal, run_program
from tests.properties.writer import ELEMENTS, SMALL, UNBOUNDED, Size, Writer, format_operands, generate_small_integers


class _LoadedSizeWriter(Writer):
    """Computes some dynamic sizes from the contents of an argument."""

    def __init__(self, random):
        super().__init__(random, SMALL)
        self.is_dynamic = True
        self.size_arguments = {}

    def emit_size(self, size):
        if not size.is_dynamic or not self.is_one_in(3):
            return super().emit_size(size)
        argument = self.add_argument([Size(1)], "index")
        self.size_arguments[argument.name] = size.value
        return self.emit(f"tensor.extract {argument.name}[{self.emit_constant('index', 0)}] : {argument.type}")

    def build_program(self, results):
        program = super().build_program(results)
        arrays = [
            np.array([self.size_arguments[tensor.name]]) if tensor.name in self.size_arguments else array
            for tensor, array in zip(self.arguments, program.arguments)
        ]
        return replace(program, arguments=tuple(arrays))


def _append_any_op(writer: Writer, source):
    if math.prod(source.shape) <= 2 * SMALL.max_element_count and source.rank <= 4:
        source = writer.choose(OP_GENERATORS)(writer, source) or elementwise_ops.append_elementwise(writer, source)
    writer.tensors_in_scope.append(source)
    return source


def _append_ops_in_region(writer: Writer, source):
    """Append a loop or a branch that runs random ops 0 to 2 times. Its result has the type of the last op."""
    name, trip_count = writer.create_name(), writer.emit_size_value(writer.create_size(writer.choose_int(0, 2)))
    zero, one = writer.emit_constant("index", 0), writer.emit_constant("index", 1)
    header_index = len(writer.lines)
    with writer.open_region(""):
        for _ in range(writer.choose_int(1, 2)):
            source = _append_any_op(writer, source)
        writer.lines.append(f"scf.yield {format_operands([source])}")
    default = writer.add_argument(source.sizes, source.element)
    if writer.is_one_in(2):
        bounds = f"{writer.create_name()} = {zero} to {trip_count} step {one}"
        writer.lines[header_index] = (
            f"{name} = scf.for {bounds} iter_args({name}_old = {default.name}) -> ({source.type}) {{"
        )
    else:
        condition = f"{name}_if = arith.cmpi sgt, {trip_count}, {zero} : index"
        writer.lines[header_index] = f"{condition}\n  {name} = scf.if {name}_if -> ({source.type}) {{"
        writer.lines.append(f"else {{ scf.yield {format_operands([default])} }}")
    writer.tensors_in_scope.append(replace(source, name=name, bound=UNBOUNDED))
    return writer.tensors_in_scope[-1]


def _perturb_arguments(writer: _LoadedSizeWriter, program):
    """Yield `program` with one dynamic size, or one loaded size, changed at a time."""
    rng = np.random.default_rng(1)
    for index, (tensor, array) in enumerate(zip(writer.arguments, program.arguments)):
        variants = [array - 1, array + 1, -1 - array] if tensor.name in writer.size_arguments else []
        for dimension, size in enumerate(tensor.sizes):
            for value in (size.value - 1, size.value + 1):
                if size.is_dynamic and value >= 0:
                    sizes = (*tensor.sizes[:dimension], Size(value), *tensor.sizes[dimension + 1 :])
                    variants.append(generate_small_integers(rng, replace(tensor, sizes=sizes)))
        for variant in variants:
            yield replace(program, arguments=(*program.arguments[:index], variant, *program.arguments[index + 1 :]))


def generate_size_error_cases(random):
    """Return one program with valid arguments, and then with each of its dynamic sizes changed."""
    writer, sizes = _LoadedSizeWriter(random), []
    for _ in range(writer.choose_int(1, 3)):
        sizes.append(writer.choose_size(sizes))
    last_result = writer.add_argument(sizes, writer.choose(ELEMENTS))
    writer.tensors_in_scope.append(last_result)
    for _ in range(writer.choose_int(2, 3)):
        generators = [_append_any_op, _append_ops_in_region] * 2 + [control_ops.append_for, control_ops.append_while]
        last_result = writer.choose(generators)(writer, last_result)
    program = writer.build_program(
        [writer.choose(writer.tensors_in_scope) if writer.is_one_in(5) else last_result]
    )  # may leave ops unused
    return [program, *_perturb_arguments(writer, program)]


def get_outcome(function, program):
    """Return the results of `function` on the arguments of `program`, or the error that it raises."""
    try:
        return run_program(function, program)
    except (nestjit.ArgumentError, nestjit.ExecutionError) as error:
        return error


def assert_same_outcomes(function, cases):
    """Assert that `function` has the interpreter's results or its error class in each case."""
    reference = nestjit.interpret(cases[0].text)
    for case in cases:
        actual, expected = get_outcome(function, case), get_outcome(reference, case)
        arguments = [array.tolist() if array.shape == (1,) else array.shape for array in case.arguments]
        assert type(actual) is type(expected), f"arguments {arguments}: expected {expected}, got {actual}"
        if not isinstance(expected, Exception):
            assert_results_equal(actual, expected, case.is_exact)
