"""Generators of ops on complex and unsigned elements, and of LLVM 24's arithmetic. Each returns a plain tensor."""

import math

from tests.properties.elementwise_ops import append_clamp
from tests.properties.writer import UNBOUNDED, Writer, get_loop_names, is_float

_PART_BOUND = 4
_MAX_TERM_COUNT = 2**17
"""A sum of this many products of parts is exact in f32."""


def _emit_map(writer: Writer, inputs, element, body, bound):
    loop_names, output = get_loop_names(inputs[0].rank), writer.emit_empty(inputs[0].sizes, element)
    operands = [(tensor, loop_names) for tensor in inputs]
    return writer.emit_generic(operands, [(output, loop_names)], ["parallel"] * len(loop_names), body, bound)


def _emit_complex(writer: Writer, real):
    element, parts = f"complex<{real.element}>", [real, writer.choose_operand(real.sizes, real.element)]
    inputs = [append_clamp(writer, part, _PART_BOUND) for part in parts]
    return _emit_map(writer, inputs, element, [f"%y = complex.create %x0, %x1 : {element}", "%y"], _PART_BOUND)


def append_complex_contraction(writer: Writer, source):
    """Accumulate products of complex numbers. Depending on the loops, that is elementwise, a sum or a contraction."""
    if not writer.is_exact or source.element not in ("f32", "f64") or math.prod(source.shape) > _MAX_TERM_COUNT:
        return None
    sizes = [*source.sizes, *[writer.choose_size(source.sizes)] * writer.choose_int(0, 1)]
    source_loops, new_loops, loop_names = range(source.rank), range(source.rank, len(sizes)), get_loop_names(len(sizes))
    rhs_loops, output_loops = (
        writer.choose_order([*writer.choose_order(source_loops)[: writer.choose_int(0, source.rank)], *new_loops])
        for _ in range(2)
    )

    def emit_operand(loops):
        real = writer.choose_operand([sizes[loop] for loop in loops], source.element)
        return _emit_complex(writer, real), [loop_names[loop] for loop in loops]

    inputs = [(_emit_complex(writer, source), loop_names[: source.rank]), emit_operand(rhs_loops)]
    iterator_types = ["parallel" if loop in output_loops else "reduction" for loop in range(len(sizes))]
    body = [
        f"%factor = complex.{writer.choose(['conj', 'neg'])} %x1 : $",
        f"%term = complex.{writer.choose(['mul', 'mul', 'sub'])} %x0, %factor : $",
        "%y = complex.add %x2, %term : $",
        "%y",
    ]
    result = writer.emit_generic(inputs, [emit_operand(output_loops)], iterator_types, body, UNBOUNDED)
    body = [
        "%re = complex.re %x0 : $",
        "%im = complex.im %x0 : $",
        f"%y = arith.subf %re, %im : {source.element}",
        "%y",
    ]
    return _emit_map(writer, [result], source.element, body, UNBOUNDED)


def append_unsigned_round_trip(writer: Writer, source):
    """Bitcast a tensor to unsigned integers, and cast its elements back in the body of its consumer."""
    if source.element not in ("i8", "i16", "i32", "i64"):
        return None
    element = source.element
    unsigned = writer.emit_tensor_op(
        source, f"tensor.bitcast {source.name} : {source.type} to $", element=f"u{element}"
    )
    body = [
        f"%bits = builtin.unrealized_conversion_cast %x0 : $ to {element}",
        f"%y, %borrow = arith.subui_extended %bits, %x1 : {element}, i1",
        f"%z = arith.select %borrow, %bits, %y : {element}",
        "%z",
    ]
    return _emit_map(writer, [unsigned, writer.choose_operand(source.sizes, element)], element, body, UNBOUNDED)


def append_llvm24_arithmetic(writer: Writer, source):
    if not is_float(source.element):
        return None
    other = writer.choose_operand(source.sizes, source.element)
    text = f"arith.{writer.choose(['maximumnumf', 'minimumnumf'])} {source.name}, {other.name} : $"
    extremum = writer.emit_tensor_op(source, text, bound=max(source.bound, other.bound))
    return writer.emit_tensor_op(extremum, f"arith.flush_denormals {extremum.name} : $")
