"""A transform op or pass that has less effect than was probably intended emits a warning."""

import warnings

import pytest

import nestjit
from tests.script.scripts import PAYLOAD, TENSOR_TYPE, build_script
from tests.transforms.payloads import build_function

TILE_STEPS = "%sub = match(linalg.sub)\n%tile, %loop = transform.structured.tile_using_for %sub tile_sizes [2] -> 2"


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (f"{TILE_STEPS}\ntransform.loop.unroll %loop {{factor = 4}} : H", "fewer iterations than the factor"),
        ("%none = match(linalg.matmull)", "did you mean 'linalg.matmul'"),
        (
            """%main = match(func.func)
            %new = transform.apply_registered_pass "cse" with options = {"top-down" = false} to %main -> 1""",
            "cse has no options",
        ),
    ],
)
def test_ineffective_step_warns(steps, message):
    with pytest.warns(nestjit.NestjitWarning, match=message):
        PAYLOAD.transform(build_script(steps))


def test_elementwise_fusion_warns_about_named_ops():
    body = f"""%sum = linalg.add ins(%a, %a : {TENSOR_TYPE}, {TENSOR_TYPE}) outs(%a : {TENSOR_TYPE}) -> {TENSOR_TYPE}
    %r = linalg.mul ins(%sum, %a : {TENSOR_TYPE}, {TENSOR_TYPE}) outs(%a : {TENSOR_TYPE}) -> {TENSOR_TYPE}"""
    module = build_function(f"%a: {TENSOR_TYPE}", body, TENSOR_TYPE)
    with pytest.warns(nestjit.NestjitWarning, match="linalg-generalize-named-ops"):
        module.run_passes("linalg-fuse-elementwise-ops")
    with warnings.catch_warnings(action="error"):
        module.run_passes("linalg-generalize-named-ops", "linalg-fuse-elementwise-ops")
