"""Each scalar op and conversion, applied elementwise to matrices."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.families.family import FLOATS, INTEGERS, NUMPY, PYTORCH, Family, compute_tolerance, wrap_unsigned
from benchmarks.programs import Program, Sampler, create_integer_sampler, create_uniform_sampler
from benchmarks.writer import Shape, Writer

Peer = Callable[..., Any]
_SIGNED = create_uniform_sampler(-5, 5)
_POSITIVE = create_uniform_sampler(0.01, 100)
_UNIT = create_uniform_sampler(-0.99, 0.99)
_INT8_VALUES = create_integer_sampler(-127, 127)
_DIVISORS = create_integer_sampler(1, 127)
_SHIFTS = create_integer_sampler(0, 7)


def _create_peer(name: str) -> Peer:
    return lambda xp, *arrays: getattr(xp, name)(*arrays)


def build_scalar_op(
    body: str, peer: Peer, samplers: list[Sampler], writer: Writer, *shape: int, result_element: str = ""
) -> Program:
    """Build an elementwise linalg.generic from `body`, in which `$E` stands for the argument element type."""
    inputs = [writer.add_argument(*shape) for _ in samplers]
    result = writer.emit_map(
        ",".join(["ij"] * len(inputs)) + "->ij", inputs, body.replace("$E", writer.element), result_element
    )
    return Program(
        writer,
        result,
        peer,
        tolerance=compute_tolerance(result.element) if "f" in result.element else 0,
        samplers=samplers,
    )


def _create_families(
    dialect: str, table: str, elements: str, *samplers: Sampler, peers: tuple[str, ...] = Family.peers
) -> list:
    """Create a family for each entry of `table`: `op`, or `op=function` if the peer function has another name."""
    families = []
    for entry in table.split():
        op, _, function_name = entry.partition("=")
        peer = _create_peer(function_name or op)
        is_unsigned = op.endswith("ui")
        families.append(
            _create_family(
                f"{dialect}.{op}", wrap_unsigned(peer) if is_unsigned else peer, elements, *samplers, peers=peers
            )
        )
    return families


def _create_family(
    op: str, peer: Peer, elements: str, *samplers: Sampler, peers: tuple[str, ...] = Family.peers
) -> Family:
    body = f"%r = {op} {', '.join(['%a', '%b', '%c'][: len(samplers)])} : $E"
    return Family(op, partial(build_scalar_op, body, peer, list(samplers)), elements, peers=peers)


def _create_comparison_family(op: str, predicate: str, elements: str, sampler: Sampler) -> Family:
    body = f"%r = {op} {predicate}, %a, %b : $E"
    return Family(
        op, partial(build_scalar_op, body, _create_peer("less"), [sampler, sampler], result_element="i1"), elements
    )


def _create_classification_family(name: str, peer: Peer) -> Family:
    def sample_special_values(rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return rng.choice([0, 1.5, -2, np.inf, -np.inf, np.nan], shape)

    return Family(
        f"math.{name}",
        partial(build_scalar_op, f"%r = math.{name} %a : $E", peer, [sample_special_values], result_element="i1"),
        _WIDE,
    )


def _create_bit_count_family(name: str, count_bits: Peer) -> Family:
    return _create_family(
        f"math.{name}", lambda xp, x: count_bits(xp, x).astype(x.dtype), "i8 i32 i64", _DIVISORS, peers=NUMPY
    )


def _build_conversion(op: str, writer: Writer, *shape: int, result_element: str) -> Program:
    def compute_reference(xp: Any, x: Any) -> Any:
        return xp.cast(x.view(f"u{x.itemsize}") if op in ("extui", "uitofp") else x, result_element)

    sampler = (
        create_integer_sampler(0, 1) if writer.element == "i1" else _INT8_VALUES if "i" in writer.element else _POSITIVE
    )
    program = build_scalar_op(
        f"%r = arith.{op} %a : $E to {result_element}",
        compute_reference,
        [sampler],
        writer,
        *shape,
        result_element=result_element,
    )
    # The peers convert f64 to 16-bit types through f32, which rounds twice.
    return program if writer.element == "f64" and "16" in result_element else replace(program, tolerance=0)


def build_named_op(op: str, peer: Peer, samplers: list[Sampler], writer: Writer, *shape: int) -> Program:
    result = writer.emit_named_op(
        op, [writer.add_argument(*shape) for _ in samplers], writer.emit_empty(shape), "" if "{" in op else "-> $T"
    )
    return Program(writer, result, peer, tolerance=compute_tolerance(writer.element), samplers=samplers)


def build_select(writer: Writer, *shape: int) -> Program:
    inputs = [writer.add_argument(*shape, element="i1"), writer.add_argument(*shape), writer.add_argument(*shape)]
    samplers = [create_integer_sampler(0, 1), _INT8_VALUES, _INT8_VALUES]
    return Program(
        writer,
        writer.emit_named_op("select", inputs, writer.emit_empty(shape)),
        _create_peer("where"),
        tolerance=0,
        samplers=samplers,
    )


def build_broadcast_add(subscript: str, writer: Writer, *shape: int) -> Program:
    inputs = [writer.add_argument(*shape), writer.add_argument(shape["ij".index(subscript)])]
    index = (..., None) if subscript == "i" else ...
    return Program(
        writer,
        writer.emit_map(f"ij,{subscript}->ij", inputs, "%r = arith.addf %a, %b"),
        lambda _, a, b: a + b[index],
        tolerance=0,
    )


_WIDE, _SHORT_ROWS = "f32 f64", ((90, 3), (700_000, 3))
_CLAMP = "%r = math.clampf %a to [%b, %c] : $E"
_SINCOS = "%sin, %cos = math.sincos %a : $E; %r = arith.mulf %sin, %cos"
_FPOWI = "%n = arith.constant 3 : i32; %r = math.fpowi %a, %n : $E, i32"
_CONVERSIONS = {
    "extf": "f16_f32 bf16_f32 f32_f64 f16_f64 bf16_f64",
    "truncf": "f32_f16 f32_bf16 f64_f32 f64_f16 f64_bf16",
    "sitofp": "i8_f32 i16_f32 i32_f32 i64_f32 i32_f64 i64_f64 i8_f16 i32_f16 i32_bf16",
    "fptosi": "f32_i8 f32_i16 f32_i32 f32_i64 f64_i32 f64_i64 f16_i32 bf16_i32",
    "extsi": "i8_i16 i8_i32 i16_i32 i32_i64",
    "trunci": "i16_i8 i32_i8 i32_i16 i64_i32 i64_i8",
    "uitofp": "i1_f32 i8_f32 i32_f32 i64_f64",
    "fptoui": "f32_i8 f32_i32 f64_i64",
    "extui": "i1_i32 i8_i32 i32_i64",
}
FAMILIES = [
    *_create_families("math", "exp tanh sin cos absf=abs floor roundeven=round", FLOATS, _SIGNED),
    *_create_families("math", "exp2 expm1 tan atan sinh cosh asinh ceil trunc", "f32 f64 f16", _SIGNED),
    *_create_families("math", "log sqrt rsqrt", FLOATS, _POSITIVE),
    *_create_families("math", "log2 log10 log1p", "f32 f64 f16", _POSITIVE),
    *_create_families("math", "asin acos atanh", "f32 f64 f16", _UNIT),
    *_create_families("math", "acosh", "f32 f64 f16", create_uniform_sampler(1, 100)),
    *_create_families("math", "cbrt", "f32 f64 f16", _SIGNED, peers=NUMPY),
    *_create_families("math", "erf erfc", FLOATS, _SIGNED, peers=PYTORCH),
    *_create_families("math", "atan2 copysign", "f32 f64 f16", _SIGNED, _SIGNED),
    *_create_families("math", "powf=pow", "f32 f64 f16", create_uniform_sampler(0.2, 5), _SIGNED),
    _create_family("math.round", lambda xp, x: xp.floor(x + 0.5), "f32 f64 f16", create_uniform_sampler(1, 100)),
    _create_family("math.fma", lambda _, a, b, c: a * b + c, "f32 f64", _SIGNED, _SIGNED, _SIGNED),
    _create_family(  # A product in f16 would be rounded, which that of an FMA is not.
        "math.fma",
        lambda xp, a, b, c: xp.asarray(xp.asarray(a, dtype=xp.float32) * b + c, dtype=xp.float16),
        "f16",
        _SIGNED,
        _SIGNED,
        _SIGNED,
    ),
    Family(
        "math.clampf",
        partial(
            build_scalar_op,
            _CLAMP,
            _create_peer("clip"),
            [_SIGNED, create_uniform_sampler(-3, -1), create_uniform_sampler(1, 3)],
        ),
        _WIDE,
    ),
    Family("math.sincos", partial(build_scalar_op, _SINCOS, lambda xp, x: xp.sin(x) * xp.cos(x), [_SIGNED]), _WIDE),
    Family("math.fpowi", partial(build_scalar_op, _FPOWI, lambda _, x: x**3, [_POSITIVE]), _WIDE),
    *(_create_classification_family(name, _create_peer(name)) for name in ("isnan", "isinf", "isfinite")),
    _create_classification_family("isnormal", lambda xp, x: xp.isfinite(x) & (abs(x) >= xp.finfo(x.dtype).tiny)),
    _create_bit_count_family("ctpop", _create_peer("bitwise_count")),
    _create_bit_count_family("cttz", lambda xp, x: xp.bitwise_count((x & -x) - 1)),
    _create_bit_count_family("ctlz", lambda xp, x: 8 * x.itemsize - xp.frexp(x)[1]),
    *_create_families("math", "absi=abs", INTEGERS, _INT8_VALUES),
    *_create_families("math", "ipowi=pow", "i32 i64", _INT8_VALUES, _SHIFTS),
    *_create_families("arith", "addf=add mulf=multiply divf=divide maximumf=maximum", FLOATS, _SIGNED, _POSITIVE),
    *_create_families(
        "arith", "subf=subtract minimumf=minimum maxnumf=fmax minnumf=fmin remf=fmod", _WIDE, _POSITIVE, _SIGNED
    ),
    *_create_families("arith", "negf=negative", FLOATS, _SIGNED),
    *_create_families("arith", "addi=add muli=multiply maxsi=maximum", INTEGERS, _INT8_VALUES, _INT8_VALUES),
    *_create_families("arith", "subi=subtract minsi=minimum ori=bitwise_or", "i8 i32", _INT8_VALUES, _INT8_VALUES),
    *_create_families(
        "arith",
        "andi=bitwise_and xori=bitwise_xor",
        "i1 i8 i32",
        create_integer_sampler(-2, 2),
        create_integer_sampler(-2, 2),
    ),
    *_create_families("arith", "maxui=maximum minui=minimum", "i8 i64", _INT8_VALUES, _INT8_VALUES, peers=NUMPY),
    *_create_families("arith", "shli=bitwise_left_shift shrsi=bitwise_right_shift", INTEGERS, _INT8_VALUES, _SHIFTS),
    *_create_families("arith", "shrui=bitwise_right_shift", "i8 i32", _INT8_VALUES, _SHIFTS, peers=NUMPY),
    *_create_families("arith", "floordivsi=floor_divide remsi=fmod", INTEGERS, _INT8_VALUES, _DIVISORS),
    *_create_families("arith", "divsi=floor_divide", INTEGERS, _DIVISORS, _DIVISORS),
    *_create_families("arith", "divui=floor_divide remui=fmod", "i8 i32 i64", _INT8_VALUES, _DIVISORS, peers=NUMPY),
    _create_family("arith.ceildivsi", lambda _, a, b: -(-a // b), "i32", _INT8_VALUES, _DIVISORS),
    _create_comparison_family("arith.cmpf", "olt", FLOATS, _SIGNED),
    _create_comparison_family("arith.cmpi", "slt", INTEGERS, _INT8_VALUES),
    *(
        Family(f"arith.{op}", partial(_build_conversion, op), type_pairs, peers=NUMPY if "ui" in op else Family.peers)
        for op, type_pairs in _CONVERSIONS.items()
    ),
    # The bodies of the named elementwise ops are timed above, so one op per syntactic form is sufficient.
    Family("linalg.add", partial(build_named_op, "add", _create_peer("add"), [_SIGNED, _SIGNED]), "f32"),
    Family(
        "linalg.add-short_rows",
        partial(build_named_op, "add", _create_peer("add"), [_SIGNED, _SIGNED]),
        "f32",
        _SHORT_ROWS,
    ),
    Family("linalg.exp", partial(build_named_op, "exp", _create_peer("exp"), [_SIGNED]), "f32"),
    Family(
        "linalg.map", partial(build_named_op, "map { arith.mulf }", _create_peer("multiply"), [_SIGNED, _SIGNED]), "f32"
    ),
    Family(
        "linalg.elementwise",
        partial(
            build_named_op,
            "elementwise kind=#linalg.elementwise_kind<sub>",
            _create_peer("subtract"),
            [_SIGNED, _SIGNED],
        ),
        "f32",
    ),
    Family("linalg.select", build_select, "i8 f16 f32 f64"),
    Family("add_row", partial(build_broadcast_add, "j"), _WIDE),
    Family("add_row-short_rows", partial(build_broadcast_add, "j"), "f32", _SHORT_ROWS),
    Family("add_column", partial(build_broadcast_add, "i"), _WIDE),
    Family("add_column-short_rows", partial(build_broadcast_add, "i"), "f32", _SHORT_ROWS),
]
