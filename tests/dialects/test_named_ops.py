import nestjit
from nestjit.dialects.definition import DEFINITIONS
from nestjit.dialects.linalg import notation
from nestjit.dialects.linalg.bodies import ARITIES, LLVM24_FUNCTIONS
from nestjit.dialects.structured import as_structured_op
from tests.syntax.mlir_text import parse_body_ops, requires_llvm, run_mlir_opt


def create_named_op_function(name, ranks, elements, attributes=""):
    types = [
        f"tensor<{'?x' * rank}{element}>" if rank is not None else element for rank, element in zip(ranks, elements)
    ]
    names = [f"%a{index}" for index in range(len(types))]
    inputs = f"{', '.join(names[:-1])} : {', '.join(types[:-1])}"
    op = f"linalg.{name} {attributes} ins({inputs}) outs({names[-1]} : {types[-1]}) -> {types[-1]}"
    arguments = ", ".join(f"{argument}: {type_}" for argument, type_ in zip(names, types))
    return f"func.func @f({arguments}) -> {types[-1]} {{ %0 = {op} return %0 : {types[-1]} }}"


def generate_named_op_functions():
    poolings = {
        f"pooling_{layout}_{kind}": spec
        for layout, (kinds, spec) in notation.POOLING_SPECS.items()
        for kind in kinds.split()
    }
    for name, spec in (notation.MATMUL_SPECS | notation.FIXED_MAP_SPECS | notation.STRIDED_SPECS | poolings).items():
        ranks = [len(text.split(",")) if text else None for text in notation.parse_subscripts(spec)]
        attributes, window_rank = "", notation.count_window_dims(spec)
        if "strides" in DEFINITIONS[f"linalg.{name}"].properties:
            window_attributes = {"strides": [2, 3, 4], "dilations": [5, 6, 7]}
            entries = (
                f"{key} = dense<{values[:window_rank]}> : tensor<{window_rank}xi64>"
                for key, values in window_attributes.items()
            )
            attributes = f"{{{', '.join(entries)}}}"
        for output in ["i32"] if "unsigned" in name else ["i32", "f32"]:
            yield create_named_op_function(
                name, [*ranks[:-1], ranks[-1] or 0], ["i8"] * (len(ranks) - 1) + [output], attributes
            )
    for kind, arity in ARITIES.items():
        if kind in LLVM24_FUNCTIONS:
            continue
        elements = ["i1"] * (kind == "select") + ["i32" if "unsigned" in kind else "f32"] * min(arity + 1, 3)
        yield create_named_op_function(
            "elementwise", [2] * (arity + 1), elements, f"kind=#linalg.elementwise_kind<{kind}>"
        )
        if f"linalg.{kind.removesuffix('_signed')}" in DEFINITIONS:
            yield create_named_op_function(kind.removesuffix("_signed"), [2] * (arity + 1), elements)


@requires_llvm
def test_indexing_maps_and_bodies_match_llvm():
    text = "\n".join(f"module {{ {case} }}" for case in generate_named_op_functions())
    expected = nestjit.parse(run_mlir_opt(text, "--linalg-generalize-named-ops"))
    assert summarize_structured_ops(nestjit.parse(text)) == summarize_structured_ops(expected)
    assert {op.name for op in expected.op.walk() if as_structured_op(op)} == {"linalg.generic"}


def summarize_structured_ops(module):
    views = filter(None, map(as_structured_op, module.op.walk()))
    return [
        (view.maps, view.is_reduction, [op.name for op in view.body if op.name != "arith.constant"]) for view in views
    ]


def test_strides_and_dilations_scale_the_convolution_input_map():
    attributes = "{strides = dense<2> : tensor<1xi64>, dilations = dense<3> : vector<1xi64>}"
    [op] = parse_body_ops(create_named_op_function("conv_1d_nwc_wcf", [3, 3, 3], ["f16", "f16", "f32"], attributes))
    view = as_structured_op(op)
    assert str(view.maps[0]) == "(d0, d1, d2, d3, d4) -> (d0, d1 * 2 + d3 * 3, d4)"
    assert view.is_reduction == (False, False, False, True, True)
    assert [body_op.name for body_op in view.body] == [
        "arith.extf",
        "arith.extf",
        "arith.mulf",
        "arith.addf",
        "linalg.yield",
    ]


def test_named_op_with_a_different_body_becomes_generic():
    generic = nestjit.parse(create_named_op_function("add", [1] * 3, ["f32"] * 3)).text(generic=True)
    printed = str(nestjit.parse(generic.replace("arith.addf", "arith.mulf")))
    assert "linalg.generic" in printed
    assert "arith.mulf" in printed
