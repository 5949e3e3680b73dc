"""Matmuls and other contractions."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.families.family import EXACT_SUM_SAMPLERS, Family, get_accumulator_element
from benchmarks.programs import Program
from benchmarks.writer import Shape, Writer

ZERO_POINTS = (1, -2)
_COMMON_TYPES, _ALL_TYPES = "f32 f64 i8_i32", "f32 f64 f16 bf16 f16_f32 bf16_f32 i8_i32 i16_i32 i32 i64"


def build_contraction(
    op: str, spec: str, peer: Callable[..., Any], writer: Writer, *sizes: int, result_element: str = ""
) -> Program:
    """Build the contraction `op`. `sizes` are the extents of the loops of `spec`, in ASCII order."""
    result_element, operand_subscripts = result_element or writer.element, spec.replace("->", ",").split(",")
    loop_extents = dict(zip(sorted(set("".join(operand_subscripts))), sizes, strict=True))
    lhs_shape, rhs_shape, result_shape = (
        tuple(loop_extents[loop] for loop in subscripts) for subscripts in operand_subscripts
    )
    static_rank = 2 if "mmt4d" in op else 0
    zero_points = ZERO_POINTS if "quantized" in op else ()
    if op == "contract":
        maps = (
            f"affine_map<({', '.join(loop_extents)}) -> ({', '.join(subscripts)})>" for subscripts in operand_subscripts
        )
        op += f" indexing_maps = [{', '.join(maps)}]"
    inputs = [
        writer.add_argument(*lhs_shape, static_rank=static_rank),
        writer.add_argument(*rhs_shape, static_rank=static_rank),
    ]
    product = writer.emit_named_op(
        op, inputs, writer.emit_fill(0, result_shape, result_element, static_rank), scalars=zero_points
    )
    accumulator_element = get_accumulator_element(result_element)

    def compute_with_casts(xp: Any, lhs: Any, rhs: Any) -> Any:
        lhs, rhs = xp.cast(lhs, accumulator_element), xp.cast(rhs, accumulator_element)
        return xp.cast(
            peer(xp, lhs - zero_points[0], rhs - zero_points[1]) if zero_points else peer(xp, lhs, rhs), result_element
        )

    return Program(
        writer,
        product,
        peer if writer.element == accumulator_element else compute_with_casts,
        tolerance=0,
        samplers=EXACT_SUM_SAMPLERS,
    )


def _matmul(_: Any, lhs: Any, rhs: Any) -> Any:
    return lhs @ rhs


def _create_family(
    name: str,
    spec: str,
    elements: str,
    small_sizes: Shape,
    large_sizes: Shape,
    peer: Callable[..., Any] | None = _matmul,
) -> Family:
    """Create the family of the linalg op `name`. If `peer` is None, the peers run einsum."""
    peer = peer or (lambda xp, lhs, rhs: xp.contiguous(xp.einsum(spec, lhs, rhs)))
    return Family(
        f"linalg.{name}",
        partial(build_contraction, name.split("-")[0], spec, peer),
        elements,
        (small_sizes, large_sizes),
    )


_MATMUL_SIZES, _BATCH_MATMUL_SIZES = ((12, 14, 20), (500, 520, 540)), ((3, 6, 7, 10), (24, 64, 190, 200))
_MATVEC_SIZES, _BATCH_MATVEC_SIZES = ((20, 14), (1500, 1400)), ((3, 10, 7), (32, 250, 260))
FAMILIES = [
    _create_family("matmul", "mk,kn->mn", _ALL_TYPES, *_MATMUL_SIZES),
    _create_family("matmul-few_rows", "mk,kn->mn", _COMMON_TYPES, (12, 2, 20), (1400, 4, 1500)),
    _create_family("matmul-few_columns", "mk,kn->mn", _COMMON_TYPES, (12, 20, 2), (1400, 1500, 4)),
    _create_family("matmul-shallow", "mk,kn->mn", _COMMON_TYPES, (2, 14, 20), (4, 1400, 1500)),
    _create_family("matmul-deep", "mk,kn->mn", _COMMON_TYPES, (100, 3, 4), (50000, 20, 24)),
    _create_family("matmul_transpose_a", "km,kn->mn", _COMMON_TYPES, *_MATMUL_SIZES, lambda _, lhs, rhs: lhs.T @ rhs),
    _create_family("matmul_transpose_b", "mk,nk->mn", _COMMON_TYPES, *_MATMUL_SIZES, lambda _, lhs, rhs: lhs @ rhs.T),
    _create_family("batch_matmul", "bmk,bkn->bmn", _COMMON_TYPES + " f16_f32", *_BATCH_MATMUL_SIZES),
    _create_family("batch_matmul-tiny", "bmk,bkn->bmn", "f32 f64", (10, 3, 4, 5), (40000, 3, 4, 5)),
    _create_family(
        "batch_matmul_transpose_a", "bkm,bkn->bmn", "f32", *_BATCH_MATMUL_SIZES, lambda _, lhs, rhs: lhs.mT @ rhs
    ),
    _create_family(
        "batch_matmul_transpose_b", "bmk,bnk->bmn", "f32", *_BATCH_MATMUL_SIZES, lambda _, lhs, rhs: lhs @ rhs.mT
    ),
    _create_family("batch_reduce_matmul", "bmk,bkn->mn", _COMMON_TYPES, *_BATCH_MATMUL_SIZES, None),
    _create_family("contract", "abk,kcb->ac", "f32 f64", (7, 3, 10, 6), (300, 20, 310, 24), None),
    _create_family("contract-outer", "m,n->mn", "f32 f64", *_MATVEC_SIZES, lambda xp, lhs, rhs: xp.outer(lhs, rhs)),
    _create_family("dot", "k,k->", _COMMON_TYPES + " f16_f32 i32", (280,), (2_100_000,)),
    _create_family("matvec", "mk,k->m", _COMMON_TYPES + " f16_f32 bf16_f32", *_MATVEC_SIZES),
    _create_family("vecmat", "k,kn->n", _COMMON_TYPES + " f16_f32 bf16_f32", *_MATVEC_SIZES),
    _create_family(
        "batch_matvec",
        "bmk,bk->bm",
        _COMMON_TYPES,
        *_BATCH_MATVEC_SIZES,
        lambda _, lhs, rhs: (lhs @ rhs[:, :, None])[:, :, 0],
    ),
    _create_family(
        "batch_vecmat",
        "bk,bkn->bn",
        _COMMON_TYPES,
        *_BATCH_MATVEC_SIZES,
        lambda _, lhs, rhs: (lhs[:, None] @ rhs)[:, 0],
    ),
    _create_family("mmt4d", "MKmk,NKnk->MNmn", _COMMON_TYPES, (5, 2, 3, 2, 8, 8), (250, 64, 66, 2, 8, 8), None),
    _create_family(
        "batch_mmt4d", "bMKmk,bNKnk->bMNmn", "f32 i8_i32", (5, 2, 3, 4, 1, 8, 8), (200, 24, 26, 12, 1, 8, 8), None
    ),
    _create_family("quantized_matmul", "mk,kn->mn", "i8_i32", *_MATMUL_SIZES),
    _create_family("quantized_batch_matmul", "bmk,bkn->bmn", "i8_i32", *_BATCH_MATMUL_SIZES),
]
