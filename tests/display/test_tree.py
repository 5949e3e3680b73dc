import nestjit
from nestjit import Schedule
from nestjit.display.code import MAX_LINES
from nestjit.loop_ir.ast import Allocate
from nestjit.loop_ir.walk import find_nodes
from tests.display.pages import render_and_parse

SCALAR_LOOP = """
func.func @main(%n: index, %x: i32) -> i32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x) -> i32 {
    %z = arith.muli %y, %y : i32
    scf.yield %z : i32
  }
  return %r : i32
}"""


def build_exp_chain(op_count):
    tensor_type = "tensor<64x256xf32>"
    ops = (
        f"%v{index + 1} = linalg.exp ins(%v{index} : {tensor_type}) outs(%e : {tensor_type}) -> {tensor_type}\n"
        for index in range(op_count)
    )
    return f"""func.func @main(%v0: {tensor_type}) -> {tensor_type} {{
      %e = tensor.empty() : {tensor_type}
      {"".join(ops)}
      return %v{op_count} : {tensor_type}
    }}"""


def render_loop_lines(source, schedule):
    page = render_and_parse(nestjit.jit(source, schedule=schedule).loops)
    return page, page.find_all("summary") + page.find_all("nj-line")


def filter_by_badge(lines, badge_text):
    return [
        line.text.strip()
        for line in lines
        if any(text.startswith(badge_text) for text in line.collect_texts("nj-badge"))
    ]


def test_memory_within_a_parallel_loop_is_scratch():
    _, lines = render_loop_lines(build_exp_chain(2), Schedule().returned().tile([4, 0], parallel=True).fuse_producers())
    [parallel], [scratch] = filter_by_badge(lines, "parallel"), filter_by_badge(lines, "scratch")
    assert parallel.startswith("parallel for")
    assert scratch.endswith("f32[4, 256] scratch 4.1 kB for each thread")
    assert not filter_by_badge(lines, "temporary")


def test_memory_outside_parallel_loops_is_a_temporary():
    _, lines = render_loop_lines(build_exp_chain(2), "as-written")
    [temporary] = filter_by_badge(lines, "temporary")
    assert temporary.endswith("f32[64, 256] temporary 65.5 kB")
    assert not filter_by_badge(lines, "scratch") + filter_by_badge(lines, "parallel")


def test_op_and_innermost_loop_have_vector_badges():
    _, lines = render_loop_lines(build_exp_chain(1), Schedule().returned().tile([4, 0]))
    op, innermost_loop = filter_by_badge(lines, "vector")
    assert op.startswith("linalg.exp at line 3")
    assert innermost_loop.startswith("for ")
    assert sum(line.text.startswith("for ") for line in lines) > 1


def test_scalar_loop_has_no_badges_and_matches_the_printed_lines():
    page, lines = render_loop_lines(SCALAR_LOOP, "as-written")
    printed_lines = str(nestjit.jit(SCALAR_LOOP, schedule="as-written").loops).strip().split("\n")
    assert not page.find_all("nj-badge")
    assert sorted(line.text.strip() for line in lines) == sorted(line.strip() for line in printed_lines)
    innermost_loop = page.find_all("details")[-1]
    assert ["muli" in line for line in innermost_loop.collect_texts("nj-line")].count(True) == 1


def test_ops_start_collapsed_in_a_long_program():
    def count_collapsed(op_count):
        page, _ = render_loop_lines(build_exp_chain(op_count), "as-written")
        return sum("open" not in details.attributes for details in page.find_all("details"))

    assert (count_collapsed(2), count_collapsed(12)) == (0, 12)


def test_program_above_the_line_limit_keeps_ops_and_omits_their_loops():
    page, lines = render_loop_lines(build_exp_chain(250), "as-written")
    assert len(lines) <= MAX_LINES
    assert len(filter_by_badge(lines, "vector")) == 250
    [note] = page.collect_texts("nj-note")
    assert note.endswith("more lines; print(f.loops) shows them.")


def test_walk_traverses_the_public_loops_wrapper():
    loops = nestjit.jit(build_exp_chain(3), schedule="as-written").loops
    assert find_nodes(loops, Allocate) == find_nodes(loops.functions, Allocate) != []
