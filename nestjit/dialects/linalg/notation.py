"""Contractions, convolutions and poolings in index notation.

A spec lists the op's loops, outermost first, and then its computation. A subscript such as `h+y` is a sliding window:
the op's `strides` scale the first term and its `dilations` the second, with one entry per window dimension.
"""

import re
from functools import cache, lru_cache

from nestjit.dialects.definition import IndexingInfo
from nestjit.ir.affine import AffineExpr, AffineMap, Binary, Dim

MATMUL_SPECS = {
    "matmul": "mnk: C[m,n] += A[m,k] * B[k,n]",
    "batch_matmul": "bmnk: C[b,m,n] += A[b,m,k] * B[b,k,n]",
    "batch_reduce_matmul": "bmnk: C[m,n] += A[b,m,k] * B[b,k,n]",
}
"""The contractions that accept user-defined indexing maps."""

FIXED_MAP_SPECS = {
    "dot": "k: C[] += A[k] * B[k]",
    "matvec": "mk: C[m] += A[m,k] * B[k]",
    "vecmat": "nk: C[n] += A[k] * B[k,n]",
    "batch_matvec": "bmk: C[b,m] += A[b,m,k] * B[b,k]",
    "batch_vecmat": "bnk: C[b,n] += A[b,k] * B[b,k,n]",
    "mmt4d": "MNKmnk: C[M,N,m,n] += A[M,K,m,k] * B[N,K,n,k]",
    "batch_mmt4d": "bMNKmnk: C[b,M,N,m,n] += A[b,M,K,m,k] * B[b,N,K,n,k]",
    "quantized_matmul": "mnk: C[m,n] += (A[m,k] - a[]) * (B[k,n] - b[])",
    "quantized_batch_matmul": "bmnk: C[b,m,n] += (A[b,m,k] - a[]) * (B[b,k,n] - b[])",
    "conv_1d": "wx: O[w] += I[w+x] * K[x]",
    "conv_2d": "hwyx: O[h,w] += I[h+y,w+x] * K[y,x]",
    "conv_3d": "dhwzyx: O[d,h,w] += I[d+z,h+y,w+x] * K[z,y,x]",
}

STRIDED_SPECS = {
    "conv_1d_nwc_wcf": "nwfxc: O[n,w,f] += I[n,w+x,c] * K[x,c,f]",
    "conv_1d_ncw_fcw": "nfwcx: O[n,f,w] += I[n,c,w+x] * K[f,c,x]",
    "conv_2d_nhwc_hwcf": "nhwfyxc: O[n,h,w,f] += I[n,h+y,w+x,c] * K[y,x,c,f]",
    "conv_2d_nhwc_fhwc": "nhwfyxc: O[n,h,w,f] += I[n,h+y,w+x,c] * K[f,y,x,c]",
    "conv_2d_nchw_fchw": "nfhwcyx: O[n,f,h,w] += I[n,c,h+y,w+x] * K[f,c,y,x]",
    "conv_2d_ngchw_fgchw": "ngfhwcyx: O[n,g,f,h,w] += I[n,g,c,h+y,w+x] * K[f,g,c,y,x]",
    "conv_2d_ngchw_gfchw": "ngfhwcyx: O[n,g,f,h,w] += I[n,g,c,h+y,w+x] * K[g,f,c,y,x]",
    "conv_2d_nhwgc_gfhwc": "nhwgfyxc: O[n,h,w,g,f] += I[n,h+y,w+x,g,c] * K[g,f,y,x,c]",
    "conv_3d_ndhwc_dhwcf": "ndhwfzyxc: O[n,d,h,w,f] += I[n,d+z,h+y,w+x,c] * K[z,y,x,c,f]",
    "conv_3d_ncdhw_fcdhw": "nfdhwczyx: O[n,f,d,h,w] += I[n,c,d+z,h+y,w+x] * K[f,c,z,y,x]",
    "conv_2d_nhwc_hwcf_q": "nhwfyxc: O[n,h,w,f] += (I[n,h+y,w+x,c] - i[]) * (K[y,x,c,f] - k[])",
    "conv_2d_nhwc_fhwc_q": "nhwfyxc: O[n,h,w,f] += (I[n,h+y,w+x,c] - i[]) * (K[f,y,x,c] - k[])",
    "conv_2d_nchw_fchw_q": "nfhwcyx: O[n,f,h,w] += (I[n,c,h+y,w+x] - i[]) * (K[f,c,y,x] - k[])",
    "conv_2d_ngchw_gfchw_q": "ngfhwcyx: O[n,g,f,h,w] += (I[n,g,c,h+y,w+x] - i[]) * (K[g,f,c,y,x] - k[])",
    "conv_2d_nhwgc_gfhwc_q": "nhwgfyxc: O[n,h,w,g,f] += (I[n,h+y,w+x,g,c] - i[]) * (K[g,f,y,x,c] - k[])",
    "conv_3d_ndhwc_dhwcf_q": "ndhwfzyxc: O[n,d,h,w,f] += (I[n,d+z,h+y,w+x,c] - i[]) * (K[z,y,x,c,f] - k[])",
    "depthwise_conv_1d_nwc_wc": "nwcx: O[n,w,c] += I[n,w+x,c] * K[x,c]",
    "depthwise_conv_1d_ncw_cw": "nwcx: O[n,c,w] += I[n,c,w+x] * K[c,x]",
    "depthwise_conv_1d_nwc_wcm": "nwcmx: O[n,w,c,m] += I[n,w+x,c] * K[x,c,m]",
    "depthwise_conv_2d_nhwc_hwc": "nhwcyx: O[n,h,w,c] += I[n,h+y,w+x,c] * K[y,x,c]",
    "depthwise_conv_2d_nchw_chw": "nhwcyx: O[n,c,h,w] += I[n,c,h+y,w+x] * K[c,y,x]",
    "depthwise_conv_2d_nhwc_hwcm": "nhwcmyx: O[n,h,w,c,m] += I[n,h+y,w+x,c] * K[y,x,c,m]",
    "depthwise_conv_3d_ndhwc_dhwc": "ndhwzyxc: O[n,d,h,w,c] += I[n,d+z,h+y,w+x,c] * K[z,y,x,c]",
    "depthwise_conv_3d_ncdhw_cdhw": "ndhwzyxc: O[n,c,d,h,w] += I[n,c,d+z,h+y,w+x] * K[c,z,y,x]",
    "depthwise_conv_3d_ndhwc_dhwcm": "ndhwmzyxc: O[n,d,h,w,c,m] += I[n,d+z,h+y,w+x,c] * K[z,y,x,c,m]",
    "depthwise_conv_2d_nhwc_hwc_q": "nhwcyx: O[n,h,w,c] += (I[n,h+y,w+x,c] - i[]) * (K[y,x,c] - k[])",
    "depthwise_conv_2d_nhwc_hwcm_q": "nhwcmyx: O[n,h,w,c,m] += (I[n,h+y,w+x,c] - i[]) * (K[y,x,c,m] - k[])",
}

POOLING_SPECS = {
    # For each layout: its reduction kinds and its spec. Only the shape of the window operand K is used.
    "nwc": ("sum max min max_unsigned min_unsigned", "nwcx: O[n,w,c] from I[n,w+x,c] over K[x]"),
    "ncw": ("sum max", "ncwx: O[n,c,w] from I[n,c,w+x] over K[x]"),
    "nhwc": ("sum max min max_unsigned min_unsigned", "nhwcyx: O[n,h,w,c] from I[n,h+y,w+x,c] over K[y,x]"),
    "nchw": ("sum max", "nchwyx: O[n,c,h,w] from I[n,c,h+y,w+x] over K[y,x]"),
    "ndhwc": ("sum max min", "ndhwczyx: O[n,d,h,w,c] from I[n,d+z,h+y,w+x,c] over K[z,y,x]"),
}


@cache
def parse_subscripts(spec: str) -> list[str]:
    """Return the subscripts of each operand of `spec`, in operand order: shaped inputs, zero points, output."""
    output, *inputs = re.findall(r"\[(.*?)\]", spec)
    return [*sorted(inputs, key=lambda text: not text), output]


def count_window_dims(spec: str) -> int:
    return parse_subscripts(spec)[0].count("+")


@lru_cache(maxsize=1024)
def parse_loops(spec: str, strides: tuple[int, ...] = (), dilations: tuple[int, ...] = ()) -> IndexingInfo:
    """Return the indexing maps and iterator types of `spec`. Omitted `strides` and `dilations` are 1."""
    loops = spec.partition(":")[0]
    stride_iterator, dilation_iterator = iter(strides), iter(dilations)

    def scale_dim(loop: str, factor: int) -> AffineExpr:
        return Dim(loops.index(loop)) if factor == 1 else Binary("*", Dim(loops.index(loop)), factor)

    def parse_subscript(subscript: str) -> AffineExpr:
        output_loop, _, window_loop = subscript.partition("+")
        if not window_loop:
            return scale_dim(output_loop, 1)
        return Binary(
            "+", scale_dim(output_loop, next(stride_iterator, 1)), scale_dim(window_loop, next(dilation_iterator, 1))
        )

    results = [tuple(map(parse_subscript, text.split(","))) if text else () for text in parse_subscripts(spec)]
    return tuple(AffineMap(len(loops), 0, exprs) for exprs in results), tuple(
        loop not in parse_subscripts(spec)[-1] for loop in loops
    )
