import itertools

import numpy as np
import pytest

import nestjit
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.definition import DEFINITIONS
from nestjit.ir.core import Op

FIELDS_BY_TRAIT = {
    Trait.CONSTANT_LIKE: "value",
    Trait.SYMBOL: "sym_name",
    Trait.FUNCTION_LIKE: "function_type",
    Trait.SHAPE_QUERY: "source",
    Trait.SHAPED_DIM: "source index",
    Trait.DYNAMIC_SIZES: "dynamic_sizes",
    Trait.RESHAPE: "source reassociation",
    Trait.EXTRACT_SLICE: "source offsets sizes strides",
    Trait.INSERT_SLICE: "source dest offsets sizes strides",
    Trait.STRUCTURED: "inputs outputs",
    Trait.VIEW_LIKE: "source",
    Trait.LOAD: "source indices",
    Trait.STORE: "value dest indices",
    Trait.AFFINE_MAP_ACCESS: "map indices",
}


@pytest.mark.parametrize("trait", Trait)
def test_has_trait_agrees_with_the_op_table(trait):
    expected = {name for name, definition in DEFINITIONS.items() if trait in definition.traits}
    assert expected
    assert {name for name in [*DEFINITIONS, "other.op"] if has_trait(Op(name), trait)} == expected


@pytest.mark.parametrize(("trait", "fields"), FIELDS_BY_TRAIT.items())
def test_ops_have_the_fields_that_their_trait_documents(trait, fields):
    for name in trait.op_names:
        assert set(fields.split()) <= {*DEFINITIONS[name].operands, *DEFINITIONS[name].properties}, name


def test_specific_traits_partition_their_general_trait():
    assert Trait.RESHAPE.op_names == Trait.EXPAND_SHAPE.op_names ^ Trait.COLLAPSE_SHAPE.op_names
    assert Trait.LOOP_LIKE.op_names == Trait.COUNTED_LOOP.op_names ^ Trait.PARALLEL_LOOP.op_names ^ {"scf.while"}
    assert Trait.STRUCTURED.op_names == {name for name, definition in DEFINITIONS.items() if definition.get_loops}


@pytest.mark.parametrize(
    "name", sorted(Trait.COMMUTATIVE.op_names & Trait.REDUCTION_COMBINER.op_names - {"complex.add"})
)
def test_commutative_combiners_commute_bit_for_bit(name):
    is_float = name.endswith("f")
    values = np.array([0.0, -0.0, 1.5, -3.0], np.float32) if is_float else np.array([0, -1, 7, 2**31 - 1], np.int32)
    lhs, rhs = np.array(list(itertools.product(values, values))).T
    type_ = f"tensor<16x{'f32' if is_float else 'i32'}>"
    function = nestjit.interpret(
        f"func.func @main(%a: {type_}, %b: {type_}) -> {type_} {{ %r = {name} %a, %b : {type_} return %r : {type_} }}"
    )
    assert function(lhs, rhs).tobytes() == function(rhs, lhs).tobytes()
