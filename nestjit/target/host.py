"""The CPU that code is compiled for, as Numba's settings and the operating system describe it."""

import math
import os
import platform
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numba
from llvmlite import binding

from nestjit.target.dot_products import find_dot_products
from nestjit.target.model import Target

_DEFAULT_CACHE_BYTES = {1: 32 << 10, 2: 512 << 10, 3: 16 << 20}


@cache
def get_llvm_target() -> tuple[str, str, str]:
    """Return the triple, CPU name and feature string, honoring `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES`."""
    cpu_name, feature_string = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    if feature_string is None:
        host_features = binding.get_host_cpu_features()
        if not numba.config.ENABLE_AVX:
            host_features.update({feature: False for feature in host_features if feature.startswith("avx")})
        feature_string = host_features.flatten()
    return binding.get_process_triple(), binding.get_host_cpu_name() if cpu_name is None else cpu_name, feature_string


@cache
def get_cpu_features() -> frozenset[str]:
    enabled_features = {feature[1:] for feature in get_llvm_target()[2].split(",") if feature.startswith("+")}
    baseline_feature = {"x86_64": "sse2", "amd64": "sse2", "aarch64": "neon", "arm64": "neon"}.get(
        platform.machine().lower()
    )
    return frozenset(enabled_features | ({baseline_feature} if baseline_feature else set()))


@cache
def get_host_target() -> Target:
    enabled_features = get_cpu_features()
    vector_bytes = 64 if "avx512bw" in enabled_features else 32 if "avx" in enabled_features else 16
    register_count = 32 if enabled_features & {"avx512bw", "neon"} else 16
    cache_bytes = _DEFAULT_CACHE_BYTES | _read_cache_sizes()
    return Target(
        vector_bytes,
        register_count,
        find_dot_products(enabled_features),
        cache_bytes[1],
        cache_bytes[2],
        cache_bytes[3],
        count_available_cpus(),
    )


def _read_cache_sizes() -> dict[int, int]:
    """Return the data cache size for each level in sysfs, which only Linux has and some virtual machines omit."""
    sizes = {}
    for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        if path.with_name("type").read_text().strip() != "Instruction":
            sizes[int(path.with_name("level").read_text())] = int(path.read_text().strip().removesuffix("K")) << 10
    return {level: size for level, size in sizes.items() if size}


def count_available_cpus() -> int:
    """Return the number of CPUs in this process's affinity mask, limited by its cgroup CPU quota."""
    return min([os.process_cpu_count() or 1, *read_cpu_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def read_cpu_quotas(membership_file: Path, cgroup_root: Path) -> Iterator[int]:
    """Yield the quota, rounded up to whole CPUs, of each cgroup that limits this process. Ancestors count too."""
    for line in _read_fields(membership_file, "\n"):
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        cgroup = Path(path.lstrip("/"))
        for directory in (cgroup_root / controllers / ancestor for ancestor in (cgroup, *cgroup.parents)):
            file_names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            fields = [field for name in file_names for field in _read_fields(directory / name, None)]
            if len(fields) == 2 and fields[0].isdigit():  # An unlimited quota is "max" or -1.
                yield math.ceil(int(fields[0]) / int(fields[1]))


def _read_fields(path: Path, separator: str | None) -> list[str]:
    try:
        return [field for field in path.read_text(errors="surrogateescape").split(separator) if field]
    except OSError:
        return []
