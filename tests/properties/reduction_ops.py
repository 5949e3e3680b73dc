"""Generators of linalg reductions. Each appends an op on `source` and returns its result, or None if it cannot."""

import math

import ml_dtypes

from nestjit.dialects.linalg import notation
from tests.properties.elementwise_ops import append_clamp, get_arith_op_name, get_max_op_name
from tests.properties.writer import (
    DTYPES,
    SMALL_BOUND,
    UNBOUNDED,
    Writer,
    format_operands,
    get_loop_names,
    is_float,
    join_commas,
)

_UNSTRIDED_NOTATIONS = notation.MATMUL_SPECS | notation.FIXED_MAP_SPECS
_STRIDED_NOTATIONS = notation.STRIDED_SPECS | {
    f"pooling_{layout}_{combiner}": spec
    for layout, (reductions, spec) in notation.POOLING_SPECS.items()
    for combiner in reductions.split()
}
_NOTATIONS = _UNSTRIDED_NOTATIONS | _STRIDED_NOTATIONS
_WIDER_TYPES = {"i8": "i32", "i16": "i32", "i32": "i64", "f16": "f32", "bf16": "f32", "f32": "f64"}


def _clamp_for_exact_sum(writer: Writer, source, output, term_count):
    """Return `source` and `output`, clamped so that a sum of `term_count` terms is exact, or None if impossible."""
    if not is_float(output.element):
        return source, output
    max_exact_sum = 2 ** ml_dtypes.finfo(DTYPES[output.element]).nmant
    if term_count > max_exact_sum:
        return None
    return append_clamp(writer, source, min(max_exact_sum // max(1, term_count), 256)), append_clamp(
        writer, output, 128
    )


def _choose_parallel_loops(writer: Writer, source):
    return writer.choose_order(range(source.rank))[: writer.choose_int(0, source.rank - 1)]


def _get_iterator_types(rank, parallel_loops):
    return ["parallel" if loop in parallel_loops else "reduction" for loop in range(rank)]


def _count_terms(source, parallel_loops):
    return math.prod(size for loop, size in enumerate(source.shape) if loop not in parallel_loops)


def _choose_combiner(writer: Writer, element):
    others = ["arith.minnumf", "arith.minimumf"] if is_float(element) else ["arith.xori", "arith.muli", "arith.minui"]
    return writer.choose([get_arith_op_name("add", element)] * 3 + [get_max_op_name(element), *others])


def append_reduction(writer: Writer, source):
    """Append a reduction with a combiner or an order-dependent body. It may also output each partial result."""
    if source.rank == 0:
        return None
    loop_names, parallel_loops = get_loop_names(source.rank), _choose_parallel_loops(writer, source)
    combiner = (
        get_arith_op_name("sub", source.element) if writer.is_one_in(4) else _choose_combiner(writer, source.element)
    )
    output = writer.emit_destination(source.select_sizes(parallel_loops), source.element)
    term_count = _count_terms(source, parallel_loops)
    if combiner == "arith.addf":
        if (clamped_operands := _clamp_for_exact_sum(writer, source, output, term_count)) is None:
            return None
        source, output = clamped_operands
    outputs = [(output, [loop_names[loop] for loop in parallel_loops])]
    if writer.is_one_in(4):
        outputs.append((writer.emit_destination(source.sizes, source.element), loop_names))
    body = [f"%y = {combiner} {writer.choose(['%x0, %x1', '%x1, %x0'])} : $", join_commas(["%y"] * len(outputs))]
    bound = source.bound * term_count + output.bound if is_float(source.element) else UNBOUNDED
    return writer.emit_generic(
        [(source, loop_names)],
        outputs,
        _get_iterator_types(source.rank, parallel_loops),
        body,
        min(2 * bound, UNBOUNDED),
    )


def append_reduce(writer: Writer, source):
    if source.rank == 0:
        return None
    parallel_loops, combiner = sorted(_choose_parallel_loops(writer, source)), _choose_combiner(writer, source.element)
    output = writer.emit_destination(source.select_sizes(parallel_loops), source.element)
    if (clamped_operands := _clamp_for_exact_sum(writer, source, output, _count_terms(source, parallel_loops))) is None:
        return None
    source, output = clamped_operands
    dimensions = [loop for loop in range(source.rank) if loop not in parallel_loops]
    operands = f"ins({format_operands([source])}) outs({format_operands([output])})"
    text = f"linalg.reduce {{ {combiner} }} {operands} dimensions = {dimensions}"
    return writer.emit_tensor_op(output, text, bound=UNBOUNDED)


def append_argmax(writer: Writer, source):
    """Append an argmax. Return the indices, and leave the maxima in scope for later ops."""
    if source.rank == 0 or not writer.is_exact:
        return None
    loop_names, axis = get_loop_names(source.rank), writer.choose_int(0, source.rank - 1)
    parallel_loops = [loop for loop in range(source.rank) if loop != axis]
    outputs = [
        (
            writer.emit_destination(source.select_sizes(parallel_loops), element),
            [loop_names[loop] for loop in parallel_loops],
        )
        for element in ("i64", source.element)
    ]
    comparison = writer.choose(["cmpf ogt", "cmpf oge"] if is_float(source.element) else ["cmpi sgt", "cmpi sge"])
    body = [
        f"%i = linalg.index {axis} : index",
        "%here = arith.index_cast %i : index to i64",
        f"%best = {get_max_op_name(source.element)} %x0, %x2 : $",
        f"%wins = arith.{comparison}, %x0, %x2 : $",
        "%where = arith.select %wins, %here, %x1 : i64",
        "%where, %best",
    ]
    return writer.emit_generic(
        [(source, loop_names)],
        outputs,
        _get_iterator_types(source.rank, parallel_loops),
        body,
        max(source.bound, source.shape[axis]),
    )


def append_matmul(writer: Writer, source):
    return _append_named_contraction(writer, source, ["dot", "matmul", "batch_matmul", "mmt4d", "batch_mmt4d"])


def append_contract(writer: Writer, source):
    """Append a linalg.contract with permuted dimensions and random reduction and batch dimensions."""
    if not 1 <= source.rank <= 4:
        return None
    lhs_loops = list("abcd"[: source.rank])
    reduction_loops = writer.choose_order(lhs_loops)[: writer.choose_int(1, min(2, source.rank))]
    parallel_loops = [loop for loop in lhs_loops if loop not in reduction_loops]
    rhs_only_loops = ["n"] * (not writer.is_one_in(4))
    rhs_loops = writer.choose_order([*reduction_loops, *parallel_loops[: writer.choose_int(0, 1)], *rhs_only_loops])
    operand_loops = [lhs_loops, rhs_loops, writer.choose_order(parallel_loops + rhs_only_loops)]
    maps = join_commas(
        f"affine_map<({join_commas(lhs_loops + rhs_only_loops)}) -> ({join_commas(subscripts)})>"
        for subscripts in operand_loops
    )
    return _append_contraction(
        writer,
        source,
        f"contract indexing_maps = [{maps}]",
        dict(zip(lhs_loops, source.sizes)),
        operand_loops[1],
        operand_loops[2],
    )


def append_any_contraction(writer: Writer, source):
    """Append a named contraction, convolution or pooling op whose first input has the rank of `source`."""
    return _append_named_contraction(writer, source, _NOTATIONS)


def _append_named_contraction(writer: Writer, source, op_names):
    op_names = [
        name for name in op_names if notation.parse_subscripts(_NOTATIONS[name])[0].count(",") + 1 == source.rank
    ]
    if not op_names:
        return None
    name = writer.choose(op_names)
    lhs_subscripts, rhs_loops, *zero_points, output_loops = (
        subscripts.split(",") if subscripts else [] for subscripts in notation.parse_subscripts(_NOTATIONS[name])
    )
    if (zero_points and is_float(source.element)) or (0 in source.shape and "+" in "".join(lhs_subscripts)):
        return None
    sizes, attributes = _choose_loop_sizes(writer, source, lhs_subscripts, is_strided=name in _STRIDED_NOTATIONS)
    return _append_contraction(writer, source, f"{name} {attributes}", sizes, rhs_loops, output_loops, len(zero_points))


def _append_contraction(writer: Writer, source, op, sizes, rhs_loops, output_loops, zero_point_count=0):
    """Append the contraction `op`. `sizes` maps the loops of `source` to their extents."""
    for loop in rhs_loops + output_loops:
        if loop not in sizes:
            sizes[loop] = writer.choose_size(
                max(_get_known_sizes(sizes, rhs_loops), _get_known_sizes(sizes, output_loops), key=_count_elements)
            )
    element = _WIDER_TYPES.get(source.element, source.element) if writer.is_one_in(2) else source.element
    element = "i32" if zero_point_count else element
    output = writer.emit_destination(_get_known_sizes(sizes, output_loops), element)
    term_count = SMALL_BOUND * _count_elements(size for loop, size in sizes.items() if loop not in output_loops)
    if (clamped_operands := _clamp_for_exact_sum(writer, source, output, term_count)) is None:
        return None
    source, output = clamped_operands
    inputs = [source, writer.emit_input(_get_known_sizes(sizes, rhs_loops), source.element)]
    values = [tensor.name for tensor in inputs] + [writer.emit_constant("i32") for _ in range(zero_point_count)]
    types = [tensor.type for tensor in inputs] + ["i32"] * zero_point_count
    text = f"linalg.{op} ins({join_commas(values)} : {join_commas(types)}) outs({format_operands([output])}) -> $"
    bound = source.bound * term_count + output.bound if is_float(element) else UNBOUNDED
    return writer.emit_tensor_op(output, text, bound=min(2 * bound, UNBOUNDED))


def _get_known_sizes(sizes, loop_names):
    return [sizes[name] for name in loop_names if name in sizes]


def _count_elements(sizes):
    return math.prod(size.value for size in sizes)


def _choose_loop_sizes(writer: Writer, source, subscripts, is_strided):
    """Return the extents of the loops of `source`, and stride and dilation attributes that keep windows in bounds."""
    sizes, attributes = {}, {"strides": [], "dilations": []}
    for subscript, size in zip(subscripts, source.sizes):
        output_loop, _, window_loop = subscript.partition("+")
        if not window_loop:
            sizes[output_loop] = size
            continue
        stride, dilation = (writer.choose([1, 1, 2, 3]) if is_strided else 1 for _ in range(2))
        window_size = writer.choose_int(1, min(3, (size.value - 1) // dilation + 1))
        sizes[window_loop] = writer.create_size(window_size)
        sizes[output_loop] = writer.create_size((size.value - (window_size - 1) * dilation - 1) // stride + 1)
        attributes["strides"].append(stride)
        attributes["dilations"].append(dilation)
    entries = join_commas(f"{key} = dense<{values}> : tensor<{len(values)}xi64>" for key, values in attributes.items())
    return sizes, f"{{{entries}}}" if is_strided else ""


def append_softmax(writer: Writer, source):
    """Append a softmax, the only inexact op. It is limited to f64, so that other types are compared exactly."""
    if source.rank == 0 or source.element != "f64":
        return None
    writer.is_exact = False
    source, axis, output = (
        append_clamp(writer, source, 256),
        writer.choose_int(0, source.rank - 1),
        writer.emit_empty(source.sizes, source.element),
    )
    return writer.emit_tensor_op(
        source,
        f"linalg.softmax dimension({axis}) ins({format_operands([source])}) outs({format_operands([output])}) -> $",
        bound=1,
    )
