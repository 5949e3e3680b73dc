import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nestjit
from nestjit.transforms.elementwise import fuse_elementwise, fuse_producers
from tests.transforms.generics import build_function, format_generic, format_tensor_type
from tests.transforms.rewriting import apply_rewrite, assert_same_results, create_random_array, find_ops

PASS = "linalg-fuse-elementwise-ops"


def fuse_all(module, rewriter):
    fuse_producers(find_ops(module, "linalg.generic")[-1], rewriter, lambda *_: True)


@st.composite
def draw_graph(draw):
    """Draw ops that read earlier values through random maps: permuted, broadcast, reversed, halved and reduced."""
    arguments, values, body = {}, [], ""

    def add_argument(shape):
        arguments[f"%a{len(arguments)}"] = shape
        return f"%a{len(arguments) - 1}"

    values.append((add_argument(shape := tuple(draw(st.lists(st.integers(0, 3), max_size=2)))), shape))
    for op_index in range(draw(st.integers(2, 4))):
        sizes, inputs = [], []
        for name, shape in [values[-1], *draw(st.lists(st.sampled_from(values), max_size=1))]:
            subscripts = []
            for size in shape:
                if size not in sizes or (len(sizes) < 3 and draw(st.booleans())):
                    sizes.append(size)
                loop = draw(st.sampled_from([index for index, other_size in enumerate(sizes) if other_size == size]))
                subscripts.append(
                    draw(st.sampled_from(["{0}"] * 4 + [f"{size - 1} - {{0}}", "{0} floordiv 2"])).format(f"d{loop}")
                )
            inputs.append((name, shape, ", ".join(subscripts)))
        sizes += draw(st.lists(st.integers(0, 2), max_size=1))
        loops = [f"d{index}" for index in range(len(sizes))]
        order = draw(st.permutations(range(len(sizes))))
        if (
            order
            and any(loops[order[0]] in subscripts.split(", ") for _, _, subscripts in inputs)
            and draw(st.booleans())
        ):
            reduction_loop, *order = order
            inputs = [
                (name, shape, text.replace(f"d{reduction_loop}", f"D{reduction_loop}")) for name, shape, text in inputs
            ]
            loops[reduction_loop] = f"D{reduction_loop}"
        shape = tuple(sizes[index] for index in order)
        output = (add_argument(shape), shape, ", ".join(loops[index] for index in order))
        body += format_generic(
            f"%v{op_index}", loops, [*inputs, output], draw(st.sets(st.sampled_from(["index", "output"])))
        )
        values.append((f"%v{op_index}", shape))
    results = dict([values[-1], *draw(st.lists(st.sampled_from(values), max_size=1))])
    return build_function(arguments, body, results), [
        create_random_array(*shape) + index for index, shape in enumerate(arguments.values())
    ]


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(draw_graph())
def test_random_graphs_preserve_results(graph):
    before, arguments = graph
    arguments = [np.asarray(argument) for argument in arguments]
    assert_same_results(before, before.run_passes(PASS), *arguments)
    assert_same_results(before, apply_rewrite(before, fuse_all), *arguments)


def test_long_chain_fuses_into_one_op():
    generics = [
        format_generic(f"%v{index + 1}", "ij", [(f"%v{index}", (3, 3), "j, i"), ("%v0", (3, 3), "i, j")], ["index"])
        for index in range(40)
    ]
    before = build_function({"%v0": (3, 3)}, "".join(generics), {"%v40": (3, 3)})
    after = before.run_passes(PASS)
    assert len(find_ops(after, "linalg.generic")) == 1
    assert_same_results(before, after, create_random_array(3, 3))


def test_diamond_fuses_into_one_op_without_recomputation():
    def format_step(result, *sources):
        return format_generic(result, "i", [(name, (5,), "i") for name in (*sources, "%x")], [])

    before = build_function(
        {"%x": (5,)},
        format_step("%a", "%x") + format_step("%b", "%a") + format_step("%c", "%a") + format_step("%d", "%b", "%c"),
        {"%d": (5,)},
    )
    after = before.run_passes(PASS)
    assert len(find_ops(after, "linalg.generic")) == 1
    assert len(find_ops(after, "arith.addi")) <= len(find_ops(before, "arith.addi"))
    assert_same_results(before, after, create_random_array(5))
    assert len(find_ops(apply_rewrite(before, fuse_all), "linalg.generic")) == 1


def test_partially_written_output_keeps_its_contents():
    body = format_generic("%r", "i", [("%x", (3,), "i"), ("%y", (3, 3), "i, i")], [])
    before = build_function({"%x": (3,), "%y": (3, 3)}, body, {"%r": (3, 3)})
    assert_same_results(before, before.run_passes(PASS), create_random_array(3), create_random_array(3, 3))


def test_producer_that_reads_a_sub_range_is_not_fused():
    body = format_generic("%p", "i", [("%x", (9,), "3 - i"), ("%y", (4,), "i")], [])
    body += format_generic("%r", "i", [("%p", (4,), "3 - i"), ("%y", (4,), "i")], [])
    before = build_function({"%x": (9,), "%y": (4,)}, body, {"%r": (4,)})
    after = before.run_passes(PASS)
    assert len(find_ops(after, "linalg.generic")) == 2
    assert_same_results(before, after, create_random_array(9), create_random_array(4))


@pytest.mark.parametrize("reshape", ["expand", "collapse"])
def test_ops_fuse_through_a_reshape(reshape):
    collapsed, expanded = ((6, 4), "ij"), ((2, 3, 4), "ijk")
    (producer_shape, producer_loops), (consumer_shape, consumer_loops) = (
        (collapsed, expanded) if reshape == "expand" else (expanded, collapsed)
    )
    sizes = "output_shape [2, 3, 4]" if reshape == "expand" else ""
    body = format_generic(
        "%p", producer_loops, [("%row", (4,), producer_loops[-1]), ("%x", producer_shape, ", ".join(producer_loops))]
    )
    body += f"%q = tensor.{reshape}_shape %p [[0, 1], [2]] {sizes}"
    body += f" : {format_tensor_type(producer_shape)} into {format_tensor_type(consumer_shape)}\n"
    body += format_generic(
        "%r", consumer_loops, [(name, consumer_shape, ", ".join(consumer_loops)) for name in ("%q", "%y")]
    )
    before = build_function({"%row": (4,), "%x": producer_shape, "%y": consumer_shape}, body, {"%r": consumer_shape})
    after = before.run_passes(PASS)
    assert len(find_ops(after, "linalg.generic")) == 1
    assert_same_results(
        before,
        after,
        create_random_array(4),
        create_random_array(*producer_shape),
        create_random_array(*consumer_shape),
    )


NAMED = """
func.func @main(%x: tensor<4x3xi64>, %row: tensor<5xi64>, %k: i64) -> (tensor<3x5xi64>, tensor<3x4xi64>) {
  %e34 = tensor.empty() : tensor<3x4xi64>
  %e45 = tensor.empty() : tensor<4x5xi64>
  %e35 = tensor.empty() : tensor<3x5xi64>
  %lhs = linalg.transpose ins(%x : tensor<4x3xi64>) outs(%e34 : tensor<3x4xi64>) permutation = [1, 0]
  %rhs = linalg.broadcast ins(%row : tensor<5xi64>) outs(%e45 : tensor<4x5xi64>) dimensions = [0]
  %init = linalg.fill ins(%k : i64) outs(%e35 : tensor<3x5xi64>) -> tensor<3x5xi64>
  %product = linalg.matmul ins(%lhs, %rhs : tensor<3x4xi64>, tensor<4x5xi64>)
    outs(%init : tensor<3x5xi64>) -> tensor<3x5xi64>
  %sum = linalg.add ins(%product, %init : tensor<3x5xi64>, tensor<3x5xi64>)
    outs(%e35 : tensor<3x5xi64>) -> tensor<3x5xi64>
  %square = linalg.mul ins(%lhs, %lhs : tensor<3x4xi64>, tensor<3x4xi64>)
    outs(%e34 : tensor<3x4xi64>) -> tensor<3x4xi64>
  return %sum, %square : tensor<3x5xi64>, tensor<3x4xi64>
}"""


def fuse_named(producer, consumer, yield_results=False, text=NAMED):
    def rewrite(module, rewriter):
        fuse_elementwise(
            find_ops(module, f"linalg.{producer}")[0],
            find_ops(module, f"linalg.{consumer}")[0],
            rewriter,
            yield_results,
        )

    before = nestjit.parse(text)
    after = apply_rewrite(before, rewrite)
    assert_same_results(before, after, create_random_array(4, 3), create_random_array(5), 2)
    return after


@pytest.mark.parametrize(
    ("producer", "consumer", "is_preserved"),
    [("transpose", "matmul", True), ("broadcast", "matmul", False), ("fill", "add", True), ("transpose", "mul", True)],
)
def test_named_producer_fuses_into_named_consumer(producer, consumer, is_preserved):
    after = fuse_named(producer, consumer)
    assert not find_ops(after, f"linalg.{consumer}")
    assert bool(find_ops(after, f"linalg.{producer}")) == is_preserved


def test_yielded_producer_result_becomes_a_result_of_the_fused_op():
    body = format_generic("%p", "ij", [("%x", (2, 3), "i, j"), ("%x", (2, 3), "i, j")], ["index"])
    body += format_generic("%r", "iJ", [("%p", (2, 3), "i, J"), ("%y", (2,), "i")])
    before = build_function({"%x": (2, 3), "%y": (2,)}, body, {"%r": (2,), "%p": (2, 3)})
    after = apply_rewrite(
        before, lambda module, rewriter: fuse_elementwise(*find_ops(module, "linalg.generic"), rewriter, True)
    )
    assert [len(op.results) for op in find_ops(after, "linalg.generic")] == [2]
    assert_same_results(before, after, create_random_array(2, 3), create_random_array(2))


@pytest.mark.parametrize(
    ("producer", "consumer", "yield_results", "reason"),
    [
        ("matmul", "add", False, "has a reduction loop"),
        ("fill", "matmul", False, "no input of linalg.matmul"),
        ("transpose", "matmul", True, "does not read each element exactly once"),
        ("transpose", "mul", True, "used before"),
    ],
)
def test_illegal_elementwise_fusion_fails(producer, consumer, yield_results, reason):
    with pytest.raises(nestjit.TransformError, match=reason):
        fuse_named(producer, consumer, yield_results)


def test_producer_that_loads_does_not_move_past_a_store():
    load = format_generic("%p", "i", [("%x", (3,), "i")], ["index"]).replace(
        "arith.constant 1 : i64", "memref.load %m[] : memref<i64>"
    )
    store = "%nine = arith.constant 9 : i64\nmemref.store %nine, %m[] : memref<i64>\n"
    body = (
        "%m = memref.alloc() : memref<i64>\n"
        + load
        + store
        + format_generic("%r", "i", [("%p", (3,), "i"), ("%x", (3,), "i")])
    )
    before = build_function({"%x": (3,)}, body, {"%r": (3,)})
    assert_same_results(before, before.run_passes(PASS), create_random_array(3))


def test_output_used_only_by_its_own_reduction_is_removed():
    before = nestjit.parse("""
    func.func @main(%x: tensor<5xi64>, %max_init: tensor<i64>, %index_init: tensor<i64>) -> tensor<i64> {
      %r:2 = linalg.generic {
        indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>, affine_map<(i) -> ()>],
        iterator_types = ["reduction"]} ins(%x : tensor<5xi64>)
        outs(%max_init, %index_init : tensor<i64>, tensor<i64>) {
      ^bb0(%e: i64, %max: i64, %argmax: i64):
        %i = linalg.index 0 : index
        %index = arith.index_cast %i : index to i64
        %is_greater = arith.cmpi sgt, %e, %max : i64
        %new_argmax = arith.select %is_greater, %index, %argmax : i64
        %new_max = arith.maxsi %e, %max : i64
        linalg.yield %new_max, %new_argmax : i64, i64
      } -> (tensor<i64>, tensor<i64>)
      return %r#0 : tensor<i64>
    }""")
    for text, result_count in [(str(before), 1), (str(before).replace("#0 :", "#1 :"), 2)]:
        after = nestjit.parse(text).run_passes(PASS)
        assert len(find_ops(after, "linalg.generic")[0].results) == result_count
        assert_same_results(nestjit.parse(text), after, create_random_array(5), np.array(-99), np.array(0))
