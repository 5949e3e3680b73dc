"""Discarding the out-of-bounds updates of a scatter from JAX, as StableHLO specifies.

IREE converts such a scatter to an op that leaves those updates undefined. Only the module's name records the origin.
"""

import operator
from functools import reduce

from nestjit.analysis.indices import compute_shape
from nestjit.dialects.linalg_ext.operands import ScatterOperands
from nestjit.ir.affine import AffineMap, Dim
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import I1, I32, I64, INDEX
from nestjit.transforms import build
from nestjit.transforms.expressions import Expression

_JAX_MODULE_PREFIX = "jit_"


def is_unmasked_jax_scatter(op: Op) -> bool:
    if op.name != "iree_linalg_ext.scatter" or not op.results:
        return False
    module_names = (
        parent.attributes.get("sym_name") for parent in op.iter_ancestors() if parent.name == "builtin.module"
    )
    scatter = ScatterOperands.from_op(op)
    return (
        any(str(name).startswith(_JAX_MODULE_PREFIX) for name in module_names)
        and scatter.mask is None
        # A narrower index may have been unsigned, so a negative one is not known to be out of bounds.
        and scatter.indices.shaped_type.element in (I32, I64)
        and bool(scatter.dimension_map)
        and not set(scatter.dimension_map) & set(scatter.window_dimensions)
    )


def mask_out_of_bounds_updates(op: Op) -> None:
    """Give the scatter `op`, which satisfies `is_unmasked_jax_scatter`, a mask of its indices that are in bounds."""
    scatter, builder = ScatterOperands.from_op(op), Builder.create_before(op)
    rank, dest_sizes = scatter.batch_rank, compute_shape(scatter.dest)
    limits = [build.materialize_value(builder, dest_sizes[dimension]) for dimension in scatter.dimension_map]
    index_maps = [
        AffineMap(rank, 0, (*map(Dim, range(rank)), *[column] * scatter.has_depth_dimension))
        for column in range(len(limits))
    ]

    def build_body(body: Builder, arguments: list[Value]) -> list[Value]:
        conditions = (
            Expression(body, index).apply("arith.index_cast", element=INDEX).compare("ult", Expression(body, limit))
            for index, limit in zip(arguments, limits)
        )
        return [reduce(operator.and_, conditions).value]

    empty = build.create_empty(builder, compute_shape(scatter.indices)[:rank], I1)
    maps = [*index_maps, AffineMap.create_identity(rank)]
    mask = build.create_generic(builder, [scatter.indices] * len(limits), [empty], maps, [False] * rank, build_body)
    op.set_operands(inputs=[*op.get_values("inputs"), mask.result])
