"""Generators of parallel linalg ops. Each appends an op on `source` and returns its result, or None if it cannot."""

import math
from dataclasses import replace

from tests.properties.writer import ELEMENTS, UNBOUNDED, Writer, format_operands, get_loop_names, is_float


def get_max_op_name(element):
    return "arith.maximumf" if is_float(element) else "arith.maxsi"


def get_arith_op_name(name, element):
    return f"arith.{name}{'f' if is_float(element) else 'i'}"


def _choose_binary_op(writer: Writer, lhs, rhs):
    """Return a random scalar op for the elements of `lhs` and `rhs`, and the bound of its result."""
    type_specific_ops = ["arith.minnumf"] if is_float(lhs.element) else ["arith.xori", "arith.andi", "arith.minui"]
    name = writer.choose(
        [
            *(get_arith_op_name(name, lhs.element) for name in ("add", "sub", "mul")),
            get_max_op_name(lhs.element),
            *type_specific_ops,
        ]
    )
    return name, min(UNBOUNDED, lhs.bound * rhs.bound if "mul" in name else 2 * max(lhs.bound, rhs.bound))


def format_index_cast(name, element):
    """Return the statements that cast the index value `name` to `%k` of type `element`."""
    if element == "index":
        return [f"%k = arith.maxsi {name}, {name} : index"]
    if is_float(element):
        return [f"%j = arith.index_cast {name} : index to i32", f"%k = arith.sitofp %j : i32 to {element}"]
    return [f"%k = arith.index_cast {name} : index to {element}"]


def append_elementwise(writer: Writer, source):
    """Append a linalg.generic whose second operand may be transposed or broadcast. It may use `linalg.index`."""
    loop_names, permutation = get_loop_names(source.rank), writer.choose_order(range(source.rank))
    rhs_dimensions = writer.choose_order(range(source.rank))[
        : writer.choose([source.rank, writer.choose_int(0, source.rank)])
    ]
    rhs = writer.choose_operand(source.select_sizes(rhs_dimensions), source.element)
    outputs = [
        (
            writer.emit_destination(source.select_sizes(permutation), source.element),
            [loop_names[loop] for loop in permutation],
        )
    ]
    scalar_op, bound = _choose_binary_op(writer, source, rhs)
    body = [f"%y = {scalar_op} %x0, %x1 : $"]
    third_operand = writer.choose(["%x1", "%x2", "%k"] if source.rank else ["%x1", "%x2"])
    if third_operand == "%k":
        body += [
            f"%i = linalg.index {writer.choose_int(0, source.rank - 1)} : index",
            *format_index_cast("%i", source.element),
        ]
    if writer.is_exact and writer.is_one_in(4):
        comparison = "arith.cmpf ogt" if is_float(source.element) else "arith.cmpi sgt"
        body += [f"%c = {comparison}, %x0, {third_operand} : $", f"%z = arith.select %c, %y, {third_operand} : $"]
    else:
        body.append(f"%z = {get_arith_op_name('sub', source.element)} %y, {third_operand} : $")
    if writer.is_one_in(4):
        outputs.append((writer.emit_destination(source.sizes, source.element), loop_names))
    body.append("%z, %y" if outputs[1:] else "%z")
    bound += 2 * max(rhs.bound, outputs[0][0].bound, *source.shape)
    return writer.emit_generic(
        [(source, loop_names), (rhs, [loop_names[loop] for loop in rhs_dimensions])],
        outputs,
        ["parallel"] * source.rank,
        body,
        bound,
    )


def append_binary_op(writer: Writer, source):
    """Append a binary named op, linalg.map or arith op whose result has the type of `source`."""
    rhs = writer.choose_operand(source.sizes, source.element)
    scalar_op, bound = _choose_binary_op(writer, source, rhs)
    form = writer.choose(["named", "named", "map", "arith"])
    if form == "arith":
        return writer.emit_tensor_op(source, f"{scalar_op} {source.name}, {rhs.name} : $", bound=bound)
    output = writer.emit_destination(source.sizes, source.element)
    operands = f"ins({format_operands([source, rhs])}) outs({format_operands([output])})"
    if form == "map":
        return writer.emit_tensor_op(source, f"linalg.map {{ {scalar_op} }} {operands}", bound=bound)
    name = writer.choose(["add", "max", "min"] + ["sub"] * (source.element != "i1"))
    return writer.emit_tensor_op(source, f"linalg.{name} {operands} -> $", bound=source.bound + rhs.bound)


def append_diamond(writer: Writer, source):
    """Append two independent ops on `source`, and a third that uses both results."""
    lhs, rhs = append_binary_op(writer, source), append_binary_op(writer, source)
    text = f"{get_max_op_name(source.element)} {lhs.name}, {rhs.name} : $"
    return writer.emit_tensor_op(source, text, bound=max(lhs.bound, rhs.bound))


def append_conversion(writer: Writer, source):
    element = writer.choose(ELEMENTS)
    element_pair = {source.element, element}
    if (
        not writer.is_exact
        or element_pair == {"f16", "bf16"}
        or ("index" in element_pair and any(map(is_float, element_pair)))
    ):
        return None
    if (source.element == "index") != (element == "index"):
        return writer.emit_tensor_op(source, f"arith.index_cast {source.name} : {source.type} to $", element=element)
    output, is_unsigned = writer.emit_destination(source.sizes, element), writer.is_one_in(4)
    cast = "{cast = #linalg.type_fn<cast_unsigned>} " * is_unsigned
    text = f"linalg.copy {cast}ins({format_operands([source])}) outs({format_operands([output])}) -> $"
    return writer.emit_tensor_op(output, text, bound=UNBOUNDED if is_unsigned else 2 * source.bound)


def append_clamp(writer: Writer, source, bound):
    """Return `source`, clamped to [-bound, bound] if its elements may exceed that range."""
    if source.bound <= bound:
        return source
    low, high = writer.emit_constant(source.element, -bound), writer.emit_constant(source.element, bound)
    body = [f"%y = arith.maximumf %x0, {low} : $", f"%z = arith.minimumf %y, {high} : $", "%z"]
    loop_names, output = get_loop_names(source.rank), writer.emit_empty(source.sizes, source.element)
    return replace(
        writer.emit_generic([(source, loop_names)], [(output, loop_names)], ["parallel"] * source.rank, body, bound),
        bound=bound,
    )


def append_transpose(writer: Writer, source):
    if source.rank == 0:
        return None
    permutation = writer.choose_order(range(source.rank))
    output = writer.emit_destination(source.select_sizes(permutation), source.element)
    operands = f"ins({format_operands([source])}) outs({format_operands([output])})"
    text = f"linalg.transpose {operands} permutation = {permutation}"
    return writer.emit_tensor_op(output, text, bound=source.bound)


def append_broadcast(writer: Writer, source):
    axis = writer.choose_int(0, source.rank)
    output = writer.emit_destination(
        [*source.sizes[:axis], writer.choose_size(source.sizes), *source.sizes[axis:]], source.element
    )
    text = f"linalg.broadcast ins({format_operands([source])}) outs({format_operands([output])}) dimensions = [{axis}]"
    return writer.emit_tensor_op(output, text, bound=source.bound)


def append_resample(writer: Writer, source):
    """Append an op that reads `source` reversed, at an offset, with a stride, or through `mod` or `floordiv`."""
    subscripts, sizes = [], []
    for name, size in zip(get_loop_names(source.rank), source.shape):
        stride = writer.choose_int(2, 3)
        candidates = [(name, size)]
        if size:
            candidates += [
                (f"{size - 1} - {name}", size),
                (f"{name} + {size // 2}", size - size // 2),
                (f"{name} * {stride}", math.ceil(size / stride)),
                (f"{name} floordiv {stride}", size * stride - 1),
                (f"{name} mod {size}", size + stride),
                (f"({size * 2 - 1} - {name}) floordiv 2", size * 2),
                (str(size - 1), stride),
            ]
        subscript, extent = writer.choose(candidates)
        subscripts.append(subscript)
        sizes.append(writer.create_size(extent))
    outputs = [(writer.emit_destination(sizes, source.element), get_loop_names(source.rank))]
    return writer.emit_generic([(source, subscripts)], outputs, ["parallel"] * source.rank, ["%x0"], source.bound)


def append_scatter(writer: Writer, source):
    """Append an op that writes `source` reversed, at an offset, with a stride, or two elements to one index."""
    if source.rank == 0 or source.shape[0] == 0:
        return None
    size, loop_names = source.shape[0], get_loop_names(source.rank)
    subscript = writer.choose([f"{size - 1} - d0", "d0 + 2", "d0 * 2", "d0 floordiv 2"])
    output = writer.emit_destination([writer.create_size(2 * size + 2), *source.sizes[1:]], source.element)
    body = [f"%y = {get_max_op_name(source.element)} %x1, %x0 : $", "%y"]
    return writer.emit_generic(
        [(source, loop_names)], [(output, [subscript, *loop_names[1:]])], ["parallel"] * source.rank, body, source.bound
    )


def append_gather(writer: Writer, source):
    """Append a gather along one dimension of `source`, at indices from a new argument."""
    if source.rank == 0 or 0 in source.shape:
        return None
    axis, loop_names = writer.choose_int(0, source.rank - 1), get_loop_names(source.rank)
    index_count = writer.choose_size(source.sizes[:axis] + source.sizes[axis + 1 :])
    output = writer.emit_destination([*source.sizes[:axis], index_count, *source.sizes[axis + 1 :]], source.element)
    index_dimensions = writer.choose([[axis], range(source.rank)])
    index_tensor = writer.add_argument(output.select_sizes(index_dimensions), writer.choose(["i32", "i64", "i8"]))
    indices = ", ".join("%at" if loop == axis else f"%i{loop}" for loop in range(source.rank))
    body = [
        *(f"%i{loop} = linalg.index {loop} : index" for loop in range(source.rank)),
        "%key = arith.index_cast %x0 : $ to index",
        f"%moved = arith.addi %key, %i{axis} : index",
        f"%at = arith.remui %moved, {writer.emit_size_value(source.sizes[axis])} : index",
        f"%y = tensor.extract {source.name}[{indices}] : {source.type}",
        "%y",
    ]
    inputs = [(index_tensor, [loop_names[loop] for loop in index_dimensions])]
    return writer.emit_generic(inputs, [(output, loop_names)], ["parallel"] * source.rank, body, source.bound)
