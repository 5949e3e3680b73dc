"""Helpers that run a program under each execution mode, and allocate arrays next to guard pages."""

import ctypes
import mmap

import numpy as np

import nestjit

EXECUTION_MODES = ("interpreter", "as-written", "script", "unfused", "auto")
_SCRIPT = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    STEPS
    transform.yield
  }
}"""
_TILE = """
%ops = transform.structured.match interface{LinalgOp} in %root : (!transform.any_op) -> !transform.any_op
%tiles, %loops = transform.structured.tile_using_forall %ops tile_sizes [24]
  : (!transform.any_op) -> (!transform.any_op, !transform.any_op)"""
_CANONICALIZE = """
%functions = transform.structured.match ops{["func.func"]} in %root : (!transform.any_op) -> !transform.any_op
transform.apply_patterns to %functions { transform.apply_patterns.canonicalization } : !transform.any_op"""


def create_runner(mode, text, **options):
    """Return a callable for `text` in `mode`. "script" tiles the first loop of each linalg op and canonicalizes."""
    if mode == "interpreter":
        return nestjit.interpret(text, **options)
    script = _SCRIPT.replace("STEPS", _TILE * ("linalg." in text) + _CANONICALIZE)
    return nestjit.jit(text, schedule=script if mode == "script" else mode, **options)


def allocate_guarded_bytes(byte_count, *, at_end=True):
    """Return `byte_count` zeros between two guard pages, adjacent to the second if `at_end`, else to the first."""
    page_bytes = mmap.PAGESIZE
    capacity_bytes = -(-byte_count // page_bytes) * page_bytes
    memory = np.frombuffer(mmap.mmap(-1, capacity_bytes + 2 * page_bytes), np.uint8)
    for offset in (0, page_bytes + capacity_bytes):
        assert (
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(page_bytes), 0)
            == 0
        )
    return memory[page_bytes + (capacity_bytes - byte_count) * at_end :][:byte_count]


def copy_with_guard_pages(array, *, at_end=True):
    copy = allocate_guarded_bytes(array.nbytes, at_end=at_end).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
