"""The table of the math functions that are approximated, each within 4 ulp."""

from nestjit.backend.intrinsics.arithmetic import exponential, logarithm, power, trigonometry
from nestjit.backend.intrinsics.arithmetic.fallbacks import Primitive
from nestjit.backend.intrinsics.arithmetic.half_precision import promote_to_f32

_F32_F64_PRIMITIVES: dict[str, Primitive] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "erf": exponential.erf,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "asinh": logarithm.asinh,
    "acosh": logarithm.acosh,
    "atanh": logarithm.atanh,
    "powf": power.powf,
    "fpowi": power.fpowi,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "asin": trigonometry.asin,
    "acos": trigonometry.acos,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
    "rsqrt": lambda x: 1 / x.call_intrinsic("sqrt"),
    "cbrt": power.cbrt,
    "erfc": exponential.erfc,
}

PRIMITIVES = {name: promote_to_f32(function) for name, function in _F32_F64_PRIMITIVES.items()}
