"""Generators of scans, scatters, sorts and top-k ops. Each appends an op on `source` and returns a result, or None."""

import math
from dataclasses import replace

from tests.properties.elementwise_ops import get_arith_op_name, get_max_op_name
from tests.properties.writer import (
    UNBOUNDED,
    Size,
    Writer,
    format_operands,
    get_loop_names,
    is_float,
    join_commas,
)

DIALECTS = ("tm_tensor", "iree_linalg_ext")
_MAX_SEQUENTIAL_STEPS = 300
"""The interpreter runs a body once for each step of a general scan, and for each duplicate of a scatter."""


def _emit_op(writer: Writer, header, inputs, outputs, argument_elements, body, bound):
    """Emit an op whose `body` reads `%x0`, `%x1`, ... and ends in the yielded value with its type."""
    results = [replace(output, name=writer.create_name(), bound=bound) for output in outputs]
    *statements, yielded = (line.replace("$", argument_elements[0]) for line in body)
    writer.lines += [
        f"{join_commas(result.name for result in results)} = {header}",
        f"    {f'ins({format_operands(inputs)})' if inputs else ''} outs({format_operands(outputs)}) {{",
        f"^bb0({join_commas(f'%x{index}: {element}' for index, element in enumerate(argument_elements))}):",
        *(f"  {statement}" for statement in statements),
        f"  {header.partition('.')[0]}.yield {yielded}",
        f"}} -> {join_commas(result.type for result in results)}",
    ]
    results = writer.choose_order(results)
    writer.tensors_in_scope += results[1:]
    return results[0]


def _choose_binary_body(writer: Writer, element, can_add, can_subtract):
    names = [get_max_op_name(element), *[get_arith_op_name("add", element)] * 2 * can_add]
    name = writer.choose([*names, *[get_arith_op_name("sub", element)] * can_subtract])
    return [f"%y = {name} {join_commas(writer.choose_order(['%x0', '%x1']))} : $", "%y : $"]


def append_scan(writer: Writer, source):
    if not source.rank or not writer.is_exact:
        return None
    dimension, element = writer.choose(range(source.rank)), source.element
    accumulator = writer.emit_destination(source.sizes[:dimension] + source.sizes[dimension + 1 :], element)
    bound = source.bound * source.shape[dimension] + accumulator.bound
    can_add = not is_float(element) or bound < 2**24
    body = _choose_binary_body(writer, element, can_add, can_add and source.shape[dimension] < _MAX_SEQUENTIAL_STEPS)
    header = f"{writer.choose(DIALECTS)}.scan dimension({dimension}) inclusive({writer.choose(['true', 'false'])})"
    outputs = [writer.emit_destination(source.sizes, element), accumulator]
    return _emit_op(writer, header, [source], outputs, [element] * 2, body, bound)


def _emit_index_column(writer: Writer, batch_sizes, element, limit, direct_loop):
    """Return subscripts below the index `limit`, or those of the batch dimension `direct_loop` if that is not None."""
    loops = get_loop_names(len(batch_sizes) + 1)
    seed_loops = sorted(writer.choose_order(range(len(batch_sizes)))[: writer.choose_int(1, len(batch_sizes))])
    seeds = writer.add_argument([batch_sizes[loop] for loop in seed_loops], "i16")
    body = [f"%i = linalg.index {seed_loops[0] if direct_loop is None else direct_loop} : index"]
    if direct_loop is None:
        body += ["%s = arith.index_castui %x0 : i16 to index", "%t = arith.addi %i, %s : index"]
        body += [f"%r = arith.remui %t, {limit} : index"]
    body += [f"%y = arith.index_cast {'%r' if direct_loop is None else '%i'} : index to {element}", "%y"]
    output = writer.emit_empty([*batch_sizes, Size(1)], element)
    inputs = [(seeds, [loops[loop] for loop in seed_loops])]
    return writer.emit_generic(inputs, [(output, loops)], ["parallel"] * len(loops), body, UNBOUNDED)


def append_indexed_update(writer: Writer, source):
    """Scatter into `source`. Some indexed dimensions follow a batch dimension, as when torch-mlir flattens a batch."""
    if not source.rank or not math.prod(source.shape) or not writer.is_exact:
        return None
    dialect, element, depth = writer.choose(DIALECTS), source.element, writer.choose_int(1, min(source.rank, 3))
    direct_dimensions = writer.choose_order(range(depth))[: writer.choose_int(0, depth - 1)]
    update_count = writer.choose_size(source.select_sizes([*direct_dimensions, *range(depth, source.rank)]))
    if update_count.value > _MAX_SEQUENTIAL_STEPS * math.prod(source.shape[:depth]) // math.prod(
        source.shape[d] for d in direct_dimensions
    ):
        return None
    batch = writer.choose_order([None, *direct_dimensions])
    batch_sizes = [update_count if dimension is None else source.sizes[dimension] for dimension in batch]
    dimension_map, index_element = writer.choose_order(range(depth)), writer.choose(["i32", "i64"])
    columns = [
        _emit_index_column(
            writer, batch_sizes, index_element, writer.emit_size_value(source.sizes[dimension]),
            batch.index(dimension) if dimension in batch else None,
        )
        for dimension in dimension_map
    ]  # fmt: skip
    concat = f"tensor.concat dim({len(batch)}) {join_commas(column.name for column in columns)}"
    concat += f" : ({join_commas(column.type for column in columns)}) -> $"
    indices = writer.emit_tensor_op(columns[0], concat, sizes=[*batch_sizes, Size(depth)])
    inputs = [writer.choose_operand([*batch_sizes, *source.sizes[depth:]], element), indices]
    if dialect == "tm_tensor":
        header = f"tm_tensor.scatter {{dimension_map = array<i64: {join_commas(dimension_map)}>}}"
        inputs = [_flatten_batch(writer, tensor, len(batch)) for tensor in inputs]
    else:
        header = f"iree_linalg_ext.scatter dimension_map = {dimension_map}"
        inputs += [writer.choose_operand(batch_sizes, "i1")] * writer.is_one_in(3)
    body = ["%x0 : $"] if writer.is_one_in(3) else _choose_binary_body(writer, element, True, True)
    bound = source.bound + inputs[0].bound * update_count.value
    return _emit_op(writer, f"{header} unique_indices(false)", inputs, [source], [element] * 2, body, bound)


def _flatten_batch(writer: Writer, tensor, batch_rank):
    if batch_rank == 1:
        return tensor
    batch_sizes = tensor.sizes[:batch_rank]
    size = Size(math.prod(size.value for size in batch_sizes), any(size.is_dynamic for size in batch_sizes))
    groups = [list(range(batch_rank)), *([dimension] for dimension in range(batch_rank, tensor.rank))]
    text = f"tensor.collapse_shape {tensor.name} {groups} : {tensor.type} into $"
    return writer.emit_tensor_op(tensor, text, sizes=[size, *tensor.sizes[batch_rank:]])


def _format_comparison(writer: Writer, element, lhs="%x0", rhs="%x1"):
    relation = writer.choose(["lt", "le", "gt", "ge"])
    kind = f"cmpf {writer.choose('ou')}" if is_float(element) else f"cmpi {writer.choose('su')}"
    return f"arith.{kind}{relation}, {lhs}, {rhs} : {element}"


def append_sort(writer: Writer, source):
    if not source.rank or not writer.is_exact:
        return None
    operands, dialect = [source], writer.choose(DIALECTS)
    operands += [writer.choose_operand(source.sizes, writer.choose(["i64", "f32", "i1"]))] * writer.choose_int(0, 1)
    body = [f"%first = {_format_comparison(writer, source.element)}", "%first : i1"]
    if len(operands) > 1 and writer.is_one_in(2):  # lexicographic order, which needs the general algorithm
        body[-1:] = [
            f"%tie = arith.{'cmpf oeq' if is_float(source.element) else 'cmpi eq'}, %x0, %x1 : $",
            f"%second = {_format_comparison(writer, operands[1].element, '%x2', '%x3')}",
            "%y = arith.select %tie, %second, %first : i1",
            "%y : i1",
        ]
    has_inputs = dialect == "iree_linalg_ext" and writer.is_one_in(2)
    outputs = [writer.emit_destination(source.sizes, tensor.element) for tensor in operands] if has_inputs else operands
    header = f"{dialect}.sort dimension({writer.choose(range(source.rank))})"
    elements = [tensor.element for tensor in operands for _ in range(2)]
    return _emit_op(writer, header, operands * has_inputs, outputs, elements, body, max(t.bound for t in operands))


def append_topk(writer: Writer, source):
    if not source.rank or not writer.is_exact:
        return None
    dimension, sizes = writer.choose(range(source.rank)), list(source.sizes)
    sizes[dimension] = writer.create_size(writer.choose([1, 2, 3, 6, 17, 0]))
    inputs = [source, *[writer.choose_operand(source.sizes, "i32")] * writer.is_one_in(3)]
    outputs = [writer.emit_destination(sizes, element) for element in (source.element, "i32")]
    body = [f"%y = {_format_comparison(writer, source.element)}", "%y : i1"]
    bound = max(source.shape[dimension], *(tensor.bound for tensor in inputs + outputs))
    header = f"{writer.choose(DIALECTS)}.topk dimension({dimension})"
    return _emit_op(writer, header, inputs, outputs, [source.element] * 2, body, bound)


GENERATORS = (append_scan, append_indexed_update, append_sort, append_topk)
