import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nestjit
from tests.transforms.rewriting import assert_same_results, find_ops, trace_visits

EXPRESSIONS = st.recursive(
    st.sampled_from(["d", "s", "3", "-7"]),
    lambda operand: st.one_of(
        st.builds("({} {} {})".format, operand, st.sampled_from("+-"), operand),
        st.builds("({} * {})".format, operand, st.integers(-4, 4)),
        st.builds("({} {} {})".format, operand, st.sampled_from(["mod", "floordiv", "ceildiv"]), st.integers(1, 6)),
    ),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(st.lists(EXPRESSIONS, min_size=5, max_size=5), st.sampled_from(["min", "max"]))
def test_composed_maps_preserve_results(expressions, kind):
    first, second, *bounds = expressions
    before = nestjit.parse(f"""
    func.func @main(%x: index, %y: index) -> index {{
      %a = affine.apply affine_map<(d)[s] -> ({first})>(%x)[%y]
      %b = affine.apply affine_map<(d)[s] -> ({second})>(%a)[%x]
      %c = affine.min affine_map<(d)[s] -> ({bounds[0]}, {bounds[1]})>(%b)[%a]
      %d = affine.{kind} affine_map<(d)[s] -> (d, {bounds[2]})>(%c)[%y]
      return %d : index
    }}""")
    after = before.run_passes("canonicalize")
    assert len(find_ops(after, "affine.apply")) <= 1
    assert str(after.run_passes("canonicalize")) == str(after)
    for x, y in [(-13, 5), (0, -1), (17, 6), (-4, -9)]:
        assert_same_results(before, after, x, y)


def test_map_composition_does_not_grow_exponentially():
    template = "%v{1} = affine.apply affine_map<(d) -> (d mod 7 + d floordiv 3)>(%v{0})\n"
    body = "".join(template.format(index, index + 1) for index in range(60))
    before = nestjit.parse(f"func.func @main(%v0: index) -> index {{\n{body}return %v60 : index\n}}")
    after = before.run_passes("canonicalize")
    assert len(str(after)) < 50_000
    assert_same_results(before, after, 10**15)


def test_linearize_of_delinearize_folds():
    before = nestjit.parse("""
    func.func @main(%x: index, %n: index) -> index {
      %c1 = arith.constant 1 : index
      %ids:4 = affine.delinearize_index %x into (3, %c1, %n) : index, index, index, index
      %r = affine.linearize_index [%ids#0, %ids#1, %ids#2, %ids#3] by (3, 1, %n) : index
      return %r : index
    }""")
    after = before.run_passes("canonicalize")
    assert not find_ops(after, "affine.delinearize_index")
    assert_same_results(before, after, -29, 4)


@pytest.mark.parametrize(("trip_count", "expected_count"), [(4, 0), (5, 1)])
def test_delinearize_of_linearize_folds_only_if_coordinates_are_in_range(trip_count, expected_count):
    before = nestjit.parse(
        f"""
        func.func @main(%row: index) {{
          affine.for %column = 0 to {trip_count} {{
            %flat = affine.linearize_index disjoint [%row, %column] by (4) : index
            %ids:2 = affine.delinearize_index %flat into (4) : index, index
            %v = "test.visit"(%ids#0, %ids#1) : (index, index) -> i64
          }}
          return
        }}""",
        allow_unregistered=True,
    )
    after = before.run_passes("canonicalize")
    assert len(find_ops(after, "affine.delinearize_index")) == expected_count
    assert trace_visits(after, -2) == trace_visits(before, -2)


def test_affine_apply_that_linearizes_delinearized_coordinates_folds():
    before = nestjit.parse("""
    func.func @main(%x: index) -> index {
      %ids:3 = affine.delinearize_index %x into (4, 5) : index, index, index
      %r = affine.apply affine_map<(a, b, c) -> (a * 40 + b * 10 + c * 2 + 1)>(%ids#0, %ids#1, %ids#2)
      return %r : index
    }""")
    after = before.run_passes("canonicalize")
    assert not find_ops(after, "affine.delinearize_index")
    assert_same_results(before, after, -37)
