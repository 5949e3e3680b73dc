"""The registered passes, under their `mlir-opt` names. Each rewrites the ops nested in a root op, in place."""

import difflib
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from nestjit.analysis.functions import format_names
from nestjit.dialects import Trait, has_trait, verify
from nestjit.ir.core import Op
from nestjit.ir.errors import Location, NestjitError, NestjitWarning, TransformError
from nestjit.support.pass_manager import Pass, PassManager
from nestjit.syntax import print_op
from nestjit.transforms.buffer_aliases import resolve_all_buffer_aliases
from nestjit.transforms.bufferize import BufferizationOptions
from nestjit.transforms.canonicalize import canonicalize
from nestjit.transforms.cse import eliminate_common_subexpressions, eliminate_dead_code
from nestjit.transforms.elementwise import fuse_elementwise_ops
from nestjit.transforms.generalize import generalize_named_ops
from nestjit.transforms.legalize import lift_control_flow
from nestjit.transforms.loops import (
    coalesce_all_loops,
    convert_all_foralls_to_for,
    convert_all_foralls_to_parallel,
    hoist_all_invariants,
)
from nestjit.transforms.pass_pipeline import PassSpec, anchor_pass, parse_pass_flag, take_choice, take_flag
from nestjit.transforms.reshapes import drop_unit_dimensions, propagate_reshapes
from nestjit.transforms.rewriter import Rewriter
lazy from nestjit.transforms.bufferize import (
    bufferize,
    convert_all_empties_to_alloc_tensors,
    eliminate_empty_tensors,
    hoist_allocations,
    insert_deallocations,
)
lazy from nestjit.transforms.loops.subsets import hoist_all_subsets
lazy from nestjit.transforms.structured.naming import specialize_generic_ops
lazy from nestjit.transforms.structured.to_loops import convert_all_to_loops

PLAN_PASS_NAME = "nestjit-plan"
"""The name under which a script runs the planner."""

OP_PASS_MANAGER = PassManager[Op](verify, print_op, NestjitError)


@dataclass(frozen=True)
class RegisteredPass:
    rewrite: Callable[[Op, Rewriter], None]
    title: str = ""
    """The name in mlir-opt's dump headers."""
    configure: Callable[[dict[str, str]], Callable[[Op, Rewriter], None]] | None = None
    """Returns the rewrite for some options, and removes those that it reads."""

    def __call__(self, root: Op, rewriter: Rewriter | None = None) -> None:
        self.rewrite(root, rewriter or Rewriter())


def _configure_bufferization(options: dict[str, str]) -> Callable[[Op, Rewriter], None]:
    layouts = "infer-layout-map", "fully-dynamic-layout-map", "identity-layout-map"
    settings = BufferizationOptions(
        take_flag(options, "bufferize-function-boundaries"),
        take_choice(options, "function-boundary-type-conversion", layouts) == "identity-layout-map",
    )
    is_analysis_only = take_flag(options, "test-analysis-only")
    return lambda root, rewriter: None if is_analysis_only else bufferize(root, rewriter, settings)


def _erase_scripts(root: Op, _: Rewriter) -> None:
    for op in reversed([op for op in root.walk() if has_trait(op, Trait.TRANSFORM)]):
        if op.parent_op is not None and not has_trait(op.parent_op, Trait.TRANSFORM):
            op.erase()


PASSES = {
    "affine-loop-coalescing": RegisteredPass(coalesce_all_loops, "LoopCoalescing"),
    "canonicalize": RegisteredPass(canonicalize, "Canonicalizer"),
    "cse": RegisteredPass(eliminate_common_subexpressions, "CSE"),
    "dce": RegisteredPass(eliminate_dead_code, "DCE"),
    "lift-cf-to-scf": RegisteredPass(lambda root, _: lift_control_flow(root), "LiftControlFlowToSCFPass"),
    "linalg-fold-unit-extent-dims": RegisteredPass(drop_unit_dimensions, "LinalgFoldUnitExtentDimsPass"),
    "linalg-fuse-elementwise-ops": RegisteredPass(fuse_elementwise_ops, "LinalgElementwiseOpFusionPass"),
    "linalg-generalize-named-ops": RegisteredPass(generalize_named_ops, "LinalgGeneralizeNamedOpsPass"),
    "loop-invariant-code-motion": RegisteredPass(lambda root, _: hoist_all_invariants(root)),
    "propagate-reshapes": RegisteredPass(propagate_reshapes),
    "scf-forall-to-for": RegisteredPass(convert_all_foralls_to_for, "SCFForallToForLoop"),
    "scf-forall-to-parallel": RegisteredPass(convert_all_foralls_to_parallel, "SCFForallToParallelLoop"),
    "test-transform-dialect-erase-schedule": RegisteredPass(_erase_scripts),
    # Compiling needs none of these, so a lambda defers each import.
    "buffer-deallocation-pipeline": RegisteredPass(lambda *arguments: insert_deallocations(*arguments)),
    "buffer-loop-hoisting": RegisteredPass(lambda *arguments: hoist_allocations(*arguments), "BufferLoopHoistingPass"),
    "convert-linalg-to-loops": RegisteredPass(
        lambda *arguments: convert_all_to_loops(*arguments), "ConvertLinalgToLoopsPass"
    ),
    "eliminate-empty-tensors": RegisteredPass(
        lambda *arguments: eliminate_empty_tensors(*arguments), "EmptyTensorEliminationPass"
    ),
    "empty-tensor-to-alloc-tensor": RegisteredPass(
        lambda *arguments: convert_all_empties_to_alloc_tensors(*arguments), "EmptyTensorToAllocTensorPass"
    ),
    "linalg-specialize-generic-ops": RegisteredPass(
        lambda *arguments: specialize_generic_ops(*arguments), "LinalgSpecializeGenericOpsPass"
    ),
    "loop-invariant-subset-hoisting": RegisteredPass(
        lambda *arguments: hoist_all_subsets(*arguments), "LoopInvariantSubsetHoisting"
    ),
    "one-shot-bufferize": RegisteredPass(
        lambda *arguments: bufferize(*arguments), "OneShotBufferizePass", _configure_bufferization
    ),
}


def check_pass_name(name: str, valid_names: Collection[str]) -> None:
    """Raise a `TransformError` that lists `valid_names`, unless `name` is one of them."""
    if name not in valid_names:
        hint = "".join(f"did you mean {match!r}? " for match in difflib.get_close_matches(name, valid_names, 1))
        raise TransformError(
            f"there is no pass {name!r}; {hint}{'The' if hint else 'the'} passes are {format_names(valid_names)}"
        )


def get_pass(
    name: str, options: Mapping[str, str] | None = None, location: Location | None = None
) -> Pass[Op, Rewriter | None]:
    """Return the registered pass `name`. Its context is the rewriter to use, or None for a new one.

    The `options` that the pass does not have cause a warning at `location`.
    """
    check_pass_name(name, PASSES)
    registered, unread_options = PASSES[name], dict(options or {})
    if registered.configure:
        registered = replace(registered, rewrite=registered.configure(unread_options))
    if unread_options:
        problem = "lacks these options" if registered.configure else "has no options"
        message = f"nestjit's {name} {problem}; ignoring {', '.join(unread_options)}"
        warnings.warn(NestjitWarning(message, location), stacklevel=1)
    return Pass(name, registered, registered.title)


def create_pass(spec: PassSpec) -> Pass[Op, Rewriter | None]:
    return anchor_pass(get_pass(spec.name, spec.options), spec.anchors)


def run_passes(module: Op, names: Iterable[str]) -> None:
    """Run the passes `names` on `module` in place, and verify it after each. See `parse_pass_flag`."""
    passes = [create_pass(spec) for name in names for spec in parse_pass_flag(name)]
    resolve_all_buffer_aliases(module)
    OP_PASS_MANAGER.run(passes, module, None, verify_by_default=True)
