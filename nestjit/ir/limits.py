"""Limits on input, far above what real programs need. Past them, later stages would run out of stack or memory.

docs/limits.md states each.
"""

MAX_BRACKET_DEPTH = 128
"""Includes the brackets of an alias at each use."""
MAX_REGION_DEPTH = 48
MAX_RANK = 32
MAX_LINALG_LOOPS = 64
"""The interpreter gives each loop an axis, and NumPy has no more."""
MAX_AFFINE_DEPTH = 100
MAX_AFFINE_TERMS = 100
"""After expanding all products."""
MAX_INTEGER_WIDTH = 64
MAX_INTEGER_DIGITS = 40
MAX_ALIAS_EXPANSION = 10_000_000
MAX_ALIAS_EXPANSION_RATIO = 50
"""The total expansion of all aliases is limited to the greater of these: characters, or a multiple of the source."""
MAX_CALL_DEPTH = 10_000
