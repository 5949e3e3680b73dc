"""The programs and sizes that are timed."""

import math
import random
from collections.abc import Callable
from dataclasses import replace

from benchmarks import programs
from benchmarks.writer import Writer


def create_program(
    build_program: Callable[..., programs.Program], *sizes: int, element: str = "f32", dynamic: bool = False
) -> programs.Program:
    name_components = [
        build_program.__name__.removeprefix("build_"),
        "x".join(map(str, sizes)),
        *[element] * (element != "f32"),
        *["dynamic"] * dynamic,
    ]
    return replace(build_program(Writer(element, dynamic), *sizes), name="-".join(name_components))


CORE = [
    create_program(programs.build_dual_int8, 2, 4096, 640, 640),
    create_program(programs.build_add_mul, 2048, 2048),
    create_program(programs.build_transpose_add_mul, 2048, 2048),
    create_program(programs.build_add_mul, 64, 64),
    create_program(programs.build_abs_expand_exp, 1800, 8, 32),
    create_program(programs.build_matmul, 1024, 1024, 1024),
    create_program(programs.build_linear_gelu, 384, 3072, 768),
    create_program(programs.build_softmax, 4096, 1024),
    create_program(programs.build_layernorm, 4096, 768),
    create_program(programs.build_attention, 12, 512, 64),
    create_program(programs.build_conv_relu, 56, 64, 64, 1),
    create_program(programs.build_column_norms, 4096, 2048),
    create_program(programs.build_blur, 2048, 2048),
]

IRREGULAR = [
    create_program(programs.build_dual_int8, 3, 509, 331, 257),
    create_program(programs.build_add_mul, 4099, 3001),
    create_program(programs.build_add_mul, 100003, 3),
    create_program(programs.build_add_mul, 1024, 1024, element="f16"),
    create_program(programs.build_transpose_add_mul, 1531, 997),
    create_program(programs.build_transpose_add_mul, 1024, 1024, element="f64"),
    create_program(programs.build_matmul, 1021, 1019, 1031),
    create_program(programs.build_matmul, 2048, 2048, 2048),
    create_program(programs.build_matmul, 768, 768, 768, element="f64"),
    create_program(programs.build_matmul, 67, 61, 71),
    create_program(programs.build_matmul, 1, 4096, 2048),
    create_program(programs.build_matmul, 8, 4096, 2048),
    create_program(programs.build_matmul, 4096, 1, 2048),
    create_program(programs.build_matmul, 8192, 10, 512),
    create_program(programs.build_matmul, 2048, 2048, 16),
    create_program(programs.build_matmul, 48, 48, 65536),
    create_program(programs.build_matmul_nt, 4, 4096, 2048),
    create_program(programs.build_matmul_nt, 32, 2048, 2048),
    create_program(programs.build_matmul_tn, 1024, 1024, 1024),
    create_program(programs.build_batch_matmul, 512, 24, 24, 24),
    create_program(programs.build_linear_gelu, 197, 1000, 333),
    create_program(programs.build_softmax, 65536, 10),
    create_program(programs.build_softmax, 8, 50257),
    create_program(programs.build_softmax, 1000, 1003, element="f64"),
    create_program(programs.build_layernorm, 197, 384),
    create_program(programs.build_layernorm, 20000, 65),
    create_program(programs.build_attention, 4, 2048, 64),
    create_program(programs.build_attention, 32, 77, 40),
    create_program(programs.build_conv_relu, 14, 256, 256, 1),
    create_program(programs.build_conv_relu, 112, 3, 32, 2),
    create_program(programs.build_column_norms, 200000, 17),
    create_program(programs.build_column_norms, 64, 100000),
    create_program(programs.build_dot, 4_000_037),
    create_program(programs.build_nearest, 2000, 500, 32),
    create_program(programs.build_swiglu, 512, 2816),
    create_program(programs.build_blur, 1079, 1917),
]

# Each program with static and with dynamic shapes. Sizes are distinct, because `Writer` identifies them by value.
DYNAMIC = [
    create_program(family, *sizes, dynamic=dynamic)
    for family, *sizes in [
        (programs.build_add_mul, 2000, 2048),
        (programs.build_add_mul, 60, 64),
        (programs.build_transpose_add_mul, 2000, 2048),
        (programs.build_matmul, 1000, 1024, 1040),
        (programs.build_linear_gelu, 384, 3072, 768),
        (programs.build_softmax, 4096, 1024),
        (programs.build_layernorm, 4096, 768),
        (programs.build_attention, 12, 512, 64),
        (programs.build_column_norms, 4096, 2048),
    ]
    for dynamic in (False, True)
]


def generate_random_suite(seed: int) -> list[programs.Program]:
    """Return one program of each family, with log-uniform random sizes and random element types."""
    rng = random.Random(seed)

    def sample_case(
        build_program: Callable[..., programs.Program], *ranges: tuple[int, int], elements: str = "f32"
    ) -> programs.Program:
        sizes = (round(math.exp(rng.uniform(math.log(low), math.log(high)))) for low, high in ranges)
        return create_program(build_program, *sizes, element=rng.choice(elements.split()))

    medium_range, large_range, float_types = (48, 1500), (300, 5000), "f32 f32 f64"
    return [
        sample_case(programs.build_dual_int8, (1, 4), large_range, medium_range, medium_range),
        sample_case(programs.build_add_mul, large_range, large_range, elements="f16 f32 f64"),
        sample_case(programs.build_add_mul, (3, 100), (3, 100)),
        sample_case(programs.build_transpose_add_mul, large_range, large_range, elements=float_types),
        sample_case(programs.build_abs_expand_exp, large_range, (2, 16), (8, 64)),
        sample_case(programs.build_matmul, medium_range, medium_range, medium_range, elements=float_types),
        sample_case(programs.build_matmul_nt, (1, 64), large_range, medium_range),
        sample_case(programs.build_batch_matmul, (4, 200), (8, 128), (8, 128), (8, 128)),
        sample_case(programs.build_linear_gelu, medium_range, large_range, medium_range),
        sample_case(programs.build_softmax, large_range, large_range, elements=float_types),
        sample_case(programs.build_layernorm, large_range, medium_range, elements=float_types),
        sample_case(programs.build_attention, (2, 24), (50, 800), (24, 128)),
        sample_case(programs.build_conv_relu, (10, 80), (8, 160), (8, 160), (1, 2)),
        sample_case(programs.build_column_norms, large_range, large_range, elements=float_types),
        sample_case(programs.build_nearest, large_range, medium_range, (3, 48)),
        sample_case(programs.build_swiglu, medium_range, large_range),
        sample_case(programs.build_blur, large_range, large_range),
    ]


SUITES = {"core": CORE, "awkward": IRREGULAR, "dynamic": DYNAMIC}


def get_suite(name: str) -> list[programs.Program]:
    """Return `SUITES[name]`, or a random suite if `name` is an integer seed."""
    return generate_random_suite(int(name)) if name.isdigit() else SUITES[name]
