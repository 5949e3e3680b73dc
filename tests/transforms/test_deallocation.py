import nestjit
from tests.transforms.rewriting import find_ops

PASS_NAME = "buffer-deallocation-pipeline"


def test_only_allocations_that_do_not_escape_are_freed():
    module = nestjit.parse("""
    func.func @main(%value: f32) -> (f32, memref<f32>, memref<*xf32>) {
      %local = memref.alloc() : memref<f32>
      %freed = memref.alloc() : memref<f32>
      %returned = memref.alloc() : memref<f32>
      %cast = memref.alloc() : memref<f32>
      memref.store %value, %local[] : memref<f32>
      %loaded = memref.load %local[] : memref<f32>
      %unranked = memref.cast %cast : memref<f32> to memref<*xf32>
      memref.dealloc %freed : memref<f32>
      return %loaded, %returned, %unranked : f32, memref<f32>, memref<*xf32>
    }""").run_passes(PASS_NAME)

    assert [op.operands[0].name for op in find_ops(module, "memref.dealloc")] == ["freed", "local"]
    assert nestjit.interpret(module)(2.0)[0] == 2


def test_allocation_that_a_callee_may_free_is_not_freed_twice():
    module = nestjit.parse("""
    func.func private @release(%buffer: memref<4xf32>) {
      memref.dealloc %buffer : memref<4xf32>
      return
    }
    func.func @main() {
      %buffer = memref.alloc() : memref<4xf32>
      call @release(%buffer) : (memref<4xf32>) -> ()
      return
    }""")

    assert str(module.run_passes(PASS_NAME)) == str(module)
