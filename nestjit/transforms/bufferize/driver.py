"""The bufferization of functions and of their control flow."""

from collections.abc import Collection, Sequence
from functools import partial

from nestjit.analysis.effects import TO_BUFFER
from nestjit.analysis.in_place import analyze_in_place
from nestjit.analysis.loops import get_carried_arguments
from nestjit.analysis.tensor_views import filter_tensors
from nestjit.dialects import Trait, has_trait, lookup_symbol
from nestjit.ir.attributes import SymbolRef
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.types import FunctionType, MemRefType
from nestjit.transforms import build
from nestjit.transforms.buffer_aliases import resolve_all_buffer_aliases
from nestjit.transforms.bufferize.buffers import BufferizationOptions, BufferMap
from nestjit.transforms.bufferize.preparation import decompose_tensor_ops
from nestjit.transforms.bufferize.tensor_ops import TENSOR_RULES, create_subview
from nestjit.transforms.canonicalize.iter_args import erase_iter_args
from nestjit.transforms.rewriter import Rewriter, fail_match

_FORWARDING_OPS = ("scf.if", "affine.if", "scf.index_switch", "scf.execute_region", "scf.while")
"""They pass values to and from their regions, and store no tensor themselves."""


def bufferize(root: Op, rewriter: Rewriter, options: BufferizationOptions | None = None) -> None:
    """Rewrite the tensors of the functions in `root` as memrefs. No function writes to a tensor argument.

    An op that has no form on memrefs keeps its tensors, through `to_tensor` and `to_buffer`.
    """
    options = options or BufferizationOptions()
    if root.name != "func.func" and not has_trait(root, Trait.SYMBOL_TABLE):
        fail_match(root, "expected a module or a function")
    if options.function_boundaries and root.name == "func.func":
        fail_match(root, "bufferizing function boundaries also rewrites the callers, so it requires a module")
    functions = [op for op in root.walk() if op.name == "func.func" and not op.body.is_empty]
    referenced_symbols = {op.attributes["value"] for op in root.walk() if op.name == "func.constant"}
    converted_functions = {
        function
        for function in functions
        if options.function_boundaries and SymbolRef(function.get_attribute("sym_name", str)) not in referenced_symbols
    }
    for function in functions:
        decompose_tensor_ops(function, rewriter)
        _bufferize_function(function, BufferMap(analyze_in_place(function), options, converted_functions, rewriter))
    resolve_all_buffer_aliases(root)  # Later rewrites assume that every `to_tensor` has value semantics.


def _bufferize_function(function: Op, buffers: BufferMap) -> None:
    body = function.body
    if function in buffers.converted_functions:
        for argument in filter_tensors(body.arguments):
            argument.type = buffers.options.get_argument_type(argument.shaped_type)
            buffers.buffers[argument] = argument
        _bufferize_block(body, buffers)
        _forward_owned_buffers(body.terminator, buffers)
        types = (tuple(value.type for value in values) for values in (body.arguments, body.terminator.operands))
        function.attributes["function_type"] = FunctionType(*types)
    else:
        _bufferize_opaque_block(body, buffers)
    for cleanup in reversed(buffers.cleanups):
        cleanup()
    for op in reversed(list(function.walk())):
        if op.name == TO_BUFFER or has_trait(op, Trait.ALLOCATION) or has_trait(op, Trait.VIEW_LIKE):
            buffers.rewriter.erase_if_dead(op)


def _bufferize_block(block: Block, buffers: BufferMap, ops: Sequence[Op] | None = None) -> None:
    for op in block.without_terminator() if ops is None else ops:
        if has_trait(op, Trait.COUNTED_LOOP) or op.name == "scf.forall":
            _bufferize_loop(op, buffers)
        elif op.name in _FORWARDING_OPS:
            _bufferize_forwarding_op(op, buffers)
        elif _is_converted_call(op, buffers):
            _bufferize_call(op, buffers)
        else:
            _bufferize_other_op(op, buffers)


def _bufferize_other_op(op: Op, buffers: BufferMap) -> None:
    tensor_operands = [value for value in op.operands if value in buffers.buffers]
    rule = TENSOR_RULES.get(op.name) if tensor_operands or filter_tensors(op.results) else None
    is_bufferized = rule is not None and rule(op, buffers)
    for block in op.blocks:
        _bufferize_opaque_block(block, buffers)
    if not is_bufferized:
        op.remap_operands({tensor: buffers.convert_to_tensor(op, tensor) for tensor in tensor_operands})
        for result in filter_tensors(op.results):
            buffers.convert_to_buffer(Builder.create_after(op), result)


def _bufferize_opaque_block(block: Block, buffers: BufferMap) -> None:
    """Bufferize a block whose arguments and terminator keep their tensors."""
    ops = list(block)
    for argument in filter_tensors(block.arguments):
        buffers.convert_to_buffer(Builder(block, block.first, block.first.location if block.first else None), argument)
    _bufferize_block(block, buffers, ops)


def _forward_owned_buffers(terminator: Op, buffers: BufferMap, skipped_positions: Collection[int] = ()) -> None:
    """Make `terminator` pass owned buffers. The tensors at `skipped_positions` stay until a cleanup erases them."""
    values = terminator.get_values("operands")
    owned = iter(buffers.transfer_ownership(terminator, _drop_positions(values, skipped_positions), is_last_use=True))
    terminator.set_operands(
        operands=[value if position in skipped_positions else next(owned) for position, value in enumerate(values)]
    )


def _bufferize_forwarding_op(op: Op, buffers: BufferMap) -> None:
    if inits := op.get_values("inits"):
        op.set_operands(inits=buffers.transfer_ownership(op, inits, is_last_use=False))
    blocks = [block for block in op.blocks if not block.is_empty]
    for block in blocks:
        for argument in block.arguments:
            buffers.retype_as_owned(argument)
        _bufferize_block(block, buffers)
    shared_positions = []
    for result in filter_tensors(op.results) if has_trait(op, Trait.NON_REPETITIVE_REGIONS) else ():
        buffer, *others = {buffers[block.terminator.operands[result.position]] for block in blocks}
        is_unchanged = buffers.analysis.get_decision(result).storage == "unchanged"
        if is_unchanged and not others and not op.defines(buffer):
            buffers.buffers[result] = buffer
            shared_positions.append(result.position)
    for block in blocks:
        _forward_owned_buffers(block.terminator, buffers, shared_positions)
    for result in _drop_positions(op.results, shared_positions):
        buffers.retype_as_owned(result)

    def erase_shared_results() -> None:
        op.results = _drop_positions(op.results, shared_positions)
        for terminator in (block.terminator for block in blocks):
            terminator.set_operands(operands=_drop_positions(terminator.get_values("operands"), shared_positions))

    buffers.cleanups.append(erase_shared_results)


def _drop_positions(values: Sequence[Value], positions: Collection[int]) -> list[Value]:
    return [value for position, value in enumerate(values) if position not in positions]


def _bufferize_loop(loop: Op, buffers: BufferMap) -> None:
    """Give each loop-carried tensor one buffer outside the loop, unless its shape may change between iterations."""
    arguments, inits = get_carried_arguments(loop), list(loop.get_values("inits"))
    fixed_positions, updated_buffers = list[int](), dict[Value, Value]()
    for position, (argument, result, init) in enumerate(zip(arguments, loop.results, inits)):
        if result not in buffers.analysis.decisions:
            [inits[position]] = buffers.transfer_ownership(loop, [init], is_last_use=False)
            buffers.retype_as_owned(argument)
            buffers.retype_as_owned(result)
            continue
        fixed_positions.append(position)
        buffer = buffers[init]
        if buffers.analysis.get_decision(result).storage != "unused":
            is_read = buffers.analysis.liveness.is_init_read(loop, position)
            buffer = updated_buffers[argument] = buffers.get_destination(loop, result, init, is_read=is_read)
        buffers.buffers[argument] = buffers.buffers[result] = buffer
    loop.set_operands(inits=inits)
    _bufferize_block(loop.body, buffers)

    terminator = loop.body.terminator
    builder = Builder.create_before(terminator)
    if loop.name == "scf.forall":
        assignments = []
        for insertion in terminator.body:
            source, dest = insertion.get_operand("source"), insertion.get_operand("dest")
            if dest in updated_buffers:
                assignments.append((source, create_subview(builder, updated_buffers[dest], insertion, source)))
            buffers.rewriter.erase(insertion)
    else:
        pairs = zip(terminator.get_values("operands"), arguments)
        assignments = [(value, updated_buffers[argument]) for value, argument in pairs if argument in updated_buffers]
        _forward_owned_buffers(terminator, buffers, fixed_positions)
    buffers.copy_in_parallel(builder, assignments)
    buffers.cleanups.append(partial(erase_iter_args, loop, fixed_positions))


def _is_converted_call(op: Op, buffers: BufferMap) -> bool:
    return (
        op.name == "func.call"
        and lookup_symbol(op, op.get_attribute("callee", SymbolRef).name) in buffers.converted_functions
    )


def _bufferize_call(call: Op, buffers: BufferMap) -> None:
    builder = Builder.create_before(call)

    def convert_operand(value: Value) -> Value:
        buffer = buffers[value]
        if value not in buffers.buffers or not isinstance(buffer.type, MemRefType):
            return value
        if buffers.options.identity_layout and buffer.type.layout is not None:
            buffer = buffers.clone_tensor(builder, value)
        return build.create_cast(builder, buffer, buffers.options.get_argument_type(buffer.shaped_type))

    call.set_operands(operands=list(map(convert_operand, call.operands)))
    for result in call.results:
        buffers.retype_as_owned(result)
