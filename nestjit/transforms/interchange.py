"""Loop interchange of a `linalg.generic`."""

from collections.abc import Sequence

from nestjit.analysis.structured import find_index_ops
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import IntegerAttr
from nestjit.ir.core import Op
from nestjit.transforms import build
from nestjit.transforms.poison_flags import drop_reassociated_flags
from nestjit.transforms.rewriter import fail_match
from nestjit.transforms.tiling.registry import get_structured_tiling_model


def interchange_generic_op(op: Op, order: Sequence[int]) -> None:
    """Permute the loops of `op` into `order`, outermost first."""
    if op.name != "linalg.generic":
        fail_match(op, "interchange requires a linalg.generic, so generalize it first")
    interface = get_structured_tiling_model(op)
    view = interface.view
    if sorted(order) != list(range(view.loop_count)):
        fail_match(op, f"{list(order)} is not a permutation of its {view.loop_count} loops")
    interface.check_no_overlap()
    reassociated = interface.check_reassociation(lambda loops: [loop for loop in order if loop in loops] == loops)
    drop_reassociated_flags(op, reassociated)
    inverse_permutation = AffineMap.create_projection(view.loop_count, map(order.index, range(view.loop_count)))
    op.attributes["indexing_maps"] = tuple(map_.compose(inverse_permutation) for map_ in view.maps)
    op.attributes["iterator_types"] = build.build_iterator_types(view.is_reduction[loop] for loop in order)
    for index_op, loop in find_index_ops(op).items():
        index_op.attributes["dim"] = IntegerAttr(order.index(loop))
