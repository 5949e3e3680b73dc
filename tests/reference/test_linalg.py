import itertools
import tracemalloc

import numpy as np
import pytest

import nestjit

RNG = np.random.default_rng(0)


def format_generic_function(maps, iterator_types, inputs, outputs, body, container="tensor"):
    """Return a function with one linalg.generic. Operand shapes are written as 4x?xf32, and elements as %a, %b, ..."""
    loops = ", ".join("ijkl"[: len(iterator_types)])
    names, shapes = "abcdef", [*inputs, *outputs]
    types = [f"{container}<{shape}>" for shape in shapes]
    values = [f"%{name}s" for name, _ in zip(names, shapes)]
    input_count = len(inputs)
    ins = f"ins({', '.join(values[:input_count])} : {', '.join(types[:input_count])})" if inputs else ""
    results = ", ".join(types[input_count:]) if container == "tensor" else ""
    returned = ", ".join(f"%r#{index}" for index in range(len(outputs)))
    return f"""
    func.func private @record(index)
    func.func @main({", ".join(map("{}: {}".format, values, types))}) -> ({results}) {{
      {f"%r:{len(outputs)} =" if results else ""} linalg.generic {{
        indexing_maps = [{", ".join(f"affine_map<({loops}) -> ({map_})>" for map_ in maps)}],
        iterator_types = [{", ".join('"parallel"' if code == "p" else '"reduction"' for code in iterator_types)}]
      }} {ins} outs({", ".join(values[input_count:])} : {", ".join(types[input_count:])}) {{
      ^bb0({", ".join(f"%{name}: {shape.split('x')[-1]}" for name, shape in zip(names, shapes))}):
        {body}
      }} {f"-> ({results})" if results else ""}
      return {f"{returned} : {results}" if results else ""}
    }}"""


def interpret_program(text, *args, **options):
    return nestjit.interpret(text, **options)(*args)


def format_named_op_function(op, inputs, output, attributes=""):
    types = [f"tensor<{shape}>" for shape in inputs]
    names = ["%a", "%b"][: len(inputs)]
    result = f"tensor<{output}>"
    return f"""func.func @main({", ".join(map("{}: {}".format, names, types))}, %c: {result}) -> {result} {{
      %r = linalg.{op} {attributes} ins({", ".join(names)} : {", ".join(types)}) outs(%c : {result}) -> {result}
      return %r : {result}
    }}"""


def generate_integers(*shape, dtype=np.int32, limit=100):
    return RNG.integers(-limit, limit, shape, dtype)


@pytest.mark.parametrize("size", [(3, 5, 4), (70, 33, 41), (1, 40_000, 1), (1100, 1000, 3), (0, 3, 2), (3, 0, 2)])
@pytest.mark.parametrize(("type_", "dtype"), [("f32", np.float32), ("f64", np.float64), ("i32", np.int32)])
def test_matmul(size, type_, dtype):
    m, k, n = size
    a, b, c = (generate_integers(*shape, limit=9).astype(dtype) for shape in [(m, k), (k, n), (m, n)])
    actual = interpret_program(format_named_op_function("matmul", [f"?x?x{type_}"] * 2, f"?x?x{type_}"), a, b, c)
    np.testing.assert_array_equal(actual, a @ b + c, strict=True)


@pytest.mark.parametrize(("type_", "dtype"), [("i8", np.int8), ("i32", np.int32), ("i64", np.int64)])
def test_integer_matmul_wraps_exactly(type_, dtype):
    a, b, c = (generate_integers(40, 40, dtype=dtype, limit=np.iinfo(dtype).max) for _ in range(3))
    np.testing.assert_array_equal(
        interpret_program(format_named_op_function("matmul", [f"?x?x{type_}"] * 2, f"?x?x{type_}"), a, b, c), a @ b + c
    )


@pytest.mark.parametrize("channels", [2, 24])
def test_strided_dilated_convolution(channels):
    image, kernel = generate_integers(2, 16, 13, channels), generate_integers(3, 2, channels, 5)
    attributes = "{strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 3]> : tensor<2xi64>}"
    actual = interpret_program(
        format_named_op_function("conv_2d_nhwc_hwcf", ["?x?x?x?xi32"] * 2, "?x?x?x?xi32", attributes),
        *(image, kernel, np.zeros((2, 7, 10, 5), np.int32)),
    )
    taps = itertools.product(range(3), range(2))
    np.testing.assert_array_equal(
        actual, sum(image[:, y : y + 13 : 2, 3 * x : 3 * x + 10] @ kernel[y, x] for y, x in taps)
    )


def test_size_mismatch_is_argument_error():
    matmul = format_named_op_function("matmul", ["?x?xi32"] * 2, "?x?xi32")
    with pytest.raises(nestjit.ArgumentError, match=r"dimension 0 of operand 1 has size 4, but .* has size 3"):
        interpret_program(matmul, generate_integers(2, 3), generate_integers(4, 2), generate_integers(2, 2))
    with pytest.raises(nestjit.ArgumentError, match="the loops reach index 5"):
        interpret_program(
            format_named_op_function("conv_1d", ["?xi32"] * 2, "?xi32"),
            generate_integers(5),
            generate_integers(3),
            generate_integers(4),
        )


def test_argmax_returns_first_index_on_ties():
    body = """%j = linalg.index 1 : index
        %n = arith.index_cast %j : index to i64
        %is_greater = arith.cmpi sgt, %a, %b : i32
        %maximum = arith.select %is_greater, %a, %b : i32
        %argmax = arith.select %is_greater, %n, %c : i64
        linalg.yield %maximum, %argmax : i32, i64"""
    x = generate_integers(6, 50, limit=4)
    text = format_generic_function(["i, j", "i", "i"], "pr", ["6x50xi32"], ["6xi32", "6xi64"], body)
    maxima, indices = interpret_program(text, x, [-9] * 6, [0] * 6)
    assert (maxima.tolist(), indices.tolist()) == (x.max(1).tolist(), x.argmax(1).tolist())


def test_reduction_without_a_combiner_runs_in_order():
    body = "%t = arith.addi %b, %b : i32\n%s = arith.addi %t, %a : i32\nlinalg.yield %s : i32"
    assert (
        interpret_program(format_generic_function(["i, j", ""], "rr", ["2x2xi32"], ["i32"], body), [[1, 1], [0, 1]], 0)
        == 0b1101
    )


def test_reduction_with_overwritten_output():
    body = "%s = arith.maxsi %a, %b : i32\nlinalg.yield %s, %a, %a : i32, i32, i32"
    x, text = (
        generate_integers(5, 7),
        format_generic_function(["i, j", "i", "i", "j, i"], "pr", ["5x7xi32"], ["5xi32", "5xi32", "7x5xi32"], body),
    )
    for actual, expected in zip(
        interpret_program(text, x, [-999] * 5, [0] * 5, generate_integers(7, 5)), [x.max(1), x[:, -1], x.T]
    ):
        np.testing.assert_array_equal(actual, expected)


def test_f16_sum_rounds_once():
    text = format_generic_function(
        ["i", ""], "r", ["2xf16"], ["f16"], "%s = arith.addf %a, %b : f16\nlinalg.yield %s : f16"
    )
    assert interpret_program(text, [2048, 1], 1) == 2050


def test_yield_swaps_outputs():
    text = format_generic_function(["i", "i"], "p", [], ["2xi32", "2xi32"], "linalg.yield %b, %a : i32, i32")
    assert [result.tolist() for result in interpret_program(text, [1, 2], [3, 4])] == [[3, 4], [1, 2]]


@pytest.mark.parametrize(
    ("map_", "size", "compute_index"),
    [
        ("i * 4 + j", 12, lambda i, j: i * 4 + j),
        ("i + j", 6, lambda i, j: i + j),
        ("11 - i - 3 * j", 12, lambda i, j: 11 - i - 3 * j),
        ("(i * 4 + j) mod 5", 5, lambda i, j: (i * 4 + j) % 5),
        ("j floordiv 2 + i * 2", 6, lambda i, j: j // 2 + i * 2),
    ],
)
def test_output_maps_that_are_not_permutations(map_, size, compute_index):
    body = "%s = arith.addi %a, %b : i32\nlinalg.yield %s : i32"
    x, expected = generate_integers(3, 4), np.zeros(size, np.int32)
    np.add.at(expected, compute_index(*np.indices(x.shape)), x)
    actual = interpret_program(
        format_generic_function(["i, j", map_], "pp", ["3x4xi32"], ["?xi32"], body), x, [0] * size
    )
    np.testing.assert_array_equal(actual, expected)


def test_inactive_lanes_do_not_fault():
    body = """%zero = arith.constant 0 : i32
        %i = linalg.index 0 : index
        %safe = arith.cmpi ne, %b, %zero : i32
        %q = scf.if %safe -> i32 {
          %d = arith.divsi %a, %b : i32
          scf.yield %d : i32
        } else {
          %n = arith.index_cast %i : index to i32
          scf.yield %n : i32
        }
        linalg.yield %q : i32"""
    text = format_generic_function(["i", "j", "i, j"], "pp", ["2xi32", "3xi32"], ["2x3xi32"], body)
    assert interpret_program(text, [8, 12], [2, 0, 4], generate_integers(2, 3)).tolist() == [[4, 0, 2], [6, 1, 3]]


def test_gather_checks_each_index():
    body = """%i = arith.index_cast %a : i32 to index
        %x = tensor.extract %bs[%i] : tensor<3xi32>
        linalg.yield %x : i32"""
    gather = nestjit.interpret(format_generic_function(["i", "i"], "p", ["3xi32"], ["3xi32"], body))
    assert gather([2, 0, 1], [10, 20, 30]).tolist() == [30, 10, 20]
    with pytest.raises(nestjit.ExecutionError, match="index -1 is out of bounds"):
        gather([2, -1, 1], [10, 20, 30])


def test_a_body_with_an_extern_runs_in_program_order():
    body = """%i = linalg.index 0 : index
        %j = linalg.index 1 : index
        %n = affine.apply affine_map<(i, j) -> (i * 3 + j)>(%i, %j)
        func.call @record(%n) : (index) -> ()
        linalg.yield %a : i32"""
    recorded_indices = []
    interpret_program(
        format_generic_function(["j, i"], "pp", [], ["3x2xi32"], body),
        generate_integers(3, 2),
        externs={"record": recorded_indices.append},
    )
    assert recorded_indices == list(range(6))


def test_overlapping_memref_arguments():
    body = "%s = arith.addi %a, %a : i32\nlinalg.yield %s : i32"
    double, x = (
        nestjit.interpret(format_generic_function(["i", "i"], "p", ["3xi32"], ["3xi32"], body, "memref")),
        np.arange(4, dtype="i"),
    )
    double(x[1:], x[1:])
    assert x.tolist() == [0, 2, 4, 6]
    with pytest.raises(nestjit.ArgumentError, match="arguments 0 and 1 overlap"):
        double(x[:3], x[1:])


def test_views_of_one_memref_are_copied_in_program_order():
    x = np.arange(4, dtype=np.int32)
    text = """func.func @main(%x: memref<4xi32>) {
      %from = memref.subview %x[0] [3] [1] : memref<4xi32> to memref<3xi32, strided<[1]>>
      %to = memref.subview %x[1] [3] [1] : memref<4xi32> to memref<3xi32, strided<[1], offset: 1>>
      linalg.copy ins(%from : memref<3xi32, strided<[1]>>) outs(%to : memref<3xi32, strided<[1], offset: 1>>)
      return
    }"""
    interpret_program(text, x)
    assert x.tolist() == [0, 0, 0, 0]


def test_memory_does_not_grow_with_the_iteration_space():
    body = "%d = arith.subi %a, %b : i32\n%m = arith.maxsi %d, %c : i32\nlinalg.yield %m : i32"
    max_difference = nestjit.interpret(format_generic_function(["i", "j", "i"], "pr", ["?xi32"] * 2, ["?xi32"], body))
    x, y = generate_integers(7001), generate_integers(7001)
    tracemalloc.start()
    actual = max_difference(x, y, np.full_like(x, -999))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(actual, x - y.min())
    assert peak_bytes < x.nbytes * y.size / 10


def test_padded_pack_and_unpack_round_trip():
    text = """func.func @main(%x: tensor<5x6xi32>, %p: tensor<2x3x3x2xi32>) -> (tensor<2x3x3x2xi32>, tensor<5x6xi32>) {
      %pad = arith.constant 7 : i32
      %packed = linalg.pack %x padding_value(%pad : i32) outer_dims_perm = [1, 0] inner_dims_pos = [1, 0]
        inner_tiles = [3, 2] into %p : tensor<5x6xi32> -> tensor<2x3x3x2xi32>
      %e = tensor.empty() : tensor<5x6xi32>
      %back = linalg.unpack %packed outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [3, 2]
        into %e : tensor<2x3x3x2xi32> -> tensor<5x6xi32>
      return %packed, %back : tensor<2x3x3x2xi32>, tensor<5x6xi32>
    }"""
    x = generate_integers(5, 6)
    packed, unpacked = interpret_program(text, x, generate_integers(2, 3, 3, 2))
    np.testing.assert_array_equal(packed, np.vstack([x, [7] * 6]).reshape(3, 2, 2, 3).transpose(2, 0, 3, 1))
    np.testing.assert_array_equal(unpacked, x)


def test_unpack_rejects_too_few_tiles():
    unpack = nestjit.interpret("""func.func @main(%p: tensor<?x2xi32>, %x: tensor<?xi32>) -> tensor<?xi32> {
      %r = linalg.unpack %p inner_dims_pos = [0] inner_tiles = [2] into %x : tensor<?x2xi32> -> tensor<?xi32>
      return %r : tensor<?xi32>
    }""")
    assert unpack([[1, 2], [3, 4]], [0]).tolist() == [1]
    with pytest.raises(nestjit.ArgumentError, match="is too small"):
        unpack([[1, 2]], [0, 0, 0])


def test_softmax_does_not_overflow():
    actual = interpret_program(
        format_named_op_function("softmax dimension(0)", ["2x2xf32"], "2x2xf32"),
        [[1000, 0], [1000, np.log(3)]],
        [[0, 0]] * 2,
    )
    np.testing.assert_allclose(actual, [[0.5, 0.25], [0.5, 0.75]], rtol=1e-6)
