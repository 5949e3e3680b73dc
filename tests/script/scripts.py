"""A shorthand for transform scripts, and a payload to run them on."""

import re

import nestjit
from tests.transforms.payloads import DEFAULT_DYNAMIC_SIZE, build_function, create_arguments
from tests.transforms.rewriting import assert_same_results

TENSOR_TYPE = "tensor<6x6xi64>"
PAYLOAD = build_function(
    f"%a: {TENSOR_TYPE}, %b: {TENSOR_TYPE}",
    f"""%zero = arith.constant 0 : i64
    %start = linalg.fill ins(%zero : i64) outs(%a : {TENSOR_TYPE}) -> {TENSOR_TYPE}
    %product = linalg.matmul {{marked}} ins(%a, %b : {TENSOR_TYPE}, {TENSOR_TYPE}) outs(%start : {TENSOR_TYPE})\
 -> {TENSOR_TYPE}
    %r = linalg.sub ins(%product, %a : {TENSOR_TYPE}, {TENSOR_TYPE}) outs(%b : {TENSOR_TYPE}) -> {TENSOR_TYPE}""",
    TENSOR_TYPE,
)


def build_script(steps, library=""):
    """Return a script that runs `steps`, with the shorthand expanded.

    `H` is the handle type, `match(name)` matches ops in `%root`, and `-> 3` is a signature with three results.
    """
    text = f"""module attributes {{transform.with_named_sequence}} {{ {library}
      transform.named_sequence @__transform_main(%root: H) {{
        {steps}
        transform.yield
      }}
    }}"""
    text = re.sub(r"match\(([\w.]+)\)", r'transform.structured.match ops{["\1"]} in %root -> 1', text)
    text = re.sub(
        r"(\(H[, H]*\) )?-> (\d)", lambda match: f": {match[1] or '(H) '}-> ({', '.join('H' * int(match[2]))})", text
    )
    return re.sub(r"\bH\b", "!transform.any_op", text)


def transform_and_check(steps, library="", payload=PAYLOAD):
    """Return `payload` transformed by `steps`, after asserting that its results are unchanged."""
    return apply_and_check(payload, build_script(steps, library))


def apply_and_check(payload, script, dynamic_sizes=(DEFAULT_DYNAMIC_SIZE,)):
    """Return `payload` transformed by `script`, after asserting unchanged results for each of `dynamic_sizes`."""
    after = nestjit.parse(str(payload.transform(script)))
    for size in dynamic_sizes:
        assert_same_results(payload, after, *create_arguments(payload, size))
    return after
