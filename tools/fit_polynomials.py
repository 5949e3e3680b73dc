"""Derives the constants of the vector math functions: `python tools/fit_polynomials.py` regenerates coefficients.py.

Each polynomial minimizes the maximum relative error of the function that uses it, by the Remez algorithm on a grid.
"""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import mpmath as mp

mp.mp.dps = 80

OUTPUT_PATH = Path(__file__).parent.parent / "nestjit" / "backend" / "intrinsics" / "arithmetic" / "coefficients.py"
PRECISIONS = {"F32": 24, "F64": 53}
GRID_POINT_COUNT = 600

Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    name: str
    description: str
    function: Function
    weight: Function
    """The relative error of the final result per unit of error in the polynomial."""
    interval: tuple[mp.mpf, mp.mpf]
    degree: int


def round_to_precision(value: mp.mpf, precision: int, rounding: str = "n") -> mp.mpf:
    return mp.fadd(value, 0, prec=precision, rounding=rounding)


def fit_minimax(points: list[mp.mpf], values: list[mp.mpf], weights: list[mp.mpf], degree: int) -> list[mp.mpf]:
    """Return the coefficients, constant term first, that minimize the maximum weighted error."""
    reference_count = degree + 2
    reference = [(2 * i + 1) * len(points) // (2 * reference_count) for i in range(reference_count)]
    for _ in range(200):
        rows = [
            [points[i] ** power for power in range(degree + 1)] + [(-1) ** row_index / weights[i]]
            for row_index, i in enumerate(reference)
        ]
        *coefficients, leveled_error = mp.lu_solve(rows, [values[i] for i in reference])
        errors = [(mp.polyval(coefficients[::-1], x) - y) * w for x, y, w in zip(points, values, weights)]
        if max(map(abs, errors)) <= abs(leveled_error) * 1.001:
            return coefficients
        reference = find_alternating_extrema(errors, abs(leveled_error) * (1 - 1e-12), reference_count)
    raise ArithmeticError(f"the Remez exchange for degree {degree} did not converge in 200 iterations")


def find_alternating_extrema(errors: list[mp.mpf], threshold: mp.mpf, reference_count: int) -> list[int]:
    """Return the indices of `reference_count` extrema of `errors` that alternate in sign and reach `threshold`.

    They include the global maximum.
    """
    runs = groupby((i for i, error in enumerate(errors) if abs(error) >= threshold), key=lambda i: errors[i] > 0)
    extrema = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(extrema) > reference_count:
        extrema.pop(0 if abs(errors[extrema[0]]) < abs(errors[extrema[-1]]) else -1)
    return extrema


def fit_coefficients(fit: Fit, precision: int) -> tuple[list[mp.mpf], mp.mpf]:
    """Return coefficients of `precision` bits and their maximum error.

    Each coefficient is rounded before the higher-order ones are refitted.
    """
    low, high = fit.interval
    points = [
        low + (high - low) * mp.sinpi(mp.mpf(2 * i + 1) / (4 * GRID_POINT_COUNT)) ** 2 for i in range(GRID_POINT_COUNT)
    ]
    values, weights = [fit.function(x) for x in points], [abs(fit.weight(x)) for x in points]
    coefficients = []
    for degree in range(fit.degree, -1, -1):
        coefficients.append(round_to_precision(fit_minimax(points, values, weights, degree)[0], precision))
        values = [(y - coefficients[-1]) / x for x, y in zip(points, values)]
        weights = [w * abs(x) for x, w in zip(points, weights)]
    return coefficients, max(abs(y * w) for y, w in zip(values, weights))


def create_fits(type_: str) -> list[Fit]:
    def select_by_type(f32: float, f64: float) -> float:
        return f32 if type_ == "F32" else f64

    # A reduced argument may slightly exceed its interval, since the quotient is rounded.
    margin = 1.001
    half_ln2, quarter_pi = mp.ln2 / 2 * margin, mp.pi / 4 * 1.02
    max_s = (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1) * margin
    sqrt = mp.sqrt

    def compute_atanh_tail(z: mp.mpf) -> mp.mpf:
        return (2 * mp.atanh(sqrt(z)) / sqrt(z) - 2) / z

    def compute_erf_weight(a: mp.mpf) -> mp.mpf:
        # Without this minimum weight, the fit diverges where erf rounds to 1, and its error becomes nonlinear.
        return a * (mp.erfc(a) + mp.mpf(2) ** (3 - PRECISIONS[type_])) ** (7 / 8) / mp.erf(a)

    center, erfc_limit = get_erfc_range(type_)

    def compute_scaled_erfc(t: mp.mpf) -> mp.mpf:
        a = center * (1 + t) / (1 - t)
        return mp.erfc(a) * mp.exp(a * a) * (1 + 2 * a)

    return [
        Fit(
            "EXP", "exp(r) = 1 + r P(r)",
            lambda r: mp.expm1(r) / r, lambda r: r / mp.exp(r), (-half_ln2, half_ln2), select_by_type(4, 10),
        ),
        Fit(
            "EXP2", "2^r = 1 + r P(r)",
            lambda r: (2**r - 1) / r, lambda r: r / 2**r, (-0.5, 0.5), select_by_type(4, 10),
        ),
        Fit(
            "EXPM1", "expm1(r) = r + r^2 P(r)",
            lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.expm1(r), (-half_ln2, half_ln2),
            select_by_type(4, 9),
        ),
        Fit(
            "TANH", "tanh(r) = r + r z P(z), with z = r^2",
            lambda z: (mp.tanh(sqrt(z)) / sqrt(z) - 1) / z, lambda z: z, (0, (half_ln2 / 2) ** 2), select_by_type(1, 5),
        ),
        Fit(
            "LOG", "2 atanh(s) = 2 s + s z P(z), with z = s^2",
            compute_atanh_tail, lambda z: z / 2, (0, max_s**2), select_by_type(2, 6),
        ),
        Fit(
            "SIN", "sin(r) = r + r z P(z), with z = r^2",
            lambda z: (mp.sinc(sqrt(z)) - 1) / z, lambda z: z / mp.sinc(sqrt(z)), (0, quarter_pi**2),
            select_by_type(2, 5),
        ),
        Fit(
            "COS", "cos(r) = 1 + z P(z), with z = r^2",
            lambda z: (mp.cos(sqrt(z)) - 1) / z, lambda z: z / mp.cos(sqrt(z)), (0, quarter_pi**2),
            select_by_type(3, 6),
        ),
        Fit(
            "ATAN", "atan(r) = r + r z P(z), with z = r^2",
            lambda z: (mp.atan(sqrt(z)) / sqrt(z) - 1) / z, lambda z: z**1.5 / mp.atan(sqrt(z)), (0, 1),
            select_by_type(7, 18),
        ),
        Fit(
            "ERF", "erf(a) = 1 - (1 - u / 8)^8, with u = a + a P(a)",
            lambda a: 8 * (1 - mp.root(mp.erfc(a), 8)) / a - 1, compute_erf_weight, (0, compute_erf_limit(type_)),
            select_by_type(7, 25),
        ),
        Fit(
            "ERFC", "erfc(a) = exp(-a^2) (1 + P(t)) / (1 + 2 a), with t = (a - k) / (a + k)",
            lambda t: compute_scaled_erfc(t) - 1, lambda t: 1 / compute_scaled_erfc(t),
            (-1, (erfc_limit - center) / (erfc_limit + center)), select_by_type(9, 21),
        ),
    ] + [
        Fit(
            "PRECISE_LOG", "2 atanh(s) = 2 s + 2/3 s z + s z^2 P(z), with z = s^2",
            lambda z: (compute_atanh_tail(z) - mp.mpf(2) / 3) / z, lambda z: z**2 / 2, (0, max_s**2), 7,
        ),
    ] * (type_ == "F64")  # fmt: skip


def compute_erf_limit(type_: str) -> mp.mpf:
    """Return an argument above which erf rounds to 1, with a margin for the approximation error."""
    return round_to_precision(mp.erfinv(1 - mp.mpf(2) ** -(PRECISIONS[type_] + 3)), 8, "u")


def get_erfc_range(type_: str) -> list[mp.mpf]:
    return [mp.mpf(number) for number in {"F32": (2, 11), "F64": (4, 28)}[type_]]


def split_constant(value: mp.mpf, precisions: list[int]) -> list[mp.mpf]:
    """Return positive floats of the given `precisions` whose sum approximates `value`."""
    terms: list[mp.mpf] = []
    for precision in precisions:
        terms.append(round_to_precision(value - sum(terms), precision, "d"))
    return terms


def compute_tables(type_: str) -> dict[tuple[str, str], list[mp.mpf]]:
    """Return the values of each table for `type_`, keyed by name and description."""
    precision = PRECISIONS[type_]
    exponent_bits = {"F32": 8, "F64": 11}[type_]
    tables = {
        ("LN2", "log(2) as a sum, whose first term times any exponent is exact"):
            split_constant(mp.ln2, [precision - exponent_bits, precision]),
        ("HALF_PI", "pi / 2 as a sum"): split_constant(mp.pi / 2, [precision] * 3),
        ("ERF_LIMIT", "The upper bound of the domain of ERF"): [compute_erf_limit(type_)],
        ("ERFC_RANGE", "The k of ERFC, and an argument above which erfc rounds to 0"): get_erfc_range(type_),
    }  # fmt: skip
    for fit in create_fits(type_):
        tables[fit.name, fit.description], error = fit_coefficients(fit, precision)
        print(f"{fit.name} {type_}: relative error {mp.nstr(error * 2**precision, 2)} * 2^-{precision}")
    return tables


def main() -> None:
    tables_by_type = {type_: compute_tables(type_) for type_ in PRECISIONS}
    lines = [
        '"""Generated by tools/fit_polynomials.py. A polynomial P has its constant term first."""',
        "",
        "from nestjit.ir.types import F32, F64, ScalarType",
        "",
        "Table = dict[ScalarType, tuple[float, ...]]",
    ]
    for key in tables_by_type["F64"]:
        name, description = key
        lines += ["", f"# {description}", f"{name}: Table = {{"]
        for type_, tables in tables_by_type.items():
            if key in tables:
                lines += [f"    {type_}: (", *format_rows(tables[key]), "    ),"]
        lines.append("}  # fmt: skip")
    OUTPUT_PATH.write_text("\n".join(lines) + "\n")


def format_rows(numbers: list[mp.mpf]) -> list[str]:
    text = " ".join(f"{float(number)!r}," for number in numbers)
    return textwrap.wrap(text, 120, initial_indent=" " * 8, subsequent_indent=" " * 8)


if __name__ == "__main__":
    main()
