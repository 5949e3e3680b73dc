"""Lookup of the tiling interface of an op."""

from collections.abc import Callable

from nestjit.dialects import Trait, has_trait
from nestjit.ir.core import Op
from nestjit.transforms.rewrite_utils import require_structured_view
from nestjit.transforms.tiling.composite import PackTilingModel, PadTilingModel, SoftmaxTilingModel, UnpackTilingModel
from nestjit.transforms.tiling.interface import TilingInterface
from nestjit.transforms.tiling.rows import RowTilingModel
from nestjit.transforms.tiling.scatter import ScatterTilingModel
from nestjit.transforms.tiling.structured import StructuredTilingModel

_COMPOSITE_MODELS: dict[str, Callable[[Op], TilingInterface]] = {
    "linalg.softmax": SoftmaxTilingModel,
    "linalg.pack": PackTilingModel,
    "linalg.unpack": UnpackTilingModel,
    "tensor.pad": PadTilingModel,
    **dict.fromkeys(Trait.LINALG_EXT.op_names - Trait.SCATTER.op_names, RowTilingModel),
    **dict.fromkeys(Trait.SCATTER.op_names, ScatterTilingModel),
}


def is_tileable(op: Op) -> bool:
    return op.name in _COMPOSITE_MODELS or has_trait(op, Trait.STRUCTURED)


def get_tiling_interface(op: Op) -> TilingInterface:
    if op.name in _COMPOSITE_MODELS:
        return _COMPOSITE_MODELS[op.name](op)
    return get_structured_tiling_model(op)


def get_structured_tiling_model(op: Op) -> StructuredTilingModel:
    return StructuredTilingModel(require_structured_view(op))
