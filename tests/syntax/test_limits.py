"""Inputs that exceed the parser's limits. They are parsed in a subprocess with memory and CPU time limits."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nestjit
from nestjit.ir import limits
from tests.compiling import assert_matches_interpreter
from tests.syntax.mlir_text import wrap_in_function, wrap_in_sequence

resource = pytest.importorskip("resource")


@pytest.fixture(scope="module")
def limited_process_runner():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for limit, maximum in (resource.RLIMIT_DATA, 256 << 20), (resource.RLIMIT_CPU, 60):
            pool.submit(resource.setrlimit, limit, (maximum, maximum)).result()
        yield lambda callback, *arguments: pool.submit(callback, *arguments).result()


def create_doubling_aliases(sigil, initial_value, template):
    definitions = (f"{sigil}a{index + 1} = {template.replace('A', f'{sigil}a{index}')}\n" for index in range(80))
    return f"{sigil}a0 = {initial_value}\n" + "".join(definitions)


def create_nested_ifs(depth):
    store = "memref.store %c, %m[] : memref<i1>"
    return wrap_in_function("scf.if %c {" * (depth - 1) + store + "}" * (depth - 1), "%c: i1, %m: memref<i1>")


def create_generic_with_loops(loop_count):
    """Return a function with a linalg.generic of `loop_count` loops, and at most 16 dimensions per operand."""
    dims = [f"d{index}" for index in range(loop_count)]
    groups = [dims[index : index + 16] for index in range(0, loop_count, 16)]
    maps = ", ".join(f"affine_map<({', '.join(dims)}) -> ({', '.join(group)})>" for group in [*groups, []])
    types = [f"memref<{'1x' * len(group)}f32>" for group in groups]
    names = [f"%in{index}" for index in range(len(groups))]
    body = f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{", ".join(['"reduction"'] * loop_count)}]}}
        ins({", ".join(names)} : {", ".join(types)}) outs(%out : memref<f32>) {{
        ^bb0({"".join(f"%x{index}: f32, " for index in range(len(groups)))}%old: f32): linalg.yield %x0 : f32 }}"""
    return wrap_in_function(
        body, "".join(f"{name}: {type_}, " for name, type_ in zip(names, types)) + "%out: memref<f32>"
    )


def create_affine_apply(expression):
    apply = f"%r = affine.apply affine_map<(d)[a, b] -> ({expression})>(%n)[%n, %n]"
    return f"func.func @f(%n: index) -> index {{ {apply}  return %r : index }}"


LONG_STRING = f'#s = "{"x" * 50_000}"\n'
OVER_LIMIT_INPUTS = {
    "unclosed regions": "module {" * 100_000,
    "regions": create_nested_ifs(limits.MAX_REGION_DEPTH + 1),
    "arrays": "#a = " + "[" * 100_000,
    "function types": "!t = " + "(" * 100_000,
    "memory spaces": "!t = " + "memref<f32, " * 10_000,
    "rank": "!t = tensor<" + "1x" * (limits.MAX_RANK + 1) + "f32>",
    "very large rank": "!t = tensor<" + "1x" * 500_000 + "f32>",
    "loops": create_generic_with_loops(limits.MAX_LINALG_LOOPS + 1),
    "long sum": create_affine_apply("d + " * 100_000 + "1"),
    "negations": create_affine_apply("-" * 10_000 + "d"),
    "divisions": create_affine_apply("d" + " floordiv a" * (limits.MAX_AFFINE_DEPTH + 1)),
    "product of sums": create_affine_apply(" * ".join(["(a + b + 1)"] * 40)),
    "doubling arrays": create_doubling_aliases("#", "[1, 1]", "[A, A]"),
    "doubling dictionaries": create_doubling_aliases("#", "{}", "{a = A, b = A}"),
    "doubling types": create_doubling_aliases("!", "f32", "(A, A) -> ()"),
    "doubling memory spaces": create_doubling_aliases("!", "f32", "memref<f32, [A, A]>"),
    "a long string many times": LONG_STRING + "#a = [" + "#s, " * 10_000 + "1]",
    "a long string on many ops": LONG_STRING + "module attributes {a.b = #s} {}\n" * 10_000,
    "a chain of aliases": "#a0 = []\n" + "".join(f"#a{index + 1} = [#a{index}]\n" for index in range(2_000)),
    "a deep alias at a deep nesting level": f"#a = {'[' * 100}1{']' * 100}\n#b = {'[' * 100}#a{']' * 100}",
}
MALFORMED_INPUTS = {
    "long integer": "#a = " + "9" * 1_000_000,
    "long hexadecimal integer": "#a = 0x" + "F" * 1_000_000,
    "long element": f"#a = dense<{'9' * 1_000_000}> : tensor<i8>",
    "long size": f"!t = tensor<{'9' * 1_000_000}xf32>",
    "long result number": wrap_in_function("%0 = index.add %n, %n#" + "9" * 1_000_000, "%n: index"),
    "many results": wrap_in_sequence("%0:999999999 = transform.structured.split %x after 2 {dimension = 0} : !H"),
    "unclosed strings": "#a = #b.c<" + '"\\' * 500_000,
}


@pytest.mark.parametrize("name", OVER_LIMIT_INPUTS)
def test_input_exceeding_a_limit_is_rejected(limited_process_runner, name):
    with pytest.raises(nestjit.UnsupportedError, match="exceeds the limit of"):
        limited_process_runner(nestjit.parse, OVER_LIMIT_INPUTS[name])


@pytest.mark.parametrize("name", MALFORMED_INPUTS)
def test_large_malformed_input_produces_a_short_message(limited_process_runner, name):
    with pytest.raises(nestjit.ParseError) as exception_info:
        limited_process_runner(nestjit.parse, MALFORMED_INPUTS[name], True)
    assert len(str(exception_info.value)) < 600


def test_unsupported_op_scan_does_not_rescan_unterminated_strings(limited_process_runner):
    with pytest.raises(nestjit.UnsupportedError, match=r"gpu\.barrier"):
        limited_process_runner(nestjit.parse, "gpu.barrier " + '"\\' * 500_000)


@pytest.mark.parametrize(
    "text",
    [
        create_nested_ifs(limits.MAX_REGION_DEPTH),
        create_generic_with_loops(limits.MAX_LINALG_LOOPS),
        create_affine_apply(" * ".join(["(a + b + 1)"] * 4)),
    ],
    ids=["regions", "loops", "terms"],
)
def test_input_at_a_limit_prints_and_runs(text):
    module = nestjit.parse(text)
    assert str(nestjit.parse(module.text(generic=True))) == str(nestjit.parse(str(module))) == str(module)
    assert_matches_interpreter(module.run_passes("canonicalize").text())


def test_alias_expansion_limit_scales_with_file_size():
    text = f'#s = "{"x" * 1_000_000}"\n' + "module attributes {a.b = #s} {}\n" * 20
    assert len(list(nestjit.parse(text).op.body)) == 20


def test_every_limit_is_documented():
    manual = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    assert [name for name, value in vars(limits).items() if name.isupper() and f" {value:,} " not in manual] == []


@pytest.mark.parametrize("size", [10**6, 2**62])
@pytest.mark.parametrize("literal", ["2.5", '"0x00002040"'])
def test_splat_of_any_size_is_not_materialized(size, literal):
    text = f"""!big = tensor<{size}x1000000x1000xf32>
    func.func @main(%i: index) -> (f32, tensor<1x1x2xf32>) {{
      %big = arith.constant dense<{literal}> : !big
      %one = tensor.extract %big[%i, %i, %i] : !big
      %two = tensor.extract_slice %big[%i, 0, 0] [1, 1, 2] [1, 1, 1] : !big to tensor<1x1x2xf32>
      return %one, %two : f32, tensor<1x1x2xf32>
    }}"""
    module = nestjit.parse(text)
    assert "dense<2.500000e+00>" in str(module)
    assert "2.500000e+00" in str(module.run_passes("linalg-fuse-elementwise-ops", "canonicalize", "cse"))
    for schedule in "as-written", "auto":
        element, slice_ = nestjit.jit(module, schedule=schedule)(7)
        np.testing.assert_array_equal([element, *slice_.flat], [2.5] * 3)
