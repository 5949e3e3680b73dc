import os
import signal
from dataclasses import replace

import pytest

from nestjit.support.pass_manager import PassInstrumentation, instrument_passes
from nestjit.target import host
from nestjit.target.dot_products import find_dot_products


def pytest_configure():
    """With NESTJIT_TEST_AVX512=1, plan as on Zen 5. LLVM splits the vectors and the back end emulates dot products."""
    if os.environ.get("NESTJIT_TEST_AVX512") == "1":
        target = replace(
            host.get_host_target(),
            vector_bytes=64,
            vector_register_count=32,
            dot_products=find_dot_products(frozenset({"avx512vnni", "avx512bf16"})),
            l1_bytes=48 << 10,
            l2_bytes=1 << 20,
        )
        host.Target = lambda *_: target  # Modules have imported `get_host_target` by name.
        host.get_host_target.cache_clear()


@pytest.fixture(autouse=True, scope="session")
def pass_verification():
    """Run the verifiers after every pass of every compilation on the main thread."""
    with instrument_passes(PassInstrumentation(verify_each=True)):
        yield


@pytest.fixture(autouse=True, scope="session")
def isolated_cache_directory(tmp_path_factory):
    """Isolate the tests from the user's cache. Parallel workers share one cache directory."""
    base_directory = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "NESTJIT_CACHE_DIR",
            str((base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory) / "cache"),
        )
        yield


@pytest.fixture(autouse=True, scope="session")
def default_sigint_handler():
    """Install the default SIGINT handler. Some tests send SIGINT, which a shell's background jobs ignore."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)
