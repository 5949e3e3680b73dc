"""`builtin.unrealized_conversion_cast`, which front ends emit between signed, unsigned and signless integers."""

from dataclasses import replace

from nestjit.dialects.constraints import ANY
from nestjit.dialects.definition import define_op, repeated
from nestjit.dialects.traits import Trait
from nestjit.ir.core import Op
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.types import I64, INDEX, ScalarType, TensorType, Type, VectorType, get_signless_type

SIGN_CAST = "builtin.unrealized_conversion_cast"


def _get_representation(type_: Type) -> Type | None:
    """Return the signless type with the same bits as `type_`, or None if `type_` has no elementwise cast."""
    if isinstance(type_, TensorType | VectorType):
        element = _get_representation(type_.element)
        return element and replace(type_, element=element)
    return I64 if type_ == INDEX else get_signless_type(type_) if isinstance(type_, ScalarType) else None


def _verify_cast(op: Op) -> None:
    source, result = op.operands[0].type, op.result.type
    if _get_representation(source) is None or _get_representation(source) != _get_representation(result):
        message = f"cannot cast {source} to {result}: {op.name} may only change the signedness of a scalar or tensor"
        raise UnsupportedError(message, op.location)


define_op(
    SIGN_CAST, "$operands : $operands:type to $results:type $attributes", {"operands": repeated(1, ANY)}, ANY,
    verify=_verify_cast, traits={Trait.ELEMENTWISE}, pure=True,
)  # fmt: skip
