"""The names of the built-in externs. A separate module, so that rewriting text does not import NumPy."""

import re

PRINT_PREFIX = "vector.print:"
"""The start of the name of the extern that a `vector.print` calls. The rest is the text that follows its operand."""
DESCRIPTOR_SUFFIX = ".descriptors"
"""Marks a utility whose memref operands are followed by the offset and the strides of each."""
DESCRIPTOR_UTILITY = re.compile(
    r"(?P<action>printMemref(?:Shape|(?P<rank>[0-4])d)?|verifyMem[Rr]ef)(?P<element>I8|I16|I32|I64|Ind|B?F16|[FC]32|[FC]64)"
)
CLOCK_UTILITIES = ("rtclock", "nanoTime")
