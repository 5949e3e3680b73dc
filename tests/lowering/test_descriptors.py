"""The ops on a memref's descriptor and allocation, in the interpreter and in compiled code."""

import tracemalloc

import numpy as np
import pytest

import nestjit
from tests.faults import copy_with_guard_pages, create_runner

pytestmark = pytest.mark.parametrize("mode", ["interpreter", "auto"])

VIEW = "memref<?xi32, strided<[?], offset: ?>>"
METADATA = f"{VIEW} -> memref<i32>, index, index, index"
REINTERPRET = f"""
func.func @main(%buffer: memref<?xi32>, %offset: index, %size: index, %stride: index) -> {VIEW} {{
  %view = memref.reinterpret_cast %buffer to offset: [%offset], sizes: [%size], strides: [%stride]
      : memref<?xi32> to {VIEW}
  return %view : {VIEW}
}}"""


def test_reinterpret_cast_is_checked_against_the_allocation(mode):
    function, buffer = create_runner(mode, REINTERPRET), copy_with_guard_pages(np.arange(8, dtype=np.int32))
    assert function(buffer, 1, 3, 3).tolist() == [1, 4, 7]
    assert function(buffer, 7, 4, -2).tolist() == [7, 5, 3, 1]
    assert function(buffer, 2, 3, 0).tolist() == [2, 2, 2]
    assert function(buffer, 99, 0, 5).tolist() == []
    assert function(buffer, 7, 1, 2**62).tolist() == [7]
    for offset, size, stride in (2, 3, 3), (-1, 2, 1), (5, 4, -2), (8, 1, 1), (0, 5, 2**62), (2**63 - 1, 2, 1):
        with pytest.raises(nestjit.ExecutionError, match="out of bounds for an allocation of elements \\[0, 8\\)"):
            function(buffer, offset, size, stride)
    with pytest.raises(nestjit.ExecutionError, match="out of bounds"):
        function(np.arange(20, dtype=np.int32)[4:12], 8, 1, 1)


def test_offset_and_allocation_pass_through_loops_branches_and_recursive_calls(mode):
    text = f"""
    func.func private @advance(%view: {VIEW}, %count: index) -> {VIEW} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %is_done = arith.cmpi eq, %count, %c0 : index
      cf.cond_br %is_done, ^exit(%view : {VIEW}), ^recurse
    ^recurse:
      %base, %offset, %size, %stride = memref.extract_strided_metadata %view : {METADATA}
      %next_offset = arith.addi %offset, %stride : index
      %next = memref.reinterpret_cast %base to offset: [%next_offset], sizes: [%size], strides: [%stride]
          : memref<i32> to {VIEW}
      %remaining = arith.subi %count, %c1 : index
      %result = call @advance(%next, %remaining) : ({VIEW}, index) -> {VIEW}
      cf.br ^exit(%result : {VIEW})
    ^exit(%last: {VIEW}):
      return %last : {VIEW}
    }}
    func.func @main(%buffer: memref<16xi32>, %count: index) -> (index, i32, i32) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %first = memref.subview %buffer[%c1] [%c2] [%c2] : memref<16xi32> to {VIEW}
      %last = scf.for %i = %c0 to %count step %c1 iter_args(%view = %first) -> {VIEW} {{
        %next = func.call @advance(%view, %i) : ({VIEW}, index) -> {VIEW}
        scf.yield %next : {VIEW}
      }}
      %base, %offset, %size, %stride = memref.extract_strided_metadata %last : {METADATA}
      %element = memref.load %last[%c1] : {VIEW}
      %base_element = memref.load %base[] : memref<i32>
      return %offset, %element, %base_element : index, i32, i32
    }}"""
    function, buffer = create_runner(mode, text), np.arange(100, 116, dtype=np.int32)
    assert function(buffer, 0) == (1, 103, 100)
    assert function(buffer, 4) == (13, 115, 100)
    with pytest.raises(nestjit.ExecutionError, match="elements 15 to 17 are out of bounds"):
        function(buffer, 5)


def test_base_buffer_of_an_empty_memref_cannot_be_read(mode):
    text = """
    func.func @main(%buffer: memref<?xi32>) -> i32 {
      %base, %offset, %size, %stride = memref.extract_strided_metadata %buffer
          : memref<?xi32> -> memref<i32>, index, index, index
      %element = memref.load %base[] : memref<i32>
      return %element : i32
    }"""
    function = create_runner(mode, text)
    assert function(np.array([7], np.int32)) == 7
    with pytest.raises(nestjit.ExecutionError, match="the base buffer is outside"):
        function(copy_with_guard_pages(np.zeros(0, np.int32)))


def test_views_alias_the_bytes_of_their_source(mode):
    text = """
    func.func @main(%shift: index, %size: index) -> (i8, i16) {
      %c0 = arith.constant 0 : index
      %c5 = arith.constant 5 : index
      %c6 = arith.constant 6 : index
      %value = arith.constant 0x04030201 : i32
      %bytes = memref.alloc() : memref<16xi8>
      %words = memref.view %bytes[%shift][%size] : memref<16xi8> to memref<?xi32>
      %halves = memref.view %bytes[%c6][] : memref<16xi8> to memref<i16>
      linalg.fill ins(%value : i32) outs(%words : memref<?xi32>)
      %byte = memref.load %bytes[%c5] : memref<16xi8>
      %half = memref.load %halves[] : memref<i16>
      return %byte, %half : i8, i16
    }"""
    function = create_runner(mode, text)
    assert [function(4, 3), function(3, 2), function(16, 0)] == [(2, 0x0403), (3, 0x0104), (0, 0)]
    for shift, size in (4, 4), (-4, 1), (17, 0):
        with pytest.raises(nestjit.ExecutionError, match="out of bounds for 16 bytes"):
            function(shift, size)


def test_reshape_and_memory_space_cast_alias_their_source(mode):
    text = """
    func.func @main(%buffer: memref<?xf32>, %shape: memref<2xi32>, %value: f32) {
      %c1 = arith.constant 1 : index
      %matrix = memref.reshape %buffer(%shape) : (memref<?xf32>, memref<2xi32>) -> memref<?x?xf32>
      %shared = memref.memory_space_cast %matrix : memref<?x?xf32> to memref<?x?xf32, 3>
      memref.store %value, %shared[%c1, %c1] : memref<?x?xf32, 3>
      return
    }"""
    function, buffer = create_runner(mode, text), np.zeros(6, np.float32)
    function(buffer, np.array([2, 3], np.int32), 1.0)
    function(buffer, np.array([3, 2], np.int32), 2.0)
    assert buffer.tolist() == [0, 0, 0, 2, 1, 0]
    with pytest.raises(nestjit.ArgumentError):
        function(buffer, np.array([3, 3], np.int32), 2.0)


def test_realloc_keeps_the_common_prefix_and_clone_copies(mode):
    text = """
    func.func @main(%count: index) -> (memref<?xindex>, memref<2xindex>) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %empty = memref.alloc(%c0) : memref<?xindex>
      %list = scf.for %i = %c0 to %count step %c1 iter_args(%old = %empty) -> memref<?xindex> {
        %size = arith.addi %i, %c1 : index
        %new = memref.realloc %old(%size) : memref<?xindex> to memref<?xindex>
        memref.alloca_scope {
          memref.store %size, %new[%i] : memref<?xindex>
        }
        scf.yield %new : memref<?xindex>
      }
      %copy = bufferization.clone %list : memref<?xindex> to memref<?xindex>
      memref.store %count, %list[%c0] : memref<?xindex>
      %prefix = memref.realloc %list : memref<?xindex> to memref<2xindex>
      return %copy, %prefix : memref<?xindex>, memref<2xindex>
    }"""
    assert [result.tolist() for result in create_runner(mode, text)(40)] == [list(range(1, 41)), [40, 2]]


def test_dealloc_returns_the_ownership_of_each_retained_memref(mode):
    text = """
    func.func @main(%is_first: i1, %owns_first: i1, %owns_second: i1, %argument: memref<2xf32>) -> (i1, i1) {
      %first = memref.alloc() : memref<4xf32>
      %second = memref.alloc() : memref<4xf32>
      %selected = arith.select %is_first, %first, %second : memref<4xf32>
      %tail = memref.subview %selected[2] [2] [1] : memref<4xf32> to memref<2xf32, strided<[1], offset: 2>>
      %owned:2 = bufferization.dealloc (%first, %second : memref<4xf32>, memref<4xf32>) if (%owns_first, %owns_second)
          retain (%tail, %argument : memref<2xf32, strided<[1], offset: 2>>, memref<2xf32>)
      return %owned#0, %owned#1 : i1, i1
    }"""
    function = create_runner(mode, text)
    for is_first, owns_first, owns_second in np.ndindex(2, 2, 2):
        ownership = function(bool(is_first), bool(owns_first), bool(owns_second), np.zeros(2, np.float32))
        assert ownership == (owns_first if is_first else owns_second, False)


def test_atomic_updates_in_a_parallel_loop_lose_nothing(mode):
    text = """
    func.func @main(%keys: memref<?xindex>, %counts: memref<4xi32>, %maximum: memref<i32>) -> i32 {
      %c0 = arith.constant 0 : index
      %one = arith.constant 1 : i32
      %size = memref.dim %keys, %c0 : memref<?xindex>
      scf.forall (%i) in (%size) {
        %key = memref.load %keys[%i] : memref<?xindex>
        %old = memref.atomic_rmw addi %one, %counts[%key] : (i32, memref<4xi32>) -> i32
        %unused = memref.atomic_rmw maxu %old, %maximum[] : (i32, memref<i32>) -> i32
      }
      %last = memref.atomic_rmw assign %one, %maximum[] : (i32, memref<i32>) -> i32
      return %last : i32
    }"""
    keys = np.arange(1000 if mode == "interpreter" else 10**6) % 4
    function, counts, maximum = create_runner(mode, text), np.zeros(4, np.int32), np.zeros((), np.int32)
    assert (function(keys, counts, maximum), maximum) == (len(keys) // 4 - 1, 1)
    assert counts.tolist() == [len(keys) // 4] * 4
    with pytest.raises(nestjit.ExecutionError, match="index 4 is out of bounds"):
        function(np.array([4]), counts, maximum)


def test_overlapping_reinterpreted_tiles_of_a_parallel_loop_run_in_order(mode):
    text = """
    func.func @main(%buffer: memref<?xi32>, %count: index) {
      %one = arith.constant 1 : i32
      scf.forall (%i) in (%count) {
        %tile = memref.reinterpret_cast %buffer to offset: [%i], sizes: [2], strides: [1]
            : memref<?xi32> to memref<2xi32, strided<[1], offset: ?>>
        %old = affine.load %tile[0] : memref<2xi32, strided<[1], offset: ?>>
        %new = arith.addi %old, %one : i32
        affine.store %new, %tile[1] : memref<2xi32, strided<[1], offset: ?>>
      }
      return
    }"""
    buffer = np.zeros(100 if mode == "interpreter" else 10**6, np.int32)
    create_runner(mode, text)(buffer, len(buffer) - 1)
    np.testing.assert_array_equal(buffer, np.arange(len(buffer)))


def test_loop_reuses_the_buffers_that_it_deallocates(mode):
    text = f"""
    func.func @main(%count: index, %size: index) -> i32 {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %one = arith.constant 1 : i32
      %true = arith.constant true
      %first = memref.alloc(%size) : memref<?xi32>
      %start = memref.cast %first : memref<?xi32> to {VIEW}
      %last:2 = scf.for %i = %c0 to %count step %c1 iter_args(%old = %start, %is_owned = %true) -> ({VIEW}, i1) {{
        %new = memref.alloc(%size) : memref<?xi32>
        %tail = memref.subview %new[%c1] [%c1] [%c1] : memref<?xi32> to {VIEW}
        %value = memref.load %old[%c0] : {VIEW}
        %sum = arith.addi %value, %one : i32
        memref.store %sum, %tail[%c0] : {VIEW}
        %base, %offset, %length, %stride = memref.extract_strided_metadata %old : {METADATA}
        %owned = bufferization.dealloc (%base, %new : memref<i32>, memref<?xi32>) if (%is_owned, %true)
            retain (%tail : {VIEW})
        scf.yield %tail, %owned : {VIEW}, i1
      }}
      %result = memref.load %last#0[%c0] : {VIEW}
      return %result : i32
    }}"""
    function = create_runner(mode, text)
    function(1, 2)
    tracemalloc.start()
    try:
        assert function(100, 250_000) == 100
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
