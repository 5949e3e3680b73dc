"""Expansion of complex arithmetic into real arithmetic, so that it is fused, vectorized and parallelized like it.

Tensors and memrefs keep their complex elements, in NumPy's interleaved layout. Only `complex.create`, `complex.re`,
`complex.im` and `complex.bitcast` remain, and compiled code implements those as shuffles.
"""

from nestjit.ir.core import Op
from nestjit.ir.types import ComplexType, get_element_type
from nestjit.transforms.rewriter import Rewriter
lazy from nestjit.transforms.complex.expansion import expand_complex_op
lazy from nestjit.transforms.complex.reductions import split_complex_accumulators


def expand_complex_ops(function: Op, rewriter: Rewriter) -> None:
    types = {value.type for op in function.walk() for value in (*op.operands, *op.results)}
    if not any(isinstance(get_element_type(type_), ComplexType) for type_ in types):
        return
    for rewrite_op in split_complex_accumulators, expand_complex_op:
        for op in list(function.walk()):
            if function.contains(op):
                rewrite_op(op, rewriter)
