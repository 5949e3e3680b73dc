"""Conversion of `scf.forall` to `scf.for` and `scf.parallel`."""

from nestjit.analysis.loops import RANGE_OPERAND_GROUPS
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.types import INDEX
from nestjit.transforms import build
from nestjit.transforms.rewrite_utils import move_body
from nestjit.transforms.rewriter import Rewriter, fail_match


def _materialize_bounds(forall: Op) -> dict[str, list[Value]]:
    if forall.name != "scf.forall":
        fail_match(forall, "expected an scf.forall")
    builder = Builder.create_before(forall)
    return {
        name: [build.materialize_value(builder, bound) for bound in forall.get_mixed_values(name)]
        for name in RANGE_OPERAND_GROUPS
    }


def inline_forall_body(
    builder: Builder, forall: Op, induction_variables: list[Value], tensors: list[Value]
) -> list[Value]:
    """Move the body of `forall` to `builder`, and return `tensors` after its parallel insertions."""
    shared_outs = forall.body.arguments[len(induction_variables) :]
    insertions = [(op, shared_outs.index(op.get_operand("dest"))) for op in forall.body.terminator.body]
    move_body(builder, forall.body, induction_variables + tensors)
    results = list(tensors)
    for op, position in insertions:
        dest = results[position]
        results[position] = builder.create_value("tensor.insert_slice", {**op.groups, "dest": dest}, dest.type)
    return results


def convert_forall_to_for(forall: Op, rewriter: Rewriter) -> list[Op]:
    """Replace `forall` with `scf.for` loops that carry its shared outputs, and return them outermost first."""
    bounds = _materialize_bounds(forall)
    builder = Builder.create_before(forall)
    tensors = list(forall.get_values("inits"))
    loops: list[Op] = []
    for lower, upper, step in zip(*bounds.values()):
        loops.append(build.create_for_loop(builder, lower, upper, step, tensors))
        builder = Builder.create_before(loops[-1].body.terminator)
        tensors = loops[-1].body.arguments[1:]
    results = inline_forall_body(builder, forall, [loop.body.arguments[0] for loop in loops], tensors)
    for loop in reversed(loops):
        loop.body.terminator.set_operands(operands=results)
        results = loop.results
    rewriter.replace_results(forall, loops[0] if loops else None, results)
    return loops


def _check_can_be_parallel(forall: Op) -> None:
    if forall.name == "scf.forall" and (forall.results or not forall.get_mixed_values("step")):
        fail_match(forall, "conversion to scf.parallel requires no shared outputs and at least one dimension")


def convert_forall_to_parallel(forall: Op, rewriter: Rewriter) -> Op:
    _check_can_be_parallel(forall)
    bounds = _materialize_bounds(forall)
    body = Block([INDEX] * len(bounds["step"]))
    mapping = {name: value for name, value in forall.attributes.items() if name == "mapping"}
    parallel = Builder.create_before(forall).create("scf.parallel", {**bounds, "inits": []}, [], mapping, [body])
    body_builder = Builder(body, None, forall.location)
    move_body(body_builder, forall.body, body.arguments)
    body_builder.create("scf.reduce", {"operands": []})
    rewriter.replace(forall, parallel)
    return parallel


def _collect_foralls(root: Op) -> list[Op]:
    """Return the `scf.forall` ops nested in `root`, inner loops first."""
    return [op for op in root.walk() if op.name == "scf.forall" and op is not root][::-1]


def convert_all_foralls_to_for(root: Op, rewriter: Rewriter) -> None:
    for forall in _collect_foralls(root):
        convert_forall_to_for(forall, rewriter)


def convert_all_foralls_to_parallel(root: Op, rewriter: Rewriter) -> None:
    """Convert every nested `scf.forall`. All are checked first, because a script may continue after a failure."""
    foralls = _collect_foralls(root)
    for forall in foralls:
        _check_can_be_parallel(forall)
    for forall in foralls:
        convert_forall_to_parallel(forall, rewriter)
