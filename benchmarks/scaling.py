"""Finds compile times that grow faster than their input: `python -m benchmarks.scaling [PATTERN]`.

Each case runs at a size and at ten times that size, with an empty cache. Linear growth is a ratio of at most 10.
"""

import argparse
import os
import re
import tempfile
import time

import nestjit

VECTOR, MATRIX = "tensor<?xf32>", "tensor<?x?xf32>"
HANDLE = "!transform.any_op"


def format_function(parameters, result_type, lines, result):
    body = "\n".join(lines)
    return f"""func.func @main({", ".join(parameters)}) -> {result_type} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %zero = arith.constant 0.0 : f32
      {body}
      return {result} : {result_type}
    }}"""


def format_chain(count, type_, format_step, parameters=()):
    """Return a function that applies `format_step(index, operand)` `count` times to its first argument."""
    lines = [f"%v{index + 1} = {format_step(index, f'%v{index}')}" for index in range(count)]
    return format_function([f"%v0: {type_}", *parameters], type_, lines, f"%v{count}")


def format_script(op_name, steps):
    return f"""module attributes {{transform.with_named_sequence}} {{
      transform.named_sequence @__transform_main(%root: {HANDLE}) {{
        %h0 = transform.structured.match ops{{["{op_name}"]}} in %root : ({HANDLE}) -> {HANDLE}
        {"\n".join(steps)}
        transform.yield
      }}
    }}"""


def format_tiling(index, size):
    results = f"({HANDLE}) -> ({HANDLE}, {HANDLE})"
    return f"%h{index + 1}, %l{index} = transform.structured.tile_using_for %h{index} tile_sizes [{size}] : {results}"


def format_sum(lhs, rhs, type_=VECTOR):
    return f"linalg.add ins({lhs}, {rhs} : {type_}, {type_}) outs({lhs} : {type_}) -> {type_}"


def format_loop(operand, stop="%n"):
    return f"""scf.for %i = %c0 to {stop} step %c1 iter_args(%t = {operand}) -> {VECTOR} {{
      %e = tensor.extract %t[%i] : {VECTOR}
      %s = arith.addf %e, %e : f32
      %u = tensor.insert %s into %t[%i] : {VECTOR}
      scf.yield %u : {VECTOR}
    }}"""


def create_concat(count):
    names = [f"%a{index}" for index in range(count)]
    line = f"%r = tensor.concat dim(0) {', '.join(names)} : ({', '.join([MATRIX] * count)}) -> {MATRIX}"
    return format_function([f"{name}: {MATRIX}" for name in names], MATRIX, [line], "%r"), None


def create_unrolled_loop(count):
    source = format_chain(1, VECTOR, lambda _, operand: format_loop(operand), ["%n: index"])
    return source, format_script("scf.for", [f"transform.loop.unroll %h0 {{factor = {count}}} : {HANDLE}"])


def create_repeated_tiling(count):
    source = format_chain(1, VECTOR, lambda _, operand: format_sum(operand, operand))
    return source, format_script("linalg.add", [format_tiling(index, 1000 - 7 * index) for index in range(count)])


def create_tiled_chain(count):
    return create_elementwise_chain(count)[0], format_script("linalg.add", [format_tiling(0, 64)])


def create_elementwise_chain(count):
    return format_chain(count, VECTOR, lambda _, operand: format_sum(operand, "%v0")), None


def create_many_arguments(count):
    parameters = [f"%a{index}: {VECTOR}" for index in range(count)]
    return format_chain(count, VECTOR, lambda index, operand: format_sum(operand, f"%a{index}"), parameters), None


def create_many_results(count):
    lines = [f"%v{index + 1} = {format_sum(f'%v{index}', '%v0')}" for index in range(count)]
    results = ", ".join(f"%v{index + 1}" for index in range(count))
    types = ", ".join([VECTOR] * count)
    return format_function([f"%v0: {VECTOR}"], types, lines, results).replace(
        f"-> {types} {{", f"-> ({types}) {{"
    ), None


def create_matmul_chain(count):
    def format_matmul(_, operand):
        return f"linalg.matmul ins({operand}, %w : {MATRIX}, {MATRIX}) outs({operand} : {MATRIX}) -> {MATRIX}"

    return format_chain(count, MATRIX, format_matmul, [f"%w: {MATRIX}"]), None


def create_loop_chain(count):
    return format_chain(count, VECTOR, lambda _, operand: format_loop(operand), ["%n: index"]), None


def create_scalar_chain(count):
    return format_chain(count, "f32", lambda _, operand: f"arith.mulf {operand}, %v0 : f32"), None


def create_index_chain(count):
    def format_step(index, operand):
        return f"arith.{('addi', 'minsi', 'muli', 'remsi')[index % 4]} {operand}, %v{index // 2} : index"

    return format_chain(count, "index", format_step), None


def create_insert_chain(count):
    def format_insert(_, operand):
        return f"tensor.insert_slice %a into {operand}[%n] [4] [1] : tensor<4xf32> into {VECTOR}"

    return format_chain(count, VECTOR, format_insert, ["%a: tensor<4xf32>", "%n: index"]), "as-written"


def create_pad_chain(count):
    def format_pad(_, operand):
        body = "{ ^bb0(%i: index): tensor.yield %zero : f32 }"
        return f"tensor.pad {operand} low[%n] high[1] {body} : {VECTOR} to {VECTOR}"

    return format_chain(count, VECTOR, format_pad, ["%n: index"]), None


def create_branch_chain(count):
    def format_branch(_, operand):
        then_body = f"%s = {format_sum(operand, '%v0')}\nscf.yield %s : {VECTOR}"
        return f"scf.if %b -> {VECTOR} {{ {then_body} }} else {{ scf.yield {operand} : {VECTOR} }}"

    return format_chain(count, VECTOR, format_branch, ["%b: i1"]), None


def create_call_chain(count):
    callee = format_chain(1, VECTOR, lambda _, operand: format_sum(operand, operand)).replace("@main", "private @f")
    return callee + format_chain(count, VECTOR, lambda _, operand: f"call @f({operand}) : ({VECTOR}) -> {VECTOR}"), None


CASES = {
    create_concat: 8,
    create_unrolled_loop: 40,
    create_repeated_tiling: 3,
    create_tiled_chain: 10,
    create_elementwise_chain: 40,
    create_many_arguments: 10,
    create_many_results: 10,
    create_matmul_chain: 5,
    create_loop_chain: 10,
    create_scalar_chain: 300,
    create_index_chain: 20,
    create_insert_chain: 20,
    create_pad_chain: 5,
    create_branch_chain: 10,
    create_call_chain: 20,
}
"""A function from a size to a source and a schedule, and its smaller size."""


def measure_case(create_case, size):
    """Return the CPU seconds up to the emitted Python, and from there to machine code."""
    source, schedule = create_case(size)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["NESTJIT_CACHE_DIR"] = directory
        start = time.process_time()
        function = nestjit.jit(source, schedule=schedule)
        middle = time.process_time()
        function.compile()
        return middle - start, time.process_time() - middle


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the cases whose name matches")
    pattern = parser.parse_args().pattern
    measure_case(create_tiled_chain, 1)
    measure_case(create_matmul_chain, 1)
    print(f"{'case':20} {'size':>5} {'front end, s':>22} {'back end, s':>22}")
    for create_case, size in CASES.items():
        if re.search(pattern, name := create_case.__name__.removeprefix("create_")):
            stages = zip(measure_case(create_case, size), measure_case(create_case, 10 * size))
            cells = (f"{small:6.2f} {large:6.2f} ({large / small:5.1f}x)" for small, large in stages)
            print(f"{name:20} {size:5}", *cells, flush=True)


if __name__ == "__main__":
    main()
