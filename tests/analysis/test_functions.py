"""Looking up a function by name in nested modules."""

import pytest

import nestjit


def define_function(name, value):
    return f"func.func @{name}() -> i32 {{ %c = arith.constant {value} : i32 return %c : i32 }}\n"


def define_module(*parts):
    return f"module {{\n{''.join(parts)}}}\n"


@pytest.mark.parametrize(("name", "requested"), [("main", None), ("kernel", None), ("kernel", "@kernel")])
def test_name_in_sibling_modules_is_ambiguous(name, requested):
    text = define_module(define_function(name, 1)) + define_module(define_module(define_function(name, 2)))
    with pytest.raises(nestjit.ArgumentError, match=rf"(?s)<text>:2:1: error: @{name} is ambiguous.*<text>:6:1: note"):
        nestjit.interpret(text, requested)


def test_unique_name_is_found_beside_ambiguous_name():
    text = define_module(define_function("f", 1), define_function("g", 3)) + define_module(define_function("f", 2))
    assert nestjit.interpret(text, "g")() == 3


def test_outer_function_shadows_nested_functions():
    nested = define_module(define_function("main", 1))
    assert nestjit.interpret(nested + nested + define_function("main", 2))() == 2


def test_definition_is_preferred_to_sibling_declaration():
    text = define_module("func.func private @f() -> i32\n") + define_module(define_function("f", 4))
    assert nestjit.interpret(text, "f")() == 4
