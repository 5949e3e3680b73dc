"""Attention that skips the trailing columns that its mask hides."""

import numpy as np
import pytest

import nestjit

SKIPPED = "skip the trailing columns"
HEAD_COUNT, ROW_COUNT, DEPTH = 2, 70, 64


def format_generic(result, inputs, output, iterators, body):
    """Each operand is a (name, subscripts, type) triple. `body` reads %a, %b, ... and %x, and defines %r."""
    operands, loops = [*inputs, output], ", ".join(iterators)
    maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(subscripts)})>" for _, subscripts, _ in operands)
    kinds = ", ".join('"parallel"' if loop in output[1] else '"reduction"' for loop in iterators)
    elements = [type_.rpartition("x")[2][:-1] for *_, type_ in operands]
    arguments = ", ".join(f"%{name}: {element}" for name, element in zip([*"abc"[: len(inputs)], "x"], elements))
    names, types = (", ".join(operand[index] for operand in inputs) for index in (0, 2))
    return f"""{result} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
        ins({names} : {types}) outs({output[0]} : {output[2]}) {{
      ^bb0({arguments}):
        {body.replace(";", chr(10))}
        linalg.yield %r : {elements[-1]}
      }} -> {output[2]}"""


def build_attention(column_count, mask_element="f32", exponential="math.exp", returns_weights=False):
    def get_type(subscripts, element="f32"):
        sizes = {"h": HEAD_COUNT, "i": ROW_COUNT, "j": column_count, "d": DEPTH}
        return f"tensor<{''.join(f'{sizes[loop]}x' for loop in subscripts)}{element}>"

    def read(name, subscripts, element="f32"):
        return name, subscripts, get_type(subscripts, element)

    def fill(name, subscripts, value, element="f32"):
        size = "%n" if column_count == "?" and "j" in subscripts else ""
        type_ = get_type(subscripts, element)
        return f"""{name}_empty = tensor.empty({size}) : {type_}
          {name} = linalg.fill ins({value} : {element}) outs({name}_empty : {type_}) -> {type_}"""

    dot = "%p = arith.mulf %a, %b : f32; %r = arith.addf %x, %p : f32"
    apply_mask = "%r = arith.addf %a, %b : f32" if mask_element == "f32" else "%r = arith.select %b, %a, %ninf : f32"
    is_infinite = "%r = arith.cmpf oeq, %a, %ninf : f32"
    scores, zeros = read("%masked", "hij"), read("%zeros", "hij")
    ops = [
        fill("%zeros", "hij", "%zero"), fill("%lowest", "hi", "%ninf"), fill("%no_sums", "hi", "%zero"),
        fill("%origin", "hid", "%zero"), fill("%ones", "hij", "%true", "i1"), fill("%trues", "hi", "%true", "i1"),
        format_generic("%dots", [read("%q", "hid"), read("%k", "hjd")], zeros, "hijd", dot),
        format_generic("%masked", [read("%dots", "hij"), read("%mask", "ij", mask_element)], zeros, "hij", apply_mask),
        format_generic("%maxima", [scores], read("%lowest", "hi"), "hij", "%r = arith.maximumf %a, %x : f32"),
        format_generic("%exp", [scores, read("%maxima", "hi")], zeros, "hij",
            f"%s = arith.subf %a, %b : f32; %r = {exponential} %s : f32"),
        format_generic("%sums", [read("%exp", "hij")], read("%no_sums", "hi"), "hij", "%r = arith.addf %a, %x : f32"),
        format_generic("%flags", [scores], read("%ones", "hij", "i1"), "hij", is_infinite),
        format_generic("%is_masked", [read("%flags", "hij", "i1")], read("%trues", "hi", "i1"), "hij",
            "%r = arith.andi %a, %x : i1"),
        format_generic("%weights", [read("%exp", "hij"), read("%sums", "hi"), read("%is_masked", "hi", "i1")], zeros,
            "hij", "%s = arith.divf %a, %b : f32; %r = arith.select %c, %zero, %s : f32"),
        format_generic("%output", [read("%weights", "hij"), read("%v", "hjd")], read("%origin", "hid"), "hidj", dot),
    ]  # fmt: skip
    results = [read("%output", "hid"), *[read("%weights", "hij")] * returns_weights]
    names, types = (", ".join(result[index] for result in results) for index in (0, 2))
    return f"""
    func.func @main(%q: {get_type("hid")}, %k: {get_type("hjd")}, %v: {get_type("hjd")},
        %mask: {get_type("ij", mask_element)}) -> ({types}) {{
      %zero = arith.constant 0.0 : f32
      %ninf = arith.constant 0xFF800000 : f32
      %true = arith.constant true
      %c1 = arith.constant 1 : index
      %n = tensor.dim %k, %c1 : {get_type("hjd")}
      {"\n".join(ops)}
      return {names} : {types}
    }}"""


def generate_cases(column_count, mask_element):
    """Yield arguments with each kind of mask, and with special values in columns that every row masks."""
    rng = np.random.default_rng(0)
    tensors = [rng.standard_normal((HEAD_COUNT, size, DEPTH), "f") for size in (ROW_COUNT, column_count, column_count)]
    rows, columns = np.ogrid[:ROW_COUNT, :column_count]
    causal = columns <= 2 * rows
    masks = [
        causal,
        causal & (rows % 3 > 0),
        (columns < 64) | (rows < 0),
        causal & False,
        rng.random(causal.shape) < 0.5,
    ]
    if mask_element == "f32":
        masks = [np.where(mask, 0, -np.inf).astype("f") for mask in masks]
    yield from ([*tensors, mask] for mask in masks)
    for index in range(3):
        for special_value in (np.nan, np.inf, 3e38):
            modified = [tensor.copy() for tensor in tensors]
            modified[index][0, -1, 0] = special_value
            yield [*modified, masks[1]]


@pytest.mark.parametrize(("column_count", "mask_element"), [(320, "f32"), (301, "i1"), ("?", "f32")])
def test_masked_columns_are_skipped_without_changing_nans(column_count, mask_element):
    text = build_attention(column_count, mask_element)
    compiled, interpreted = nestjit.jit(text), nestjit.interpret(text)
    assert SKIPPED in compiled.explain() and "by a comparison of the maxima" in compiled.explain()
    for size in (5, 333) if column_count == "?" else (column_count,):
        for arguments in generate_cases(size, mask_element):
            np.testing.assert_allclose(compiled(*arguments), interpreted(*arguments), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("options", [{"exponential": "math.tanh"}, {"returns_weights": True}], ids=str)
def test_columns_that_can_affect_a_result_are_not_skipped(options):
    assert SKIPPED not in nestjit.jit(build_attention(320, **options)).explain()
