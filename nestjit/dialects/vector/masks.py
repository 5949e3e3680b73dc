"""The ops that create masks, and `vector.mask`, which applies one to another op."""

from nestjit.dialects.constraints import ANY, DENSE_I64_ARRAY_ATTR, INDEX_TYPE, get_types, require, require_types
from nestjit.dialects.definition import define_op, optional, variadic
from nestjit.dialects.regions import check_region, define_terminator
from nestjit.dialects.traits import Trait, has_trait
from nestjit.dialects.vector.constraints import MASK, check_lane_shape
from nestjit.dialects.vector.memory import TRANSFER_OPS, get_transfer_mask_shape
from nestjit.dialects.vector.reductions import get_loop_sizes
from nestjit.ir.attributes import as_integers
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.types import get_lane_shape


def _check_size_count(op: Op, size_count: int) -> tuple[int, ...]:
    shape = get_lane_shape(op.result.type) or (1,)
    require(size_count == len(shape), "expected {} size(s) for {}, but got {}", len(shape), op.result.type, size_count)
    return shape


def _verify_constant_mask(op: Op) -> None:
    sizes = as_integers(op.attributes["mask_dim_sizes"])
    is_valid = all(0 <= size <= extent for size, extent in zip(sizes, _check_size_count(op, len(sizes))))
    require(is_valid, "expected sizes within {}, but got {}", op.result.type, sizes)
    require(all(sizes) or not any(sizes), "expected all sizes or none to be 0, but got {}", sizes)


define_op(
    "vector.constant_mask", "[$mask_dim_sizes:integers] $attributes : $results:type", None, MASK,
    {"mask_dim_sizes": DENSE_I64_ARRAY_ATTR}, verify=_verify_constant_mask, pure=True,
)  # fmt: skip
define_op(
    "vector.create_mask", "$operands $attributes : $results:type", {"operands": variadic(INDEX_TYPE)}, MASK,
    verify=lambda op: _check_size_count(op, len(op.operands)), pure=True,
)  # fmt: skip


def get_masked_op(mask_op: Op) -> Op | None:
    """Return the op in the region of the `vector.mask` `mask_op`, or None if it only yields."""
    return mask_op.body.terminator.previous


def get_enclosing_mask(op: Op) -> Value | None:
    """Return the mask of the `vector.mask` around `op`, or None."""
    parent = op.parent_op
    return parent.get_operand("mask") if parent is not None and parent.name == "vector.mask" else None


def create_masked_op(builder: Builder, mask: Value, op: Op) -> Op:
    """Move the maskable `op`, whose results have no uses, into a new `vector.mask`, and return that."""
    body = Block()
    body.insert(op)
    Builder(body, None, op.location).create("vector.yield", {"operands": op.results})
    return builder.create("vector.mask", {"mask": mask}, get_types(op.results), {}, [body])


def _add_implicit_yield(op: Op) -> None:
    last_op = op.body.last
    if last_op is None or last_op.name != "vector.yield":
        Builder(op.body, None, op.location).create("vector.yield", {"operands": last_op.results if last_op else []})


def _verify_mask(op: Op) -> None:
    check_region(op.body, [], get_types(op.results))
    masked_op, passthru = get_masked_op(op), op.get_values("passthru")
    if passthru:
        require_types(op.results, get_types(passthru), "results")
    if masked_op is None:
        for value in passthru:
            check_lane_shape(op.get_operand("mask"), get_lane_shape(value.type) or (1,), "a mask")
        return
    require(masked_op.previous is None, "expected at most 1 op to mask, but got {}", len(list(op.body)) - 1)
    require(has_trait(masked_op, Trait.MASKABLE), "cannot mask '{}'", masked_op.name)
    require(op.body.terminator.operands == masked_op.results, "expected to yield the results of the masked op")
    is_load = has_trait(masked_op, Trait.VECTOR_LOAD)
    require(is_load or not passthru, "expected no pass-through value for '{}'", masked_op.name)
    if masked_op.name in TRANSFER_OPS:
        shape = get_transfer_mask_shape(masked_op)
    else:
        shape = get_lane_shape(masked_op.result.type) if is_load else get_loop_sizes(masked_op)
    check_lane_shape(op.get_operand("mask"), shape, "a mask")


define_op(
    "vector.mask", "$mask(?, $passthru?) $body:inline_region $attributes : $mask:type(? -> $results:results?)",
    {"mask": MASK, "passthru": optional(ANY)}, variadic(),
    regions=1, terminator="vector.yield", finalize=_add_implicit_yield, verify=_verify_mask, pure=True,
    traits={Trait.NON_REPETITIVE_REGIONS},
)  # fmt: skip
define_terminator("vector.yield", parents="vector.mask")
