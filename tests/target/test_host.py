import os

import pytest

from nestjit.target.host import read_cpu_quotas
from tests.processes import run_python


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, [2]),
        ("0::/a/b\n", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "50000 100000\n"}, [1]),
        ("0::/a\n", {}, []),
        (
            "5:memory:/x\n4:cpu,cpuacct:/docker/1\n",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"},
            [3],
        ),
        ("4:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, []),
    ],
    ids=["v2", "v2 ancestor", "no controller", "v1 in a container", "v1 unlimited"],
)
def test_cgroup_quotas_round_up_to_whole_cpus(tmp_path, membership, files, expected):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(read_cpu_quotas(tmp_path / "membership", tmp_path)) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="requires affinity masks")
def test_the_core_count_follows_the_affinity_mask():
    source = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        from nestjit.target.host import get_host_target
        print(get_host_target().core_count)
    """
    assert run_python(source) == "1"
