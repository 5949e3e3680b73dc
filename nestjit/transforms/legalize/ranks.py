"""Inferring the rank of every unranked value, in program order. A callee is cloned for each of its signatures."""

import itertools
from collections.abc import Mapping, Sequence

from nestjit.dialects import Trait, has_trait
from nestjit.dialects.definition import get_printed_name
from nestjit.dialects.func import EXTERN_ATTRIBUTE, get_extern_name, is_declaration
from nestjit.ir.attributes import SymbolRef
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import FunctionType, ShapedType, Type, UnrankedType
from nestjit.semantics.runner_names import DESCRIPTOR_SUFFIX
from nestjit.transforms.inline_and_decompose import get_callee
from nestjit.transforms.legalize.externs import append_descriptors, takes_descriptors
from nestjit.transforms.legalize.ranked_ops import (
    RANKED_REWRITES,
    convert_value,
    create_ranked_type,
    raise_unknown_rank,
)

type _Use = tuple[Op, str, int]
"""An op, one of its operand groups, and an index in that group."""


def infer_ranks(entry: Op, argument_types: Mapping[int, ShapedType]) -> None:
    """Rewrite `entry` and its callees in place. An argument that `argument_types` lacks gets a default rank."""
    types = [
        argument_types.get(index) or _choose_default_type(argument) if _is_unranked(argument) else argument.type
        for index, argument in enumerate(entry.body.arguments)
    ]
    _RankInference(entry).rewrite_function(entry, types)


def _is_unranked(value: Value) -> bool:
    return isinstance(value.type, UnrankedType)


def _choose_default_type(argument: Value) -> ShapedType:
    casts = (user.result.type for user in argument.users if get_printed_name(user) in Trait.CAST_LIKE.op_names)
    return create_ranked_type(argument.type, next((type_.rank for type_ in casts if isinstance(type_, ShapedType)), 1))


def _get_signature(function: Op) -> FunctionType:
    return function.get_attribute("function_type", FunctionType)


def _has_unranked_signature(function: Op) -> bool:
    signature = _get_signature(function)
    return any(isinstance(type_, UnrankedType) for type_ in (*signature.inputs, *signature.results))


class _RankInference:
    def __init__(self, entry: Op) -> None:
        self._entry, self._original_entry = entry, entry.clone() if _has_unranked_signature(entry) else None
        self._visited_functions = {entry}
        self._specializations: dict[tuple[Op, tuple[Type, ...]], Op] = {}
        self._symbol_names = {op.attributes.get("sym_name") for op in entry.block}

    def rewrite_function(self, function: Op, argument_types: Sequence[Type]) -> None:
        function.attributes["function_type"] = FunctionType(tuple(argument_types), _get_signature(function).results)
        if is_declaration(function):
            return
        illegal_ops = {op for op in function.walk() if any(map(_is_unranked, (*op.operands, *op.results)))}
        for argument, type_ in zip(function.body.arguments, argument_types):
            argument.type = type_
        for op in function.body:
            self._rewrite_op(op, illegal_ops)
        result_types = tuple(value.type for value in function.body.terminator.operands)
        function.attributes["function_type"] = FunctionType(tuple(argument_types), result_types)

    def _rewrite_op(self, op: Op, illegal_ops: set[Op]) -> None:
        if op.name == "func.call":
            self._rewrite_call(op)
        elif op.regions:
            self._rewrite_regions(op, illegal_ops)
        elif op.name == "arith.select" and _is_unranked(op.result):
            _join_types(op, [op.result], [(op, "operands", 1), (op, "operands", 2)])
        elif op in illegal_ops and op.name != "ub.poison" and not has_trait(op, Trait.TERMINATOR):
            if any(map(_is_unranked, op.operands)):
                raise_unknown_rank(op, "its operand is undefined")
            op.name = get_printed_name(op)
            if op.name in RANKED_REWRITES:
                RANKED_REWRITES[op.name](op)
            elif any(map(_is_unranked, op.results)):
                raise_unknown_rank(op, "it is a result of that op")

    def _rewrite_regions(self, op: Op, illegal_ops: set[Op]) -> None:
        is_counted = has_trait(op, Trait.COUNTED_LOOP)
        iter_args = op.body.arguments[is_counted:] if is_counted or op.name == "scf.while" else []
        carried = {index: argument for index, argument in enumerate(iter_args) if _is_unranked(argument)}
        for index, argument in carried.items():
            _join_types(op, [argument], [(op, "inits", index)], is_final=False)
        for block in op.blocks:
            for nested_op in block:
                self._rewrite_op(nested_op, illegal_ops)
            if op.name == "scf.while" and block is op.body:
                for index, values in enumerate(zip(op.results, op.blocks[1].arguments)):
                    if _is_unranked(values[0]):
                        _join_types(op, values, [(block.terminator, "operands", index)])
        for index, argument in carried.items():
            uses = [(op, "inits", index), (op.blocks[-1].terminator, "operands", index)]
            _join_types(op, [argument, op.results[index]] if is_counted else [argument], uses, is_final=False)
        for index, result in enumerate(op.results):
            if _is_unranked(result):
                if not has_trait(op, Trait.NON_REPETITIVE_REGIONS):
                    raise_unknown_rank(op, "it is a result of that op")
                _join_types(op, [result], [(block.terminator, "operands", index) for block in op.blocks])

    def _rewrite_call(self, call: Op) -> None:
        callee = get_callee(call)
        template = self._original_entry if callee is self._entry and self._original_entry else callee
        if not (_has_unranked_signature(template) or takes_descriptors(callee)):
            if callee not in self._visited_functions:
                self._visited_functions.add(callee)
                self.rewrite_function(callee, _get_signature(callee).inputs)
            return
        suffix = DESCRIPTOR_SUFFIX if takes_descriptors(callee) and append_descriptors(call) else ""
        key = callee, tuple(value.type for value in call.operands)
        if key not in self._specializations:
            clone = self._specializations[key] = Builder.create_before(callee).insert(template.clone())
            names = (f"{callee.attributes['sym_name']}_{number}" for number in itertools.count())
            name = next(name for name in names if name not in self._symbol_names)
            self._symbol_names.add(name)
            clone.attributes.update(sym_name=name, sym_visibility="private")
            if is_declaration(clone):
                clone.attributes[EXTERN_ATTRIBUTE] = get_extern_name(callee) + suffix
                clone.attributes.pop("arg_attrs", None)
            self.rewrite_function(clone, key[1])
        callee = self._specializations[key]
        call.attributes = {"callee": SymbolRef(callee.get_attribute("sym_name", str))}
        for result, type_ in zip(call.results, _get_signature(callee).results):
            if isinstance(type_, UnrankedType):
                raise_unknown_rank(call, "it is the result of an extern or of a recursive call")
            result.type = type_


def _join_types(op: Op, values: Sequence[Value], uses: Sequence[_Use], *, is_final: bool = True) -> None:
    """Give `values` one ranked type, and cast the operands at `uses`, which flow into them, to that type.

    Unless `is_final`, further operands may flow into them, so the type has dynamic sizes and strides.
    """
    operands = [user.get_values(group)[index] for user, group, index in uses]
    types = list(dict.fromkeys(value.shaped_type for value in operands if not _is_unranked(value)))
    if len(ranks := sorted({type_.rank for type_ in types})) != 1:
        raise_unknown_rank(op, f"it depends on the path taken, and is one of {ranks}" if ranks else "it is undefined")
    type_ = types[0] if is_final and len(types) == 1 else create_ranked_type(types[0], ranks[0], is_strided=True)
    for value in values:
        value.type = type_
    for (user, group, index), operand in zip(uses, operands):
        builder, items = Builder.create_before(user), list(user.get_values(group))
        if _is_unranked(operand):  # Only poison is still unranked.
            items[index] = builder.create_value("ub.poison", {}, type_)
        else:
            items[index] = convert_value(builder, operand, type_)
        user.set_operands(**{group: items})
        if _is_unranked(operand) and operand.producer and operand.producer.parent and not operand.is_used:
            operand.producer.erase()
