"""Benchmarks of each op family in isolation, by element type, size (small, large) and shape (static, dynamic)."""

from benchmarks.families import contractions, movement, reductions, scalars, windows

CASES = [
    case
    for module in (contractions, windows, scalars, reductions, movement)
    for family in module.FAMILIES
    for case in family.iter_cases()
]
