"""`%load_ext nestjit`, and the `%%mlir` cell magic that it registers."""

import keyword
import sys
import warnings
from typing import Any

lazy from IPython.core.error import UsageError
lazy from IPython.core.magic import no_var_expand
lazy from IPython.core.magic_arguments import MagicArgumentParser

from nestjit.api.module import from_source
from nestjit.ir.errors import NestjitWarning, Source
lazy from nestjit.api.jit import jit


def load_ipython_extension(shell: Any) -> None:
    _register_magic(shell)
    _show_warnings_as_diagnostics()


def _show_warnings_as_diagnostics() -> None:
    """Print each `NestjitWarning` as a diagnostic. By default, Python adds its source line and suppresses repeats."""
    previous_showwarning = warnings.showwarning

    def show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if isinstance(message, NestjitWarning):
            print(message, file=sys.stderr)
        else:
            previous_showwarning(message, *args, **kwargs)

    warnings.showwarning = show_warning
    warnings.simplefilter("always", NestjitWarning, append=True)


def _register_magic(shell: Any) -> None:
    parser = MagicArgumentParser("%%mlir")  # type: ignore[no-untyped-call]
    parser.add_argument("name", nargs="?")
    parser.add_argument("-q", "--quiet", action="store_true")
    parser.add_argument("--run", action="store_true")
    parser.add_argument("--allow-unregistered", action="store_true")

    def parse_cell(line: str, cell: str) -> Any:
        """Parse the cell as MLIR: a program, a transform script, or both.

        %%mlir [name] [-q] [--run] [--allow-unregistered]

        `name` is the variable to bind the Module to. `-q` or `--quiet` suppresses the output. `--allow-unregistered`
        accepts ops of unknown dialects, in generic form. `--run` calls the main function, which takes no
        arguments, and shows its results instead of the module.
        """
        options = parser.parse_args(line.split())
        name = options.name
        if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
            raise UsageError(f"expected a Python identifier as the variable name, got {name!r}")
        # The magic itself is the first line, so that diagnostics agree with the editor's line numbers.
        module = from_source(Source(f"<{name or 'cell'}>", cell, first_line=2), options.allow_unregistered)
        if name is not None:
            shell.push({name: module})
        output = jit(module)() if options.run else module
        return None if options.quiet else output

    shell.register_magic_function(no_var_expand(parse_cell), "cell", "mlir")
