"""Random transform scripts. Each step is chosen for the payload that the previous steps produced."""

import nestjit
from nestjit.analysis.loops import TILE_LOOPS
from nestjit.dialects import Trait, verify
from nestjit.dialects.structured import as_structured_op
from nestjit.script import apply_script
from nestjit.script.handle_steps import walk_post_order
from nestjit.script.pattern_steps import PATTERN_SETS
from nestjit.syntax import print_op
from nestjit.transforms.passes import PASSES
from nestjit.transforms.tiling import get_tiling_interface, is_tileable
from tests.properties import lowering_steps
from tests.properties.writer import SMALL, BodyWriter, is_float, join_commas

HANDLE_TYPE = "!transform.any_op"

COUNTED_LOOP_NAMES = sorted(Trait.COUNTED_LOOP.op_names)


class NoTargetError(Exception):
    """The payload has no op to which the step applies."""


def format_script(lines):
    header = f"transform.named_sequence @__transform_main(%root: {HANDLE_TYPE} {{transform.readonly}})"
    body = "\n    ".join([*lines, "transform.yield"])
    return f"module attributes {{transform.with_named_sequence}} {{\n  {header} {{\n    {body}\n  }}\n}}\n"


class ScriptWriter(BodyWriter):
    """Applies steps to a copy of a program, and records the text of those that succeed."""

    def __init__(self, random, text, scale=SMALL, log=print):
        """Parse the payload `text`. `log` receives the script before each step, and again after a rollback."""
        super().__init__(random)
        self.payload, self.scale, self.log = nestjit.parse(text).op.clone(), scale, log
        self.fixed_tile_sizes = self.choose([[2], [2, 3], [1, 2], [3]])
        self.use_forall = self.is_one_in(3)
        self.applied_steps = []

    @property
    def script(self):
        return format_script(self.lines)

    def try_step(self, generator):
        original_ir, first_line = print_op(self.payload), len(self.lines)
        try:
            generator(self)
            self.log(self.script)
            apply_script(self.payload, nestjit.parse(format_script(self.lines[first_line:])).op)
        except nestjit.TransformError, NoTargetError:
            assert print_op(self.payload) == original_ir, f"{generator.__name__} failed but modified the IR"
            del self.lines[first_line:]
            self.log(self.script)
        else:
            verify(self.payload)
            self.applied_steps.append(generator.__name__)

    def choose_target(self, candidates):
        if not (candidates := list(candidates)):
            raise NoTargetError
        return self.choose(candidates)

    def find_ops(self, *op_names):
        return [op for op in self.payload.walk() if op.name in op_names]

    def choose_op_with_loops(self, predicate=is_tileable):
        op = self.choose_target(op for op in self.payload.walk() if predicate(op) and get_tiling_interface(op).extents)
        return self.emit_handle(op), op, len(get_tiling_interface(op).extents)

    def emit_handle(self, op):
        matches = [candidate for candidate in walk_post_order(self.payload) if candidate.name == op.name]
        [match_handle] = self.emit_step(f'structured.match ops{{["{op.name}"]}} in %root', 1)
        if len(matches) == 1:
            return match_handle
        return self.emit_step(f"split_handle {match_handle}", len(matches))[matches.index(op)]

    def emit_step(self, text, result_count, operand_count=1):
        results = [self.create_name() for _ in range(result_count)]
        signature = f"({join_commas([HANDLE_TYPE] * operand_count)}) -> ({join_commas([HANDLE_TYPE] * result_count)})"
        self.lines.append(f"{join_commas(results)} = transform.{text} : {signature}")
        return results

    def emit_statement(self, text):
        self.lines.append(f"transform.{text} : {HANDLE_TYPE}")

    def choose_tile_sizes(self, loop_count):
        candidates = [2, 3, 1, 4, 6] if self.scale is SMALL else [1, 4, 7, 8, 16, 24, 33]
        sizes = [0 if self.is_one_in(3) else self.choose(candidates) for _ in range(loop_count)]
        return sizes if any(sizes) else [2, *sizes[1:]]


def _count_tiled_loops(sizes):
    return sum(size != 0 for size in sizes)


def append_tile(writer: ScriptWriter):
    target, _, loop_count = writer.choose_op_with_loops()
    sizes, permutation = writer.choose_tile_sizes(loop_count), writer.choose_order(range(loop_count))
    if writer.is_one_in(2):
        writer.emit_step(
            f"structured.tile_using_forall {target} {writer.choose(['tile_sizes', 'num_threads'])} {sizes}", 2
        )
    else:
        text = f"structured.tile_using_for {target} tile_sizes {sizes} interchange = {permutation}"
        writer.emit_step(text, 1 + _count_tiled_loops(sizes))


def append_fixed_tile(writer: ScriptWriter):
    """Tile with the writer's fixed tile sizes, to create loops that can be coalesced or fused as siblings."""
    target, _, loop_count = writer.choose_op_with_loops(lambda op: is_tileable(op) and op.parent_op.name == "func.func")
    sizes = writer.fixed_tile_sizes[:loop_count]
    if writer.use_forall:
        writer.emit_step(f"structured.tile_using_forall {target} tile_sizes {sizes}", 2)
    else:
        writer.emit_step(f"structured.tile_using_for {target} tile_sizes {sizes}", 1 + len(sizes))


def append_tile_and_fuse(writer: ScriptWriter):
    target, _, loop_count = writer.choose_op_with_loops()
    sizes = writer.choose_tile_sizes(loop_count)
    permutation = writer.choose_order(range(loop_count))
    is_parallel = writer.is_one_in(2)
    if writer.is_one_in(3):
        text = f"test.fuse_and_yield {target} {sizes} interchange {permutation} use_forall {str(is_parallel).lower()}"
    else:
        flags = ["apply_cleanup"] * writer.is_one_in(2) + ["use_forall"] * is_parallel
        text = f"structured.fuse {target} tile_sizes {sizes} interchange {permutation} {{{join_commas(flags)}}}"
    writer.emit_step(text, 2 if is_parallel else 1 + _count_tiled_loops(sizes))


def append_tile_reduction(writer: ScriptWriter):
    target, op, loop_count = writer.choose_op_with_loops(
        lambda op: as_structured_op(op) and any(as_structured_op(op).is_reduction)
    )
    clause = writer.choose(["for {} by tile_sizes", "forall {} by tile_sizes", "forall {} by num_threads"])
    text = f"structured.tile_reduction_using_{clause.format(target)} = {writer.choose_tile_sizes(loop_count)}"
    writer.emit_step(text, 2 + 2 * len(op.get_values("outputs")))


def append_fuse_consumer(writer: ScriptWriter):
    candidates = [
        (user, loop) for loop in writer.find_ops(*TILE_LOOPS) for result in loop.results for user in result.users
    ]
    consumer, loop = map(writer.emit_handle, writer.choose_target(pair for pair in candidates if is_tileable(pair[0])))
    writer.emit_step(f"test.fuse_consumer {consumer} into ({loop})", 2, operand_count=2)


def append_fuse_producer(writer: ScriptWriter):
    candidates = [
        (value.producer, loop)
        for loop in writer.find_ops(*TILE_LOOPS)
        for value in loop.operands + loop.get_captured_values()
    ]
    producer, loop = map(
        writer.emit_handle, writer.choose_target(pair for pair in candidates if pair[0] and is_tileable(pair[0]))
    )
    writer.emit_step(f"structured.fuse_into_containing_op {producer} into {loop}", 2, operand_count=2)


def append_split(writer: ScriptWriter):
    target, _, loop_count = writer.choose_op_with_loops()
    dimension, split_point = writer.choose_int(0, loop_count - 1), writer.choose_int(1, 5)
    writer.emit(f"transform.structured.split {target} after {split_point} {{dimension = {dimension}}} : {HANDLE_TYPE}")


def append_generalize(writer: ScriptWriter):
    target, _, _ = writer.choose_op_with_loops(as_structured_op)
    writer.emit_step(f"structured.generalize {target}", 1)


def append_interchange(writer: ScriptWriter):
    target, _, loop_count = writer.choose_op_with_loops(lambda op: op.name == "linalg.generic")
    writer.emit_step(
        f"structured.interchange {target} iterator_interchange = {writer.choose_order(range(loop_count))}", 1
    )


def _format_literal(number, element):
    if element.startswith("complex<"):
        return f"[{join_commas(_format_literal(part, element[8:-1]) for part in (number, 0))}]"
    return f"{float(number) if is_float(element) else number} : {element}"


def append_pad(writer: ScriptWriter):
    target, op, loop_count = writer.choose_op_with_loops(as_structured_op)
    dimensions = writer.choose_order(range(loop_count))[: writer.choose_int(1, loop_count)]
    padding_value = writer.choose([0, 0, 1])
    elements = [str(argument.type) for argument in op.body.arguments]
    values = join_commas(_format_literal(padding_value, element) for element in elements)
    copy_back_op = writer.choose(["none", "linalg.copy", "bufferization.materialize_in_destination"])
    attributes = f'{{padding_values = [{values}], padding_dimensions = {dimensions}, copy_back_op = "{copy_back_op}"}}'
    writer.emit_step(
        f"structured.pad {target} pad_to_multiple_of {[writer.choose_int(1, 4) for _ in dimensions]} {attributes}", 3
    )


def append_decompose(writer: ScriptWriter):
    steps = {
        "linalg.softmax": ("decompose_interface", 1),
        "linalg.pack": ("lower_pack", 3),
        "linalg.unpack": ("lower_unpack", 4),
    }
    op = writer.choose_target(writer.find_ops(*steps))
    name, result_count = steps[op.name]
    writer.emit_step(f"structured.{name} {writer.emit_handle(op)}", result_count)


def append_patterns(writer: ScriptWriter):
    function = writer.emit_handle(writer.choose_target(writer.find_ops("func.func")))
    writer.emit_statement(
        f"apply_patterns to {function} {{ transform.apply_patterns.{writer.choose(sorted(PATTERN_SETS))} }}"
    )


def append_pass(writer: ScriptWriter):
    name = writer.choose([*sorted(PASSES), "canonicalize", "canonicalize", "linalg-fuse-elementwise-ops"])
    writer.emit_step(
        f'apply_registered_pass "{name}" to {writer.emit_handle(writer.choose_target(writer.find_ops("func.func")))}', 1
    )


def append_unroll(writer: ScriptWriter):
    loop = writer.emit_handle(writer.choose_target(writer.find_ops(*COUNTED_LOOP_NAMES)))
    writer.emit_statement(
        f"loop.{writer.choose(['unroll', 'unroll_and_jam'])} {loop} {{factor = {writer.choose_int(2, 4)}}}"
    )


def append_peel(writer: ScriptWriter):
    loop = writer.emit_handle(writer.choose_target(writer.find_ops(*COUNTED_LOOP_NAMES)))
    writer.emit_step(f"loop.peel {loop} {{peel_front = {writer.choose(['false', 'true'])}}}", 2)


def append_coalesce(writer: ScriptWriter):
    writer.emit_step(
        f"loop.coalesce {writer.emit_handle(writer.choose_target(writer.find_ops(*COUNTED_LOOP_NAMES)))}", 1
    )


def append_fuse_siblings(writer: ScriptWriter):
    loops = writer.find_ops(*COUNTED_LOOP_NAMES, "scf.forall")
    candidates = (
        (loop, sibling) for loop in loops for sibling in loop.block if sibling.name == loop.name and sibling is not loop
    )
    target, source = map(writer.emit_handle, writer.choose_target(candidates))
    writer.emit_step(f"loop.fuse_sibling {target} into {source}", 1, operand_count=2)


TILINGS = (append_tile, append_tile_and_fuse, append_tile_and_fuse, append_tile_reduction)
FUSIONS = (append_fuse_consumer, append_fuse_producer)
LOOP_STEPS = (append_unroll, append_unroll, append_peel, append_coalesce, append_fuse_siblings, append_pass)
STEP_GENERATORS = (
    *TILINGS,
    *FUSIONS,
    *LOOP_STEPS,
    append_split,
    append_generalize,
    append_interchange,
    append_pad,
    append_decompose,
    append_patterns,
    append_pass,
    *lowering_steps.LOWERING_STEPS,
)
SCRIPT_TEMPLATES = {
    "any": [STEP_GENERATORS] * 5,
    "after_tiling": [TILINGS, *[STEP_GENERATORS] * 3],
    "fusion": [[append_tile], *[FUSIONS] * 3, STEP_GENERATORS],
    "tile_loops": [*[[append_fixed_tile]] * 3, *[LOOP_STEPS] * 3],
    "siblings": [*[[append_fixed_tile]] * 5, [append_fuse_siblings], STEP_GENERATORS],
    "passes": [[append_pass]] * 4,
    "loops": [(append_tile, append_split, append_interchange), *[LOOP_STEPS] * 4],
    "packing": [lowering_steps.PACKINGS, *[lowering_steps.FORM_STEPS] * 2, STEP_GENERATORS, [append_patterns]],
    "vectors": [
        *[TILINGS] * 2, *[lowering_steps.VECTORIZATIONS] * 2, [lowering_steps.append_hoist], [append_patterns],
        [lowering_steps.append_bufferize, append_pass],
    ],
    "buffers": [
        TILINGS, STEP_GENERATORS, [lowering_steps.append_bufferize], [append_tile], lowering_steps.MEMREF_STEPS,
        lowering_steps.VECTORIZATIONS, [lowering_steps.append_hoist, append_patterns],
    ],
}  # fmt: skip
"""For each script template, the candidate generators of each step."""
