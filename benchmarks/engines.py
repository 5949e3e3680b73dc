"""Adapters for nestjit and its peers. Each binds a program to arrays; the call allocates and returns the result.

A peer that is not installed is skipped. `pip install -e ".[peers]"` installs all of them.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest

import nestjit
from benchmarks.programs import DTYPES, Program

Call = Callable[[], Any]


def _create_namespace(library: Any, **overrides: Any) -> SimpleNamespace:
    """Return the functions of `library`, with `overrides` for those that it lacks or names differently."""

    def softmax(x: Any, axis: int = -1) -> Any:
        exponentials = library.exp(x - x.max(axis, keepdims=True))
        # Accumulate f16 and bf16 in f32, as nestjit does.
        sums = exponentials.sum(axis, keepdims=True, dtype=library.promote_types(x.dtype, library.float32))
        return exponentials / sums.astype(x.dtype, copy=False)

    def layernorm(x: Any, gain: Any, bias: Any) -> Any:
        centered = x - x.mean(-1, keepdims=True)
        return centered / library.sqrt((centered * centered).mean(-1, keepdims=True) + 1e-5) * gain + bias

    def attention(query: Any, key: Any, value: Any) -> Any:
        return functions.softmax(query @ key.swapaxes(1, 2) * query.shape[-1] ** -0.5) @ value

    composite_ops = {"softmax": softmax, "layernorm": layernorm, "attention": attention}
    functions = SimpleNamespace(**vars(library) | composite_ops | overrides)
    return functions


def prepare_numpy_call(program: Program, arrays: list[np.ndarray]) -> Call:
    def convolve(x: np.ndarray, filters: np.ndarray, stride: int) -> np.ndarray:
        windows = np.lib.stride_tricks.sliding_window_view(x, filters.shape[:2], (1, 2))[:, ::stride, ::stride]
        return np.tensordot(windows, filters, ((4, 5, 3), (0, 1, 2)))

    functions = _create_namespace(
        np,
        half=lambda x: x.astype(np.float16),
        int8_bmm=lambda x, w: x.astype("f") @ w.astype("f").mT,  # fastest in NumPy, and exact for these K
        gelu=lambda x: 0.5 * x * (1 + pytest.importorskip("scipy.special").erf(x * 0.5**0.5)),
        relu=lambda x: np.maximum(x, 0),
        conv=convolve,
        types=DTYPES,
        cast=lambda x, element: x.astype(DTYPES[element], copy=False),
        copy=lambda x: x.copy(),
        contiguous=np.ascontiguousarray,
        permute=np.transpose,
        einsum=partial(np.einsum, optimize=True),
        rsqrt=lambda x: 1 / np.sqrt(x),
    )
    return partial(program.reference, functions, *arrays)


def prepare_pytorch_call(program: Program, arrays: list[np.ndarray], use_inductor: bool = False) -> Call:
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    types = {element: getattr(torch, np.dtype(dtype).name) for element, dtype in DTYPES.items()}
    functions = _create_namespace(
        torch,
        half=lambda x: x.half(),
        int8_bmm=lambda x, w: x.float() @ w.float().mT,
        gelu=functional.gelu,
        relu=torch.relu,
        softmax=lambda x, axis=-1: torch.softmax(x, axis),
        layernorm=lambda x, gain, bias: functional.layer_norm(x, gain.shape, gain, bias),
        attention=lambda q, k, v: functional.scaled_dot_product_attention(q[None], k[None], v[None])[0],
        conv=lambda x, w, s: functional.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), stride=s).permute(
            0, 2, 3, 1
        ),
        types=types,
        cast=lambda x, element: x.to(types[element]),
        copy=partial(torch.clone, memory_format=torch.contiguous_format),
        contiguous=torch.Tensor.contiguous,
        pad=lambda x, widths: functional.pad(x, [width for pair in reversed(widths) for width in pair]),
        take=lambda x, indices, axis: torch.index_select(x, axis, indices),
    )
    call = partial(program.reference, functions)
    if use_inductor:
        torch.compiler.reset()
        call = torch.compile(call, dynamic=False, options={"emulate_precision_casts": True})
    # Bitcast through integers, because `torch.from_numpy` rejects `ml_dtypes.bfloat16`.
    integer_tensors = (torch.from_numpy(array.view(f"i{array.itemsize}")) for array in arrays)
    return partial(
        call, *(x.view(types[argument.element]) for x, argument in zip(integer_tensors, program.writer.arguments))
    )


def to_numpy(result: Any) -> np.ndarray:
    if str(result.dtype) == "torch.bfloat16":
        return result.float().numpy().astype(DTYPES["bf16"])
    return np.asarray(result)


def prepare_xla_call(program: Program, arrays: list[np.ndarray]) -> Call:
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", arrays[0].dtype == np.float64)
    functions = _create_namespace(
        jax.numpy,
        half=lambda x: x.astype("float32").astype("float16"),
        int8_bmm=partial(jax.numpy.einsum, "bmk,bnk->bmn", preferred_element_type=jax.numpy.int32),
        gelu=partial(jax.nn.gelu, approximate=False),
        relu=jax.nn.relu,
        softmax=jax.nn.softmax,
        conv=lambda x, w, s: jax.lax.conv_general_dilated(x, w, (s, s), "VALID", None, None, ("NHWC", "HWIO", "NHWC")),
    )
    call, device_arrays = jax.jit(partial(program.reference, functions)), list(map(jax.numpy.asarray, arrays))
    return lambda: call(*device_arrays).block_until_ready()


def prepare_iree_call(program: Program, arrays: list[np.ndarray], data_tiling: bool = False) -> Call:
    compiler, runtime = pytest.importorskip("iree.compiler"), pytest.importorskip("iree.runtime")
    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3", "--iree-input-demote-f64-to-f32=false"]
    flags += ["--iree-opt-data-tiling"] * data_tiling
    binary = compiler.compile_str(program.mlir, target_backends=["llvm-cpu"], extra_args=flags)
    config = runtime.Config("local-task")
    context = runtime.SystemContext(config=config)
    context.add_vm_module(runtime.VmModule.copy_buffer(context.instance, binary))
    return partial(context.modules.module["main"], *(runtime.asdevicearray(config.device, array) for array in arrays))


def prepare_nestjit_call(schedule: str, program: Program, arrays: list[np.ndarray], threads: int | None = None) -> Call:
    return partial(nestjit.jit(program.mlir, schedule=schedule, threads=threads), *arrays)


ENGINES: dict[str, Callable[[Program, list[np.ndarray]], Call]] = {
    "nestjit": partial(prepare_nestjit_call, "auto"),
    "unfused": partial(prepare_nestjit_call, "unfused"),
    "one_thread": partial(prepare_nestjit_call, "auto", threads=1),
    "numpy": prepare_numpy_call,
    "pytorch": prepare_pytorch_call,
    "inductor": partial(prepare_pytorch_call, use_inductor=True),
    "xla": prepare_xla_call,
    "iree": prepare_iree_call,
    "iree_tiled": partial(prepare_iree_call, data_tiling=True),
}
