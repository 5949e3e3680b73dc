"""The pass manager of both IRs: named passes, with verification, IR dumps and timing on request."""

import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Pass[IR, Context]:
    name: str
    run: Callable[[IR, Context], IR | None]
    """Returns the new IR, or None if it rewrote the IR in place."""
    title: str = ""
    """The name in dump headers, if it is not `name` in CamelCase."""


@dataclass
class PassTimer:
    """Wall time by pass. The time of a pass includes that of the passes nested in it."""

    seconds: dict[tuple[str, ...], float] = field(default_factory=dict)
    """Keyed by the names of the enclosing passes, followed by the name of the pass."""
    _path: tuple[str, ...] = ()

    @contextmanager
    def measure(self, name: str) -> Iterator[None]:
        path = self._path = (*self._path, name)
        self.seconds.setdefault(path, 0.0)
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[path] += time.perf_counter() - start
            self._path = path[:-1]

    def format_report(self, total_seconds: float) -> str:
        """Format the times as `mlir-opt -mlir-timing` does. "Rest" is the part of `total_seconds` outside any pass."""
        rest_seconds = total_seconds - sum(seconds for path, seconds in self.seconds.items() if len(path) == 1)
        rows = [*self._list_rows(()), ("Rest", rest_seconds), ("Total", total_seconds)]
        rule = f"==={'-' * 73}==="
        lines = [rule, f"{' ' * 25}... Execution time report ...", rule]
        lines += [f"  Total Execution Time: {total_seconds:.4f} seconds", "", "  ----Wall Time----  ----Name----"]
        lines += [f"{seconds:10.4f} ({seconds / (total_seconds or 1):6.1%})  {name}" for name, seconds in rows]
        return "\n".join(lines)

    def _list_rows(self, parent: tuple[str, ...]) -> Iterator[tuple[str, float]]:
        for path, seconds in self.seconds.items():
            if path[:-1] == parent:
                yield "  " * len(parent) + path[-1], seconds
                yield from self._list_rows(path)


@dataclass(frozen=True)
class PassInstrumentation:
    """What every pass manager does around its passes. Dumps go to standard error."""

    verify_each: bool | None = None
    """Whether to verify the IR before the first pass and after each pass. None keeps each pipeline's default."""
    print_before: Collection[str] = ()
    print_before_all: bool = False
    print_after: Collection[str] = ()
    print_after_all: bool = False
    timer: PassTimer | None = None


_NO_INSTRUMENTATION = PassInstrumentation()
_INSTRUMENTATION = ContextVar("pass_instrumentation", default=_NO_INSTRUMENTATION)


@contextmanager
def instrument_passes(instrumentation: PassInstrumentation) -> Iterator[None]:
    """Apply `instrumentation`, in place of any outer one, to the passes that run in the current context."""
    with _INSTRUMENTATION.set(instrumentation):
        yield


def is_instrumented() -> bool:
    """Return whether passes are being verified, printed or timed, so that no cache may skip them."""
    return _INSTRUMENTATION.get() != _NO_INSTRUMENTATION


def is_reported() -> bool:
    """Return whether passes are being printed or timed, so that each must run once, on the whole IR."""
    return replace(_INSTRUMENTATION.get(), verify_each=None) != _NO_INSTRUMENTATION


@dataclass(frozen=True)
class PassManager[IR]:
    verify_ir: Callable[[IR], None]
    print_ir: Callable[[IR], str]
    user_error: type[Exception]
    """The base class of errors in the user's input. Any other exception gets a note that names the failing pass."""

    def run[Context](
        self, passes: Iterable[Pass[IR, Context]], ir: IR, context: Context, *, verify_by_default: bool = False
    ) -> IR:
        """Run `passes` in order on `ir`, and return the result."""
        options = _INSTRUMENTATION.get()
        verify_each = verify_by_default if options.verify_each is None else options.verify_each
        for index, pass_ in enumerate(passes):
            if options.print_before_all or pass_.name in options.print_before:
                self._dump_ir(ir, "Before", pass_)
            if options.verify_each and index == 0:
                self._check_ir(ir, "before", pass_.name)
            if options.timer:
                with options.timer.measure(pass_.name):
                    ir = self._run_pass(pass_, ir, context)
            else:
                ir = self._run_pass(pass_, ir, context)
            # The dump comes first, so that it shows the IR that the verifier rejects.
            if options.print_after_all or pass_.name in options.print_after:
                self._dump_ir(ir, "After", pass_)
            if verify_each:
                self._check_ir(ir, "after", pass_.name)
        return ir

    def _run_pass[Context](self, pass_: Pass[IR, Context], ir: IR, context: Context) -> IR:
        try:
            result = pass_.run(ir, context)
        except Exception as error:
            if not isinstance(error, self.user_error):
                error.add_note(f"note: internal error in pass '{pass_.name}'")
            raise
        return ir if result is None else result

    def _check_ir(self, ir: IR, position: str, pass_name: str) -> None:
        try:
            self.verify_ir(ir)
        except Exception as error:
            error.add_note(f"note: the IR is invalid {position} pass '{pass_name}'")
            raise

    def _dump_ir[Context](self, ir: IR, position: str, pass_: Pass[IR, Context]) -> None:
        title = pass_.title or pass_.name.title().replace("-", "")
        header = f"// -----// IR Dump {position} {title} ({pass_.name}) //----- //"
        print(header, self.print_ir(ir).rstrip(), "", sep="\n", file=sys.stderr)
