"""Test cases for every scalar op at every type on edge values, grouped into functions of many ops."""

import itertools
from dataclasses import dataclass

import ml_dtypes
import numpy as np

DTYPES = {
    "i1": np.bool_, "i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64, "index": np.int64,
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64,
}  # fmt: skip
INTEGERS, FLOATS = ["i1", "i8", "i16", "i32", "i64"], ["f16", "bf16", "f32", "f64"]
INTEGER_PREDICATES = "eq ne slt sle sgt sge ult ule ugt uge"
FLOAT_PREDICATES = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"
APPROXIMATE_OPS = (
    "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 rsqrt sin"
)
APPROXIMATE_OPS += " sinh tan tanh"
ROUNDING_MODES = ["to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away"]


def get_bit_width(type_):
    return 1 if type_ == "i1" else 8 * np.dtype(DTYPES[type_]).itemsize


def create_edge_values(type_):
    bit_count = get_bit_width(type_)
    if type_ in FLOATS:
        info = ml_dtypes.finfo(DTYPES[type_])
        eps, limits = float(info.eps), [info.smallest_subnormal, info.smallest_normal, info.max]
        # Rounding ties of f16 and bf16, and values that exceed them by less than one f32 ULP.
        ties = [1 + 2**-11, 1 + 2**-11 + 2**-40, 1 + 2**-8, 1 + 2**-8 + 2**-40, 65520]
        ordinary = [0, 0.1, 0.5 - eps / 4, 0.5, 1, 1 + eps, 1.5, 2, 2.5, 3, np.pi, 20, 88.5, 127.5, 128, 256, 710]
        magnitudes = np.array([*ordinary, *ties, 2.0**31, 2.0**32, 2.0**63, 2.0**64, *map(float, limits), np.inf])
        with np.errstate(over="ignore"):
            values = np.concatenate([magnitudes, -magnitudes, [np.nan]]).astype(DTYPES[type_])
        return np.unique(values.view(f"u{bit_count // 8}")).view(values.dtype)
    if bit_count == 1:
        return np.array([False, True])
    sign_bit = 1 << bit_count - 1
    # The last two values test rounding ties of bf16.
    magnitudes = [
        0,
        1,
        2,
        3,
        7,
        bit_count - 1,
        bit_count,
        bit_count + 1,
        100,
        sign_bit // 3,
        sign_bit - 1,
        sign_bit // 2 + (sign_bit >> 9) + 1,
        257,
    ]
    return np.unique(
        np.array([*magnitudes, *(-magnitude for magnitude in magnitudes), -sign_bit]).astype(DTYPES[type_])
    )


@dataclass(frozen=True)
class Case:
    """One op whose operands are %a, %b and %c."""

    text: str
    results: tuple[str, ...]
    ulps: int = 0

    @property
    def op(self):
        return self.text.split()[0]


@dataclass(frozen=True)
class Group:
    """Cases with the same operands."""

    name: str
    operands: tuple[str, ...]
    cases: tuple[Case, ...]
    keep: object = None
    """Returns a mask of the operand values for which no case raises an error."""

    def __str__(self):
        return f"{self.name}-{'-'.join(dict.fromkeys(self.operands))}"

    def generate_inputs(self):
        values = [create_edge_values(type_) for type_ in self.operands]
        if len(values) == 3:
            values = [column[offset % 2 :: 2] if len(column) > 2 else column for offset, column in enumerate(values)]
        columns = [grid.ravel() for grid in np.meshgrid(*values)]
        return [column[self.keep(*columns)] for column in columns] if self.keep else columns

    @property
    def outputs(self):
        """The case and the type of each of the function's results."""
        return [(case, type_) for case in self.cases for type_ in case.results]

    def build_program(self):
        """Return a function with one 1-D tensor argument per operand and one 1-D tensor result per case result."""
        types = [type_ for _, type_ in self.outputs]
        ins, outs = (", ".join(f"tensor<?x{type_}>" for type_ in group) for group in (self.operands, types))
        names = "abc"[: len(self.operands)]
        parameters = ", ".join(f"%{name}s: tensor<?x{type_}>" for name, type_ in zip(names, self.operands))
        elements = [f"%{name}: {type_}" for name, type_ in zip(names, self.operands)]
        elements += [f"%old{index}: {type_}" for index, type_ in enumerate(types)]
        yielded = [
            f"%r{index}#{result_index}"
            for index, case in enumerate(self.cases)
            for result_index in range(len(case.results))
        ]
        lines = [
            f"func.func @main({parameters}) -> ({outs}) {{",
            "%zero = arith.constant 0 : index",
            f"%size = tensor.dim %as, %zero : tensor<?x{self.operands[0]}>",
            *(f"%empty{index} = tensor.empty(%size) : tensor<?x{type_}>" for index, type_ in enumerate(types)),
            f"%all:{len(types)} = linalg.generic {{",
            f"indexing_maps = [{', '.join(['affine_map<(i) -> (i)>'] * len(elements))}],",
            f'iterator_types = ["parallel"]}} ins({", ".join(f"%{name}s" for name in names)} : {ins})',
            f"outs({', '.join(f'%empty{index}' for index in range(len(types)))} : {outs}) {{",
            f"^bb0({', '.join(elements)}):",
            *(f"%r{index}:{len(case.results)} = {case.text}" for index, case in enumerate(self.cases)),
            f"linalg.yield {', '.join(yielded)} : {', '.join(types)}",
            f"}} -> ({outs})",
            f"return {', '.join(f'%all#{index}' for index in range(len(types)))} : {outs}",
            "}",
        ]
        return "\n".join(lines)


def _create_op_cases(dialect, names, type_, arity, result=None, ulps=0):
    operands, suffix = ", ".join(["%a", "%b", "%c"][:arity]), "" if dialect == "index" else f" : {type_}"
    return [Case(f"{dialect}.{name} {operands}{suffix}", (result or type_,), ulps) for name in names.split()]


def _create_cast_cases(names, source, targets):
    return [Case(f"{name} %a : {source} to {target}", (target,)) for name in names.split() for target in targets]


def _can_divide(dividend, divisor):
    if dividend.dtype == bool:
        return divisor & ~dividend
    return (divisor != 0) & ((dividend != np.iinfo(dividend.dtype).min) | (divisor != -1))


def _iter_integer_groups(type_):
    unary = _create_op_cases("math", "absi ctlz ctpop cttz", type_, 1)
    binary = _create_op_cases(
        "arith", "addi subi muli andi ori xori maxsi maxui minsi minui shli shrsi shrui", type_, 2
    )
    binary += [Case(f"arith.cmpi {predicate}, %a, %b : {type_}", ("i1",)) for predicate in INTEGER_PREDICATES.split()]
    binary += [Case(f"arith.{name}_extended %a, %b : {type_}", (type_, type_)) for name in ("mulsi", "mului")]
    binary += [Case(f"arith.addui_extended %a, %b : {type_}, i1", (type_, "i1"))]
    division = _create_op_cases("arith", "divsi divui ceildivsi ceildivui floordivsi remsi remui", type_, 2)
    index_casts = "arith.index_cast arith.index_castui index.casts index.castu"
    if type_ == "index":
        unary += _create_cast_cases(index_casts, type_, INTEGERS)
        binary += _create_op_cases("index", "add sub mul and or xor maxs maxu mins minu shl shrs shru", type_, 2)
        binary += [Case(f"index.cmp {predicate}(%a, %b)", ("i1",)) for predicate in INTEGER_PREDICATES.split()]
        division += _create_op_cases("index", "divs divu ceildivs ceildivu floordivs rems remu", type_, 2)
    else:
        unary += _create_cast_cases(index_casts, type_, ["index"]) + _create_cast_cases(
            "arith.sitofp arith.uitofp", type_, FLOATS
        )
        unary += _create_cast_cases(
            "arith.extsi arith.extui",
            type_,
            [target for target in INTEGERS if get_bit_width(target) > get_bit_width(type_)],
        )
        unary += _create_cast_cases(
            "arith.trunci", type_, [target for target in INTEGERS if get_bit_width(target) < get_bit_width(type_)]
        )
        unary += _create_cast_cases(
            "arith.bitcast", type_, [target for target in FLOATS if get_bit_width(target) == get_bit_width(type_)]
        )
        power = _create_op_cases("math", "ipowi", type_, 2)
        yield Group(
            "power", (type_, type_), tuple(power), lambda a, b: (a != 0) | ((b == 0) if type_ == "i1" else (b >= 0))
        )
    yield Group("unary", (type_,), tuple(unary))
    yield Group("binary", (type_, type_), tuple(binary))
    yield Group("dividing", (type_, type_), tuple(division), _can_divide)


def _iter_float_groups(type_):
    narrower_types = [target for target in FLOATS if get_bit_width(target) < get_bit_width(type_)]
    unary = _create_op_cases("arith", "negf", type_, 1) + _create_op_cases(
        "math", "absf ceil floor round roundeven sqrt trunc", type_, 1
    )
    unary += _create_op_cases("math", "isfinite isinf isnan isnormal", type_, 1, "i1")
    unary += _create_cast_cases("arith.fptosi arith.fptoui", type_, INTEGERS) + _create_cast_cases(
        "arith.truncf", type_, narrower_types
    )
    unary += _create_cast_cases(
        "arith.extf", type_, [target for target in FLOATS if get_bit_width(target) > get_bit_width(type_)]
    )
    unary += _create_cast_cases("arith.bitcast", type_, [f"i{get_bit_width(type_)}"])
    yield Group("unary", (type_,), tuple(unary))
    if narrower_types:
        conversions = itertools.product(ROUNDING_MODES, narrower_types)
        yield Group(
            "rounding",
            (type_,),
            tuple(Case(f"arith.truncf %a {mode} : {type_} to {target}", (target,)) for mode, target in conversions),
        )
    functions = [
        *_create_op_cases("math", APPROXIMATE_OPS, type_, 1, ulps=4),
        Case(f"math.sincos %a : {type_}", (type_, type_), 4),
    ]
    yield Group("functions", (type_,), tuple(functions))
    binary = _create_op_cases("arith", "addf subf mulf divf remf maximumf minimumf maxnumf minnumf", type_, 2)
    binary += _create_op_cases("math", "copysign", type_, 2) + _create_op_cases("math", "atan2 powf", type_, 2, ulps=4)
    binary += [Case(f"arith.cmpf {predicate}, %a, %b : {type_}", ("i1",)) for predicate in FLOAT_PREDICATES.split()]
    yield Group("binary", (type_, type_), tuple(binary))
    ternary = [*_create_op_cases("math", "fma", type_, 3), Case(f"math.clampf %a to [%b, %c] : {type_}", (type_,))]
    yield Group("ternary", (type_, type_, type_), tuple(ternary))
    for exponent in ("i32", "i64"):
        yield Group("power", (type_, exponent), (Case(f"math.fpowi %a, %b : {type_}, {exponent}", (type_,), 4),))


GROUPS = [
    *(group for type_ in [*INTEGERS, "index"] for group in _iter_integer_groups(type_)),
    *(group for type_ in FLOATS for group in _iter_float_groups(type_)),
    *(Group("select", ("i1", type_, type_), tuple(_create_op_cases("arith", "select", type_, 3))) for type_ in DTYPES),
]


def _to_ordinal(floats):
    """Map `floats` to integers such that adjacent floats differ by 1."""
    bits = floats.view(f"i{floats.itemsize}").astype(object)
    return np.where(bits < 0, -(bits + (1 << 8 * floats.itemsize - 1)), bits)


def find_mismatches(case, actual, expected):
    """Return a mask of the elements where `actual` and `expected` differ by more than `case.ulps`."""
    assert actual.dtype == expected.dtype
    if actual.dtype.kind in "bi":
        return actual != expected
    with np.errstate(invalid="ignore"):
        is_mismatch = (np.abs(_to_ordinal(actual) - _to_ordinal(expected)) > case.ulps).astype(bool)
        if case.op not in ("arith.maxnumf", "arith.minnumf"):
            is_mismatch |= np.signbit(actual) != np.signbit(expected)
        return np.where(np.isnan(actual) | np.isnan(expected), np.isnan(actual) != np.isnan(expected), is_mismatch)


def format_mismatch(case, inputs, actual, expected, is_mismatch):
    first_index = is_mismatch.argmax()
    operands = ", ".join(str(column[first_index]) for column in inputs)
    values = f"expected {expected[first_index]!s}, got {actual[first_index]!s}"
    return f"{case.text} on {operands}: {values} ({is_mismatch.sum()} mismatches)"
