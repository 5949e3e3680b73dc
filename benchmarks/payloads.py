"""A payload of configurable length for each pass and for the main transform ops, which that rewrite changes."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.programs import MUL
from benchmarks.writer import Writer

# A snippet computes %out from %in. Both have type $T.
_T, _TILE = "tensor<64x64xf32>", "tensor<8x64xf32>"
_format_exp = "linalg.exp ins({} : $T) outs(%in : $T) -> $T\n".format
_MATMUL = "linalg.matmul ins(%in, %in : $T, $T) outs(%in : $T) -> $T\n"
_INDEX_CONSTANTS = "".join(f"%c{value} = arith.constant {value} : index\n" for value in (0, 1, 5, 64))


def _format_generic(source: str, shape: str = "64x64", output: str = "%in") -> str:
    dimensions = ", ".join("ijk"[: shape.count("x") + 1])
    indexing_map = f"affine_map<({dimensions}) -> ({dimensions})>"
    iterator_types = re.sub(r"\w", '"parallel"', dimensions)
    type_ = f"tensor<{shape}xf32>"
    return f"""linalg.generic {{indexing_maps = [{indexing_map}, {indexing_map}], iterator_types = [{iterator_types}]}}
        ins({source} : {type_}) outs({output} : {type_}) {{
      ^bb0(%x: f32, %unused: f32):
        %y = math.exp %x : f32
        linalg.yield %y : f32
      }} -> {type_}\n"""


def _format_forall(name: str, source: str = "%in") -> str:
    return f"""{name} = scf.forall (%i) = (0) to (64) step (8) shared_outs(%all = %in) -> ($T) {{
      %rows = tensor.extract_slice {source}[%i, 0] [8, 64] [1, 1] : $T to {_TILE}
      scf.forall.in_parallel {{ tensor.parallel_insert_slice %rows into %all[%i, 0] [8, 64] [1, 1] : {_TILE} into $T }}
    }}\n"""


def _format_memref_loops(loops: str) -> str:
    """Return a snippet that runs `loops` on a memref. `loops` defines %i and %j, and `$B` stands for its body."""
    body = "%x = memref.load %m[%i, %j] : $M\n%y = arith.constant 2.0 : f32\n%z = arith.mulf %x, %y : f32\n"
    prologue = f"{_INDEX_CONSTANTS}%m = memref.alloc() : $M\n"
    epilogue = "\n%out = bufferization.to_tensor %m restrict : $M to $T\n"
    return (prologue + loops.replace("$B", f"{body}memref.store %z, %m[%i, %j] : $M") + epilogue).replace(
        "$M", "memref<64x64xf32>"
    )


_ONE_MATMUL, _ONE_GENERIC = f"%out = {_MATMUL}", f"%out = {_format_generic('%in')}"
_MATMUL_THEN_EXP = f"%p = {_MATMUL}%out = {_format_exp('%p')}"
_LOOP_THEN_EXP = f"{_format_forall('%p')}%out = {_format_exp('%p')}"
_NEST = _format_memref_loops("scf.for %i = %c0 to %c64 step %c5 { scf.for %j = %c0 to %c64 step %c1 { $B } } {outer}")
_AFFINE_NEST = _format_memref_loops("affine.for %i = 0 to 64 { affine.for %j = 0 to 64 { $B } } {outer}")
_FORALL = _format_memref_loops("scf.forall (%i, %j) in (64, 64) { $B }")
_REDUNDANT_OPS = f"%dead = {_format_exp('%in')}%p = {_format_exp('%in')}%out = {_format_exp('%p')}"
_PACKED, _LAYOUT = "tensor<8x8x8x8xf32>", "inner_dims_pos = [0, 1] inner_tiles = [8, 8]"
_PACKING = f"""%e = tensor.empty() : {_PACKED}
    %p = linalg.pack %in {_LAYOUT} into %e : $T -> {_PACKED}
    %out = linalg.unpack %p {_LAYOUT} into %in : {_PACKED} -> $T\n"""
_SOFTMAX = "%out = linalg.softmax dimension(1) ins(%in : $T) outs(%in : $T) -> $T\n"
_ALLOCATION_IN_LOOP = _format_memref_loops(
    """scf.for %i = %c0 to %c64 step %c1 {
      %scratch = memref.alloc() : $M
      linalg.exp ins(%m : $M) outs(%scratch : $M)
      linalg.abs ins(%scratch : $M) outs(%m : $M)
    }"""
)
_ROWS = "[0, 0] [8, 64] [1, 1]"
_EMPTY_THEN_INSERT = f"""%e = tensor.empty() : {_TILE}
    %zero = arith.constant 0.0 : f32
    %rows = linalg.fill ins(%zero : f32) outs(%e : {_TILE}) -> {_TILE}
    %out = tensor.insert_slice %rows into %in{_ROWS} : {_TILE} into $T\n"""
_SUBSET_IN_LOOP = f"""{_INDEX_CONSTANTS}%out = scf.for %i = %c0 to %c5 step %c1 iter_args(%all = %in) -> ($T) {{
      %rows = tensor.extract_slice %all{_ROWS} : $T to {_TILE}
      %next = linalg.exp ins(%rows : {_TILE}) outs(%rows : {_TILE}) -> {_TILE}
      %updated = tensor.insert_slice %next into %all{_ROWS} : {_TILE} into $T
      scf.yield %updated : $T
    }}\n"""
_BRANCH = f"""%first = arith.constant 0 : index
    %x = tensor.extract %in[%first, %first] : $T
    %is_nan = arith.cmpf uno, %x, %x : f32
    cf.cond_br %is_nan, ^join(%in : $T), ^update
    ^update:
    %p = {_format_exp("%in")}cf.br ^join(%p : $T)
    ^join(%out: $T):\n"""


def _format_reshape_chain(row_count: int, group_count: int) -> str:
    """Return a snippet with a 2-D elementwise op, an expand_shape, and a 3-D elementwise op."""
    shape, sizes = f"{group_count}x{row_count}x64", [group_count, row_count, 64]
    return f"""%p = {_format_generic("%in")}
    %q = tensor.expand_shape %p [[0, 1], [2]] output_shape {sizes} : $T into tensor<{shape}xf32>
    %e = tensor.empty() : tensor<{shape}xf32>
    %r = {_format_generic("%q", shape, "%e")}
    %out = tensor.collapse_shape %r [[0, 1], [2]] : tensor<{shape}xf32> into $T\n"""


def repeat_snippet(snippet: str, length: int) -> str:
    """Return a function with `length` copies of `snippet`, each of which uses the result of the previous copy."""

    def format_copy(index: int) -> str:
        names = {"%in": f"%t{index}", "%out": f"%t{index + 1}"}
        return re.sub(r"[%^]\w+", lambda name: names.get(name[0], f"{name[0]}_{index}"), snippet)

    body = "".join(map(format_copy, range(length)))
    return f"func.func @main(%t0: $T) -> $T {{\n{body}return %t{length} : $T\n}}".replace("$T", _T)


def build_elementwise_chain(length: int) -> str:
    """Return a function with `length` elementwise ops, each of which uses the result of the previous op."""
    writer = Writer()
    first = last = writer.add_argument(64, 64)
    for _ in range(length):
        last = writer.emit_map("ij,ij->ij", [last, first], MUL)
    return writer.format_function(last)


def _build_chain_with_script(length: int) -> str:
    return build_elementwise_chain(length) + STEPS["generalize"].script


PASS_PAYLOADS: dict[str, Callable[[int], str]] = {
    "linalg-fuse-elementwise-ops": build_elementwise_chain,
    "test-transform-dialect-erase-schedule": _build_chain_with_script,
} | {
    name: partial(repeat_snippet, snippet)
    for name, snippet in {
        "affine-loop-coalescing": _AFFINE_NEST,
        "buffer-deallocation-pipeline": _ALLOCATION_IN_LOOP,
        "buffer-loop-hoisting": _ALLOCATION_IN_LOOP,
        "canonicalize": _NEST + f"%dead = {_format_exp('%in')}",
        "convert-linalg-to-loops": _ALLOCATION_IN_LOOP,
        "cse": _REDUNDANT_OPS,
        "dce": _REDUNDANT_OPS,
        "eliminate-empty-tensors": _EMPTY_THEN_INSERT,
        "empty-tensor-to-alloc-tensor": _EMPTY_THEN_INSERT,
        "lift-cf-to-scf": _BRANCH,
        "linalg-fold-unit-extent-dims": _format_reshape_chain(64, 1),
        "linalg-generalize-named-ops": _ONE_MATMUL,
        "linalg-specialize-generic-ops": _ONE_GENERIC,
        "loop-invariant-code-motion": _NEST,
        "loop-invariant-subset-hoisting": _SUBSET_IN_LOOP,
        "one-shot-bufferize": _MATMUL_THEN_EXP,
        "propagate-reshapes": _format_reshape_chain(8, 8),
        "scf-forall-to-for": _FORALL,
        "scf-forall-to-parallel": _FORALL,
    }.items()
}


@dataclass(frozen=True)
class Step:
    payload: str
    target: str
    """The op name or attribute name that `structured.match` selects."""
    text: str
    """The transform ops to apply to each match `%op`. `$H` is the handle type; `-> N` is a signature with N results."""

    @property
    def script(self) -> str:
        query = f'ops{{["{self.target}"]}}' if "." in self.target else f"attributes {{{self.target}}}"
        text = f"""module attributes {{transform.with_named_sequence}} {{
          transform.named_sequence @__transform_main(%root: $H) {{
            %ops = transform.structured.match {query} in %root -> 1
            transform.foreach %ops : $H {{
            ^bb0(%op: $H):
              {self.text}
            }}
            transform.yield
          }}
        }}"""
        text = re.sub(r"-> (\d)", lambda match: f": ($H) -> ({', '.join(['$H'] * int(match[1]))})", text)
        return text.replace("$H", "!transform.any_op")


_PRODUCER, _BINARY_SIGNATURE = "%producer = transform.get_producer_of_operand %op[0] -> 1\n", ": ($H, $H) -> ($H, $H)"
_MATMUL_STEPS = {
    "tile_using_for": "tile_sizes [8, 8, 8] -> 4",
    "tile_using_forall": "tile_sizes [8, 8] -> 2",
    "tile_reduction_using_for": "by tile_sizes = [0, 0, 8] -> 4",
    "tile_reduction_using_forall": "by num_threads = [0, 0, 4] -> 4",
    "generalize": "-> 1",
    "pack": "packed_sizes = [8, 16, 4] -> 1",
    "vectorize": "vector_sizes [64, 64, 64] : $H",
    "split_reduction": "{split_factor = 4} -> 4",
    "split": "after 20 {dimension = 0} : $H",
    "pad": "pad_to_multiple_of [24] {padding_dimensions = [0],"
    " padding_values = [0.0 : f32, 0.0 : f32, 0.0 : f32]} -> 3",
}
STEPS = {
    name: Step(_ONE_MATMUL, "linalg.matmul", f"transform.structured.{name} %op {suffix}")
    for name, suffix in _MATMUL_STEPS.items()
} | {
    "fuse": Step(_MATMUL_THEN_EXP, "linalg.exp", "transform.structured.fuse %op tile_sizes [8, 8] {use_forall} -> 2"),
    "fuse_into_containing_op": Step(
        f"%p = {_format_exp('%in')}{_format_forall('%out', '%p')}",
        "tensor.extract_slice",
        f'{_PRODUCER}%loop = transform.get_parent_op %op {{op_name = "scf.forall"}} -> 1\n'
        f"transform.structured.fuse_into_containing_op %producer into %loop {_BINARY_SIGNATURE}",
    ),
    "fuse_consumer": Step(
        _LOOP_THEN_EXP,
        "linalg.exp",
        f"{_PRODUCER}transform.test.fuse_consumer %op into (%producer) {_BINARY_SIGNATURE}",
    ),
    "fuse_sibling": Step(
        f"{_format_forall('%p')}{_format_forall('%q')}%out = linalg.add ins(%p, %q : $T, $T) outs(%in : $T) -> $T\n",
        "linalg.add",
        f"{_PRODUCER}%other = transform.get_producer_of_operand %op[1] -> 1\n"
        "transform.loop.fuse_sibling %producer into %other : ($H, $H) -> $H",
    ),
    "interchange": Step(
        _ONE_GENERIC, "linalg.generic", "transform.structured.interchange %op iterator_interchange = [1, 0] -> 1"
    ),
    "decompose_interface": Step(_SOFTMAX, "linalg.softmax", "transform.structured.decompose_interface %op -> 1"),
    "lower_pack": Step(_PACKING, "linalg.pack", "transform.structured.lower_pack %op -> 3"),
    "lower_unpack": Step(_PACKING, "linalg.unpack", "transform.structured.lower_unpack %op -> 4"),
    "coalesce": Step(_NEST, "outer", "transform.loop.coalesce %op -> 1"),
    "peel": Step(_NEST, "outer", "transform.loop.peel %op -> 2"),
    "unroll": Step(_NEST, "outer", "transform.loop.unroll %op {factor = 4} : $H"),
    "unroll_and_jam": Step(_AFFINE_NEST, "outer", "transform.loop.unroll_and_jam %op {factor = 4} : $H"),
}
