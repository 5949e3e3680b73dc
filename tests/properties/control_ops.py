"""Generators of `scf` ops on tensors. Each appends an op on `source`, and returns a result of that type or None."""

from dataclasses import replace

from tests.properties.elementwise_ops import append_binary_op
from tests.properties.tensor_ops import append_slice_update
from tests.properties.writer import UNBOUNDED, Size, Writer, format_operands, join_commas


def _append_type_preserving_ops(writer: Writer, source):
    """Append one or two ops that preserve the type of `source`, and return the last result."""
    for _ in range(writer.choose_int(1, 2)):
        writer.tensors_in_scope.append(source)
        generator = writer.choose(
            [
                append_binary_op,
                append_binary_op,
                append_binary_op,
                append_slice_update,
                append_slice_update,
                append_if,
                append_tiled_loop,
            ]
        )
        source = generator(writer, source) or append_binary_op(writer, source)
    return source


def _create_value_like(writer: Writer, source):
    return replace(source, name=writer.create_name(), bound=UNBOUNDED)


def _emit_trip_count(writer: Writer):
    return writer.emit_size_value(writer.create_size(writer.choose([2, 3, 0, 1, 5])))


def append_for(writer: Writer, source):
    """Append an scf.for with two iter_args, which the yield may swap."""
    second_init = writer.choose_operand(source.sizes, source.element)
    iter_args = [_create_value_like(writer, source), _create_value_like(writer, source)]
    results = [_create_value_like(writer, source), _create_value_like(writer, source)]
    lower_bound, upper_bound = writer.emit_constant("index", 0), _emit_trip_count(writer)
    bounds = f"{lower_bound} to {upper_bound} step {writer.emit_constant('index', writer.choose_int(1, 2))}"
    inits = f"iter_args({iter_args[0].name} = {source.name}, {iter_args[1].name} = {second_init.name})"
    inits += f" -> ({source.type}, {source.type})"
    with writer.open_region(
        f"{results[0].name}, {results[1].name} = scf.for {writer.create_name()} = {bounds} {inits} {{"
    ):
        writer.tensors_in_scope += iter_args
        yielded = writer.choose_order([_append_type_preserving_ops(writer, iter_args[0]), writer.choose(iter_args)])
        writer.lines.append(f"scf.yield {format_operands(yielded)}")
    writer.tensors_in_scope.append(results[1])
    return results[0]


def append_while(writer: Writer, source):
    result, before_arg, after_arg = (_create_value_like(writer, source) for _ in range(3))
    final_index, before_index, after_index = (writer.create_name() for _ in range(3))
    types = f"{source.type}, index"
    upper_bound = _emit_trip_count(writer)
    constant_one = writer.emit_constant("index", 1)
    inits = f"({before_arg.name} = {source.name}, {before_index} = {constant_one}) : ({types}) -> ({types})"
    with writer.open_region(f"{result.name}, {final_index} = scf.while {inits} {{", "} do {"):
        condition = writer.emit(f"arith.cmpi sle, {before_index}, {upper_bound} : index")
        writer.lines.append(f"scf.condition({condition}) {before_arg.name}, {before_index} : {types}")
    with writer.open_region(f"^bb0({after_arg.name}: {source.type}, {after_index}: index):"):
        updated = _append_type_preserving_ops(writer, after_arg)
        next_index = writer.emit(f"arith.addi {after_index}, {constant_one} : index")
        writer.lines.append(f"scf.yield {updated.name}, {next_index} : {types}")
    return result


def append_if(writer: Writer, source):
    result = _create_value_like(writer, source)
    condition = writer.emit(f"arith.cmpi slt, {_emit_trip_count(writer)}, {writer.emit_constant('index', 2)} : index")
    for header in (f"{result.name} = scf.if {condition} -> ({source.type}) {{", "else {"):
        with writer.open_region(header):
            yielded = source if writer.is_one_in(3) else append_binary_op(writer, source)
            writer.lines.append(f"scf.yield {format_operands([yielded])}")
    return result


def append_tiled_loop(writer: Writer, source):
    """Append an explicit loop over the tiles of one dimension. It omits a final partial tile."""
    if source.rank == 0 or 0 in source.shape:
        return None
    axis, is_parallel = writer.choose_int(0, source.rank - 1), writer.is_one_in(2)
    tile_size = max(writer.choose_int(1, 3), source.shape[axis] // 5)
    upper_bound = writer.emit_size_value(writer.create_size(source.shape[axis] // tile_size * tile_size))
    result = _create_value_like(writer, source)
    iter_arg = _create_value_like(writer, source)
    induction_variable = writer.create_name()
    init = f"({iter_arg.name} = {writer.emit_destination(source.sizes, source.element).name}) -> ({source.type})"
    if is_parallel:
        header = f"scf.forall ({induction_variable}) = (0) to ({upper_bound}) step ({tile_size}) shared_outs{init}"
    else:
        bounds = f"{writer.emit_constant('index', 0)} to {upper_bound} step {writer.emit_constant('index', tile_size)}"
        header = f"scf.for {induction_variable} = {bounds} iter_args{init}"
    sizes = [*source.sizes[:axis], Size(tile_size), *source.sizes[axis + 1 :]]
    offsets = join_commas(induction_variable if dimension == axis else 0 for dimension in range(source.rank))
    slice_spec = f"[{offsets}] [{join_commas(map(writer.emit_size, sizes))}] {[1] * source.rank}"
    with writer.open_region(f"{result.name} = {header} {{"):
        for tensor in (iter_arg, source):
            text = f"tensor.extract_slice {tensor.name}{slice_spec} : {source.type} to $"
            writer.tensors_in_scope.append(writer.emit_tensor_op(tensor, text, sizes=sizes))
        tile = append_binary_op(writer, writer.tensors_in_scope[-1])
        insertion = f"insert_slice {tile.name} into {iter_arg.name}{slice_spec} : {tile.type} into {source.type}"
        if is_parallel:
            writer.lines.append(f"scf.forall.in_parallel {{ tensor.parallel_{insertion} }}")
        else:
            writer.lines.append(f"scf.yield {writer.emit(f'tensor.{insertion}')} : {source.type}")
    return result
