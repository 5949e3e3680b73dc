import itertools

import pytest

import nestjit
from nestjit.transforms.loops import coalesce_loops
from tests.transforms.rewriting import apply_rewrite, assert_same_results, create_random_array, find_ops, trace_visits


def parse_and_coalesce(text, op_name="scf.for"):
    before = nestjit.parse(text, allow_unregistered=True)
    return before, apply_rewrite(
        before, lambda module, rewriter: coalesce_loops(find_ops(module, op_name)[0], rewriter)
    )


def format_scf_nest(type_, iter_arg="%c"):
    return f"""
    func.func @main(%n0: {type_}, %n1: {type_}, %n2: {type_}, %step: {type_}, %init: i64) -> i64 {{
      %one = arith.constant 1 : {type_}
      %two = arith.constant 2 : {type_}
      %r = scf.for %i = %two to %n0 step %step iter_args(%a = %init) -> i64 : {type_} {{
        %s = scf.for %j = %one to %n1 step %one iter_args(%b = %a) -> i64 : {type_} {{
          %t = scf.for %k = %one to %n2 step %two iter_args(%c = %b) -> i64 : {type_} {{
            %v = "test.visit"(%i, %j, %k, %c, {iter_arg}) : ({type_}, {type_}, {type_}, i64, i64) -> i64
            scf.yield %v : i64
          }}
          scf.yield %t : i64
        }}
        scf.yield %s : i64
      }}
      return %r : i64
    }}"""


@pytest.mark.parametrize("iter_arg", ["%a", "%b", "%c"])
@pytest.mark.parametrize("type_", ["index", "i8"])
def test_coalescing_preserves_iteration_order_and_operands(type_, iter_arg):
    before, after = parse_and_coalesce(format_scf_nest(type_, iter_arg))
    assert len(find_ops(after, "scf.for")) == 1
    for bounds in itertools.product([-4, 2, 9], [-2, 1, 4], [-3, 2, 6]):
        assert trace_visits(after, *bounds, 3, 5) == trace_visits(before, *bounds, 3, 5)


def test_narrow_trip_counts_do_not_overflow_in_the_product():
    before, after = parse_and_coalesce(format_scf_nest("i8"))
    assert trace_visits(after, 12, 9, 12, 1, 5) == trace_visits(before, 12, 9, 12, 1, 5)


def test_outer_tensor_iter_arg_is_invariant_in_the_inner_loop():
    before, after = parse_and_coalesce("""
    func.func @main(%init: tensor<4xi64>) -> tensor<4xi64> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %r = scf.for %sweep = %c0 to %c3 step %c1 iter_args(%old = %init) -> tensor<4xi64> {
        %s = scf.for %i = %c0 to %c3 step %c1 iter_args(%new = %old) -> tensor<4xi64> {
          %next = arith.addi %i, %c1 : index
          %x = tensor.extract %old[%i] : tensor<4xi64>
          %y = tensor.extract %old[%next] : tensor<4xi64>
          %sum = arith.addi %x, %y : i64
          %t = tensor.insert %sum into %new[%next] : tensor<4xi64>
          scf.yield %t : tensor<4xi64>
        }
        scf.yield %s : tensor<4xi64>
      }
      return %r : tensor<4xi64>
    }""")
    assert len(find_ops(after, "scf.for")) == 1
    assert_same_results(before, after, create_random_array(4))


def format_affine_nest(*ranges):
    loops = "".join(f"affine.for %i{level} = {range_} {{\n" for level, range_ in enumerate(ranges))
    induction_variables = ", ".join(f"%i{level}" for level in range(len(ranges)))
    visit = f'%v = "test.visit"({induction_variables}) : ({", ".join(["index"] * len(ranges))}) -> i64'
    return f"func.func @main(%n: index, %m: index) {{\n{loops}{visit}\n{'}' * len(ranges)}\nreturn\n}}"


@pytest.mark.parametrize(
    ("ranges", "loop_count"),
    [
        (["2 to %n step 3", "1 to %m", "0 to 2"], 1),
        (["0 to 3", "5 to 5"], 1),
        (["0 to %n", "0 to min affine_map<()[s] -> (s, 3)>()[%m]"], 1),
        (["0 to %n", "0 to affine_map<(d) -> (d)>(%i0)", "1 to %m step 2"], 2),
        (["0 to %n", "0 to %m", "0 to affine_map<(d) -> (d)>(%i1)"], 2),
    ],
)
def test_each_affine_band_is_coalesced(ranges, loop_count):
    before, after = parse_and_coalesce(format_affine_nest(*ranges), "affine.for")
    assert len(find_ops(after, "affine.for")) == loop_count
    for bounds in itertools.product([-5, 0, 7], [-3, 1, 4]):
        assert trace_visits(after, *bounds) == trace_visits(before, *bounds)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (format_affine_nest("0 to %n"), "expected a perfect nest"),
        (format_affine_nest("0 to %n", "0 to affine_map<(d) -> (d)>(%i0)"), "bounds depend on the outer loop"),
        (
            format_affine_nest("0 to %n", "0 to %m").replace(
                "affine.for %i1", '"test.visit"() : () -> ()\naffine.for %i1'
            ),
            "expected a perfect nest",
        ),
    ],
)
def test_illegal_coalescing_fails(text, reason):
    with pytest.raises(nestjit.TransformError, match=reason):
        parse_and_coalesce(text, "affine.for")
