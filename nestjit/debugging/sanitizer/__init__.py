"""Detection of undefined behavior, which the interpreter and the compiler otherwise give a meaning.

Static analysis selects the suspect ops. Only a function that has some is interpreted, with instrumented handlers.
"""

from nestjit.debugging.sanitizer.driver import find_undefined_behavior
from nestjit.debugging.sanitizer.execution import UndefinedBehaviorError

__all__ = ["UndefinedBehaviorError", "find_undefined_behavior"]
