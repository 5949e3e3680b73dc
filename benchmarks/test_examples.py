"""The programs in `ir/` under each schedule."""

from pathlib import Path

import numpy as np
import pytest

import nestjit
from nestjit.ir.dtypes import get_dtype

EXAMPLES = sorted((Path(__file__).parent.parent / "ir").glob("*.mlir"))


@pytest.mark.parametrize("schedule", ["as-written", "script", "unfused", "auto"])
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(benchmark, path, schedule):
    module, rng = nestjit.load(path), np.random.default_rng(0)
    if schedule == "script" and not module.has_script:
        pytest.skip(f"{path.name} has no transform script")
    types = [argument.type for argument in module.function(None).body.arguments]
    arrays = [rng.integers(-3, 4, [size or 256 for size in type_.shape]).astype(get_dtype(type_)) for type_ in types]
    benchmark.group = path.stem
    result = benchmark(nestjit.jit(module, schedule=schedule).compile(), *arrays)
    np.testing.assert_allclose(result, nestjit.interpret(module)(*arrays), rtol=1e-4)
