"""Data movement ops. Each peer makes a copy, because nestjit never returns a view of an argument."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.families.family import MATRIX_SIZES, TYPES_BY_WIDTH, Family
from benchmarks.programs import Program, Sampler, create_integer_sampler
from benchmarks.writer import Shape, Tensor, Writer

_INT8_SAMPLER = create_integer_sampler(-127, 127)


def _create_exact_program(writer: Writer, result: Tensor, reference: Callable[..., Any], *samplers: Sampler) -> Program:
    return Program(writer, result, reference, tolerance=0, samplers=[_INT8_SAMPLER, *samplers])


def build_fill(writer: Writer, *shape: int) -> Program:
    writer.add_argument(*shape)  # supplies the dynamic sizes
    return _create_exact_program(writer, writer.emit_fill(3, shape), lambda xp, x: xp.full_like(x, 3))


def build_copy(writer: Writer, *shape: int) -> Program:
    return _create_exact_program(
        writer,
        writer.emit_named_op("copy", [writer.add_argument(*shape)], writer.emit_empty(shape)),
        lambda xp, x: xp.copy(x),
    )


def build_broadcast(axis: int, writer: Writer, *shape: int) -> Program:
    source, index = writer.add_argument(*shape[:axis], *shape[axis + 1 :]), (slice(None),) * axis + (None,)
    result = writer.emit_named_op("broadcast", [source], writer.emit_empty(shape), f"dimensions = [{axis}]")
    return _create_exact_program(writer, result, lambda xp, x: xp.copy(xp.broadcast_to(x[index], shape)))


def build_transpose(permutation: Shape, writer: Writer, *shape: int) -> Program:
    x = writer.add_argument(*shape)
    result = writer.emit_named_op(
        "transpose",
        [x],
        writer.emit_empty(tuple(shape[axis] for axis in permutation)),
        f"permutation = {list(permutation)}",
    )
    return _create_exact_program(writer, result, lambda xp, x: xp.copy(xp.permute(x, permutation)))


def build_pad(widths: Shape, writer: Writer, *shape: int) -> Program:
    x, zero, pad_widths = writer.add_argument(*shape), writer.emit_constant(0), [(width, width) for width in widths]
    body = (
        f"^bb0({', '.join(f'%i{axis}: index' for axis in range(len(shape)))}): tensor.yield {zero} : {writer.element}"
    )
    text = f"tensor.pad {x.name} low{list(widths)} high{list(widths)} {{ {body} }} : {x.type} to $T"
    result = writer.emit_op(text, tuple(size + 2 * width for size, width in zip(shape, widths)))
    return _create_exact_program(writer, result, lambda xp, x: xp.pad(x, pad_widths))


def build_concat(axis: int, writer: Writer, *shape: int) -> Program:
    a, b = writer.add_argument(*shape), writer.add_argument(*shape)
    text = f"tensor.concat dim({axis}) {a.name}, {b.name} : ({a.type}, {b.type}) -> $T"
    result = writer.emit_op(text, (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]))
    return _create_exact_program(writer, result, lambda xp, a, b: xp.concatenate((a, b), axis))


def _compute_slice(writer: Writer, shape: Shape, strides: Shape) -> tuple[tuple[slice, ...], Shape, str]:
    """Return the strided slice that excludes the border, as a NumPy index, a shape, and MLIR slice operands."""
    sizes = tuple(len(range(1, size - 1, stride)) for size, stride in zip(shape, strides))
    text = f"{[1] * len(shape)} [{', '.join(map(writer.emit_size, sizes))}] {list(strides)}"
    return tuple(slice(1, -1, stride) for stride in strides), sizes, text


def build_extract_slice(strides: Shape, writer: Writer, *shape: int) -> Program:
    x = writer.add_argument(*shape)
    index, sizes, text = _compute_slice(writer, shape, strides)
    result = writer.emit_op(f"tensor.extract_slice {x.name}{text} : {x.type} to $T", sizes)
    return _create_exact_program(writer, result, lambda xp, x: xp.copy(x[index]))


def build_insert_slice(strides: Shape, writer: Writer, *shape: int) -> Program:
    x = writer.add_argument(*shape)
    index, sizes, text = _compute_slice(writer, shape, strides)
    source = writer.add_argument(*sizes)

    def compute_reference(xp: Any, x: Any, source: Any) -> Any:
        result = xp.copy(x)
        result[index] = source
        return result

    return _create_exact_program(
        writer,
        writer.emit_op(f"tensor.insert_slice {source.name} into {x.name}{text} : {source.type} into $T", shape),
        compute_reference,
    )


def _compute_packed_layout(tile_sizes: Shape, shape: Shape) -> tuple[Shape, str]:
    tile_counts = (-(-size // tile_size) for size, tile_size in zip(shape, tile_sizes))
    return (*tile_counts, *tile_sizes), f"inner_dims_pos = [0, 1] inner_tiles = {list(tile_sizes)}"


def build_pack(tile_sizes: Shape, writer: Writer, *shape: int) -> Program:
    x, (packed_shape, layout) = writer.add_argument(*shape), _compute_packed_layout(tile_sizes, shape)
    widths = [(0, -size % tile_size) for size, tile_size in zip(shape, tile_sizes)]
    is_padded = any(width for _, width in widths)
    padding = f"padding_value({writer.emit_constant(0)} : {writer.element})" * is_padded
    output = writer.emit_empty(packed_shape, static_rank=2)
    result = writer.emit_op_like(output, f"linalg.pack {x.name} {padding} {layout} into {output.name} : {x.type} -> $T")

    def compute_reference(xp: Any, x: Any) -> Any:
        padded = xp.pad(x, widths) if is_padded else x
        return xp.copy(padded.reshape(packed_shape[0], tile_sizes[0], packed_shape[1], tile_sizes[1]).swapaxes(1, 2))

    return _create_exact_program(writer, result, compute_reference)


def build_unpack(tile_sizes: Shape, writer: Writer, m: int, n: int) -> Program:
    packed_shape, layout = _compute_packed_layout(tile_sizes, (m, n))
    x, output = writer.add_argument(*packed_shape, static_rank=2), writer.emit_empty((m, n))
    result = writer.emit_op_like(output, f"linalg.unpack {x.name} {layout} into {output.name} : {x.type} -> $T")
    return _create_exact_program(
        writer,
        result,
        lambda xp, x: xp.contiguous(x.swapaxes(1, 2).reshape(packed_shape[0] * tile_sizes[0], -1)[:m, :n]),
    )


def build_gather(axis: int, writer: Writer, *shape: int) -> Program:
    """Build a gather of `shape[axis]` random indices along `axis`."""
    table = writer.add_argument(*shape)
    index_tensor = writer.add_argument(shape[axis], element="i64")
    loops = "ij"[: len(shape)]
    index_ops = [
        f"%{loop} = arith.index_cast %a : i64 to index"
        if dimension == axis
        else f"%{loop} = linalg.index {dimension} : index"
        for dimension, loop in enumerate(loops)
    ]
    body = ";".join([*index_ops, f"%r = tensor.extract {table.name}[%{', %'.join(loops)}] : {table.type}"])
    result = writer.emit_generic(f"{loops[axis]}->{loops}", [index_tensor], writer.emit_empty(shape), body)
    return _create_exact_program(
        writer,
        result,
        lambda xp, table, index_tensor: xp.take(table, index_tensor, axis),
        create_integer_sampler(0, shape[axis] - 1),
    )


def build_reverse(writer: Writer, m: int, n: int) -> Program:
    """Build a reversal of the last axis, in the form that torch-mlir emits for a flip."""
    x = writer.add_argument(m, n)
    last_index = writer.emit_size(n - 1) if writer.is_dynamic else writer.emit_constant(n - 1, "index")
    body = f"%i = linalg.index 0 : index; %j = linalg.index 1 : index; %back = arith.subi {last_index}, %j : index;"
    result = writer.emit_map("ij->ij", [x], f"{body} %r = tensor.extract {x.name}[%i, %back] : {x.type}")
    return _create_exact_program(writer, result, lambda xp, x: xp.contiguous(xp.flip(x, (1,))))


_RANK3, _RANK5 = ((6, 7, 8), (120, 128, 136)), ((2, 3, 4, 3, 5), (16, 17, 18, 20, 22))
_NCHW, _NHWC = ((2, 4, 5, 7), (10, 64, 56, 58)), ((2, 5, 7, 4), (10, 56, 58, 64))
_TALL, _WIDE = ((90, 3), (700_000, 3)), ((3, 90), (3, 700_000))
_TILE_MULTIPLES = (16, 32), (1408, 1504)


def _create_transpose_family(permutation: str, elements: str, sizes: tuple[Shape, Shape], variant: str = "") -> Family:
    return Family(
        f"linalg.transpose-{permutation}{variant}",
        partial(build_transpose, tuple(map(int, permutation))),
        elements,
        sizes,
    )


FAMILIES = [
    Family("linalg.fill", build_fill, TYPES_BY_WIDTH),
    Family("linalg.copy", build_copy, TYPES_BY_WIDTH),
    *(Family(f"linalg.broadcast-along{axis}", partial(build_broadcast, axis), TYPES_BY_WIDTH) for axis in (0, 1)),
    Family("linalg.broadcast-along1-tall", partial(build_broadcast, 1), "f32", _TALL),
    Family("linalg.broadcast-along1-rank3", partial(build_broadcast, 1), "f32", _RANK3),
    _create_transpose_family("10", TYPES_BY_WIDTH, MATRIX_SIZES),
    _create_transpose_family("10", "f32 f64", ((16, 16), (1024, 2048)), "-powers_of_two"),
    _create_transpose_family("10", "i8 f32", _TALL, "-tall"),
    _create_transpose_family("10", "i8 f32", _WIDE, "-flat"),
    *(
        _create_transpose_family(permutation, "i8 f32 f64", _RANK3)
        for permutation in ("021", "102", "120", "201", "210")
    ),
    _create_transpose_family("0231", TYPES_BY_WIDTH, _NCHW),
    _create_transpose_family("0312", TYPES_BY_WIDTH, _NHWC),
    *(_create_transpose_family(permutation, "f16 f32", _NHWC) for permutation in ("0213", "3210")),
    *(
        _create_transpose_family(permutation, "f32 f64", _RANK5)
        for permutation in ("02341", "04123", "01324", "20413", "43210")
    ),
    Family("tensor.pad", partial(build_pad, (2, 3)), TYPES_BY_WIDTH),
    Family("tensor.pad-nchw", partial(build_pad, (0, 0, 1, 1)), "i8 f32", _NCHW),
    Family("tensor.pad-nhwc", partial(build_pad, (0, 1, 1, 0)), "i8 f32", _NHWC),
    Family("tensor.pad-tall", partial(build_pad, (0, 1)), "f32", _TALL),
    *(Family(f"tensor.concat-along{axis}", partial(build_concat, axis), TYPES_BY_WIDTH) for axis in (0, 1)),
    Family("tensor.concat-along1-tall", partial(build_concat, 1), "f32", _TALL),
    Family("tensor.concat-along1-nchw", partial(build_concat, 1), "f32", _NCHW),
    Family("tensor.extract_slice", partial(build_extract_slice, (1, 1)), TYPES_BY_WIDTH),
    Family("tensor.extract_slice-strided", partial(build_extract_slice, (1, 2)), TYPES_BY_WIDTH),
    Family("tensor.insert_slice", partial(build_insert_slice, (1, 1)), TYPES_BY_WIDTH),
    Family("tensor.insert_slice-strided", partial(build_insert_slice, (2, 2)), "i8 f32"),
    *(
        family
        for name, build_program in (("pack", build_pack), ("unpack", build_unpack))
        for family in (
            Family(f"linalg.{name}-8x16", partial(build_program, (8, 16)), TYPES_BY_WIDTH, _TILE_MULTIPLES),
            Family(f"linalg.{name}-8x1", partial(build_program, (8, 1)), "f32", _TILE_MULTIPLES),
            Family(f"linalg.{name}-16x2", partial(build_program, (16, 2)), "i8 f16", _TILE_MULTIPLES),
            Family(f"linalg.{name}-8x16-padded", partial(build_program, (8, 16)), "i8 f32"),
        )
    ),
    Family("gather-rows", partial(build_gather, 0), TYPES_BY_WIDTH, ((14, 20), (8000, 256))),
    Family("gather-columns", partial(build_gather, 1), TYPES_BY_WIDTH),
    Family("gather-elements", partial(build_gather, 0), "i8 f32 f64", ((280,), (1_000_000,))),
    Family("reverse", build_reverse, "i8 f32"),
]
